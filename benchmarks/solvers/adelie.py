"""adelie: block coordinate descent on X, or on its Gram matrix."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from ..losses import Logistic
from ..problem import Problem
from .common import Centred, Solution, group_size


def options(problem: Problem, threads: int) -> dict[str, Any]:
    starts = np.arange(0, problem.X.shape[1], group_size(problem))
    groups = {"groups": starts, "penalty": np.ones(len(starts))}  # by default, √size
    return groups | {"n_threads": threads, "early_exit": False, "progress_bar": False}


def naive(problem: Problem, tol: float, threads: int) -> Solution:
    import adelie as ad

    X = ad.matrix.sparse(problem.X, n_threads=threads) if issparse(problem.X) else problem.X
    glm = ad.glm.binomial if isinstance(problem.family.loss, Logistic) else ad.glm.gaussian
    # The outer steps of a logistic fit reach the same objective at a looser tolerance.
    limits = {"tol": tol, "irls_tol": 1e3 * tol}
    state = ad.grpnet(
        X, glm(problem.y), lmda_path=problem.strengths, **limits, **options(problem, threads)
    )
    return Solution(state.intercepts, state.betas)


def covariance(problem: Problem, tol: float, threads: int) -> Solution:
    import adelie as ad

    data = Centred(problem)
    gram, Xy = data.moments()
    strengths = data.n * problem.strengths  # cheaper than dividing the Gram matrix by n
    state = ad.gaussian_cov(
        gram.T, Xy, lmda_path=strengths, tol=data.n * tol, **options(problem, threads)
    )
    return data.solution(state.betas)
