"""The check (pinball) loss."""

from numbers import Real

import torch
from torch import Tensor

from torchstruct.losses.base import Loss
from torchstruct.numerics.quantiles import weighted_quantile
from torchstruct.numerics.tensors import TINY, inner


class Check(Loss):
    """(y − z)(τ − 1[y < z]), not smoothed, which estimates the conditional τ-quantile.

    >>> Check(tau=0.9)(torch.tensor([1.0, 3.0]), torch.tensor([2.0, 2.0]))
    tensor([0.9000, 0.1000])
    """

    certified = of_residual = True
    slopes: tuple[float, float]

    def __init__(self, tau: float = 0.5) -> None:
        super().__init__()
        if not isinstance(tau, Real) and getattr(tau, "shape", None) != ():
            raise TypeError(f"tau must be one number between 0 and 1, but is {tau!r}")
        if not 0 < float(tau) < 1:
            raise ValueError(f"tau must lie strictly between 0 and 1, but is {tau}")
        self.slopes = (-float(tau), 1 - float(tau))

    @property
    def tau(self) -> float:
        """The quantile level."""
        return -self.slopes[0]

    @property
    def linear_beyond(self) -> float:
        return 0.0

    def extra_repr(self) -> str:
        return f"tau={self.tau:g}"

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        residual = prediction - target
        return torch.maximum(self.slopes[0] * residual, self.slopes[1] * residual)

    def best_constant(self, target: Tensor, weights: Tensor) -> Tensor:
        return weighted_quantile(target, weights, self.tau)

    def balanced_dual(self, prediction: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        tied = prediction == target
        dual = (prediction > target).to(target) - self.tau
        shortfall = -inner(weights, dual) / inner(weights, tied).clamp_min(TINY)
        return dual + tied * shortfall.clamp(0, 1)

    def envelope_slope(self, point: Tensor, target: Tensor, step: Tensor, near: Tensor) -> Tensor:
        return ((point - target) / step).clamp_(*self.slopes)

    def prox_derivative(self, point: Tensor, target: Tensor, step: Tensor, slope: Tensor) -> Tensor:
        below, above = self.slopes
        return ((slope == below) | (slope == above)).to(slope)

    def fenchel_young(self, prediction: Tensor, target: Tensor, dual: Tensor) -> Tensor:
        (below, above), residual = self.slopes, prediction - target
        return residual * torch.where(residual > 0, above - dual, below - dual)
