"""FISTA as a torch optimizer."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from torchstruct.norms.base import Norm
from torchstruct.numerics.tensors import matching
from torchstruct.optim.base import ProximalOptimizer, flat_gradient, learning_rate
from torchstruct.optim.regulariser import Constraint, widened
from torchstruct.optim.steps import Momentum, fista_step


class FISTA(ProximalOptimizer):
    """Accelerated proximal gradient, with backtracking and restarts, for full-batch smooth losses.

    Each parameter group may have a `penalty` and a `constraint`, which act on each of its
    parameters flattened row-major. The closure returns the smooth loss alone, after calling
    `backward`. `lr` is the first step size tried; backtracking then rescales all groups together.

    >>> coef = torch.zeros(2, requires_grad=True)
    >>> optimizer = FISTA([coef], penalty=1.0 * L1())
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = Squared()(coef, torch.tensor([3.0, 0.5])).sum()
    ...     loss.backward()
    ...     return loss
    >>> _ = optimizer.step(closure)
    >>> coef.detach()
    tensor([2., 0.])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        penalty: Norm | None = None,
        constraint: Constraint | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "penalty": penalty, "constraint": constraint})

    @torch.no_grad()
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor:  # type: ignore[override]
        """Take one step, calling `closure` at least twice, and return the new smooth loss."""
        if closure is None:
            raise TypeError("FISTA.step needs a closure that computes the loss and calls backward")
        if not (members := self._members(lambda param: param.requires_grad)):
            raise ValueError("no parameter requires a gradient")
        params, groups, regularisers = zip(*members, strict=True)
        sizes = [param.numel() for param in params]
        start = torch.cat([param.reshape(-1) for param in params])
        rates = [learning_rate(group, start) for group in groups]

        def assign(point: Tensor) -> None:
            for param, part in zip(params, point.split(sizes), strict=True):
                param.copy_(part.view_as(param))

        def smooth(point: Tensor) -> tuple[Tensor, Tensor]:
            assign(point)
            self.zero_grad()
            with torch.enable_grad():
                value = matching(closure(), point).reshape(1)
            if all(param.grad is None for param in params):
                raise RuntimeError("the closure left no gradient: it must call backward")
            return value.detach(), torch.cat([flat_gradient(param) for param in params]).to(point)

        def prox(v: Tensor, scale: Tensor) -> Tensor:
            parts = zip(regularisers, widened(v).split(sizes), rates, strict=True)
            return torch.cat([own.prox(part, widened(scale) * lr) for own, part, lr in parts]).to(v)

        metric = torch.cat([lr.expand(size) for lr, size in zip(rates, sizes, strict=True)])
        state = self.state[params[0]]
        resumed = "velocity" in state and state["velocity"].shape == start.shape
        momentum = Momentum.at_rest(start)
        if resumed:
            velocity, age, scale = (state[name].to(start) for name in Momentum._fields)
            momentum = Momentum(velocity.where(metric > 0, 0), age, scale)  # An lr of 0 freezes.
        try:
            if not resumed:
                _require_repeatable(smooth(start)[0], smooth(start)[0])
            _, momentum, value = fista_step(start, momentum, smooth, prox, metric)
        except BaseException:  # The parameters hold a trial point.
            assign(start)
            raise
        state.update(momentum._asdict())
        return value[0]


def _require_repeatable(first: Tensor, second: Tensor) -> None:
    if not torch.allclose(first, second, rtol=1e-4, atol=0, equal_nan=True):
        raise RuntimeError(
            "the closure gave two losses at one point, so backtracking cannot work; "
            "use the full batch and turn off dropout"
        )
