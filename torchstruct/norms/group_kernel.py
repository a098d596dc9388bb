"""The search behind the group prox when the columns of a group take different steps."""

import numpy as np

from torchstruct.numerics.jit import kernel


@kernel
def _length(sizes: np.ndarray, thresholds: np.ndarray, members: np.ndarray) -> float:
    """The r with ‖sizes / (r + thresholds)‖ = 1, or 0 if there is none.

    The reciprocal of that norm is concave, so Newton's method climbs to r from any lower bound.
    """
    squares = 0.0
    for j in members:
        squares += max(sizes[j] - thresholds[j], 0.0) ** 2
    length = np.sqrt(squares)
    for _ in range(200):
        total, slope = 0.0, 0.0
        for j in members:
            if sizes[j] > 0:
                square = (sizes[j] / (length + thresholds[j])) ** 2
                total += square
                slope += square / (length + thresholds[j])
        if not total > 1 + 1e-15:
            break
        length += (np.sqrt(total) - 1) * total / slope
    return length


@kernel
def shrunk_lengths(
    sizes: np.ndarray, thresholds: np.ndarray, groups: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """For each row and column, its group's length after the prox. `order` sorts `groups`."""
    lengths, first = np.empty_like(sizes), 0
    for end in range(1, len(order) + 1):
        if end == len(order) or groups[order[end]] != groups[order[first]]:
            for row in range(len(sizes)):
                length = _length(sizes[row], thresholds[row], order[first:end])
                for j in order[first:end]:
                    lengths[row, j] = length
            first = end
    return lengths
