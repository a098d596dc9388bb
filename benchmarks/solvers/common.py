"""What the contenders' calls share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ..arrays import Array, Design
from ..norms import Groups
from ..problem import Problem


class Solution(NamedTuple):
    intercept: Any  # (k,) or a scalar
    coef: Any  # (k, p) or (p,), in the contender's own array type
    converged: bool = True  # peers are judged on their objective alone


def looped(solve: Callable[..., Solution]) -> Callable[..., Solution]:
    """A peer's solver for each member of a batch in turn."""

    def each(problem: Problem, tol: Any) -> Solution:
        intercepts, coefs, _ = zip(*(solve(one, tol) for one in problem.members()), strict=True)
        return Solution(np.hstack(intercepts), np.vstack(coefs))

    return each


def group_size(problem: Problem) -> int:
    assert isinstance(problem.family.norm, Groups)
    return problem.family.norm.size


class Centred:
    """The centring that a least-squares solver with no intercept leaves to its caller."""

    def __init__(self, problem: Problem) -> None:
        self.raw, self.n = problem.X, len(problem.y)
        self.x_mean, self.y_mean = np.ravel(problem.X.sum(axis=0)) / self.n, problem.y.mean()
        self.y = problem.y - self.y_mean

    def design(self) -> tuple[Design, dict[str, Array]]:
        """The centred X; or a sparse X as it is, with scikit-learn's keywords to centre it."""
        if issparse(self.raw):
            return self.raw, {"X_offset": self.x_mean, "X_scale": np.ones_like(self.x_mean)}
        return self.raw - self.x_mean, {}

    def moments(self) -> tuple[Array, Array]:
        """The centred X'X and X'y, by a symmetric product and with no copy of X."""
        gram = self.raw.T @ self.raw
        gram -= np.outer(self.n * self.x_mean, self.x_mean)
        return gram, self.raw.T @ self.y

    def solution(self, coef: Any) -> Solution:
        return Solution(self.y_mean - coef @ self.x_mean, coef)
