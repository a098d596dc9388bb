"""The check (pinball) loss."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from torchstruct.losses.base import Loss
from torchstruct.numerics.quantiles import weighted_quantile
from torchstruct.numerics.tensors import TINY, as_tensor, inner


class Check(Loss):
    """(y − z)(τ − 1[y < z]), not smoothed, which estimates the conditional τ-quantile.

    With a rising list of τ, predictions have one more axis, the last. With `link`, the quantile
    is an unknown function of the linear predictor, which a fit estimates too.

    >>> Check(tau=0.9)(torch.tensor([1.0, 3.0]), torch.tensor([2.0, 2.0]))
    tensor([0.9000, 0.1000])
    """

    certified = of_residual = True
    slopes: tuple[float, float]
    quantiles: tuple["Check", ...]

    def __init__(self, tau: float | Sequence[float] = 0.5, link: bool = False) -> None:
        super().__init__()
        given = as_tensor(tau, "tau")
        if given.ndim > 1 or given.numel() == 0 or isinstance(tau, str):
            raise TypeError(f"tau must be a number between 0 and 1 or a list, but is {tau!r}")
        taus = given.flatten().tolist()
        if not all(0 < level < 1 for level in taus):
            raise ValueError(f"tau must lie strictly between 0 and 1, but is {tau}")
        if not all(low < high for low, high in pairwise(taus)):
            raise ValueError(f"tau must list its quantiles in rising order, but is {tau}")
        self.slopes, self.single_index = (-taus[-1], 1 - taus[0]), bool(link)
        self.quantiles = tuple(Check(level, link) for level in taus) if given.ndim else ()

    @property
    def tau(self) -> float | list[float]:
        """The quantile level, or their list."""
        return [-loss.slopes[0] for loss in self.quantiles] or -self.slopes[0]

    @property
    def linear_beyond(self) -> float:
        return 0.0

    def extra_repr(self) -> str:
        listed = ", ".join(f"{loss.tau:g}" for loss in self.quantiles or [self])
        return (
            f"tau={f'[{listed}]' if self.quantiles else listed}" + ", link=True" * self.single_index
        )

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        if self.quantiles:
            pairs = zip(self.quantiles, prediction.unbind(-1), strict=True)
            return torch.stack([loss(column, target) for loss, column in pairs], -1)
        residual = prediction - target
        return torch.maximum(self.slopes[0] * residual, self.slopes[1] * residual)

    def best_constant(self, target: Tensor, weights: Tensor) -> Tensor:
        return weighted_quantile(target, weights, -self.slopes[0])

    def balanced_dual(self, prediction: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        tied = prediction == target
        dual = (prediction > target).to(target) + self.slopes[0]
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
