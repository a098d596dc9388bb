"""Products with a few columns, dense or sparse, in float32 or float64.

Dense columns are taken four at a time, which reads the vector once and halves the time. Indices
are unsigned, since numba's test for negative ones would stop the loops from vectorising.
"""

from typing import NamedTuple

import numpy as np

from torchstruct.numerics.jit import inlined, lean_helper, lean_kernel

FUSED = 4


class Stored(NamedTuple):
    """Column j has the entries from `spans[j, 0]` to `spans[j, 1]`."""

    values: np.ndarray
    #: The entries' rows, or empty if every column stores all rows.
    rows: np.ndarray
    spans: np.ndarray


@lean_helper
def _firsts(spans: np.ndarray, columns: np.ndarray, k: int) -> tuple[int, int, int, int]:
    a, b, c, d = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
    return spans[a, 0], spans[b, 0], spans[c, 0], spans[d, 0]


def _column_sums(
    stored: Stored, columns: np.ndarray, weights: np.ndarray, vector: np.ndarray, out: np.ndarray
) -> None:
    """Write the weighted inner product of each of the `columns` with the vector."""
    (values, rows, spans), height = stored, np.uint64(len(weights))
    zero, fused = values.dtype.type(0), 0 if len(rows) else len(columns) // FUSED * FUSED
    for k in range(0, fused, FUSED):
        a, b, c, d = _firsts(spans, columns, k)
        on_a = on_b = on_c = on_d = zero
        for i in range(height):
            entry = weights[i] * vector[i]
            on_a += values[a + i] * entry
            on_b += values[b + i] * entry
            on_c += values[c + i] * entry
            on_d += values[d + i] * entry
        out[k], out[k + 1], out[k + 2], out[k + 3] = on_a, on_b, on_c, on_d
    for k in range(fused, len(columns)):
        first, end, total = spans[columns[k], 0], spans[columns[k], 1], zero
        if len(rows):
            for i in range(first, end):
                total += values[i] * weights[rows[i]] * vector[rows[i]]
        else:
            for i in range(height):
                total += values[first + i] * weights[i] * vector[i]
        out[k] = total


def _add_columns(stored: Stored, columns: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """Add each of the `columns` to `out`, times its factor."""
    (values, rows, spans), height = stored, np.uint64(len(out))
    fused = 0 if len(rows) else len(columns) // FUSED * FUSED
    for k in range(0, fused, FUSED):
        a, b, c, d = _firsts(spans, columns, k)
        of_a, of_b, of_c, of_d = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for i in range(height):
            pair = of_a * values[a + i] + of_b * values[b + i]
            out[i] += pair + of_c * values[c + i] + of_d * values[d + i]
    for k in range(fused, len(columns)):
        first, end, factor = spans[columns[k], 0], spans[columns[k], 1], factors[k]
        if len(rows):
            for i in range(first, end):
                out[rows[i]] += factor * values[i]
        else:
            for i in range(height):
                out[i] += factor * values[first + i]


# A call costs as much as a short column does, so the innermost loop takes inlined copies.
column_sums, inlined_column_sums = lean_helper(_column_sums), inlined(_column_sums)
add_columns, inlined_add_columns = lean_kernel(_add_columns), inlined(_add_columns)


@lean_kernel
def round_columns(stored: Stored, sizes: np.ndarray, rounded: np.ndarray) -> None:
    """Write the values over their column's size, which keeps them in the range of float32."""
    for j in range(len(sizes)):
        unit = 1 / sizes[j] if sizes[j] > 0 else 0.0
        for i in range(stored.spans[j, 0], stored.spans[j, 1]):
            rounded[i] = stored.values[i] * unit


@lean_helper
def write_out(stored: Stored, j: int, factor: float, out: np.ndarray) -> None:
    """Put the entries of a sparse column j in their rows of `out`, times a factor."""
    for i in range(stored.spans[j, 0], stored.spans[j, 1]):
        out[stored.rows[i]] = factor * stored.values[i]
