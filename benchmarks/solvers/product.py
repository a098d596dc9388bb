"""torchstruct, through its public interface and at its defaults."""

from typing import Any

import numpy as np

from ..losses import Huber, Logistic, Loss, Median, Squared
from ..norms import Fused, Groups, KSupport, Norm, Nuclear, Slope
from ..problem import Problem
from .common import Solution


def own_loss(loss: Loss) -> Any:
    import torchstruct as ts

    match loss:
        case Squared():
            return ts.Squared()
        case Logistic():
            return ts.Logistic()
        case Huber(delta):
            return ts.Huber(delta)
        case Median():
            return ts.Check(0.5)


def own_norm(norm: Norm, p: int) -> Any:
    import torchstruct as ts

    match norm:
        case Groups(size):
            return ts.GroupL2(np.arange(p) // size) if size > 1 else ts.L1()
        case Slope():
            return ts.OWL(norm.weights(p))
        case KSupport(k):
            return ts.KSupport(k)
        case Nuclear():
            return ts.Nuclear(norm.shape(p))
        case Fused():
            return ts.Fused()


def solve(problem: Problem, tol: None) -> Solution:
    import torchstruct as ts

    X, y, strengths = problem.X, problem.y, problem.strengths
    loss, norm = own_loss(problem.family.loss), own_norm(problem.family.norm, X.shape[-1])
    if len(strengths) > 1 and X.ndim == 2:
        path = ts.Model(loss, penalty=norm).path(X, y, strengths=strengths)
        return Solution(path.intercept, path.coef, bool(path.converged.all()))
    fit = ts.Model(loss, penalty=strengths.squeeze() * norm).fit(X, y)
    return Solution(fit.intercept, fit.coef, bool(fit.converged.all()))
