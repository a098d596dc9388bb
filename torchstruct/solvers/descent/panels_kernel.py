"""The active set: which blocks join it, and what sweeps need to know of them.

Blocks are swept in *panels*: one group, or a few single columns. A panel's columns meet the rows
together, and each other through their small Gram matrix.
"""

import numpy as np

from torchstruct.numerics.jit import inlined, lean_helper
from torchstruct.solvers.descent.columns_kernel import (
    FUSED,
    Stored,
    column_sums,
    write_out,
)
from torchstruct.solvers.descent.state import Directions, Scales, Work


@lean_helper
def shift_radius(work: Work, weights: np.ndarray) -> float:
    """A bound on the inner product of the shift with any rounded column."""
    squares = 0.0
    for i in range(len(weights)):
        squares += (work.shares[i] * np.float64(work.shift[i])) ** 2 / (weights[i] + 1e-300)
    return np.sqrt(squares)


@lean_helper
def join(
    rounded: Stored,
    table: np.ndarray,
    work: Work,
    coef: np.ndarray,
    entry: float,
    count: int,
    unit: float,
    radius: float,
) -> int:
    """Activate the blocks that are not 0 or would move, and return the number of active columns.

    No gradient has changed by more than `radius` times its column's size, which rules most out.
    """
    first, sums = 0, work.local
    while first < len(table):
        span, threshold = table[first]["span"], (entry * table[first]["weight"]) ** 2
        block, joins = work.everything[first : first + span], not table[first]["active"]
        for exact in range(2 if radius > 0 else 1):
            if not joins:
                break
            if exact:
                column_sums(rounded, block, work.shares, work.shift, sums)
            pull, nonzero = 0.0, False
            for i in range(span):
                column = table[first + i]
                slope = column["gradient"] + (unit * column["size"] * sums[i] if exact else 0.0)
                size = abs(slope) if column["floor"] < 0 else -slope
                size += 0.0 if exact else radius * column["size"]
                pull += max(size - entry * column["l1"], 0.0) ** 2
                nonzero |= coef[first + i] != 0
            joins = nonzero or pull > threshold
        for j in range(first, first + span * joins):
            table[j]["active"], work.active[count] = True, j
            work.coef[count] = coef[j]
            count += 1
        first += span
    return count


@inlined
def _panel_end(table: np.ndarray, active: np.ndarray, first: int, count: int) -> int:
    """A panel is one group, or a run of single columns."""
    end = first + table[active[first]]["span"]
    if end == first + 1:
        while end < min(count, first + FUSED) and table[active[end]]["span"] == 1:
            end += 1
    return end


@lean_helper
def measure(
    rounded: Stored, table: np.ndarray, work: Work, directions: Directions, known: int, count: int
) -> None:
    """Share the active columns after the `known` among panels, and find their inner products."""
    grams, loads, first, sparse = work.grams, work.loads, np.int64(0), len(rounded.rows) > 0
    while first < count:
        panel = work.active[first : _panel_end(table, work.active, first, count)]
        work.places[first]["panel"] = len(panel)
        if first + len(panel) > known:
            for r in range(len(directions.passed)):
                column_sums(rounded, panel, work.shares, directions.vectors[r], loads[r, first:])
            for i, j in enumerate(panel):
                if sparse:
                    write_out(rounded, j, 1.0, work.zeros)
                row, column = grams[first + i], rounded.values[rounded.spans[j, 0] :]
                column_sums(rounded, panel, work.shares, work.zeros if sparse else column, row)
                if sparse:
                    write_out(rounded, j, 0.0, work.zeros)
                row[i] += 1e-6 * row[i] + 1e-12  # The directions may cancel every digit.
                bound = 0.0
                for k in range(len(panel)):
                    for r in range(len(directions.passed)):
                        held = 1 - directions.passed[r]
                        row[k] -= held * loads[r, first + i] * loads[r, first + k]
                    if k == i or table[j]["weight"]:
                        bound += abs(row[k]) * table[panel[k]]["size"]
                work.places[first + i]["bound"] = bound * table[j]["size"]
        first += len(panel)


@lean_helper
def fill_places(table: np.ndarray, work: Work, model: Scales, first: int, count: int) -> None:
    """Work out once what every sweep would. A block's step is one over a Gershgorin bound."""
    while first < count:
        head, stiffness = table[work.active[first]], 0.0
        for k in range(first, first + head["span"]):
            place, column = work.places[k], table[work.active[k]]
            place["ridge"], place["floor"] = model.level * column["ridge"], column["floor"]
            place["scale"] = model.curvature * model.reach * column["size"]
            place["gradient"], place["unit"] = column["gradient"], column["size"] / model.reach
            place["threshold"] = model.level * column["l1"]
            place["mean"] = work.loads[0, k] if model.centred else 0.0
            stiffness = max(stiffness, model.curvature * place["bound"] + place["ridge"])
        place = work.places[first]
        place["step"], place["severity"] = 1 / stiffness, stiffness * head["strictness"]
        place["cutoff"] = model.level * head["weight"] if head["span"] > 1 else -1.0
        first += head["span"]
