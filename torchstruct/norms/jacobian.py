"""The derivative of a prox, kept as a diagonal plus rank-one terms."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchstruct.numerics.tensors import inner


def segment_sums(values: Tensor, segments: Tensor, count: int) -> Tensor:
    """Sum the last axis within each of `count` segments."""
    sums = values.new_zeros(*values.shape[:-1], count)
    return sums.scatter_add_(-1, segments.expand(values.shape), values)


@dataclass(frozen=True)
class RankOne:
    """`left @ right.T`, within each segment if there are `segments`."""

    left: Tensor
    right: Tensor
    segments: Tensor | None = None

    def __call__(self, vectors: Tensor) -> Tensor:
        if self.segments is None:
            return self.left * inner(self.right, vectors)
        sums = segment_sums(self.right * vectors, self.segments, len(self.segments))
        return self.left * sums[..., self.segments]

    def restrict(self, columns: Tensor) -> "RankOne":
        segments = self.segments
        if segments is not None:
            segments = torch.unique(segments[columns], return_inverse=True)[1]
        return RankOne(self.left[..., columns], self.right[..., columns], segments)


@dataclass(frozen=True)
class Jacobian:
    """A linear map of the last axis. Rows and columns vanish where the diagonal does."""

    diagonal: Tensor
    terms: tuple[RankOne, ...] = ()

    def __call__(self, vectors: Tensor) -> Tensor:
        product = self.diagonal * vectors
        for term in self.terms:
            product += term(vectors)
        return product

    def restrict(self, columns: Tensor) -> "Jacobian":
        """The square block on these columns."""
        terms = tuple(term.restrict(columns) for term in self.terms)
        return Jacobian(self.diagonal[..., columns], terms)

    def masked(self, mask: Tensor) -> "Jacobian":
        """The map with zeros in the rows and columns where `mask` is 0."""
        terms = tuple(RankOne(t.left * mask, t.right * mask, t.segments) for t in self.terms)
        return Jacobian(self.diagonal * mask, terms)

    def extended(self) -> "Jacobian":
        """The map with one more coordinate, which passes through unchanged."""
        terms = tuple(
            RankOne(_pad(t.left), _pad(t.right), None if t.segments is None else _pad(t.segments))
            for t in self.terms
        )
        return Jacobian(_pad(self.diagonal, 1), terms)


def _pad(values: Tensor, last: float = 0) -> Tensor:
    return torch.nn.functional.pad(values, (0, 1), value=last)
