"""The least strength at which every penalised coefficient is 0."""

from dataclasses import replace

import torch
from torch import Tensor

from torchstruct.design.base import with_intercept
from torchstruct.solvers.certificate import certify
from torchstruct.solvers.choice import solve_point
from torchstruct.solvers.loop import Control
from torchstruct.solvers.problem import Point, Problem

_PRECISE = Control(tol=1e-9)


def largest_strength(problem: Problem) -> tuple[Tensor, Point]:
    """That strength for each member, and the solution there with a dual that proves it."""
    problem = replace(problem, constrained=True, levels=torch.zeros_like(problem.levels[:, :1]))
    free = (problem.column_weights()[:-1] == 0).nonzero()[:, 0]
    point = _fit_free_columns(problem, free) if len(free) else problem.origin()
    solution = certify(problem, point)
    # If the unpenalised columns fit perfectly, what pulls on the others is rounding.
    strength = solution.pull.where(solution.objective > 1e-13 * problem.null_size, 0)
    if problem.loss.slopes is None:
        return strength, point
    residual = problem.design.predict(point.coef) - problem.target
    tied = residual.abs() <= 1e-9 * problem.spread
    if ((tied & (problem.design.weights > 0)).sum(-1) <= len(free) + 1).all():
        return strength, point
    # Ties leave the dual open. The best one is that of a ball too small to change another sign.
    spread = torch.ones_like(problem.spread)
    steepest = problem.norm.dual(
        problem.design.sizes[..., :-1] * (problem.column_weights()[:-1] > 0)
    )
    radius = (1e-4 / steepest[..., None]).nan_to_num(posinf=1.0).expand_as(problem.levels)
    signs = -residual.sign().where(~tied, 0)
    small = replace(problem, target=signs, levels=radius, spread=spread)
    dual = solve_point(small, Control(tol=1e-12, max_iter=30)).dual
    tighter = certify(problem, Point(point.coef, dual))
    better = (tighter.pull < strength) & (tighter.gap <= _PRECISE.tol)
    return tighter.pull.where(better, strength), Point(point.coef, dual.where(better, point.dual))


def _fit_free_columns(problem: Problem, free: Tensor) -> Point:
    part = replace(problem.restrict(free), constrained=False)
    coef, dual = solve_point(part, _PRECISE)
    width = problem.design.width
    padded = coef.new_zeros(*coef.shape[:2], width)
    return Point(padded.index_copy_(-1, with_intercept(free, width), coef), dual)
