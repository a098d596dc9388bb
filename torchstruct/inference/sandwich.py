"""Standard errors of unpenalised fits, which do not assume that the noise is alike on all rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.design import Design
from torchstruct.design.base import row_blocks

# A direction with a smaller share of the curvature is flat, and a column with more of it aliased.
_FLAT, _ALIASED = 1e-13, 1e-6
_INTERPOLATED = 1e-6


class Sample(NamedTuple):
    """One design, and what its weights stand for."""

    design: Design
    #: The weight of one of the rows that each row stands for.
    shares: Tensor
    #: How many rows there are, with repeats.
    rows: float

    @property
    def weights(self) -> Tensor:
        return self.design.weights[0, 0]

    @property
    def units(self) -> Tensor:
        """The factor that gives each column a root mean square of 1, or 0 if it is constant."""
        sizes = self.design.sizes[0, 0]
        return sizes.reciprocal().where(sizes > 0, 0)

    @property
    def freedom(self) -> Tensor:
        """The rows less the coefficients of an unpenalised fit."""
        return self.rows - self.units.sign().sum()

    def gram(self, emphasis: Tensor) -> Tensor:
        """The Gram matrix in `units`, with this factor on each row's weight."""
        return self.design.gram(emphasis=emphasis[None, None])[0, 0] * self.units.outer(self.units)


class Estimate(NamedTuple):
    """The middle of each interval, its standard error, and that error's degrees of freedom."""

    centre: Tensor
    error: Tensor
    freedom: Tensor


def fitted_sandwich(sample: Sample, coef: Tensor, curvature: Tensor, squares: Tensor) -> Estimate:
    """H⁻¹ V H⁻¹, for Gram matrices weighted by the `curvature` and the `squares` of the slopes.

    Fitted slopes are too small, so they are corrected for their leverage (HC2). The degrees of
    freedom are Satterthwaite's, which are few for a column that rests on few rows.
    """
    (inverse, scales), shares = _inverse(sample, curvature), sample.shares
    variances, second, fourth = inverse.new_zeros(3, len(inverse))
    pooled, masses = sample.weights @ squares, shares * sample.weights
    for rows in row_blocks(sample.design.rows, len(inverse), least=256):
        block = sample.design.dense(rows=rows)[0] * sample.units
        influence = block @ inverse
        slack = 1 - (influence * block).sum(-1) * shares[rows] * curvature[rows]
        # A row that has a column to itself is fitted exactly, and hides its noise.
        own = (squares[rows] / slack).where(slack > _INTERPOLATED, pooled)
        variances += (own * masses[rows]) @ influence.square_()
        second += masses[rows] @ influence
        fourth += (masses[rows] * shares[rows] ** 2) @ influence.square_()
    freedom = (second.square() / fourth).nan_to_num(1.0).minimum(sample.freedom)
    return Estimate(coef, _errors(variances, scales), freedom[:-1])


def quantile_sandwich(sample: Sample, coef: Tensor, densities: Tensor, tau: float) -> Estimate:
    """The same for the check loss, whose slopes have the variance τ(1 − τ) on every row."""
    inverse, scales = _inverse(sample, densities)
    variances = tau * (1 - tau) * (inverse @ sample.gram(sample.shares) * inverse).sum(-1)
    return Estimate(coef, _errors(variances, scales), sample.freedom[None])


def leverages(sample: Sample) -> Tensor:
    """Each row's share in its own least-squares prediction: 1/m in a level of m rows."""
    inverse, _ = _inverse(sample, torch.ones_like(sample.shares))
    runs = row_blocks(sample.design.rows, len(inverse), least=256)
    blocks = (sample.design.dense(rows=rows)[0] * sample.units for rows in runs)
    return torch.cat([(block @ inverse * block).sum(-1) for block in blocks]) * sample.shares


def _inverse(sample: Sample, curvature: Tensor) -> tuple[Tensor, Tensor]:
    """H's pseudo-inverse, and the columns' units, which are 0 if other columns reproduce them."""
    values, vectors = torch.linalg.eigh(sample.gram(curvature))
    flat = values <= _FLAT * len(values) * values[-1]
    inverse = vectors * values.reciprocal().where(~flat, 0) @ vectors.T
    return inverse, sample.units * ((vectors.square() * flat).sum(-1) <= _ALIASED)


def _errors(variances: Tensor, scales: Tensor) -> Tensor:
    return (variances.sqrt() * scales).where(scales > 0, torch.inf)[:-1]
