"""How each Python contender is called. The whole of each function is timed.

Packages are imported in the functions because no environment has them all. The worker loads
them beforehand, so these imports cost nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from .problem import GROUP, LASSO, Array, Problem


class Solution(NamedTuple):
    intercept: Any  # (k,) or a scalar
    coef: Any  # (k, p) or (p,), in the contender's own array type
    converged: bool = True  # peers are judged on their objective alone


def torchstruct(problem: Problem, tol: None) -> Solution:
    import torchstruct as ts

    X, y, family = problem.X, problem.y, problem.family
    if family is LASSO:
        path = ts.Model(ts.Squared(), penalty=ts.L1()).path(X, y, strengths=problem.strengths)
        return Solution(path.intercept, path.coef, bool(path.converged.all()))
    norm = ts.GroupL2(np.arange(X.shape[1]) // family.group_size) if family is GROUP else ts.L1()
    fit = ts.Model(ts.Check(tau=0.5), penalty=problem.strengths.item() * norm).fit(X, y)
    return Solution(fit.intercept, fit.coef, bool(fit.converged))


class Centred:
    """The centring that a least-squares solver with no intercept leaves to its caller."""

    def __init__(self, problem: Problem) -> None:
        self.raw, self.n = problem.X, len(problem.y)
        self.x_mean, self.y_mean = problem.X.mean(axis=0), problem.y.mean()
        self.y = problem.y - self.y_mean

    def design(self) -> Array:
        return self.raw - self.x_mean

    def moments(self) -> tuple[Array, Array]:
        """The centred X'X and X'y, by a symmetric product and with no copy of X."""
        gram = self.raw.T @ self.raw
        gram -= np.outer(self.n * self.x_mean, self.x_mean)
        return gram, self.raw.T @ self.y

    def solution(self, coef: Any) -> Solution:
        return Solution(self.y_mean - coef @ self.x_mean, coef)


ADELIE = {"early_exit": False, "progress_bar": False}


def adelie_naive(problem: Problem, tol: float, threads: int) -> Solution:
    import adelie as ad

    glm = ad.glm.gaussian(problem.y)
    state = ad.grpnet(
        problem.X, glm, lmda_path=problem.strengths, tol=tol, n_threads=threads, **ADELIE
    )
    return Solution(state.intercepts, state.betas)


def adelie_covariance(problem: Problem, tol: float, threads: int) -> Solution:
    import adelie as ad

    data = Centred(problem)
    gram, Xy = data.moments()
    strengths = data.n * problem.strengths  # cheaper than dividing the Gram matrix by n
    state = ad.gaussian_cov(
        gram.T, Xy, lmda_path=strengths, tol=data.n * tol, n_threads=threads, **ADELIE
    )
    return data.solution(state.betas)


def celer(problem: Problem, tol: float) -> Solution:
    from celer import celer_path

    data = Centred(problem)
    path = celer_path(
        data.design(), data.y, "lasso", alphas=problem.strengths, tol=tol, prune=True, max_iter=100
    )
    return data.solution(path[1].T)


def sklearn_descent(problem: Problem, tol: float, gram: bool) -> Solution:
    from sklearn.linear_model import lasso_path

    data = Centred(problem)
    # Given the moments, only X's shape is read, so X needs no centring.
    X, precompute, Xy = (problem.X, *data.moments()) if gram else (data.design(), False, None)
    options = {"tol": tol, "max_iter": 100_000, "copy_X": False, "check_input": False}
    path = lasso_path(X, data.y, alphas=problem.strengths, precompute=precompute, Xy=Xy, **options)
    return data.solution(path[1].T)


def sklearn_lars(problem: Problem, tol: None, gram: bool) -> Solution:
    from scipy.interpolate import interp1d
    from sklearn.linear_model import lars_path, lars_path_gram

    data = Centred(problem)
    options = {"method": "lasso", "alpha_min": problem.strengths[-1], "max_iter": 100_000}
    if gram:
        XX, Xy = data.moments()
        knots, _, coef = lars_path_gram(Xy, XX, n_samples=data.n, copy_Gram=False, **options)
    else:
        knots, _, coef = lars_path(data.design(), data.y, copy_X=False, **options)
    # The path is linear between its knots.
    between = interp1d(knots[::-1], coef.T[::-1], axis=0, copy=False, assume_sorted=True)
    return data.solution(between(problem.strengths.clip(knots[-1], knots[0])))


def sklearn_quantile(problem: Problem, tol: float, solver: str) -> Solution:
    from sklearn.linear_model import QuantileRegressor

    limits = ("primal_feasibility", "dual_feasibility", "ipm_optimality")
    # Presolve finds nothing to remove from a dense design, and takes time to look.
    options = {"presolve": False} | {f"{limit}_tolerance": tol for limit in limits}
    model = QuantileRegressor(alpha=problem.strengths[0], solver=solver, solver_options=options)
    model.fit(problem.X, problem.y)
    return Solution(model.intercept_, model.coef_)


def cvxpy(problem: Problem, tol: float, solver: str, limits: tuple[str, ...]) -> Solution:
    import cvxpy as cp

    (n, p), size = problem.X.shape, problem.family.group_size
    coef, intercept, residual = cp.Variable(p), cp.Variable(), cp.Variable(n)
    groups = cp.reshape(coef, (p // size, size), order="C")
    norm = cp.sum(cp.norm(groups, 2, axis=1)) if size > 1 else cp.norm1(coef)
    objective = cp.Minimize(cp.norm1(residual) / 2 + n * problem.strengths[0] * norm)
    # A variable for the residual puts X in the cone program once rather than twice.
    program = cp.Problem(objective, [residual == problem.y - problem.X @ coef - intercept])
    program.solve(solver=solver, **dict.fromkeys(limits, tol))
    return Solution(intercept.value, coef.value)
