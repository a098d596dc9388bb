"""One sweep over the active blocks.

Sweeps crawl when the columns share a *direction* among the rows, such as a common factor. So only
a small share of a move along each direction is passed on at once. The rest lags, and follows by
the same share in each later sweep, which is the method of multipliers. The constant direction
passes nothing on: its lag is what the intercept takes up.
"""

import numpy as np

from torchstruct.numerics.jit import inlined, lean_helper
from torchstruct.solvers.descent.columns_kernel import (
    FUSED,
    Stored,
    inlined_add_columns,
    inlined_column_sums,
)
from torchstruct.solvers.descent.state import Directions, Work

# A lag costs the gap half its square. It counts as an error of this many times the square.
_LAG_COST = 100


@lean_helper
def _stepped(place: np.void, coef: float, change: float, step: float) -> float:
    """A column's proximal gradient step, before any shrinking of its group."""
    value = coef - step * (place["gradient"] + place["scale"] * change + place["ridge"] * coef)
    threshold = step * place["threshold"]
    return max(value - min(max(value, -threshold), threshold), place["floor"])


@inlined
def _update_singles(
    work: Work, first: int, length: int, mean: float, moving: bool, moves: np.ndarray
) -> float:
    """Update each column from the sums in `local`, and return the largest error met."""
    error, factors = 0.0, work.factors
    for i in range(FUSED):
        factors[i] = 0
    for i in range(FUSED):
        if i < length:
            k = np.uint64(first + i)
            place, coef = work.places[k], work.coef[k]
            change = work.local[i] - mean * place["mean"]
            for earlier in range(i):
                change += work.grams[k, earlier] * factors[earlier]
            trial = _stepped(place, coef, change, place["step"])
            error = max(error, abs(trial - coef) * place["severity"])
            if moving:
                work.coef[k], moves[k] = trial, (trial - coef) * place["unit"]
                factors[i] = moves[k]
    return error


@inlined
def _update_group(
    work: Work, first: int, length: int, mean: float, moving: bool, moves: np.ndarray
) -> float:
    """Take a proximal gradient step on a group from the sums in `local`, and return its error."""
    head, start, squares, moved = work.places[first], np.uint64(first), 0.0, 0.0
    for i in range(np.uint64(length)):
        place = work.places[start + i]
        change = work.local[i] - mean * place["mean"]
        place["trial"] = _stepped(place, work.coef[start + i], change, head["step"])
        squares += place["trial"] ** 2
    kept = 1 - head["step"] * head["cutoff"] / np.sqrt(squares)
    for i in range(np.uint64(length)):
        place = work.places[start + i]
        trial = kept * place["trial"] + 0.0 if kept > 0 else 0.0  # No −0.
        move = trial - work.coef[start + i]
        moved += move * move
        if moving:
            work.coef[start + i] = trial
            work.factors[i] = moves[start + i] = move * place["unit"]
    return np.sqrt(moved) * head["severity"]


@lean_helper
def sweep(
    rounded: Stored,
    work: Work,
    directions: Directions,
    centred: bool,
    count: int,
    moving: bool,
    moves: np.ndarray,
) -> float:
    """Update the active blocks if `moving`, note their `moves`, and return the largest error."""
    held, (vectors, passed), error, first, mean = work.held, directions, 0.0, np.int64(0), 0.0
    shift, lags = work.shift[: len(work.shares)], work.shift[len(work.shares) :]
    # `held` is how far the shift is ahead of what the gradient may see along each direction.
    for r in range(len(passed)):
        held[r] = -passed[r] * lags[r] * moving
    while first < count:
        length = work.places[first]["panel"]
        panel = work.active[first : first + length]
        inlined_column_sums(rounded, panel, work.shares, shift, work.local)
        for r in range(centred, len(passed)):
            for i in range(length):
                work.local[i] -= held[r] * work.loads[r, first + i]
        if work.places[first]["cutoff"] < 0:
            shown = _update_singles(work, first, length, mean, moving, moves)
        else:
            shown = _update_group(work, first, length, mean, moving, moves)
        if moving and shown > 0:
            inlined_add_columns(rounded, panel, work.factors, shift)
            for i in range(np.uint64(first), np.uint64(first + length)):
                mean += moves[i] * work.places[i]["mean"]
            for r in range(centred, len(passed)):
                for i in range(first, first + length):
                    held[r] += (1 - passed[r]) * moves[i] * work.loads[r, i]
        error, first = max(error, shown), first + length
    held[0] += mean
    for r in range(len(passed)):
        vector, excess = vectors[r], np.float32(held[r])
        for i in range(len(shift) * moving):
            shift[i] -= excess * vector[i]
        lags[r] += excess
        moves[count + r] = np.sqrt(passed[r]) * lags[r]
        error = max(error, _LAG_COST * lags[r] ** 2 if passed[r] else 0.0)
    return error
