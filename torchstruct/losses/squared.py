"""The squared loss."""

from torch import Tensor

from torchstruct.losses.base import Loss
from torchstruct.numerics.tensors import inner


class Squared(Loss):
    """(y − z)² / 2, which estimates the conditional mean.

    >>> Squared()(torch.tensor([1.0, 4.0]), torch.tensor([2.0, 2.0]))
    tensor([0.5000, 2.0000])
    """

    quadratic = True

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).square() / 2

    def best_constant(self, target: Tensor, weights: Tensor) -> Tensor:
        # The second pass makes the mean of equal values exact.
        mean = inner(weights, target)
        return mean + inner(weights, target - mean)

    def balanced_dual(self, residual: Tensor, weights: Tensor) -> Tensor:
        return residual

    def envelope_slope(self, residual: Tensor, step: Tensor) -> Tensor:
        return residual / (1 + step)

    def prox_derivative(self, residual: Tensor, step: Tensor) -> Tensor:
        return (1 + step).reciprocal()

    def fenchel_young(self, residual: Tensor, dual: Tensor) -> Tensor:
        return self.forward(residual, dual)
