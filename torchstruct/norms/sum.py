"""Sums of norms."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from torchstruct.norms.base import Norm, Scaled
from torchstruct.norms.chain import chained, exact_parts
from torchstruct.norms.deferred import Deferred
from torchstruct.norms.profile import Traits
from torchstruct.norms.split import Split


class Sum(Deferred):
    """`norm + norm`. Its prox composes the terms' where that is exact, and iterates otherwise.

    >>> (L1() + 2 * GroupL2([0, 0]))(torch.tensor([3.0, 4.0]))
    tensor(17.)
    """

    def __init__(self, *norms: Norm) -> None:
        super().__init__()
        terms = [term for norm in norms for term in norm.summands()]
        if any(isinstance(term, Scaled) and term.factor.ndim > 0 for term in terms):
            raise ValueError("a factor inside a sum must be one number; batch the outer factor")
        for term in terms:
            if not term.traits.convex:
                raise ValueError(f"{term} is not convex, so it cannot be part of a sum")
        self.terms = nn.ModuleList(terms)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))

    def summands(self) -> list[Norm]:
        return list(cast(Iterable[Norm], self.terms))

    def on(self, columns: Any) -> Norm:
        return Sum(*(term.on(columns) for term in self.summands()))

    def forward(self, coef: Tensor) -> Tensor:
        return torch.stack([term(coef) for term in self.summands()]).sum(0)

    @property
    def traits(self) -> Traits:
        return Traits.shared(term.traits for term in self.summands())

    def for_shape(self, shape: Sequence[int]) -> Norm:
        like = torch.empty(math.prod(shape), dtype=torch.float64, device="cpu")
        terms = [term.for_shape(shape) for term in self.summands()]
        parts = [chained(part, like) for part in exact_parts(terms, like)]
        return parts[0] if len(parts) == 1 else Split(parts)
