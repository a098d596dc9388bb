"""Sums of norms."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from torchstruct.norms.base import Norm, Number, Scaled
from torchstruct.norms.jacobian import Jacobian
from torchstruct.norms.l1 import L1
from torchstruct.numerics.roots import decreasing_root


class Sum(Norm):
    """`norm + norm`, for any number of ℓ1 terms and at most one other.

    Its prox is exact: soft-thresholding, then the other term's prox, which changes no sign and
    so keeps the ℓ1 subgradient valid.

    >>> (L1() + 2 * GroupL2([0, 0]))(torch.tensor([3.0, 4.0]))
    tensor(17.)
    """

    def __init__(self, *norms: Norm) -> None:
        super().__init__()
        terms = [term for norm in norms for term in _terms(norm)]
        if any(isinstance(term, Scaled) and term.factor.ndim > 0 for term in terms):
            raise ValueError("a factor inside a sum must be one number; batch the outer factor")
        if sum(not term.separable for term in terms) > 1:
            listed = " + ".join(map(repr, terms))
            raise ValueError(f"{listed} has no exact prox: all terms but one must be L1")
        self.terms = nn.ModuleList(terms)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))

    def _ordered(self) -> list[Norm]:
        """The terms, with the ℓ1 terms first."""
        return sorted(cast(Iterable[Norm], self.terms), key=lambda term: not term.separable)

    @property
    def has_factor(self) -> bool:
        """Whether any term states its own strength."""
        return any(isinstance(term, Scaled) for term in self.terms)

    @property
    def separable(self) -> bool:
        return all(term.separable for term in self._ordered())

    def column_weights(self, like: Tensor) -> Tensor:
        return torch.stack([term.column_weights(like) for term in self._ordered()]).sum(0)

    def forward(self, coef: Tensor) -> Tensor:
        return torch.stack([term(coef) for term in self._ordered()]).sum(0)

    def _split(self, v: Tensor, step: Number) -> tuple[Tensor, Norm]:
        """`v` after the prox of every term but the last, and the last term."""
        *first, last = self._ordered()
        for term in first:
            v = term.shrink(v, step)
        return v, last

    def shrink(self, v: Tensor, step: Number) -> Tensor:
        thresholded, last = self._split(v, step)
        return last.shrink(thresholded, step)

    def jacobian(self, v: Tensor, step: Number = 1.0) -> Jacobian:
        thresholded, last = self._split(v, step)
        passes = (thresholded != 0) | (thresholded == v)
        return last.jacobian(thresholded, step).masked(passes)

    def scores(self, v: Tensor) -> Tensor:
        plain = L1(self.column_weights(v)).scores(v)
        if self.separable:
            return plain
        thresholded, last = self._split(v, 1.0)
        return torch.maximum(plain, last.scores(thresholded).where(thresholded != 0, 0))

    def dual(self, v: Tensor) -> Tensor:
        # The least t at which the last term can absorb what the ℓ1 terms leave of v.
        lower = L1(self.column_weights(v)).dual(v)[..., None]
        last = self._split(v, 0.0)[1]
        absorbing = last.column_weights(v) > 0

        def excess(t: Tensor) -> Tensor:
            return last.dual(self._split(v, t)[0] * absorbing)[..., None] - t

        upper = excess(torch.zeros_like(lower))
        return torch.maximum(lower, decreasing_root(excess, upper, upper, lower))[..., 0]

    def restrict(self, columns: Tensor) -> Norm:
        return Sum(*(term.restrict(columns) for term in self._ordered()))


def _terms(norm: Norm) -> list[Norm]:
    if isinstance(norm, Scaled) and isinstance(norm.norm, Sum):
        return [Scaled(norm.factor, term) for term in norm.norm._ordered()]
    return norm._ordered() if isinstance(norm, Sum) else [norm]
