"""The known bounds on how far a norm can exceed the Euclidean norm on structured vectors."""

import math
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from torchstruct.geometry.anchors import singular_vectors
from torchstruct.geometry.arguments import fitted_to
from torchstruct.norms import L1, OWL, GroupL2, KSupport, Norm, Nuclear, Scaled
from torchstruct.norms.subset import Embedded


@torch.no_grad()
def compatibility(norm: Norm, coef: Any) -> float:
    """A bound Ψ on R(u) / ‖u‖₂, over the u that have the structure of `coef`, of shape (p,).

    With unit weights it is √s for s non-zeros or s groups, √(2s/k) for the k-support norm, and
    √(2r) for the rank r. A norm with no known bound is refused.

    >>> compatibility(L1(), torch.arange(1000) < 9)
    3.0
    """
    return _bound(*fitted_to(norm, coef))


@singledispatch
def _bound(norm: Norm, coef: Tensor) -> float:
    raise ValueError(
        f"no compatibility bound is known for {norm}, only for one of L1, L2, GroupL2, KSupport, "
        "OWL and Nuclear; statistical_dimension and sample_size take any norm"
    )


@_bound.register
def _scaled(norm: Scaled, coef: Tensor) -> float:
    return float(norm.factor) * _bound(norm.norm, coef)


@_bound.register
def _embedded(norm: Embedded, coef: Tensor) -> float:
    return _bound(norm.norm, coef[norm.columns.to(coef.device)])


@_bound.register
def _entries(norm: L1, coef: Tensor) -> float:
    return float(norm.column_weights(coef)[coef != 0].norm())


@_bound.register
def _groups(norm: GroupL2, coef: Tensor) -> float:
    return float(norm.weights[norm.groups[(coef != 0).to(norm.groups.device)].unique()].norm())


@_bound.register
def _ordered(norm: OWL, coef: Tensor) -> float:
    return float(norm.rank_weights(coef)[: coef.count_nonzero()].norm())


@_bound.register
def _k_support(norm: KSupport, coef: Tensor) -> float:
    count = int(coef.count_nonzero())
    return math.sqrt(2 * count / norm.k) if count > norm.k else float(count > 0)


@_bound.register
def _rank(norm: Nuclear, coef: Tensor) -> float:
    return math.sqrt(min(2 * len(singular_vectors(norm, coef)[1]), *norm.shape))
