"""The derivative of a prox, kept as a diagonal plus terms that couple the entries."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchstruct.numerics.tensors import TINY, inner

LinearMap = Callable[[Tensor], Tensor]


def segment_sums(values: Tensor, segments: Tensor, count: int) -> Tensor:
    """Sum the last axis within each of `count` segments."""
    sums = values.new_zeros(*values.shape[:-1], count)
    return sums.scatter_add_(-1, segments.expand(values.shape), values)


def scattered(values: Tensor, columns: Tensor, width: int, fill: float = 0) -> Tensor:
    """Vectors of this width that hold `values` at `columns`."""
    return values.new_full((*values.shape[:-1], width), fill).index_copy_(-1, columns, values)


@dataclass(frozen=True)
class RankOne:
    """`left @ right.T`, within each segment if there are `segments`, numbered below the width."""

    left: Tensor
    right: Tensor
    segments: Tensor | None = None

    def __call__(self, vectors: Tensor) -> Tensor:
        if self.segments is None:
            return self.left * inner(self.right, vectors)
        sums = segment_sums(self.right * vectors, self.segments, vectors.shape[-1])
        return self.left * sums.gather(-1, self.segments.expand(sums.shape))

    def restrict(self, columns: Tensor) -> "RankOne":
        segments = self.segments
        if segments is not None:  # Each segment takes the number of its last column.
            kept, places = segments[..., columns], torch.arange(len(columns), device=columns.device)
            last = torch.zeros_like(segments).scatter_reduce_(
                -1, kept, places.expand_as(kept), "amax"
            )
            segments = last.gather(-1, kept)
        return RankOne(self.left[..., columns], self.right[..., columns], segments)

    def embedded(self, columns: Tensor, width: int) -> "RankOne":
        left, right = (scattered(side, columns, width) for side in (self.left, self.right))
        if self.segments is None:
            return RankOne(left, right)
        return RankOne(left, right, scattered(self.segments, columns, width))


@dataclass(frozen=True)
class Operator:
    """diag(`left`) · `apply` · diag(`right`), for a map with no cheaper form."""

    left: Tensor
    right: Tensor
    apply: LinearMap

    def __call__(self, vectors: Tensor) -> Tensor:
        return self.left * self.apply(self.right * vectors)

    def restrict(self, columns: Tensor) -> "Operator":
        width = self.left.shape[-1]
        return Operator(
            self.left[..., columns],
            self.right[..., columns],
            lambda vectors: self.apply(scattered(vectors, columns, width))[..., columns],
        )

    def embedded(self, columns: Tensor, width: int) -> "Operator":
        return Operator(
            scattered(self.left, columns, width),
            scattered(self.right, columns, width),
            lambda vectors: scattered(self.apply(vectors[..., columns]), columns, width),
        )


@dataclass(frozen=True)
class Jacobian:
    """A linear map of the last axis, self-adjoint in the metric of the steps."""

    diagonal: Tensor
    terms: tuple[RankOne | Operator, ...] = ()

    @classmethod
    def of(cls, apply: LinearMap, used: Tensor) -> "Jacobian":
        """A map that vanishes where the float mask `used` does."""
        return cls(torch.zeros_like(used), (Operator(used, used, apply),))

    @classmethod
    def averaging(cls, signs: Tensor, segments: Tensor) -> "Jacobian":
        """The projection onto vectors that equal `signs` times a constant in each segment."""
        counts = segment_sums(signs.abs(), segments, signs.shape[-1]).gather(-1, segments)
        return cls(
            torch.zeros_like(signs), (RankOne(signs / counts.clamp_min(1), signs, segments),)
        )

    def __call__(self, vectors: Tensor) -> Tensor:
        product = self.diagonal * vectors
        for term in self.terms:
            product += term(vectors)
        return product

    def used(self) -> Tensor:
        """Which rows, and so which columns, can be non-zero."""
        used = self.diagonal != 0
        for term in self.terms:
            used = used | (term.left != 0)
        return used

    def restrict(self, columns: Tensor) -> "Jacobian":
        """The square block on these columns."""
        terms = tuple(term.restrict(columns) for term in self.terms)
        return Jacobian(self.diagonal[..., columns], terms)

    def embedded(self, columns: Tensor, width: int) -> "Jacobian":
        """The map on these columns of a wider vector, whose other entries pass through."""
        terms = tuple(term.embedded(columns, width) for term in self.terms)
        return Jacobian(scattered(self.diagonal, columns, width, 1), terms)

    def after(self, first: "Jacobian") -> "Jacobian":
        """This map applied after `first`. The two must not both couple any one entry."""
        early = (replace(term, left=term.left * self.diagonal) for term in first.terms)
        late = (replace(term, right=term.right * first.diagonal) for term in self.terms)
        return Jacobian(self.diagonal * first.diagonal, (*early, *late))


def by_differences(shrink: LinearMap, v: Tensor, step: Tensor) -> Jacobian:
    """The derivative of a prox that is known only by its values."""
    size = v.abs().amax(-1, keepdim=True)
    length = 1e-6 * size.where(size > 0, 1) * (torch.finfo(v.dtype).eps / 2.0**-52) ** (1 / 3)

    def apply(vectors: Tensor) -> Tensor:
        share = length / vectors.abs().amax(-1, keepdim=True).clamp_min(1e-30)
        return (shrink(v + share * vectors) - shrink(v - share * vectors)) / (2 * share)

    metric = (step / step.amax(-1, keepdim=True).clamp_min(TINY)).nan_to_num(1.0).clamp_min(1e-12)
    return Jacobian.of(
        lambda vectors: _SelfAdjoint.apply(vectors, apply, metric), torch.ones_like(v)
    )


class _SelfAdjoint(torch.autograd.Function):
    """Lets autograd pass through a linear map that is computed by other means."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, apply: LinearMap, metric: Tensor) -> Tensor:
        ctx.transposed = lambda gradient: apply(gradient * metric) / metric
        return apply(vectors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed(gradient), None, None
