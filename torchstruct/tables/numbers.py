"""Numbers written with a decimal point or a decimal comma, and perhaps grouped in thousands."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from torchstruct.tables.cells import Cells

_SPACE = "[ \u00a0\u202f\u2009'\u2019]"


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d?\d?(([{thousands}]\d\d\d)+|({_SPACE}\d\d\d)+))"
    return rf"[-+−]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?|inf|infinity)"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
NUMBER = "|".join(_PATTERNS.values())
MISSING = r"|na|#?n/a|nan|null|none|<na>"


class Numbers:
    """Which cells are numbers or missing, and the numbers' values."""

    def __init__(self, cells: Cells, decimal: str | None) -> None:
        self.cells, self.decimal = cells, decimal
        self.missing, self._stored = cells.matching(MISSING), cells.stored[cells.places]
        self._fits = {mark: cells.matching(p) | self._stored for mark, p in _PATTERNS.items()}
        self.found = self._fits["."] | self._fits[","]

    def values(self, columns: np.ndarray, names: list[str]) -> np.ndarray:
        """These columns, which hold only numbers and missing cells, as a float64 matrix."""
        commas = np.array([mark == "," for mark in self._marks(columns, names)], dtype=bool)
        comma = (commas & ~self._stored[:, columns]).ravel()
        text = self.cells.part(columns=columns).flat()
        if comma.any():
            swapped = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
            text = pc.if_else(comma, swapped, text)
        text = pc.replace_substring(pc.replace_substring_regex(text, f",|{_SPACE}", ""), "−", "-")
        values = pc.if_else(self.missing[:, columns].ravel(), "nan", text).cast("float64")
        return values.to_numpy().reshape(len(self.missing), len(columns))

    def _marks(self, columns: np.ndarray, names: list[str]) -> list[str]:
        """Each column's decimal mark: that of its own cells, or else of the other columns'."""
        points, commas = ((self.found & ~self._fits[other])[:, columns] for other in ",.")
        shared = _majority(points.any(), commas.any())
        marks = []
        for i, (column, name) in enumerate(zip(columns, names, strict=True)):
            mark = self.decimal or _majority(points[:, i].sum(), commas[:, i].sum()) or shared
            mark = mark or self._usual_mark(column, name)
            wrong = commas[:, i] if mark == "." else points[:, i]
            self.refuse(wrong, column, name, f"but its decimal mark is {mark!r}")
            marks.append(mark)
        return marks

    def _usual_mark(self, column: int, name: str) -> str:
        """The point, unless the column has a cell such as 1,234 that could then be misread."""
        doubtful = "," if self.cells.usual_decimal else ".,"
        marked = self.cells.part(columns=[column]).matching(f".*[{doubtful}].*")[:, 0]
        either = self._fits["."][:, column] & self._fits[","][:, column] & ~self._stored[:, column]
        reason = "whose mark could be decimal or for thousands; set decimal to '.' or ','"
        self.refuse(marked & either, column, name, reason)
        return "."

    def refuse(self, wrong: np.ndarray, column: int, name: str, reason: str) -> None:
        """Raise an error that names the first `wrong` cell of a column, if there is one."""
        if wrong.any():
            row = int(wrong.argmax())
            value = self.cells.row(row)[column]
            raise ValueError(
                f"column {name!r} has {value!r} in row {self.cells.rows[row]}, {reason}"
            )


def _majority(points: Any, commas: Any) -> str | None:
    return None if points == commas else "." if points > commas else ","
