"""The quadratic model of a loss, minimised by the descent kernel. Importing this loads numba."""

from typing import NamedTuple

import numpy as np
import torch

from torchstruct.numerics.tensors import to_host
from torchstruct.solvers.descent.factors import common_factors
from torchstruct.solvers.descent.kernel import minimise
from torchstruct.solvers.descent.layout import lay_out
from torchstruct.solvers.descent.state import Directions, Goal, Rows
from torchstruct.solvers.problem import Problem

# Common factors are sought once a step has taken this many sweeps.
_SLOW = 40


class Step(NamedTuple):
    """The model's minimum."""

    coef: np.ndarray
    #: The change in the predictions, and the model's slopes after it.
    shift: np.ndarray
    dual: np.ndarray
    #: The curvature times the squared change, for each row.
    energies: np.ndarray
    #: The largest violation of optimality, relative to the penalty's slope.
    error: float
    sweeps: int


class QuadraticModel:
    """For one member. Its coefficients are for the design's columns in `order`."""

    def __init__(self, problem: Problem) -> None:
        self.design, self.weights = problem.design, to_host(problem.design.weights[0, 0])
        self.layout, self.order = lay_out(problem)
        intercepts = int(problem.design.sizes[0, 0, -1] > 0)
        constant = np.ones((intercepts, problem.design.rows), np.float32)
        self.constant = self.directions = Directions(constant, np.zeros(intercepts))
        #: The common factors and their strengths, once they have been sought.
        self.factors: tuple[np.ndarray, np.ndarray] | None = None
        #: The curvatures under which the kernel has measured its `active` columns.
        self.measured: np.ndarray | None = None
        self.active = 0

    def step(
        self, coef: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray, goal: Goal
    ) -> Step:
        """Minimise the model that has these slopes and curvatures at `coef`."""
        if self.factors is not None or goal.sweeps <= _SLOW:
            return self._minimise(coef, slopes, curvatures, goal)
        step = self._minimise(coef, slopes, curvatures, goal._replace(sweeps=_SLOW))
        if step.sweeps < _SLOW or not np.isfinite(step.error):
            return step
        self._find_factors()
        return self._minimise(coef, slopes, curvatures, goal)

    def _minimise(
        self, coef: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray, goal: Goal
    ) -> Step:
        if curvatures is not self.measured:
            self.measured, self.active = curvatures, 0
            self.directions = self._directions(curvatures)
        coef, shift = coef.copy(), np.zeros(len(slopes))
        model = self.directions, Rows(self.weights, slopes, curvatures)
        error, sweeps, self.active = minimise(*self.layout, *model, goal, self.active, coef, shift)
        change = curvatures * shift
        return Step(coef, shift, slopes + change, change * shift, error, sweeps)

    def _find_factors(self) -> None:
        used = np.zeros(self.design.width, bool)
        used[self.order[self.layout.work.active[: self.active]]] = True
        found = common_factors(self.design, torch.from_numpy(used).to(self.design.sizes.device))
        self.factors, self.measured = (to_host(found[0]), to_host(found[1])), None

    def _directions(self, curvatures: np.ndarray) -> Directions:
        """The constant and the factors, made orthonormal under these curvatures."""
        if self.factors is None or not len(self.factors[0]):
            return self.constant
        factors, strengths = self.factors
        shares = self.weights * curvatures / (self.weights @ curvatures)
        vectors = np.concatenate([self.constant.vectors, factors])
        for r in range(len(self.constant.passed), len(vectors)):
            vectors[r] -= vectors[:r] @ (shares * vectors[r]) @ vectors[:r]
            vectors[r] /= np.sqrt(shares @ vectors[r] ** 2 + 1e-9)
        passed = np.append(self.constant.passed, 1 / strengths)
        return Directions(vectors.astype(np.float32), passed)
