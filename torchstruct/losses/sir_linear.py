"""The linear single-index loss."""

import torch
from torch import Tensor

from torchstruct.losses.base import Loss
from torchstruct.losses.check import Check
from torchstruct.losses.scores import Scored


class SIRLinear(Scored):
    """−ỹz for the scores ỹ of `SIR`, so a fit maximises ⟨η, θ⟩ with η = Xᵀỹ/n, over a bounded set.

    The constraints `Sparse(s)` and `FusedSparse(s)`, and a penalty with `L2() <= 1`, give the
    closed-form estimators of Chen and Banerjee (ICML 2017). They estimate Σθ for the columns'
    covariance Σ, so they suit uncorrelated columns of equal variance.

    >>> X = torch.tensor([[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]])
    >>> Model(SIRLinear(), constraint=Sparse(1)).fit(X, torch.tensor([4.0, 3.0, 2.0, 1.0])).coef
    tensor([1., 0.])
    """

    certified = linear = True

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return -target * prediction

    def median_loss(self) -> Loss:
        return Check(0.5)

    def best_constant(self, target: Tensor, weights: Tensor) -> Tensor:
        return torch.zeros_like(target[..., :1])  # Scores are centred, so all constants tie.
