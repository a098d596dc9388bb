"""CVXPY: one strength as a cone program."""

from typing import Any

from ..losses import Median
from ..norms import Fused, Groups, KSupport, Norm, Nuclear
from ..problem import Problem
from .common import Solution

LIMITS = {"CLARABEL": ("tol_gap_abs", "tol_gap_rel", "tol_feas"), "SCS": ("eps_abs", "eps_rel")}


def cone_form(norm: Norm, coef: Any) -> tuple[Any, list[Any]]:
    """The norm as an expression, and the constraints that define it."""
    import cvxpy as cp

    p = coef.size
    match norm:
        case Groups(1):
            return cp.norm1(coef), []
        case Groups(size):
            return cp.sum(cp.norm(cp.reshape(coef, (p // size, size), order="C"), 2, axis=1)), []
        case KSupport(k):
            # Half of (Σ coef² / share + cap), with share ≤ cap and Σ share ≤ k cap.
            share, ratio, cap = cp.Variable(p), cp.Variable(p), cp.Variable()
            cone = cp.SOC(share + ratio, cp.vstack([2 * coef, share - ratio]))
            return (cp.sum(ratio) + cap) / 2, [cone, share <= cap, cp.sum(share) <= k * cap]
        case Nuclear():
            return cp.normNuc(cp.reshape(coef, norm.shape(p), order="C")), []
        case Fused():
            return cp.norm1(cp.diff(coef)), []
    raise NotImplementedError(f"no cone form for {norm}")


def solve(problem: Problem, tol: float, solver: str) -> Solution:
    import cvxpy as cp

    (n, p), family = problem.X.shape, problem.family
    coef, intercept, residual = cp.Variable(p), cp.Variable(), cp.Variable(n)
    loss = cp.norm1 if isinstance(family.loss, Median) else cp.sum_squares
    norm, cones = cone_form(family.norm, coef)
    objective = cp.Minimize(loss(residual) / 2 + n * problem.strengths[0] * norm)
    # A variable for the residual puts X in the cone program once rather than twice.
    program = cp.Problem(objective, [residual == problem.y - problem.X @ coef - intercept, *cones])
    program.solve(solver=solver, **dict.fromkeys(LIMITS[solver], tol))
    return Solution(intercept.value, coef.value)
