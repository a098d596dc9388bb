"""What each column has of its own: its residual from a lasso on all the others."""

import math

import torch
from torch import Tensor

from torchstruct.design.base import row_blocks
from torchstruct.numerics.arithmetic import per_weight

# In units of √(log p / n): the strength, and the size from which a coefficient is not shrunk.
_STRENGTH, _UNSHRUNK = 0.25, 1.5
_STEPS, _REWEIGHTED_AT = 30, range(9, 25, 3)
_RELAXATION = 1.6


def runs(columns: Tensor) -> list[slice]:
    """Runs of columns whose products with all the others fit in a cache, or fill a GPU."""
    p = len(columns)
    return list(row_blocks(p, 2 * p, least=32 if columns.is_cpu else 2**26 // p))


def own_parts(columns: Tensor, rows: float, factors: list[slice]) -> Tensor:
    """The residuals (p, n) of `columns` (p, n), each of length 1 or 0.

    A plain lasso would leave part of a close neighbour in the residual, and that neighbour's error
    would bias the interval. So the weights are adaptive: large coefficients are not shrunk.

    All p lassos share one factorisation in ADMM, where exact solves would take time p⁴. A fixed
    number of steps in float32 will do, since the intervals measure each residual as it is.
    """
    p = len(columns)
    basis, singular, _ = torch.linalg.svd(columns, full_matrices=False)
    root = (basis * singular * (singular.square() + 1).rsqrt()).float()
    noise, places = math.sqrt(math.log(p + 1) / rows), torch.arange(p, device=columns.device)
    combinations = (_combinations(places[run, None], root, noise) for run in runs(columns))
    parts = torch.cat([combination.to(columns) @ columns for combination in combinations])
    # A lasso misses the slight correlations among a factor's levels, which add up to its baseline.
    for levels in factors:
        inverse = torch.linalg.pinv(parts[levels] @ columns[levels].T)
        parts[levels] = per_weight(inverse @ parts[levels], inverse.diagonal()[:, None])
    return parts


def _combinations(own: Tensor, root: Tensor, noise: float) -> Tensor:
    """For each column in `own`, the b that minimises bᵀGb/2 + Σ λₖ|bₖ| with its own entry at 1.

    (G + I)⁻¹ is I − root · rootᵀ.
    """
    state = root.new_zeros(len(own), len(root))
    upper = root.new_full((), _STRENGTH * noise)
    lower = -upper
    for step in range(_STEPS):
        sparse = (state - state.clamp(lower, upper)).scatter_(1, own, 1.0)
        move = sparse - state
        move.addmm_((sparse + move) @ root, root.T, alpha=-1)
        state.add_(move, alpha=_RELAXATION)
        if step in _REWEIGHTED_AT:
            upper = (_UNSHRUNK * noise - sparse.abs()).clamp_min_(0).mul_(_STRENGTH / _UNSHRUNK)
            lower = -upper
    return sparse + move
