"""What sums share, however their prox is found."""

from collections.abc import Iterable
from functools import reduce
from typing import cast

import torch
from torch import Tensor, nn

from torchstruct.norms.base import Norm, per_weight
from torchstruct.norms.profile import Profile, Traits

_MAX_NEWTON_STEPS = 100


class Summed(Norm):
    """A sum of terms that are already fitted to the width."""

    def __init__(self, terms: Iterable[Norm]) -> None:
        super().__init__()
        self._terms = nn.ModuleList(terms)
        self.terms = list(cast(Iterable[Norm], self._terms))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))

    def summands(self) -> list[Norm]:
        return [summand for term in self.terms for summand in term.summands()]

    def verify(self, like: Tensor) -> None:
        for term in self.terms:
            term.verify(like)

    def forward(self, coef: Tensor) -> Tensor:
        return reduce(torch.add, (term(coef) for term in self.terms))

    @property
    def traits(self) -> Traits:
        return Traits(*map(all, zip(*(term.traits for term in self.terms), strict=True)))

    def profile(self, like: Tensor) -> Profile:
        return reduce(Profile.plus, (term.profile(like) for term in self.terms))


def dual_by_prox(norm: Norm, v: Tensor, precision: float) -> Tensor:
    """The least step at which the prox of `v` vanishes, to about this relative precision.

    The prox's length is convex in the step, so Newton's method climbs to the root from 0.
    """
    step = torch.zeros_like(v[..., :1])
    negligible = precision * torch.linalg.vector_norm(v, dim=-1, keepdim=True)
    for _ in range(_MAX_NEWTON_STEPS):
        point = norm.shrink(v, step.nan_to_num(posinf=0.0))
        length = torch.linalg.vector_norm(point, dim=-1, keepdim=True)
        rise = length * per_weight(length, norm(point)[..., None])
        moving = (length > negligible) & step.isfinite()
        step = step + rise.where(moving | (rise < 1e3 * precision * step), 0)
        if not (moving & (rise > precision * step)).any():
            break
    return step[..., 0]
