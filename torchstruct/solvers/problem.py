"""The one problem form that every solver sees."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.design import Design
from torchstruct.losses.base import Loss
from torchstruct.norms.base import Norm
from torchstruct.numerics.quantiles import typical_size
from torchstruct.numerics.tensors import member

# Residuals of a robust loss count in the gap's scale up to this many typical sizes.
_WINSOR = 10


class Point(NamedTuple):
    """Coefficients (batch, levels, width), the intercept last, and a slope for each row."""

    coef: Tensor
    dual: Tensor

    def at(self, levels: slice) -> "Point":
        return Point(self.coef[:, levels], self.dual[:, levels])

    def member(self, index: int) -> "Point":
        return Point(member(self.coef, index), member(self.dual, index))


def join(points: list[Point], dim: int) -> Point:
    """Concatenate members (`dim=0`) or levels (`dim=1`)."""
    if len(points) == 1:
        return points[0]
    return Point(*(torch.cat(parts, dim) for parts in zip(*points, strict=True)))


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise the mean loss of `design @ coef` against `target`, for each of the `levels`.

    A level is the strength of the penalty `norm`, or its radius if `constrained`. Levels have the
    shape (batch, levels, 1) and run from the sparsest fit to the densest. Zero coefficients are
    the best constant fit.
    """

    design: Design
    target: Tensor
    loss: Loss
    norm: Norm
    constrained: bool
    levels: Tensor
    #: The typical size of the target, which sets the solvers' steps.
    spread: Tensor
    #: The objective at zero coefficients, winsorised for a robust loss, which scales the gap.
    null_size: Tensor

    @classmethod
    def of(
        cls,
        design: Design,
        target: Tensor,
        loss: Loss,
        norm: Norm,
        constrained: bool,
        levels: Tensor,
    ) -> "Problem":
        if loss.slopes is None:
            spread, counted = design.mean(target.square()).sqrt(), target
        else:
            spread = typical_size(target, design.weights)
            spread = spread.where(design.mean(target.abs()) > 0, 0)
            counted = target.clamp(-_WINSOR * spread, _WINSOR * spread)
        null_size = design.mean(loss(torch.zeros_like(counted), counted))
        spread = spread.where(spread > 0, 1)
        return cls(design, target, loss, norm, constrained, levels, spread, null_size)

    @property
    def batch(self) -> int:
        return len(self.levels)

    def at(self, levels: slice) -> "Problem":
        return replace(self, levels=self.levels[:, levels])

    def restrict(self, columns: Tensor | None) -> "Problem":
        """The problem with all other columns held at 0."""
        if columns is None:
            return self
        return replace(self, design=self.design.restrict(columns), norm=self.norm.restrict(columns))

    def member(self, index: int) -> "Problem":
        if self.batch == 1:
            return self
        names = ("target", "levels", "spread", "null_size")
        parts = {name: member(getattr(self, name), index) for name in names}
        return replace(self, design=self.design.member(index), **parts)  # type: ignore[arg-type]

    def origin(self) -> Point:
        """Zero coefficients, with the slopes that come nearest to certifying them."""
        dual = self.loss.balanced_dual(-self.target, self.design.weights)
        coef = dual.new_zeros(self.batch, 1, self.design.width)
        return Point(coef, dual.expand(self.batch, 1, -1))

    def smooth_point(self, coef: Tensor) -> Point:
        """The coefficients with the slopes of a smooth loss there."""
        return Point(coef, self.loss.derivative(self.design.predict(coef), self.target))

    def column_weights(self) -> Tensor:
        """The norm of each unit vector, with 0 for the intercept."""
        weights = self.norm.column_weights(self.design.sizes[..., :-1])
        return torch.nn.functional.pad(weights, (0, 1))

    def penalty(self, coef: Tensor) -> Tensor:
        """The penalty's share of the objective, which is 0 for a constraint."""
        if self.constrained:
            return torch.zeros_like(coef[..., :1])
        return self.levels * self.norm(coef[..., :-1])[..., None]
