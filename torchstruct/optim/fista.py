"""FISTA as a torch optimizer."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from torchstruct.norms.base import Ball, Norm
from torchstruct.optim.steps import Momentum, fista_step

_MODULES = ("penalty", "constraint")


class FISTA(Optimizer):
    """Accelerated proximal gradient, with backtracking and restarts, for full-batch smooth losses.

    Each parameter group may have a `penalty` or a `constraint`, which acts on each of its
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
        lr: float = 1.0,
        penalty: Norm | None = None,
        constraint: Ball | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "penalty": penalty, "constraint": constraint})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = self.defaults | param_group
        if not 0 < group["lr"] < math.inf:
            raise ValueError(f"lr must be positive and finite, but is {group['lr']}")
        if not isinstance(group["penalty"], Norm | None):
            raise TypeError("penalty must be a norm, such as 0.1 * L1()")
        if not isinstance(group["constraint"], Ball | None):
            raise TypeError("constraint must be a ball, such as L1() <= 1.0")
        levels = getattr(group["penalty"], "factor", 0), getattr(group["constraint"], "radius", 0)
        if any(isinstance(level, Tensor) and level.ndim > 0 for level in levels):
            raise ValueError("an optimizer's strength or radius must be one number")
        if group["penalty"] is not None and group["constraint"] is not None:
            raise ValueError("a parameter group takes a penalty or a constraint, not both")
        super().add_param_group(param_group)

    def state_dict(self) -> dict[str, Any]:
        """The state without penalties and constraints, which a default `torch.load` refuses."""
        state = super().state_dict()
        state["param_groups"] = [
            {key: value for key, value in group.items() if key not in _MODULES}
            for group in state["param_groups"]
        ]
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the state, keeping this optimizer's penalties and constraints."""
        modules = [{key: group[key] for key in _MODULES} for group in self.param_groups]
        super().load_state_dict(state_dict)
        for group, kept in zip(self.param_groups, modules, strict=True):
            group.update(kept)

    @torch.no_grad()
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor:  # type: ignore[override]
        """Take one step, calling `closure` at least twice, and return the new smooth loss."""
        if closure is None:
            raise TypeError("FISTA.step needs a closure that computes the loss and calls backward")
        groups, params = zip(*self._trained(), strict=True)
        sizes = [param.numel() for param in params]

        def assign(point: Tensor) -> None:
            for param, part in zip(params, point.split(sizes), strict=True):
                param.copy_(part.view_as(param))

        def smooth(point: Tensor) -> tuple[Tensor, Tensor]:
            assign(point)
            self.zero_grad()
            with torch.enable_grad():
                value = torch.as_tensor(closure()).to(point).reshape(1)
            if all(param.grad is None for param in params):
                raise RuntimeError("the closure left no gradient: it must call backward")
            grads = (torch.zeros_like(p) if p.grad is None else p.grad for p in params)
            return value.detach(), _flatten(grads)

        def prox(v: Tensor, scale: Tensor) -> Tensor:
            parts = zip(groups, v.split(sizes), strict=True)
            return torch.cat([_prox(group, part, scale) for group, part in parts])

        start = _flatten(iter(params))
        rates = zip(groups, sizes, strict=True)
        metric = torch.cat([start.new_full((size,), group["lr"]) for group, size in rates])
        state = self.state[params[0]]
        resumed = "velocity" in state and state["velocity"].shape == start.shape
        momentum = Momentum(**state) if resumed else Momentum.at_rest(start)
        try:
            if not resumed:
                _require_repeatable(smooth(start)[0], smooth(start)[0])
            _, momentum, value = fista_step(start, momentum, smooth, prox, metric)
        except BaseException:  # The parameters hold a trial point.
            assign(start)
            raise
        state.update(momentum._asdict())
        return value[0]

    def _trained(self) -> list[tuple[dict[str, Any], Tensor]]:
        groups = self.param_groups
        trained = [(group, p) for group in groups for p in group["params"] if p.requires_grad]
        if not trained:
            raise ValueError("no parameter requires a gradient")
        return trained


def _require_repeatable(first: Tensor, second: Tensor) -> None:
    if not torch.allclose(first, second, rtol=1e-4, atol=0, equal_nan=True):
        raise RuntimeError(
            "the closure gave two losses at one point, so backtracking cannot work; "
            "use the full batch and turn off dropout"
        )


def _flatten(tensors: Iterator[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def _prox(group: dict[str, Any], v: Tensor, scale: Tensor) -> Tensor:
    if group["penalty"] is not None:
        return group["penalty"].prox(v, scale * group["lr"])
    return v if group["constraint"] is None else group["constraint"].project(v)
