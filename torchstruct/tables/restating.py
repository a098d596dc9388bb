"""A norm that is stated on a frame's columns, as a norm of the coded columns.

A factor counts as one column, whose magnitude is the length of its levels' coefficients.
"""

import numpy as np
import torch
from torch import Tensor

from torchstruct.norms import L1, L2, GroupL2, Norm, OverlappingGroups, Ridge, Scaled
from torchstruct.norms.subset import OnColumns
from torchstruct.norms.sum import Sum
from torchstruct.numerics.tensors import to_host


def by_position(norm: Norm, names: tuple[str, ...]) -> Norm:
    """The norm, with the names given to `on` turned into positions among these."""
    if isinstance(norm, Scaled):
        return Scaled(norm.factor, by_position(norm.norm, names))
    if isinstance(norm, Sum):
        return Sum(*(by_position(term, names) for term in norm.summands()))
    if isinstance(norm, OnColumns):
        picked = norm.positions(len(names), names)
        return OnColumns(by_position(norm.norm, tuple(names[j] for j in picked)), picked)
    return norm


def restated(norm: Norm, names: tuple[str, ...], widths: np.ndarray, standardize: bool) -> Norm:
    """The norm for columns that are coded as this many each. `on` must have positions."""
    if (widths == 1).all() or isinstance(norm, Ridge | L2):
        return norm
    if isinstance(norm, Scaled):
        return Scaled(norm.factor, restated(norm.norm, names, widths, standardize))
    if isinstance(norm, Sum):
        return Sum(*(restated(term, names, widths, standardize) for term in norm.summands()))
    if isinstance(norm, OnColumns):
        picked = norm.positions(len(names))
        inside = restated(norm.norm, tuple(names[j] for j in picked), widths[picked], standardize)
        return OnColumns(inside, _coded(picked, widths))
    return _grouped(norm, names, widths, standardize)


def _grouped(norm: Norm, names: tuple[str, ...], widths: np.ndarray, standardize: bool) -> Norm:
    def weighted(weights: Tensor, groups: np.ndarray, members: np.ndarray) -> Tensor:
        # Noise pulls on k standardised indicators √k times as hard as on one column. On k raw ones,
        # whose variances sum to less than 1, it pulls no harder than on one column of variance 1.
        growth = np.bincount(groups, widths[members]) / np.bincount(groups)
        return weights * torch.from_numpy(np.sqrt(growth)).to(weights) if standardize else weights

    each = np.arange(len(names))
    if isinstance(norm, L1):
        like = torch.empty(len(names), dtype=torch.float64, device="cpu")
        return GroupL2(each.repeat(widths), weighted(norm.column_weights(like), each, each))
    if isinstance(norm, GroupL2):
        groups = to_host(norm.groups)
        return GroupL2(groups.repeat(widths), weighted(norm.weights, groups, each))
    if isinstance(norm, OverlappingGroups):
        groups, members = to_host(norm.parts.groups), to_host(norm.columns)
        listed = np.split(members, np.flatnonzero(np.diff(groups)) + 1)
        coded = [_coded(group, widths) for group in listed]
        return OverlappingGroups(coded, weighted(norm.parts.weights, groups, members))
    raise ValueError(
        f"{norm} has no meaning for the levels of the factor {names[widths.argmax()]!r}; "
        "drop that column, or keep this norm to the others with .on([...])"
    )


def _coded(columns: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The coded columns of these, in their order."""
    counts = widths[columns]
    return (widths.cumsum()[columns] - counts.cumsum()).repeat(counts) + np.arange(counts.sum())
