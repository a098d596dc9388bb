"""What every norm offers, and the scaled norms and balls that any norm gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from torchstruct.norms.jacobian import Jacobian, RankOne
from torchstruct.numerics.roots import decreasing_root
from torchstruct.numerics.tensors import as_tensor, inner, matching, require

Number = float | Tensor


class Norm(nn.Module, ABC):
    """A norm R of the last axis that ignores the signs of the entries.

    `step` broadcasts against `v` and may differ between entries: `prox` minimises
    R(x) + Σ (xⱼ − vⱼ)² / (2 stepⱼ), and `project` measures distance in the same way.
    """

    __array_ufunc__ = None  # Makes `numpy_scalar * norm` reach __rmul__.

    @abstractmethod
    def forward(self, coef: Tensor) -> Tensor:
        """R(coef)."""

    @abstractmethod
    def shrink(self, v: Tensor, step: Number) -> Tensor:
        """The prox, without checks or care for autograd."""

    @abstractmethod
    def jacobian(self, v: Tensor, step: Number = 1.0) -> Jacobian:
        """The derivative of `prox` in `v`."""

    @abstractmethod
    def scores(self, v: Tensor) -> Tensor:
        """How strongly the correlations `v` pull on each column: above 1, it wants to enter."""

    @abstractmethod
    def restrict(self, columns: Tensor) -> "Norm":
        """The norm on these columns, with the others held at 0."""

    def prox(self, v: Tensor, step: Number = 1.0) -> Tensor:
        """The proximal point of `v`, with exact zeros. It is differentiable in `v`."""
        step = _non_negative(step, v, "step")
        with torch.no_grad():
            point = self.shrink(v, step)
        return _with_derivative(point, v, lambda: self.jacobian(v.detach(), step))

    def dual(self, v: Tensor) -> Tensor:
        """The largest ⟨v, x⟩ over R(x) ≤ 1."""
        return self.scores(v).amax(-1)

    def column_weights(self, like: Tensor) -> Tensor:
        """R of each unit vector: 0 for an unpenalised column, infinite for one held at 0.

        The result has the width, type and device of `like`; a width that does not fit is an error.
        """
        return like.new_ones(like.shape[-1])

    @property
    def separable(self) -> bool:
        """Whether R is the sum of the magnitudes times `column_weights`."""
        return False

    def project(self, v: Tensor, radius: Number = 1.0, step: Number = 1.0) -> Tensor:
        """The nearest point to `v` with R ≤ radius. Each vector may have its own radius."""
        radius, step = _non_negative(radius, v, "radius"), _non_negative(step, v, "step")
        if radius.shape[-1:] != (1,):
            radius = radius[..., None]
        radius = broadcast_number(radius, v[..., :1])
        fixed = v.detach().expand(*radius.shape[:-1], v.shape[-1])
        multiplier = self.multiplier(fixed, radius, step)
        point = self.shrink(fixed, multiplier * step)
        return _with_derivative(point, v, lambda: self.ball_jacobian(fixed, multiplier, step))

    def multiplier(
        self, v: Tensor, radius: Tensor, step: Number, guess: Tensor | None = None
    ) -> Tensor:
        """The least m with R(prox(v, m · step)) ≤ radius. Both keep the last axis."""
        weights = self.column_weights(v)
        # Twice the triangle inequality's bound on the dual norm, where the prox is 0.
        upper = 2 * (v.abs() / step / weights).where(weights > 0, 0).sum(-1, keepdim=True)
        at_zero = self(v.where(weights.isfinite(), 0))[..., None] - radius

        def excess(multiplier: Tensor) -> Tensor:
            return self(self.shrink(v, multiplier * step))[..., None] - radius

        return decreasing_root(excess, at_zero.where(radius > 0, 0), upper, guess).where(
            radius > 0, upper
        )

    def ball_jacobian(self, v: Tensor, multiplier: Tensor, step: Tensor) -> Jacobian:
        """The derivative of `project` in `v`: the prox's, less the part that changes R."""
        jacobian = self.jacobian(v, multiplier * step)
        shrinkage = v - self.shrink(v, multiplier * step)
        outward = jacobian(shrinkage)
        size = inner(shrinkage / step, outward)
        normal = RankOne((-outward / size).where(size > 0, 0), outward / step)
        return Jacobian(jacobian.diagonal, (*jacobian.terms, normal))

    def __mul__(self, factor: Number) -> "Scaled":
        return Scaled(factor, self)

    __rmul__ = __mul__

    def __add__(self, other: "Norm") -> "Norm":
        from torchstruct.norms.sum import Sum  # Sum is itself a Norm.

        return Sum(self, other) if isinstance(other, Norm) else NotImplemented

    def __radd__(self, other: int) -> "Norm":
        return self if other == 0 else NotImplemented  # The start of the built-in sum().

    def __le__(self, radius: Number) -> "Ball":
        return Ball(self, radius)


class Scaled(Norm):
    """`factor * norm`. A tensor of factors gives a batch of norms."""

    factor: Tensor

    def __init__(self, factor: Number, norm: Norm) -> None:
        super().__init__()
        factor = as_level(factor, "a norm's factor")
        if isinstance(norm, Scaled):
            factor, norm = factor * norm.factor, norm.norm
        self.register_buffer("factor", factor)
        self.norm: Norm = norm

    def __repr__(self) -> str:
        from torchstruct.norms.sum import Sum

        inside = f"({self.norm})" if isinstance(self.norm, Sum) else self.norm
        return f"{describe(self.factor)} * {inside}"

    def _factor(self, like: Tensor) -> Tensor:
        return matching(self.factor, like)[..., None]

    def forward(self, coef: Tensor) -> Tensor:
        return weighted(matching(self.factor, coef), self.norm(coef))

    def shrink(self, v: Tensor, step: Number) -> Tensor:
        return self.norm.shrink(v, step * self._factor(v))

    def jacobian(self, v: Tensor, step: Number = 1.0) -> Jacobian:
        return self.norm.jacobian(v, step * self._factor(v))

    def scores(self, v: Tensor) -> Tensor:
        return per_weight(self.norm.scores(v), self._factor(v))

    def dual(self, v: Tensor) -> Tensor:
        return per_weight(self.norm.dual(v), matching(self.factor, v))

    def multiplier(
        self, v: Tensor, radius: Tensor, step: Number, guess: Tensor | None = None
    ) -> Tensor:
        factor = self._factor(v)
        multiplier = self.norm.multiplier(
            v, radius / factor, step, None if guess is None else guess * factor
        )
        return (multiplier / factor).where(factor > 0, 0)

    def restrict(self, columns: Tensor) -> Norm:
        return Scaled(self.factor, self.norm.restrict(columns))

    def column_weights(self, like: Tensor) -> Tensor:
        return times_weight(self._factor(like), self.norm.column_weights(like))

    @property
    def separable(self) -> bool:
        return self.norm.separable


class Ball(nn.Module):
    """The constraint `norm <= radius`. A tensor of radii gives a batch of balls."""

    radius: Tensor

    def __init__(self, norm: Norm, radius: Number) -> None:
        super().__init__()
        self.norm = norm
        self.register_buffer("radius", as_level(radius, "a radius"))

    def __repr__(self) -> str:
        return f"{self.norm} <= {describe(self.radius)}"

    def project(self, v: Tensor, step: Number = 1.0) -> Tensor:
        """The nearest point to `v` in the ball."""
        return self.norm.project(v, self.radius[..., None], step)


def _non_negative(value: Number, like: Tensor, name: str) -> Tensor:
    value = matching(value, like).detach()
    require(value >= 0, value, name, "non-negative")
    return value


def _with_derivative(point: Tensor, v: Tensor, jacobian: Callable[[], Jacobian]) -> Tensor:
    """Give autograd the exact derivative, which it cannot find through a search or a kernel."""
    if not (v.requires_grad and torch.is_grad_enabled()):
        return point
    return point + jacobian()(v - v.detach())


def as_level(value: Any, name: str) -> Tensor:
    """Strengths or radii as a float64 tensor."""
    level = as_tensor(value, name).to(torch.float64, copy=True)
    require(level.isfinite() & (level >= 0), level, name, "finite and non-negative")
    return level


def as_weights(value: Any, name: str) -> Tensor:
    """A norm's weights as a float64 vector. They may be 0 or infinite."""
    weights = as_tensor(value, name).to(torch.float64, copy=True)
    if weights.ndim != 1:
        raise ValueError(f"{name} must be a vector, but has shape {tuple(weights.shape)}")
    require(weights >= 0, weights, name, "non-negative", "position")
    return weights


def check_width(like: Tensor, expected: int, what: str) -> None:
    """Raise unless `like` has one entry for each of the norm's."""
    if like.shape[-1] != expected:
        raise ValueError(f"there are {expected} {what}, but {like.shape[-1]} columns")


def broadcast_number(value: Number, like: Tensor) -> Tensor:
    """`value` with the type and device of `like`, broadcast against it."""
    return torch.broadcast_tensors(matching(value, like), like)[0]


def weighted(weights: Tensor, sizes: Tensor) -> Tensor:
    """`weights * sizes`, where an infinite weight on nothing costs nothing, in gradients too."""
    return weights.where(sizes != 0, 0) * sizes


def times_weight(step: Number, weights: Tensor) -> Tensor:
    """`step * weights`, where an infinite weight stays infinite at a step of 0."""
    return (step * weights).nan_to_num(torch.inf, torch.inf)


def per_weight(sizes: Tensor, weights: Tensor) -> Tensor:
    """`sizes / weights`, where nothing over a weight of 0 is 0."""
    return (sizes / weights).where(sizes != 0, 0)


def describe(level: Tensor) -> str:
    """A strength or radius, for printing."""
    return f"{level.item():.6g}" if level.ndim == 0 else f"<shape {tuple(level.shape)}>"
