"""Well-scaled points at which a norm has the same subgradients as at given coefficients.

A prox sees a structure only if its smallest feature is far above the rounding of its largest.
Coefficients may hold 1e-12 beside 1e12, so each norm keeps just what its subgradients depend on.
"""

from functools import singledispatch

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchstruct.geometry.arguments import rescaled
from torchstruct.norms import L1, OWL, Fused, GroupL2, NonNegative, Norm, Nuclear
from torchstruct.numerics.arithmetic import per_weight
from torchstruct.numerics.probes import random_signs
from torchstruct.numerics.tensors import EPSILON

# The size of each feature of a known structure: an entry, a jump or a singular value.
_FEATURE = 1e6
# Otherwise the largest entry, which leaves six digits to a unit move, and the least beside it.
_FAR, _FLOOR = 1e10, 1e-7


def anchor(norm: Norm, coef: Tensor) -> Tensor:
    """The point, so far out that a move of unit size changes none of its structure."""
    point = _structure(norm, coef)
    if point is not None:
        return _FEATURE * point
    point, rounding = resolvable(norm, coef)
    return min(_FAR, 0.01 / rounding) * point


def resolvable(norm: Norm, coef: Tensor) -> tuple[Tensor, float]:
    """For a norm of unknown structure: `coef` at unit size, and the error in its entries.

    If the norm ignores signs, any non-zero entry counts. The tiny ones are raised, in their order.
    """
    point = rescaled(coef)
    if not _ignores_signs(norm, coef):
        return point, rounding_of(coef)
    tiny = (point.abs() < 2 * _FLOOR) & (coef != 0)
    ranks = rescaled(_ranks(coef * tiny))
    return (_FLOOR * (ranks.sign() + 0.99 * ranks)).where(tiny, point), EPSILON


def rounding_of(coef: Tensor) -> float:
    """The precision that `coef` was computed in, even if it was converted since."""
    return torch.finfo(torch.float32).eps if coef.equal(coef.float().double()) else EPSILON


def singular_vectors(norm: Nuclear, coef: Tensor) -> tuple[Tensor, Tensor]:
    """U and Vᵀ, for the singular values that rounding does not explain."""
    left, values, right = torch.linalg.svd(rescaled(coef).view(norm.shape), full_matrices=False)
    kept = values > rounding_of(coef) * max(norm.shape) * values[0]
    return left[:, kept], right[kept]


def _ignores_signs(norm: Norm, like: Tensor) -> bool:
    sizes = torch.linspace(1, 2, len(like), dtype=like.dtype, device=like.device)
    flipped = norm.dual(sizes * random_signs(8, len(like), like=like))
    return flipped.allclose(norm.dual(sizes), rtol=1e-9, atol=0)


def _ranks(coef: Tensor) -> Tensor:
    """The signs, times the number of distinct non-zero magnitudes up to each entry's."""
    return coef.sign() * pad(coef.abs(), (1, 0)).unique(return_inverse=True)[1][1:]


@singledispatch
def _structure(norm: Norm, coef: Tensor) -> Tensor | None:
    """A point with the same subgradients whose features have unit size, if one is known."""
    return None


@_structure.register
def _signs(norm: L1 | NonNegative, coef: Tensor) -> Tensor:
    return coef.sign()


@_structure.register
def _directions(norm: GroupL2, coef: Tensor) -> Tensor:
    groups = norm.groups.to(coef.device)
    largest = torch.zeros_like(coef).scatter_reduce_(0, groups, coef.abs(), "amax")
    return per_weight(coef, largest[groups])


@_structure.register
def _order(norm: OWL, coef: Tensor) -> Tensor:
    return _ranks(coef)


@_structure.register
def _jumps(norm: Fused, coef: Tensor) -> Tensor:
    return pad(coef.diff().sign().cumsum(0), (1, 0))


@_structure.register
def _subspaces(norm: Nuclear, coef: Tensor) -> Tensor:
    left, right = singular_vectors(norm, coef)
    return (left @ right).flatten()
