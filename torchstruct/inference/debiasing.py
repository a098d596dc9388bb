"""One Newton step from a sparse fit, which leaves each coefficient nearly Gaussian and unbiased."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.inference.nodewise import own_parts, runs
from torchstruct.inference.sandwich import Sample
from torchstruct.numerics.tensors import inner

# Beyond these limits a column cannot be told from the others.
_LEAST_OWN, _MOST_LEAK = 1e-3, 0.95


class Pulls(NamedTuple):
    """Each row's pull on each of m fits in y's units, and its variance. Both are (m, n)."""

    values: Tensor
    variances: Tensor


def squared_pulls(residual: Tensor, sample: Sample, used: int) -> Pulls:
    """The residuals, restored to their size before `used` coefficients were fitted to them."""
    values = residual / (1 - used / sample.rows)
    return Pulls(values, values.square())


def check_pulls(residual: Tensor, sample: Sample, tau: float, density: Tensor) -> Pulls:
    """The residuals' signs over the density. The rows on the fit share what balances the rest."""
    tied = residual == 0
    signs = (tau - (residual < 0).to(residual)) * ~tied
    balance = -inner(sample.weights, signs) / inner(sample.weights, tied)
    values = balance.clamp(tau - 1, tau).where(tied, signs) / density
    return Pulls(values, (tau * (1 - tau) / density.square()).expand_as(values))


def debias(sample: Sample, pulls: Pulls, factors: list[slice]) -> tuple[Tensor, Tensor]:
    """The step of each coefficient and its standard error, both of shape (m, p).

    The variance is the larger of those that the rows' own noise and the pooled noise give: the
    first is wrong for a column that rests on a few rows, and the second if the noise varies.
    `factors` are the runs of columns that code one factor each.
    """
    roots, units = sample.weights.sqrt(), sample.units[:-1]
    columns = (sample.design.dense()[0, :, :-1] * units).T.mul_(roots)
    parts = own_parts(columns, sample.rows, factors)
    own = inner(parts, columns)[:, 0]
    leak = torch.cat([_largest_other(parts, columns, run) for run in runs(columns)]) / own
    steps = (pulls.values * roots) @ parts.T * (units / own)
    squares, pooled = parts.square_().mul_(sample.shares).T, inner(sample.weights, pulls.variances)
    variances = torch.maximum(pulls.variances @ squares, pooled * squares.sum(0))
    # The share `leak` of another coefficient's error passes into the step; all of a duplicate's.
    # This widening is no theorem, but restores the coverage on simulated collinear designs.
    errors = variances.sqrt() * (units / own) / (1 - leak**4)
    distinct = (own > _LEAST_OWN) & (leak < _MOST_LEAK)
    return steps.where(distinct, 0), errors.where(distinct, torch.inf)


def _largest_other(parts: Tensor, columns: Tensor, run: slice) -> Tensor:
    """The largest product of each of these parts with a column that is not its own."""
    products = parts[run] @ columns.T
    products.diagonal(run.start).zero_()
    return products.abs_().amax(-1)
