"""Where the table lies among the cells: below any title, and without empty rows and columns."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from torchstruct.tables.cells import Cells
from torchstruct.tables.numbers import NUMBER

_TOTAL = r"(grand |sub ?)?(totals?|sum):?"


class Layout(NamedTuple):
    """The columns' names and cells. A first column with no name holds the rows' labels."""

    names: list[str]
    body: Cells
    labels: list[str] | None


def find_table(cells: Cells) -> Layout:
    """The header, and the rows below it."""
    filled = ~cells.matching("")
    if not filled.any():
        raise ValueError("it is empty")
    rows, columns = filled.any(1), filled.any(0)
    cells, filled = cells.part(rows, columns), filled[rows][:, columns]
    top = _header_row(cells, filled)
    cells = cells.part(slice(top, None), filled[top:].any(0))
    names, body = cells.row(0), cells.part(slice(1, None))
    if not len(body.rows):
        raise ValueError("it has no rows below the header")
    numbered = names == list(map(str, range(len(names))))  # As pandas names columns by default.
    if cells.part([0]).matching(NUMBER).all() and not numbered:
        raise ValueError(f"row {cells.rows[0]} holds only numbers; add a header of column names")
    _refuse_total(body)
    if not names[0] and body.column(0).is_unique:
        return _named(names[1:], body.part(columns=slice(1, None)), body.column(0).tolist())
    return _named(names, body, None)


def _header_row(cells: Cells, filled: np.ndarray) -> int:
    """The first row about as full as most, or a fuller row of words directly below that."""
    counts = filled[:, 1:].sum(1)  # A title has only the first cell, and a header may lack it.
    top = int((counts > np.median(counts) / 2).argmax()) if counts.any() else 0
    if top and _has_numbers(cells, top) and counts[top - 1]:
        adjacent = cells.rows[top] - cells.rows[top - 1] == 1
        return top - int(adjacent)  # These are data, below a header that lacks some names.
    for row in range(top + 1, len(counts)):
        if counts[top] == counts.max() or counts[row] < counts[top] or _has_numbers(cells, row):
            break
        top = row if counts[row] > counts[top] else top
    return top


def _has_numbers(cells: Cells, row: int) -> bool:
    return bool(cells.part([row]).matching(NUMBER).any())


def _refuse_total(body: Cells) -> None:
    first = body.part(columns=[0])
    if np.flatnonzero(first.matching(_TOTAL)).tolist() == [len(body.rows) - 1]:
        raise ValueError(f"row {body.rows[-1]} is a total and not an observation; delete it")


def _named(names: list[str], body: Cells, labels: list[str] | None) -> Layout:
    if "" in names:
        values = body.column(names.index(""))
        row, value = next(iter(values[values != ""].items()))
        raise ValueError(
            f"row {row} has {value!r} in a column with no name; name the column, or if a "
            "separator split a cell, put that cell in quotes"
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"the header has {repeated[0]!r} more than once; rename one")
    return Layout(names, body, labels)
