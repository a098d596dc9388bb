"""What every loss offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

ResponseMap = Callable[[Tensor], Tensor]
ColumnSums = Callable[[Tensor], Tensor]


class Loss(nn.Module, ABC):
    """A convex, non-negative function of `prediction - target`, elementwise and unreduced.

    A *dual* is a slope of the loss in the prediction. Solvers choose their method from the
    attributes below, never from the class.
    """

    #: The loss is (prediction − target)² / 2.
    quadratic: bool = False
    #: The slopes below and above the target, if the loss is made of these two lines.
    slopes: tuple[float, float] | None = None
    #: The fit is an index, which needs an estimated link to reach the response's scale.
    single_index: bool = False

    @abstractmethod
    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The loss of each prediction."""

    def prepare(
        self, y: Tensor, weights: Tensor | None = None, column_sums: ColumnSums | None = None
    ) -> ResponseMap:
        """Learn the frozen map from responses to targets, to apply to held-out rows too.

        `column_sums(u)` is `u @ X`, for the losses that look at X.
        """
        return nn.Identity()

    def derivative(self, prediction: Tensor, target: Tensor) -> Tensor:
        """A slope of the loss at each prediction, by autograd."""
        with torch.inference_mode(False), torch.enable_grad():
            point = prediction.detach().clone().requires_grad_()
            return torch.autograd.grad(self(point, target.clone()).sum(), point)[0]

    def change(self, before: Tensor, after: Tensor, target: Tensor) -> Tensor:
        """The loss at `after` less the loss at `before`, with no digits lost to an outlier."""
        if self.slopes is not None:
            target = target.clamp(torch.minimum(before, after), torch.maximum(before, after))
        return self(after, target) - self(before, target)

    @abstractmethod
    def best_constant(self, target: Tensor, weights: Tensor) -> Tensor:
        """The constant prediction of least loss, keeping the last axis. Weights sum to 1."""

    @abstractmethod
    def balanced_dual(self, residual: Tensor, weights: Tensor) -> Tensor:
        """Slopes at `residual = prediction - target`, with a weighted mean as near 0 as can be."""

    @abstractmethod
    def envelope_slope(self, residual: Tensor, step: Tensor) -> Tensor:
        """The slope of the Moreau envelope: the prox moves by `-step` times this."""

    @abstractmethod
    def prox_derivative(self, residual: Tensor, step: Tensor) -> Tensor:
        """The share of a small change in the residual that the prox passes on."""

    @abstractmethod
    def fenchel_young(self, residual: Tensor, dual: Tensor) -> Tensor:
        """ℓ(r) + ℓ*(u) − u·r for a dual in the conjugate's domain, without cancellation."""
