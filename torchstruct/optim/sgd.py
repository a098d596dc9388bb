"""Proximal stochastic gradient descent."""

from torch import Tensor
from torch.optim.optimizer import ParamsT

from torchstruct.norms.base import Norm
from torchstruct.optim.base import (
    Group,
    State,
    StochasticOptimizer,
    learning_rate,
    require_in_range,
    running,
)
from torchstruct.optim.regulariser import Constraint, Regulariser
from torchstruct.optim.steps import heavy_ball, sgd_step


class ProxSGD(StochasticOptimizer):
    """`torch.optim.SGD`, then the prox of each group's `penalty` within its `constraint`.

    θ ← prox(θ − lr · d, lr · w), where d is SGD's weighted sum of past gradients and w is the
    sum of its weights, which tends to 1 / (1 − momentum). So whatever the momentum, the fixed
    points minimise loss + penalty + weight_decay · ‖θ‖² / 2.

    >>> coef = torch.zeros(2, requires_grad=True)
    >>> optimizer = ProxSGD([coef], lr=0.1, momentum=0.8, penalty=1.0 * L1())
    >>> for _ in range(200):
    ...     optimizer.zero_grad()
    ...     Squared()(coef, torch.tensor([3.0, 0.5])).sum().backward()
    ...     optimizer.step()
    >>> coef.detach().round(decimals=4)
    tensor([2., 0.])
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        penalty: Norm | None = None,
        constraint: Constraint | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "penalty": penalty,
            "constraint": constraint,
        }
        super().__init__(params, defaults)

    def _check(self, group: Group) -> None:
        require_in_range("momentum", group["momentum"], below=1)
        require_in_range("dampening", group["dampening"], below=1)
        require_in_range("weight_decay", group["weight_decay"])
        if group["nesterov"] and (group["momentum"] == 0 or group["dampening"] != 0):
            raise ValueError("nesterov needs a positive momentum and no dampening")
        super()._check(group)

    def _moved(
        self, point: Tensor, gradient: Tensor, state: State, group: Group, regulariser: Regulariser
    ) -> Tensor:
        if group["weight_decay"] != 0:
            gradient = gradient.add(point, alpha=group["weight_decay"])
        weight = 1.0
        if group["momentum"] != 0:
            gradient, weight, state["buffer_weight"] = heavy_ball(
                gradient,
                running(state, "momentum_buffer", point),
                state.get("buffer_weight", 0.0),
                float(group["momentum"]),
                float(group["dampening"]),
                group["nesterov"],
            )
        return sgd_step(point, gradient, weight, regulariser.prox, learning_rate(group, point))
