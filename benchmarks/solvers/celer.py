"""celer: working sets with dual extrapolation."""

from ..problem import Problem
from .common import Centred, Solution, group_size


def solve(problem: Problem, tol: float) -> Solution:
    from celer import celer_path

    data, size = Centred(problem), group_size(problem)
    X, centring = data.design()
    kind, groups = ("grouplasso", size) if size > 1 else ("lasso", None)
    options = {"groups": groups, "tol": tol, "prune": True, "max_iter": 100}
    path = celer_path(X, data.y, kind, alphas=problem.strengths, **options, **centring)
    return data.solution(path[1].T)
