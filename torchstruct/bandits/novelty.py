"""How far a context lies outside those that a parameter was fitted on."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.bandits.scores import apply
from torchstruct.bandits.streams import generator, normal
from torchstruct.numerics.tensors import TINY

# Wider contexts are projected at random, so that the cost stays linear in p.
_DIMENSIONS = 256
_PROBES = 16
# An ordinary context is rarely this far out, even as measured by so few probes.
_ORDINARY = 3


class Novelty(NamedTuple):
    """The leverage (x − x̄)ᵀV⁻¹(x − x̄), with V the rows' scatter, beyond an ordinary context's.

    It is about 1/m in a direction that only m rows have taken, and 0 while the rows are as
    diverse as the contexts on offer. Random probes, whose covariance is V⁻¹, stand in for V⁻¹.
    """

    probes: Tensor
    centres: Tensor
    ordinary: Tensor

    @classmethod
    def none(cls, like: Tensor) -> "Novelty":
        """For parameters like these, of shape (runs, parameters, p), that have no rows."""
        probes = like.new_zeros(*like.shape, _PROBES)
        return cls(probes, probes[:, :, 0], probes[:, :, 0, 0])

    @classmethod
    def of(cls, X: Tensor, weights: Tensor, units: Tensor) -> "Novelty":
        """For weighted rows X (batch, n, p), whose columns were divided by `units`."""
        source, features = generator(X.device, 0, "probes"), X.shape[-1]
        rows = weights.sum(-1)
        mean = weights[:, None] @ X / rows[:, None, None]
        centred = (X - mean).mul_(weights[..., None])
        sketch = normal((features, _DIMENSIONS), source) if features > _DIMENSIONS else None
        whitening, leverage = _whiten(centred if sketch is None else centred @ sketch, rows)
        probes = whitening @ normal((whitening.shape[-1], _PROBES), source) / _PROBES**0.5
        probes = probes if sketch is None else sketch @ probes
        # That of a new row like these, which neither the mean nor V has been fitted to.
        left_out = (leverage + 1 / rows) / (1 - leverage - 1 / rows).clamp_min(TINY)
        return cls(probes / units[..., None], (mean @ probes)[:, 0], _ORDINARY * left_out)

    def __call__(self, contexts: Tensor) -> Tensor:
        """From 0 to 1, for contexts (runs, rounds, arms, p)."""
        leverage = (apply(contexts, self.probes) - self.centres[:, None]).square().sum(-1)
        return (leverage - self.ordinary[:, None]).clamp(0, 1)


def _whiten(centred: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """W with WWᵀ = V⁻¹, and the rows' mean leverage. V has one more row's worth of ridge."""
    scatter = centred.mT @ centred
    diagonal = scatter.diagonal(dim1=-2, dim2=-1)
    ridge = diagonal.mean(-1) / rows
    ridge = ridge.where(ridge > 0, 1)
    diagonal += ridge[:, None]
    identity = torch.eye(scatter.shape[-1], dtype=scatter.dtype, device=scatter.device)
    factor = torch.linalg.cholesky_ex(scatter, upper=True).L
    whitening = torch.linalg.solve_triangular(factor, identity, upper=True)
    return whitening, (len(identity) - ridge * whitening.square().sum((-2, -1))) / rows
