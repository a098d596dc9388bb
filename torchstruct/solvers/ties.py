"""The loss of a lifted problem: the user's on the data's rows, and equations on the ties'."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchstruct.losses.base import Bounds, Loss, TensorMap


class Tied(Loss):
    """The predictions after the first `rows` must be 0. Their duals are Lagrange multipliers."""

    def __init__(self, loss: Loss, rows: int) -> None:
        super().__init__()
        self.loss, self.rows = loss, rows
        self.certified, self.slopes, self.classifies = loss.certified, loss.slopes, loss.classifies

    def mapped(self, function: TensorMap) -> Loss:
        return Tied(self.loss.mapped(function), self.rows)

    @property
    def linear_beyond(self) -> Tensor | float | None:
        return self.loss.linear_beyond

    def _on_data(
        self, method: Callable[..., Tensor], *vectors: Tensor, ties: Tensor | float = 0
    ) -> Tensor:
        """`method` of the data's rows, and then these values for the ties."""
        data = method(*(vector[..., : self.rows] for vector in vectors))
        whole = data.new_empty(*data.shape[:-1], vectors[0].shape[-1])
        whole[..., : self.rows], whole[..., self.rows :] = data, ties
        return whole

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self._on_data(self.loss, prediction, target)

    def derivative(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self._on_data(self.loss.derivative, prediction, target)

    def curvature(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self._on_data(self.loss.curvature, prediction, target)

    def balanced_dual(self, prediction: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        return self._on_data(self.loss.balanced_dual, prediction, target, weights)

    def dual_bounds(self, target: Tensor) -> Bounds | None:
        data = target[..., : self.rows]
        if (bounds := self.loss.dual_bounds(data)) is None:
            return None
        low, high = (bound + torch.zeros_like(data) for bound in bounds)
        ties = (0, target.shape[-1] - self.rows)
        return pad(low, ties, value=-torch.inf), pad(high, ties, value=torch.inf)

    def envelope_slope(self, point: Tensor, target: Tensor, step: Tensor, near: Tensor) -> Tensor:
        return self._on_data(
            lambda z, y, guess: self.loss.envelope_slope(z, y, step, guess),
            point,
            target,
            near,
            ties=point[..., self.rows :] / step,
        )

    def prox_derivative(self, point: Tensor, target: Tensor, step: Tensor, slope: Tensor) -> Tensor:
        return self._on_data(
            lambda z, y, u: self.loss.prox_derivative(z, y, step, u).expand_as(z),
            point,
            target,
            slope,
        )

    def fenchel_young(self, prediction: Tensor, target: Tensor, dual: Tensor) -> Tensor:
        # Only atoms that do not span the columns leave a tie unmet after the repair.
        errors = prediction[..., self.rows :].abs() * dual.abs().amax(-1, keepdim=True)
        return self._on_data(self.loss.fenchel_young, prediction, target, dual, ties=errors)
