"""The least strength at which every penalised coefficient is 0."""

from dataclasses import replace

import torch
from torch import Tensor

from torchstruct.design.base import with_intercept
from torchstruct.norms.jacobian import scattered
from torchstruct.norms.lifting import unpenalised
from torchstruct.solvers.balance import balance
from torchstruct.solvers.certificate import certify
from torchstruct.solvers.choice import solve_point
from torchstruct.solvers.linear import linear_threshold
from torchstruct.solvers.loop import Control
from torchstruct.solvers.problem import Point, Problem

_PRECISE = Control(tol=1e-9)
_CERTAIN = 1e-7


def largest_strength(problem: Problem) -> tuple[Tensor, Point | None]:
    """That strength for each member, and the solution there with a dual that proves it."""
    if problem.loss.linear:
        return linear_threshold(problem), None
    problem = replace(problem, constrained=True, levels=torch.zeros_like(problem.levels[:, :1]))
    solution = certify(problem, _fit_free_columns(problem))
    if not problem.column_weights().any():
        return solution.pull, solution.point
    # If the unpenalised columns fit perfectly, what pulls on the others is rounding.
    strength = solution.pull.where(solution.objective.abs() > 1e-13 * problem.null_size, 0)
    small = _small_ball(problem, solution.coef)
    if small is None:
        return strength, solution.point
    dual = solve_point(small, Control(tol=1e-12, max_iter=30)).dual
    tighter = certify(problem, Point(solution.coef, dual))
    better = (tighter.pull < strength) & (tighter.gap <= _CERTAIN)
    # Ties can absorb all of the pull, and what is then left of it is the solver's error.
    pull = tighter.pull.where(tighter.pull > _CERTAIN * strength, 0)
    return pull.where(better, strength), tighter.where(better, solution).point


def penalised_pulls(problem: Problem, slopes: Tensor) -> Tensor:
    """The negated gradient with these slopes, once the unpenalised columns have taken theirs."""
    free = problem.column_weights()[:-1] == 0
    if free.any():
        problem = replace(problem, constrained=True)  # Its levels free no further column.
        coef = slopes.new_zeros(1, 1, problem.design.width)
        correlations = balance(problem, Point(coef, slopes))[1]
    else:  # Centring has answered for the intercept.
        correlations = problem.design.correlate(-slopes)
    return correlations[..., :-1].masked_fill_(free, 0)


def _fit_free_columns(problem: Problem) -> Point:
    if not problem.simple:
        return solve_point(problem, _PRECISE)
    free = problem.free_columns()[0][:-1]
    if len(free) == 0:
        return problem.origin()
    cone = problem.one_sided()
    if cone is not None and cone[free].any():
        return solve_point(problem, _PRECISE)
    part = replace(problem, design=problem.design.restrict(free), norm=unpenalised(len(free)))
    coef, dual = solve_point(replace(part, constrained=False), _PRECISE)
    width = problem.design.width
    return Point(scattered(coef, with_intercept(free, width), width), dual)


def _small_ball(problem: Problem, coef: Tensor) -> Problem | None:
    """Where the dual is not unique, a ball so small that its own dual is the best one."""
    design, small = problem.design, problem
    if problem.loss.slopes is not None:
        residual = design.predict(coef) - problem.target
        tied = residual.abs() <= 1e-9 * problem.spread
        if (
            (tied & (design.weights > 0)).sum(-1) <= len(problem.free_columns()[0])
        ).all() and problem.simple:
            return None
        # Only the signs of the other residuals matter, as long as the ball cannot change them.
        signs, spread = -residual.sign().where(~tied, 0), torch.ones_like(problem.spread)
        small = replace(problem, target=signs, spread=spread)
    elif problem.simple:
        return None
    weights = problem.column_weights()
    steepest = (design.sizes / weights).where(weights > 0, 0).square().sum(-1, True).sqrt()
    radius = (1e-4 * small.spread / steepest).nan_to_num(posinf=1.0)
    return replace(small, levels=radius.expand_as(problem.levels))
