"""The fused prox by dynamic programming, in linear time.

The least cost of the entries so far, as a function of the last one, has a piecewise-linear rising
derivative. Passing it on to the next entry clips that derivative to ±step, and the two places
where the clipping starts bound this entry, given the next.
"""

import numpy as np

from torchstruct.numerics.jit import kernel


@kernel
def _denoise(v: np.ndarray, step: float, out: np.ndarray) -> None:
    width = len(v)
    # The derivative's knots, with the rise in its slope and in its intercept at each.
    knots, slopes, intercepts = np.empty(2 * width), np.empty(2 * width), np.empty(2 * width)
    lowest, highest = np.empty(width), np.empty(width)
    first, end = width, width
    for j in range(width):
        tail, limit = step if j > 0 else 0.0, step if j < width - 1 else 0.0
        slope, intercept = 1.0, -v[j] - tail
        while first < end and slope * knots[first] + intercept < -limit:
            slope, intercept, first = (
                slope + slopes[first],
                intercept + intercepts[first],
                first + 1,
            )
        lowest[j] = highest[j] = (-limit - intercept) / slope
        first -= 1
        knots[first], slopes[first], intercepts[first] = lowest[j], slope, intercept + limit
        if j == width - 1:
            break
        slope, intercept = 1.0, -v[j] + tail
        while end > first + 1 and slope * knots[end - 1] + intercept > limit:
            slope, intercept, end = (
                slope - slopes[end - 1],
                intercept - intercepts[end - 1],
                end - 1,
            )
        highest[j] = (limit - intercept) / slope
        knots[end], slopes[end], intercepts[end] = highest[j], -slope, limit - intercept
        end += 1
    out[width - 1] = lowest[width - 1]
    for j in range(width - 2, -1, -1):
        out[j] = min(max(out[j + 1], lowest[j]), highest[j])


@kernel
def denoise_rows(rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The prox of each row, with its own step."""
    out = rows.copy()
    for i in range(len(rows)):
        total = 0.0
        for value in rows[i]:
            total += abs(value)
        if not total < np.inf:
            out[i] = np.nan
        elif steps[i, 0] > 0:
            # Any longer step gives the mean too, and would only round the entries away.
            _denoise(rows[i], min(steps[i, 0], 2 * total), out[i])
    return out
