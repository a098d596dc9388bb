"""The density of y at a quantile, on which that quantile's standard errors depend."""

from statistics import NormalDist

import torch
from torch import Tensor

from torchstruct.numerics.quantiles import weighted_quantile

_LEAST_SPACING = 1 / 3


def bandwidth(tau: float, rows: float) -> float:
    """Hall and Sheather's distance to the quantiles on each side, kept inside (0, 1)."""
    normal = NormalDist()
    z = normal.inv_cdf(tau)
    cube = 1.5 * (normal.inv_cdf(0.975) * normal.pdf(z)) ** 2 / (2 * z**2 + 1) / rows
    return min(cube ** (1 / 3), 0.9 * min(tau, 1 - tau))


def pooled_density(residual: Tensor, weights: Tensor, tau: float, width: float) -> Tensor:
    """One density for all rows, from the residuals' quantiles at τ ± `width`."""
    ends = weighted_quantile(residual, weights, residual.new_tensor([tau - width, tau + width]))
    return 2 * width / ends.diff()


def row_densities(
    spacing: Tensor, weights: Tensor, width: float, crowding: float, leverage: Tensor
) -> Tensor:
    """Each row's density, from the `spacing` of fits at τ ± `width` (Hendricks and Koenker).

    With `crowding` coefficients for each row, those fits are noisy. So the spacings are shrunk to
    their mean, unless they vary clearly more than by chance, and are kept away from 0. At a row of
    high `leverage`, such as one of a rare level, both fits often meet however large the noise is,
    so there a spacing below the mean is not believed.
    """
    mean = weights @ spacing
    variance = weights @ (spacing - mean).square()
    chance = mean.square() * crowding * (1 - 2 * width) / (2 * width)
    shrunk = torch.lerp(mean, spacing, (1 - (chance / variance).square()).clamp_min(0))
    least = (leverage / width).clamp(_LEAST_SPACING, 1)
    return 2 * width / shrunk.maximum(least * mean)
