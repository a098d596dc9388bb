"""Sums whose prox is the composition of their terms' proxes.

The composition is exact when each later prox keeps the earlier terms' subgradients valid. The
prox of a norm that ignores signs changes none, so it may follow ℓ1 or the cone. Thresholding all
entries alike reverses no order, so it may follow the fused norm. A ridge only rescales the point
and the step that the rest see.
"""

from functools import reduce
from itertools import combinations

import torch
from torch import Tensor

from torchstruct.norms.base import Norm
from torchstruct.norms.jacobian import Jacobian
from torchstruct.norms.l1 import L1
from torchstruct.norms.profile import Profile
from torchstruct.norms.summed import Summed, dual_by_prox
from torchstruct.numerics.arithmetic import Number, per_weight

_RIDGE, _ORDINAL, _CONE, _L1, _OTHER = range(5)


def _stage(term: Norm, like: Tensor) -> int:
    """When the term's prox is applied."""
    parts = [part is not None for part in term.profile(like)]
    alone = {(1, 0, 0, 0, 0): _L1, (0, 0, 1, 0, 0): _RIDGE, (0, 0, 0, 1, 0): _CONE}
    return _ORDINAL if term.traits.ordinal else alone.get(tuple(parts), _OTHER)  # type: ignore[arg-type]


def overlap(a: Norm, b: Norm, like: Tensor) -> bool:
    """Whether some column is subject to both."""
    return bool((a.profile(like).touched(like) & b.profile(like).touched(like)).any())


def _is_even(weights: Tensor | None, over: Norm, like: Tensor) -> bool:
    assert weights is not None
    seen = weights[over.profile(like).touched(like)]
    return bool(((seen == seen[:1]) & seen.isfinite()).all())


def _may_follow(first: Norm, second: Norm, like: Tensor) -> bool:
    if not overlap(first, second, like):
        return True
    stage, profile = _stage(first, like), first.profile(like)
    if stage == _RIDGE:
        return second.traits.uneven_steps or _is_even(profile.ridge, second, like)
    if stage == _ORDINAL:
        return _stage(second, like) == _L1 and _is_even(second.profile(like).l1, first, like)
    return stage in (_CONE, _L1) and second.traits.absolute


def exact_parts(terms: list[Norm], like: Tensor) -> list[list[Norm]]:
    """The terms, shared out among few chains, each in the order of its proxes."""
    parts: list[list[Norm]] = []
    for term in sorted(terms, key=lambda term: -_stage(term, like)):
        for part in parts:
            ordered = sorted([*part, term], key=lambda term: _stage(term, like))
            if all(_may_follow(a, b, like) for a, b in combinations(ordered, 2)):
                part[:] = ordered
                break
        else:
            parts.append([term])
    return parts


def chained(terms: list[Norm], like: Tensor) -> Norm:
    """The sum of terms that are one of `exact_parts`, or that share no column."""
    if len(terms) == 1:
        return terms[0]
    stages = [_stage(term, like) for term in terms]
    gauges = [
        term for term, stage in zip(terms, stages, strict=True) if stage not in (_RIDGE, _CONE)
    ]
    return Chain(terms, stages, any(overlap(a, b, like) for a, b in combinations(gauges, 2)))


class Chain(Summed):
    """`stages` say what each term is, and `overlapping` whether two of the norms share a column."""

    def __init__(self, terms: list[Norm], stages: list[int], overlapping: bool) -> None:
        super().__init__(terms)
        self.stages, self.overlapping = stages, overlapping

    def _of(self, *stages: int) -> list[Norm]:
        return [
            term for term, stage in zip(self.terms, self.stages, strict=True) if stage in stages
        ]

    def pooled(self, values: Tensor) -> Tensor:
        return reduce(lambda pooled, term: term.pooled(pooled), self.terms, values)

    def _rescaling(self, v: Tensor, step: Number) -> Tensor | float:
        profiles = (term.profile(v) for term in self._of(_RIDGE))
        ridge = reduce(Profile.plus, profiles, Profile()).ridge
        return 1.0 if ridge is None else (1 + step * ridge).reciprocal()

    def shrink(self, v: Tensor, step: Number) -> Tensor:
        if _RIDGE in self.stages:
            share = self._rescaling(v, step)
            v, step = v * share, step * share
        for term in self._of(_ORDINAL, _CONE, _L1, _OTHER):
            v = term.shrink(v, step)
        return v

    def jacobian(self, v: Tensor, step: Number = 1.0) -> Jacobian:
        share = self._rescaling(v, step)
        v, step = v * share, step * share
        jacobian = Jacobian(torch.ones_like(v) * share)
        terms = self._of(_ORDINAL, _CONE, _L1, _OTHER)
        for position, term in enumerate(terms):
            v = terms[position - 1].shrink(v, step) if position else v
            jacobian = term.jacobian(v, step).after(jacobian)
        return jacobian

    def dual(self, v: Tensor) -> Tensor:
        profile = self.profile(v)
        v, weights = profile.on_cone(v), profile.weights(v)
        if profile.coupled is None:
            return L1(weights).dual(v)
        unbalanced, gauges = (v * (weights == 0)).any(-1), self._of(_ORDINAL, _L1, _OTHER)
        if self.overlapping:
            gauge = Chain(gauges, [_OTHER] * len(gauges), True)
            size = dual_by_prox(gauge, v * (weights > 0))
        else:
            sizes = (term.dual(v * (term.column_weights(v) > 0)) for term in gauges)
            size = reduce(torch.maximum, sizes)
        return size.masked_fill(unbalanced, torch.inf)

    def scores(self, v: Tensor) -> Tensor:
        profile = self.profile(v)
        v = profile.on_cone(v)
        scores = per_weight(v.abs(), profile.weights(v))
        left = reduce(lambda shrunk, term: term.shrink(shrunk, 1.0), self._of(_L1), v)
        for term in self._of(_OTHER):
            own = left * (term.column_weights(v) > 0)
            scores = scores.maximum(term.scores(own).where(own != 0, 0))
        return scores

    def restrict(self, columns: Tensor) -> Norm:
        kept = [term.restrict(columns) for term in self.terms]
        like = torch.empty(len(columns), dtype=torch.float64, device=columns.device)
        return Chain(kept, [_stage(term, like) for term in kept], self.overlapping)
