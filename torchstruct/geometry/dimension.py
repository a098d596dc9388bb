"""The statistical dimension of a norm's descent cone."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from torchstruct.geometry.arguments import fitted_to, rescaled
from torchstruct.geometry.sampling import Estimate, Sampler
from torchstruct.geometry.subgradients import residual_map
from torchstruct.norms import Norm

# The search for t ends where the mean squared distance is flat, on a log scale, to within this.
_FLAT = 1e-3
_STRIDE = 4.0


def statistical_dimension(
    norm: Norm, coef: Any, *, precision: float = 0.005, seed: int = 0
) -> Estimate:
    """The least E dist²(g, t ∂R(coef)) over t ≥ 0, for a standard normal g.

    Noiseless recovery of `coef`, of shape (p,), sets in at this many Gaussian rows. Only the
    structure of `coef` matters, not its scale. It draws on the device of `coef`, until the
    standard error is within `precision` of the value.

    >>> round(statistical_dimension(L1(), torch.arange(1000) < 10), -1)
    60.0
    """
    return Estimate.mean_of(squared_distances(norm, coef, precision, seed)[:, 0])


@torch.no_grad()
def squared_distances(norm: Norm, coef: Any, precision: float, seed: int) -> Tensor:
    """For each draw g, the even and odd parts of dist²(g, t ∂R(coef)) at the best t.

    The odd part has mean 0 and most of the variance, so pairing g with −g saves most draws.
    """
    norm, coef = fitted_to(norm, coef)
    residual, sampler = residual_map(norm, coef), Sampler(coef, seed, precision)
    pilot = _mirrored(sampler.gaussian(min(max(2**14 // len(coef), 4), 64)))
    best = _minimiser(lambda t: _log_slope(pilot, residual(pilot, t)), _largest_scale(norm, coef))
    share = residual(pilot, best).square().sum() / pilot.square().sum()

    def draw(count: int) -> Tensor:
        g = _mirrored(sampler.gaussian(count))
        excess = g.square().sum(-1) - len(coef)  # Of mean 0; it explains much of the rest.
        plus, minus = (residual(g, best).square().sum(-1) - share * excess).chunk(2)
        return torch.stack([plus + minus, plus - minus], -1) / 2

    return sampler.until_precise(draw)


def _mirrored(v: Tensor) -> Tensor:
    return torch.cat([v, -v])


def _log_slope(v: Tensor, residual: Tensor) -> float:
    """The derivative in log t of half the logarithm of the mean squared distance."""
    return float((residual * (residual - v)).sum() / residual.square().sum().clamp_min(len(v)))


def _largest_scale(norm: Norm, coef: Tensor) -> float:
    """A t above the best: no subgradient is shorter than R(θ) / ‖θ‖₂, and 0 gives the mean p."""
    point, weights = rescaled(coef), norm.column_weights(coef)
    bound = float(2 * math.sqrt(len(coef)) * point.norm() / norm(point))
    if math.isfinite(bound):
        return bound
    # Where R(θ) is 0 the distance falls with t, until only the directions of no cost are left.
    slopes = weights[(weights > 0) & weights.isfinite()]
    return 1e9 / float(slopes.min()) if len(slopes) else 1.0


def _minimiser(log_slope: Callable[[float], float], t: float) -> float:
    """The minimum of a convex function, by walking down from a `t` above it."""
    from scipy.optimize import brentq

    slope = cache(log_slope)
    if not slope(t) > _FLAT:
        return t
    while slope(t / _STRIDE) > _FLAT:
        t /= _STRIDE
    low = t / _STRIDE
    return low if slope(low) > -_FLAT else brentq(slope, low, t, xtol=0.005 * low)
