"""From a model and data to the solvers' centred problem, and from its solutions back."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.design import design_of
from torchstruct.losses import Loss
from torchstruct.model.data import Data
from torchstruct.norms import Norm
from torchstruct.numerics.tensors import EPSILON, inner
from torchstruct.solvers.certificate import gap_scale
from torchstruct.solvers.problem import Problem
from torchstruct.solvers.working_sets import Block


class Estimates(NamedTuple):
    """A block of solutions in the user's units, each of shape (batch, levels, ·)."""

    coef: Tensor
    intercept: Tensor
    objective: Tensor
    gap: Tensor


@dataclass(frozen=True)
class Objective:
    """What a model minimises, apart from the data and the strength or radius."""

    loss: Loss
    norm: Norm
    constrained: bool
    intercept: bool
    standardize: bool

    def formulate(self, data: Data, levels: Tensor | None = None) -> "Formulation":
        """The problem at `levels`, of shape (batch, levels, 1); at 0 if they are not known yet."""
        shares = data.weights / data.weights.sum(-1, keepdim=True)
        usable = self.norm.column_weights(shares.new_empty(data.X.shape[-1])).isfinite()
        design, centre, multiplier = design_of(
            data.X, shares, intercept=self.intercept, standardize=self.standardize, usable=usable
        )
        to_target = self.loss.prepare(data.y[:, 0], data.weights[:, 0], design.column_sums)
        target = to_target(data.y[:, 0])[:, None]
        offset = torch.zeros_like(target[..., :1])
        if self.intercept:
            offset = self.loss.best_constant(target, shares)
        levels = shares.new_zeros(data.batch, 1, 1) if levels is None else levels
        problem = Problem.of(
            design, target - offset, self.loss, self.norm, self.constrained, levels
        )
        return Formulation(problem, centre, multiplier, offset, data.dtype)


@dataclass(frozen=True, eq=False)
class Formulation:
    """A problem, with the centring and scaling that lead back to the user's units."""

    problem: Problem
    centre: Tensor
    multiplier: Tensor
    offset: Tensor
    dtype: torch.dtype

    def at(self, levels: Tensor, constrained: bool | None = None) -> Problem:
        constrained = self.problem.constrained if constrained is None else constrained
        return replace(self.problem, levels=levels, constrained=constrained)

    def estimates(self, block: Block) -> Estimates:
        """The block's solutions, with coefficients for the block's columns alone."""
        solved, columns = block.solution, slice(None) if block.columns is None else block.columns
        centre, multiplier = self.centre[..., columns], self.multiplier[..., columns]
        coef = (solved.coef[..., :-1] * multiplier).to(self.dtype)
        shift, level = inner(centre, coef), solved.coef[..., -1:]
        intercept = self.offset + (level - shift)
        noise = 4 * EPSILON * (self.offset.abs() + inner(centre.abs(), coef.abs()))
        intercept = intercept.where(intercept.abs() > noise, 0).to(self.dtype)
        estimates = Estimates(coef, intercept, solved.objective, solved.gap)
        if self.dtype == torch.float64 and (noise <= 1e-12 * self.problem.spread).all():
            return estimates
        slopes = (coef / multiplier).where(multiplier > 0, 0)
        rounded = torch.cat([slopes, (intercept - self.offset) + shift], -1)
        return self._charged_for_rounding(estimates, block, rounded)

    def _charged_for_rounding(self, exact: Estimates, block: Block, rounded: Tensor) -> Estimates:
        """The objective and gap of the numbers returned, when rounding them costs something."""
        problem, solved = self.at(block.levels).restrict(block.columns), block.solution.coef
        before, after = problem.design.predict(solved), problem.design.predict(rounded)
        rise = problem.design.mean(problem.loss.change(before, after, problem.target))
        rise += problem.penalty(rounded) - problem.penalty(solved)
        gap = exact.gap + rise.clamp_min(0) / gap_scale(problem, exact.objective)
        return exact._replace(objective=exact.objective + rise, gap=gap)
