"""A loss of unknown form, kept away from the rows that have no weight."""

from collections.abc import Callable

from torch import Tensor

from torchstruct.losses.base import Bounds, Loss, TensorMap


class Masked(Loss):
    """`loss` on the `used` rows, and 0 on the rest, where it could overflow and spoil every sum."""

    def __init__(self, loss: Loss, used: Tensor) -> None:
        super().__init__()
        self.loss, self.used = loss, used
        self.of_residual, self.classifies = loss.of_residual, loss.classifies

    def mapped(self, function: TensorMap) -> Loss:
        return Masked(self.loss.mapped(function), function(self.used))

    def dual_bounds(self, target: Tensor) -> Bounds | None:
        return self.loss.dual_bounds(target)

    def _on_used(
        self, method: Callable[..., Tensor], prediction: Tensor, *others: Tensor
    ) -> Tensor:
        return method(prediction.where(self.used, 0), *others).where(self.used, 0)

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self._on_used(self.loss, prediction, target)

    def derivative(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self._on_used(self.loss.derivative, prediction, target)

    def curvature(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self._on_used(self.loss.curvature, prediction, target)

    def envelope_slope(self, point: Tensor, target: Tensor, step: Tensor, near: Tensor) -> Tensor:
        return self._on_used(
            self.loss.envelope_slope, point, target, step, near.where(self.used, 0)
        )


def unmasked(loss: Loss) -> Loss:
    """The loss on every row."""
    return loss.loss if isinstance(loss, Masked) else loss
