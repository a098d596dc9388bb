"""Which rows each fold of a cross-validation trains on, and which it holds out."""

from numbers import Integral
from typing import Any

import numpy as np

from torchstruct.numerics.tensors import as_labels


def is_splitter(folds: Any) -> bool:
    """Whether this is a scikit-learn splitter. Text has a `split` too."""
    return hasattr(folds, "get_n_splits")


def are_pairs(folds: Any) -> bool:
    """Whether this is a list of the rows to train on and to hold out."""
    return isinstance(folds, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 and np.ndim(pair[0]) == 1
        for pair in folds
    )


def fold_counts(
    folds: Any, groups: Any, seed: int, y: np.ndarray, used: np.ndarray, stratify: bool
) -> tuple[np.ndarray, np.ndarray]:
    """How often each fold trains on each of the `used` rows, and tests on it: two (folds, n)."""
    if is_splitter(folds):
        if groups is not None and len(groups) != len(y):
            raise ValueError(f"groups has {len(groups)} labels, but X has {len(y)} rows")
        labels = None if groups is None else as_labels(groups, "groups", "row")
        return _counted(list(folds.split(np.empty((len(y), 0)), y, labels)), used)
    if are_pairs(folds):
        return _counted(folds, used)
    rows = used.nonzero()[0]
    if isinstance(folds, Integral):
        labels = np.random.default_rng(seed).permutation(len(rows))
        labels = (np.lexsort([labels, y[rows]]).argsort() if stratify else labels) % int(folds)
    elif len(folds) == len(used):
        labels = as_labels(as_labels(folds, "folds", "row")[rows], "folds", "row")
    else:
        raise ValueError(f"folds has {len(folds)} labels, but X has {len(used)} rows")
    if labels.max() == 0:
        raise ValueError(
            "cross-validation needs rows of positive weight in at least 2 folds; "
            "add rows, or give the strength or radius"
        )
    held = np.zeros((labels.max() + 1, len(used)), dtype=bool)
    held[labels, rows] = True
    return used & ~held, held


def _counted(pairs: list[Any], used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.arange(len(used))
    try:
        counts = [[np.bincount(rows[part], minlength=len(rows)) for part in pair] for pair in pairs]
    except IndexError as error:
        raise ValueError(f"folds must list rows of X, which has {len(rows)}: {error}") from None
    both = np.array(counts).reshape(-1, 2, len(rows)) * used
    both = both[both.any(-1).all(-1)]
    if len(both) == 0:
        raise ValueError("no fold has rows of positive weight both to train on and to hold out")
    return both[:, 0], both[:, 1]
