"""The link of a single-index fit: a quantile of y as a function of the index."""

import copy
import math

import torch
from torch import Tensor, nn

from torchstruct.design import DenseDesign, Matrix, linear_combination, submatrix
from torchstruct.losses import Check
from torchstruct.norms import L1
from torchstruct.numerics.quantiles import row_count, typical_size, weighted_quantile
from torchstruct.numerics.tensors import TINY, for_autograd, member
from torchstruct.solvers.choice import solve
from torchstruct.solvers.loop import Control
from torchstruct.solvers.problem import Problem, Term

_SEGMENTS = 32
_LEAST_ROWS = 5
_MOST_ROWS = 10_000
# Strengths of the penalty on changes of slope, from a straight line to nearly none.
_STRENGTHS = [10 ** (-step / 3) for step in range(2, 15)]


class Link(nn.Module):
    """The piecewise-linear function through (`knots`, `values`), constant beyond its ends."""

    knots: Tensor
    values: Tensor

    def __init__(self, knots: Tensor, values: Tensor) -> None:
        super().__init__()
        self.register_buffer("knots", for_autograd(knots))
        self.register_buffer("values", for_autograd(values))

    @staticmethod
    def stack(links: list["Link"], axis: int) -> "Link":
        """These links as one, along a new batch axis."""
        knots, values = [link.knots for link in links], [link.values for link in links]
        return Link(torch.stack(knots, axis), torch.stack(values, axis))

    def forward(self, index: Tensor) -> Tensor:
        """The link at each index of shape (*batch, n)."""
        knots, values = self.knots.to(index), self.values.to(index)
        points = torch.atleast_1d(index)
        batch = torch.broadcast_tensors(knots[..., 0], points[..., :1].sum(-1))[0].shape
        knots, values, points = (x.expand(*batch, -1).contiguous() for x in (knots, values, points))
        right = torch.searchsorted(knots, points).clamp(1, knots.shape[-1] - 1)
        low, high = knots.gather(-1, right - 1), knots.gather(-1, right)
        share = ((points - low) / (high - low).where(high > low, 1)).clamp(0, 1)
        result = torch.lerp(values.gather(-1, right - 1), values.gather(-1, right), share)
        return result if index.ndim else result[..., 0]


class Links(Link):
    """A path's links, already estimated, along the first axis. It serves as its `LinkSample`."""

    def link(self, level: int) -> Link:
        return Link(self.knots[level], self.values[level])

    at = link


class LinkSample(nn.Module):
    """The training rows' responses and indices at each level, from which links are estimated."""

    index: Tensor
    y: Tensor
    weights: Tensor

    def __init__(
        self,
        X: Matrix,
        y: Tensor,
        weights: Tensor,
        coef: Tensor,
        intercept: Tensor,
        batch_shape: torch.Size,
        tau: float,
    ) -> None:
        super().__init__()
        #: The shape of the links' batch, which ends with the quantiles' axis if there is one.
        self.batch_shape, self.dtype, self.taus = batch_shape, coef.dtype, [tau]
        rows = _thinned(weights)
        columns = coef.flatten(0, 1).any(0).nonzero()[:, 0]
        parts = [
            linear_combination(submatrix(X, columns, block), coef[..., columns].double())
            for block in rows.split(1024)
        ]
        index = (torch.cat(parts, -1) + intercept)[:, :, None]
        self.register_buffer("index", for_autograd(index))
        self.register_buffer("y", for_autograd(y[..., rows]))
        self.register_buffer("weights", for_autograd(weights[..., rows]))

    @classmethod
    def stack(cls, samples: list["LinkSample"]) -> "LinkSample":
        """The sample of several quantiles' fits to the same rows."""
        stacked = copy.deepcopy(samples[0])
        stacked.index = torch.cat([sample.index for sample in samples], 2)
        stacked.batch_shape += (len(samples),)
        stacked.taus = [sample.taus[0] for sample in samples]
        return stacked

    def at(self, level: int) -> "LinkSample":
        """The sample of the fits at one level."""
        return copy.deepcopy(self, {id(self.index): self.index[:, level, None].clone()})

    @torch.inference_mode()
    def link(self, level: int) -> Link:
        """The link of the fits at one level."""
        curves = [
            _estimate(index, member(self.y, i)[0, 0], member(self.weights, i)[0, 0], tau)
            for i, indices in enumerate(self.index[:, level])
            for index, tau in zip(indices, self.taus, strict=True)
        ]
        parts = (torch.stack(part) for part in zip(*curves, strict=True))
        return Link(*(part.reshape(*self.batch_shape, -1).to(self.dtype) for part in parts))


def _thinned(weights: Tensor) -> Tensor:
    """The rows with weight, or a seeded sample of them, since a curve needs only so many."""
    rows = weights.flatten(0, 1).any(0).nonzero()[:, 0]
    if len(rows) <= _MOST_ROWS or len(weights) > 1:
        return rows
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0), device="cpu")
    return rows[order[:_MOST_ROWS].to(rows.device)].sort().values


def _estimate(index: Tensor, y: Tensor, weights: Tensor, tau: float) -> tuple[Tensor, Tensor]:
    """Quantile regression on a linear spline, with an ℓ1 penalty on its bends chosen by BIC."""
    index, y, weights = (part[weights > 0].double() for part in (index, y, weights))
    rows = float(row_count(weights)[0])
    weights = weights / weights.sum()
    knots, level = _knots(index, weights, rows), weighted_quantile(y, weights, tau)
    target = _without_far_outliers(y - level, weights, rows)[None, None]

    def basis(points: Tensor) -> Tensor:
        """A line and then one bend per inner knot, in units of the index's range."""
        bends = (points[:, None] - knots[1:-1]).abs() / 2
        span = (knots[-1] - knots[0]).clamp_min(TINY)
        return torch.cat([points[:, None] - knots[0], bends], -1)[None] / span

    distinct = (knots[1:-1] > knots[:-2]) & (knots[1:-1] < knots[-1])
    design, centre, _ = DenseDesign.of(
        basis(index),
        weights[None, None],
        intercept=True,
        standardize=False,
        usable=nn.functional.pad(distinct, (1, 0), value=True),
    )
    norm = L1(nn.functional.pad(torch.ones_like(knots[2:]), (1, 0)))
    levels = index.new_tensor(_STRENGTHS)[None, :, None]
    problem = Problem.of(design, target, Check(tau), Term(norm, False, levels))
    blocks = solve(problem, Control(tol=1e-6))
    coef = torch.cat([block.point(design.width).coef for block in blocks], 1)
    residual = design.predict(coef) - target
    # The noise's density at the quantile. Rows that the fit passes through say nothing about it.
    richest = residual[:, -1:] * (residual[:, -1:].abs() > 1e-9 * problem.spread)
    near = min(tau, 1 - tau)
    reach = weighted_quantile(richest.abs(), design.weights * (richest != 0), near)
    density = near * math.log(2) / reach.clamp_min(1e-9 * problem.spread)
    losses = design.mean(problem.loss(residual, residual.new_zeros(())))
    misfit = (rows * losses * density / (tau * (1 - tau)))[0, :, 0]
    best = coef[0, (misfit + math.log(rows) / 2 * coef[0].count_nonzero(-1)).argmin()]
    return knots, level + best[-1] + (basis(knots) - centre)[0] @ best[:-1]


def _knots(index: Tensor, weights: Tensor, rows: float) -> Tensor:
    """Quantiles of the index, closer in the tails, that leave a few rows beyond each end."""
    steps = torch.linspace(0, math.pi, _SEGMENTS + 1, dtype=index.dtype, device=index.device)
    edge = min(_LEAST_ROWS / rows, 0.5)
    levels = ((1 - steps[1:-1].cos()) / 2).clamp(edge, 1 - edge)
    inside = weighted_quantile(index, weights, levels)
    return torch.cat([index.min()[None], inside, index.max()[None]])


def _without_far_outliers(y: Tensor, weights: Tensor, rows: float) -> Tensor:
    """Centred y, clipped far outside its bulk, or an outlier at the index's end could run away."""
    tail = min(max(0.02, 1.5 / rows), 0.5)
    low, high = weighted_quantile(y, weights, y.new_tensor([tail, 1 - tail]))
    margin = 5 * (high - low).maximum(typical_size(y, weights))
    return y.clamp(low - margin, high + margin)
