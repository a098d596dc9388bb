"""Norms that are the least cost of writing θ as a combination of simple parts."""

from abc import abstractmethod

import torch
from torch import Tensor

from torchstruct.norms.base import Expansion, Norm
from torchstruct.norms.profile import Traits
from torchstruct.numerics.acceleration import fixed_point
from torchstruct.numerics.arithmetic import Number
from torchstruct.numerics.tensors import from_host, host_rows, inner, matching


class Latent(Norm):
    """Fits work on the latent variables. The value and the prox each solve a small problem."""

    @abstractmethod
    def expansion(self, like: Tensor) -> Expansion:
        """The latent form."""

    @abstractmethod
    def decompose(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        """For float64 rows on the host: the cheapest latent vectors, and subgradients."""

    @abstractmethod
    def curvature(self, like: Tensor) -> float:
        """The squared operator norm of the expansion."""

    @property
    def traits(self) -> Traits:
        return Traits(exact=False)

    def forward(self, coef: Tensor) -> Tensor:
        expansion, rows = self.expansion(coef), torch.from_numpy(host_rows(coef))
        with torch.no_grad():
            solved = self.decompose(rows.nan_to_num(0.0, 0.0, 0.0))
        latent, slope = (from_host(x.numpy(), coef).view(*coef.shape[:-1], -1) for x in solved)
        residual = coef - expansion.expand(latent)
        # The Lagrangian has the norm's value, and its gradients in θ, the atoms and the weights.
        value = expansion.norm(latent) + inner(slope, residual)[..., 0]
        tolerance = torch.finfo(coef.dtype).eps ** 0.4 * coef.abs().amax(-1)
        return value.masked_fill(residual.abs().amax(-1) > tolerance, torch.inf)

    def dual(self, v: Tensor) -> Tensor:
        expansion = self.expansion(v)
        return expansion.norm.dual(expansion.pull_back(v))

    def shrink(self, v: Tensor, step: Number) -> Tensor:
        expansion, rate = self.expansion(v), 1 / self.curvature(v)
        v, steps = torch.broadcast_tensors(v, matching(step, v))
        step = rate * steps[..., :1]

        def descend(latent: Tensor) -> Tensor:
            pulled = expansion.pull_back(v - expansion.expand(latent))
            return expansion.norm.shrink(latent + rate * pulled, step)

        start = expansion.preimage(v)
        size = start.abs().amax(-1, keepdim=True)
        point = expansion.expand(fixed_point(descend, start, size, f"the prox of {self}")) + 0.0
        # With no step, a point that the parts span must come back as it is.
        spanned = (point - v).abs() <= 1e3 * torch.finfo(v.dtype).eps * v.abs().amax(-1, True)
        return v.where((step == 0) & spanned.all(-1, keepdim=True), point)
