"""The arguments of the descent kernel."""

from typing import NamedTuple

import numpy as np

#: A row of the *table*, which has the columns that can move, with each block's side by side.
COLUMN = np.dtype(
    [
        ("size", float),
        ("offset", float),
        ("l1", float),
        ("ridge", float),
        ("floor", float),  # The lower bound: 0 or −∞.
        ("weight", float),  # That of the block's ℓ2 norm, or 0 for a single column.
        ("span", np.int64),  # How many columns the block has from this one on.
        ("gradient", float),  # At the model's start.
        ("strictness", float),  # One over the slope against which the block's error counts.
        ("active", np.int64),
    ]
)
#: What a sweep reads of an active column, at the level in hand.
PLACE = np.dtype(
    [
        ("gradient", float),
        ("scale", float),  # From an inner product with the shift to a change of gradient.
        ("unit", float),  # From a move of the coefficient to one of the shift.
        ("ridge", float),
        ("threshold", float),
        ("floor", float),
        ("mean", float),
        ("bound", float),  # The sum of the magnitudes in this row of the block's Gram matrix.
        ("trial", float),
        # Only the first column of a block has the next three, and of a panel the last.
        ("step", float),
        ("cutoff", float),  # The threshold of the block's length, or −1 for a single column.
        ("severity", float),  # From a move to the error that it shows.
        ("panel", np.int64),  # The panel's length.
    ]
)


class Work(NamedTuple):
    """The kernel's state."""

    #: Each row's share of the curvature.
    shares: np.ndarray
    #: The change in each row's prediction, and then each direction's lag, over `reach`.
    shift: np.ndarray
    #: Room to write out a sparse column.
    zeros: np.ndarray
    #: The active columns in the order of the sweep. The next four have entries for each.
    active: np.ndarray
    places: np.ndarray
    coef: np.ndarray
    #: The inner products with the columns of the same panel, and with the directions.
    grams: np.ndarray
    loads: np.ndarray
    #: All columns in order.
    everything: np.ndarray
    #: Scratch space: a panel's inner products and its moves, and a number for each direction.
    local: np.ndarray
    factors: np.ndarray
    held: np.ndarray
    #: Rings of `coef` and of `shift`.
    past_coef: np.ndarray
    past_shift: np.ndarray


class Directions(NamedTuple):
    """Vectors that are orthonormal under the rows' shares, and what each passes on."""

    vectors: np.ndarray
    passed: np.ndarray


class Rows(NamedTuple):
    """The quadratic model: each row's weight, and its loss's derivatives at the start."""

    weights: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray


class Goal(NamedTuple):
    """The level, and when to stop."""

    level: float
    #: A block at 0 stays there unless it would move at this level.
    entry: float
    #: Stop at this error, or at this share of the first error, or after this many sweeps.
    error: float
    share: float
    sweeps: int


class Scales(NamedTuple):
    """The numbers that hold for one whole call."""

    level: float
    #: The total curvature, and the unit of the shift.
    curvature: float
    reach: float
    #: Whether there is an intercept, and so the first direction is the constant.
    centred: bool
