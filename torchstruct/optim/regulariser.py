"""A penalty and a constraint, as they act on one parameter."""

import copy
from itertools import chain

import torch
from torch import Tensor

from torchstruct.norms.base import Ball, Norm
from torchstruct.numerics.arithmetic import Number
from torchstruct.numerics.roots import decreasing_root, upper_bound

Constraint = Ball | Norm


def widened(tensor: Tensor) -> Tensor:
    """The tensor flattened row-major, in float32 at least. It may share memory with `tensor`."""
    return tensor.reshape(-1).to(torch.promote_types(tensor.dtype, torch.float32))


def check_terms(penalty: object, constraint: object) -> None:
    """Raise unless these could be a parameter group's penalty and constraint."""
    if not isinstance(penalty, Norm | None):
        raise TypeError("penalty must be a norm, such as 0.1 * L1()")
    is_cone = isinstance(constraint, Norm) and constraint.traits.cone
    if not (is_cone or isinstance(constraint, Ball | None)):
        raise TypeError("constraint must be a ball, such as L1() <= 1.0, or NonNegative()")
    norms = penalty, getattr(constraint, "norm", None), constraint
    levels = [getattr(constraint, "radius", 0), *(getattr(norm, "factor", 0) for norm in norms)]
    if any(isinstance(level, Tensor) and level.ndim > 0 for level in levels):
        raise ValueError("an optimizer's strength or radius must be one number")


class Regulariser:
    """The prox of `penalty` within `constraint`, for `param` flattened row-major."""

    def __init__(self, penalty: Norm | None, constraint: Constraint | None, param: Tensor) -> None:
        check_terms(penalty, constraint)
        self._made_from = penalty, constraint, param.shape, param.device
        self._ball = None
        if isinstance(constraint, Ball):
            self._ball = Ball(_fitted(constraint.norm, param), constraint.radius)
        elif constraint is not None:  # A cone is a penalty whose value is 0 or infinite.
            penalty = constraint if penalty is None else penalty + constraint
        self._penalty = None if penalty is None else _fitted(penalty, param)
        self._blocks = self._penalty
        if self._ball is not None:
            norm = self._ball.norm
            self._blocks = norm if self._penalty is None else _fitted(self._penalty + norm, param)

    def serves(self, penalty: Norm | None, constraint: Constraint | None, param: Tensor) -> bool:
        """Whether this is what the constructor would make of these."""
        return self._made_from == (penalty, constraint, param.shape, param.device)

    def pooled(self, values: Tensor) -> Tensor:
        """Each entry's mean over the entries that the penalty or the constraint couples it to."""
        return values if self._blocks is None else self._blocks.pooled(values)

    def prox(self, v: Tensor, lr: Tensor, metric: Number = 1.0) -> Tensor:
        """The feasible x of least lr · penalty(x) + Σ (xⱼ − vⱼ)² / (2 metricⱼ).

        `lr` is apart from `metric`, so that a projection is still defined when it is 0.
        """
        if self._ball is None:
            return v if self._penalty is None else self._penalty.shrink(v, lr * metric)
        if self._penalty is None:
            return self._ball.project(v, metric)
        return _shrink_within(lr.squeeze() * self._penalty, self._ball, v, metric)


def _shrink_within(penalty: Norm, ball: Ball, v: Tensor, metric: Number) -> Tensor:
    """The prox of penalty + m · norm, at the least multiplier m that puts it in the ball."""

    def point(multiplier: Tensor) -> Tensor:
        return (penalty + multiplier * ball.norm).shrink(v, metric)

    def excess(multiplier: Tensor) -> Tensor:
        return ball.norm(point(multiplier)) - ball.radius.to(v)

    zero = v.new_zeros(())
    at_zero = excess(zero)
    if not at_zero > 0:
        return point(zero)
    return point(decreasing_root(excess, at_zero, upper_bound(excess, zero + 1)))


def _fitted(norm: Norm, param: Tensor) -> Norm:
    try:
        fitted = norm.for_shape(param.shape)
        fitted.profile(widened(param.detach()))
    except ValueError as error:
        raise ValueError(
            f"{norm} cannot act on a parameter of shape {tuple(param.shape)}: {error}"
        ) from None
    learnt = any(held.requires_grad for held in chain(fitted.parameters(), fitted.buffers()))
    if learnt or param.device.type in ("cpu", "mps"):  # MPS has no float64.
        return fitted
    # Sending the factor and weights at each step would make the host wait for the device.
    return copy.deepcopy(fitted).to(param.device)
