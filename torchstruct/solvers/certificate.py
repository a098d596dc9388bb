"""The duality gap: a proof of how far any coefficients can be from the optimum."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.numerics.tensors import EPSILON, TINY, inner
from torchstruct.solvers.problem import Point, Problem

# A correlation is known only to this many roundings of the numbers summed in it.
_ROUNDINGS = 16
_PROJECTIONS = 3


class Solution(NamedTuple):
    """A certified point. Each field has the shape (batch, levels, ·)."""

    coef: Tensor
    dual: Tensor
    objective: Tensor
    gap: Tensor
    #: The columns' correlations with the negated dual, less their rounding.
    correlations: Tensor
    #: Their dual norm: the least strength at which the dual is feasible as it stands.
    pull: Tensor

    @property
    def point(self) -> Point:
        return Point(self.coef, self.dual)

    def at(self, levels: slice) -> "Solution":
        return Solution(*(field[:, levels] for field in self))

    def where(self, keep: Tensor, other: "Solution") -> "Solution":
        """This solution for the members and levels to `keep`, and the other elsewhere."""
        return Solution(*(a.where(keep, b) for a, b in zip(self, other, strict=True)))


def gap_scale(problem: Problem, objective: Tensor) -> Tensor:
    """The objective, but no more than the null fit's, so that no outlier can inflate it."""
    return objective.clamp(1e-6 * problem.null_size, problem.null_size).clamp_min(TINY)


def certify(problem: Problem, point: Point, whole: Problem | None = None) -> Solution:
    """Certify a point of `problem`, against `whole` if the problem is a restriction of that.

    The gap is summed from non-negative Fenchel–Young terms, one per row and one for the norm,
    so that a large residual cancels nothing.
    """
    design, loss, levels = problem.design, problem.loss, problem.levels
    coef, size = _feasible(problem, point.coef)
    prediction = design.predict(coef)
    residual = prediction - problem.target
    penalty = torch.zeros_like(size) if problem.constrained else levels * size
    objective = design.mean(loss(prediction, problem.target)) + penalty

    # A restriction keeps every unpenalised column, so balancing needs no pass over the whole.
    dual, correlations, balanced = _balance(problem, point.dual)
    whole = problem if whole is None else whole
    if whole.design is not design:
        correlations = _correlations(whole, dual)
    # `balanced` answers for the unpenalised columns, whose rounding would make the norm infinite.
    correlations.masked_fill_(whole.column_weights() == 0, 0)
    correlations = correlations[..., :-1]
    pull = whole.norm.dual(correlations)[..., None]
    if problem.constrained:
        scaled, support_function = dual, levels * pull
    else:
        scaled, support_function = dual * (levels / pull).where(pull > levels, 1), penalty
    rounding = _rounding(problem, dual) * inner(design.magnitudes, coef.abs())
    norm_term = (support_function + design.mean(scaled * prediction)).clamp_min(0)
    gap = design.mean(loss.fenchel_young(residual, scaled)) + norm_term + rounding
    # Losses are non-negative, so the zero dual proves a gap of the objective itself.
    gap = torch.minimum(gap.where(balanced, torch.inf), objective)
    return Solution(coef, dual, objective, gap / gap_scale(problem, objective), correlations, pull)


def _feasible(problem: Problem, coef: Tensor) -> tuple[Tensor, Tensor]:
    """The coefficients, shrunk into the ball if there is one, and their norm before that."""
    size = problem.norm(coef[..., :-1])[..., None]
    if not problem.constrained:
        return coef, size
    outside = (size > problem.levels) & (problem.column_weights() > 0)
    return (coef * (problem.levels / size)).where(outside, coef), size


def _rounding(problem: Problem, dual: Tensor) -> Tensor:
    return _ROUNDINGS * EPSILON * problem.design.mean(dual.square()).sqrt()


def _free_columns(problem: Problem) -> tuple[Tensor, Tensor]:
    """The columns that are unpenalised at some level, and at which levels."""
    free = problem.column_weights() == 0
    if not problem.constrained and (problem.levels == 0).any():
        return torch.arange(len(free), device=free.device), free | (problem.levels == 0)
    columns = free.nonzero()[:, 0]
    return columns, free[columns]


def _correlations(problem: Problem, dual: Tensor) -> Tensor:
    sums = problem.design.correlate(-dual)
    slack = _rounding(problem, dual) * problem.design.magnitudes
    return sums.abs().sub_(slack).relu_().copysign_(sums)


def _balance(problem: Problem, dual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Make the dual orthogonal to the unpenalised columns; also its correlations, and success."""
    columns, free = _free_columns(problem)
    for attempt in range(_PROJECTIONS + 1):
        correlations = _correlations(problem, dual)
        unbalanced = (correlations[..., columns] * free).any(-1, keepdim=True)
        if attempt == _PROJECTIONS or not unbalanced.any():
            break
        dual = _project(problem, dual).where(unbalanced, dual)
    return dual, correlations, ~unbalanced


def _project(problem: Problem, dual: Tensor) -> Tensor:
    """Project the dual off the unpenalised columns, moving each row by its room to move."""
    design, slopes = problem.design, problem.loss.slopes
    columns, free = _free_columns(problem)
    room = None if slopes is None else torch.minimum(dual - slopes[0], slopes[1] - dual)
    sizes = design.sizes[..., columns]
    unit = sizes.reciprocal().where(free & (sizes > 0), 0)
    excess = (design.correlate(dual)[..., columns] * unit)[..., None]
    if len(columns) <= design.rows:
        gram = design.gram(columns, room) * unit[..., None] * unit[..., None, :]
        move = torch.linalg.pinv(gram, hermitian=True) @ excess
    else:
        roots = (design.weights if room is None else design.weights * room).sqrt()
        inverse = torch.linalg.pinv(
            design.dense(columns)[:, None] * roots[..., None] * unit[..., None, :]
        )
        move = inverse @ (inverse.mT @ excess)
    coef = dual.new_zeros(*dual.shape[:2], design.width)
    coef[..., columns] = move[..., 0] * unit
    shift = design.predict(coef)
    return dual - shift if slopes is None or room is None else (dual - room * shift).clamp(*slopes)
