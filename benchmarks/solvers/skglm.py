"""skglm: working sets around coordinate descent or proximal Newton steps."""

from typing import Any

import numpy as np

from ..losses import Huber, Logistic
from ..problem import Problem
from .common import Solution, group_size


def pose(problem: Problem) -> tuple[Any, Any, Any]:
    """The response, datafit and penalty in skglm's terms."""
    from skglm import datafits, penalties
    from skglm.utils.data import grp_converter

    y, loss = problem.y, problem.family.loss
    if (size := group_size(problem)) > 1:
        indices, starts = grp_converter(size, problem.X.shape[1])
        penalty = penalties.WeightedGroupL2(1.0, np.ones(len(starts) - 1), starts, indices)
        return y, datafits.QuadraticGroup(starts, indices), penalty
    if isinstance(loss, Logistic):
        return 2 * y - 1, datafits.Logistic(), penalties.L1(1.0)
    datafit = datafits.Huber(loss.delta) if isinstance(loss, Huber) else datafits.Quadratic()
    return y, datafit, penalties.L1(1.0)


def solve(problem: Problem, tol: float, solver: str) -> Solution:
    from skglm import solvers

    y, datafit, penalty = pose(problem)
    engine = getattr(solvers, solver)(tol=tol, fit_intercept=True, max_iter=1000)
    n, p = problem.X.shape
    # The solver updates both in place, so each strength starts from the last one's answer.
    coef, predictor = np.zeros(p + 1), np.zeros(n)
    path = np.empty((len(problem.strengths), p + 1))
    for row, strength in zip(path, problem.strengths, strict=True):
        penalty.alpha = strength
        row[:] = engine.solve(problem.X, y, datafit, penalty, coef, predictor)[0]
    return Solution(path[:, -1], path[:, :-1])
