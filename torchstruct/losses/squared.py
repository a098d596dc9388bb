"""The squared loss."""

import torch
from torch import Tensor

from torchstruct.losses.base import Loss
from torchstruct.numerics.tensors import inner


class Squared(Loss):
    """(y − z)² / 2, which estimates the conditional mean.

    >>> Squared()(torch.tensor([1.0, 4.0]), torch.tensor([2.0, 2.0]))
    tensor([0.5000, 2.0000])
    """

    certified = of_residual = quadratic = True

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).square() / 2

    def derivative(self, prediction: Tensor, target: Tensor) -> Tensor:
        return prediction - target

    def curvature(self, prediction: Tensor, target: Tensor) -> Tensor:
        return torch.ones_like(prediction - target)

    def best_constant(self, target: Tensor, weights: Tensor) -> Tensor:
        return weighted_mean(target, weights)

    def envelope_slope(self, point: Tensor, target: Tensor, step: Tensor, near: Tensor) -> Tensor:
        return (point - target) / (1 + step)

    def prox_derivative(self, point: Tensor, target: Tensor, step: Tensor, slope: Tensor) -> Tensor:
        return (1 + step).reciprocal()

    def fenchel_young(self, prediction: Tensor, target: Tensor, dual: Tensor) -> Tensor:
        return self.forward(prediction - target, dual)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean under weights that sum to 1. The second pass makes that of equal values exact."""
    mean = inner(weights, values)
    return mean + inner(weights, values - mean)
