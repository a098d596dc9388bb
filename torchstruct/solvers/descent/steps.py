"""Proximal Newton steps along a path, each solved by the descent kernel.

A step's quadratic model has slopes of its own at its minimum. They are a feasible dual, whose gap
is only their Fenchel–Young *mismatch* with the true loss: of fourth order in the step. So from an
extrapolated start, one step usually certifies a level. Importing this module loads numba.
"""

import math

import numpy as np
from torch import Tensor

from torchstruct.numerics.tensors import from_host, to_host
from torchstruct.solvers.certificate import gap_scale
from torchstruct.solvers.descent.kernel import extrapolate, penalty
from torchstruct.solvers.descent.model import QuadraticModel, Step
from torchstruct.solvers.descent.state import Goal
from torchstruct.solvers.problem import Point, Problem

# The shares of the tolerance for the kernel's error, which can count twice, and for the mismatch.
_ERROR_SHARE, _MISMATCH_SHARE = 0.4, 0.2
# A step that will not be the last is solved to this share of its first error.
_ROUGH = 0.02
# A model with too few curved rows has no minimum, so no step may take all of a level's sweeps.
_STEP_SWEEPS = 150
_HALVINGS = 12
_LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e4


def walk(problem: Problem, start: Point, tol: float, max_steps: int) -> Point:
    """Solve one member's levels. After a stall, the rest repeat the point that it reached."""
    state, like, moving = _Walk(problem, start, tol), problem.target, True
    levels, aims = (p.levels[0, :, 0].tolist() for p in (problem, problem.weakened(tol)))
    solved = np.empty((len(levels), len(state.coef)))
    duals = np.empty((len(levels), problem.design.rows))
    with np.errstate(all="ignore"):  # A step that overflows is rejected.
        for i, (level, aimed) in enumerate(zip(levels, aims, strict=True)):
            if moving and i >= 2:
                reach = _reach(levels[i - 2 : i + 1], straight=problem.loss.of_residual)
                extrapolate(state.table, state.coef, solved[i - 2], reach)
            moving = moving and state.solve(level, aimed, max_steps)
            solved[i], duals[i] = state.coef, state.dual
    coef = np.zeros((len(levels), problem.design.width))
    coef[:, state.model.order] = solved
    # At a perfect fit the slopes are rounding, and so is any step that they cause.
    coef[np.abs(coef) * to_host(problem.design.sizes)[0] < 1e-19 * float(problem.spread)] = 0
    return Point(from_host(coef[None], like), from_host(duals[None], like))


def _reach(levels: list[float], straight: bool) -> float:
    """How far the last of three levels lies beyond the second, in units of the step before."""
    a, b, c = levels if straight or min(levels) == 0 else map(math.log, levels)
    return min((c - b) / (b - a), 2.0) if a > b else 0.0


def _next_damping(damping: float, length: float) -> float:
    """The rows' least curvature, as a share of a typical one, after a step of this length."""
    if length < 0.5:
        return 10 * max(damping, _LEAST_DAMPING)
    return damping if length < 1 else damping / 10 if damping > 2 * _LEAST_DAMPING else 0.0


class _Walk:
    """The state that one member carries from level to level."""

    def __init__(self, problem: Problem, start: Point, tol: float) -> None:
        self.problem, self.loss, self.tol = problem, problem.loss, tol
        self.model, self.null_size = QuadraticModel(problem), float(problem.null_size)
        self.table, self.weights = self.model.layout.table, self.model.weights
        self.coef = to_host(start.coef[0, 0])[self.model.order]
        self.dual = self.prediction = np.empty(0)
        self.curvatures: np.ndarray | None = None
        bounds = self.loss.dual_bounds(problem.target)
        self.bounds = bounds and [to_host(b)[0, 0] if isinstance(b, Tensor) else b for b in bounds]
        #: Whether the last level's first step left too much mismatch to be worth solving fully.
        self.rough = False
        #: As last measured: the gap's scale, how many times that the penalty was if more than
        #: once, and the mismatch over the step's fourth power.
        self.scale, self.leverage, self.rate = 0.0, 1.0, math.inf

    def solve(self, level: float, aimed: float, max_steps: int) -> bool:
        """Move to the optimum at the level `aimed`, or return False on a stall."""
        sweeps, damping, rough, start = self._patience(), 0.0, self.rough, self.coef.copy()
        for number in range(max_steps):
            limits = self._aim(level, aimed), _ROUGH * rough, _STEP_SWEEPS
            step = self._step(Goal(aimed, level * (1 + 1e-12), *limits), damping)
            mismatch, feasible = self._mismatch(step, level)
            close = mismatch <= _MISMATCH_SHARE * self.tol * self.scale
            self.rough = self.rough if number else not (close and feasible)
            if close and feasible and step.error <= self._aim(level, aimed):
                self.coef, self.dual = step.coef, step.dual
                return True
            # Near the optimum, the objective's change would be lost in rounding.
            trusted = close or mismatch <= 0.1 * (step.energies @ self.weights) < math.inf
            self.coef, length = (step.coef, 1.0) if trusted else self._search(step, aimed)
            damping, sweeps = _next_damping(damping, length), sweeps - step.sweeps
            rough = damping > 0 or mismatch > 1e-3 * self.null_size
            if sweeps <= 0 or damping > _MOST_DAMPING:
                break
        # Steps taken on trust can run away, and the next engine must not start from there.
        before, after = (self._tensor(self.model.layout.predict(c)) for c in (start, self.coef))
        if not self._rise(start, before, self.coef, after, aimed) <= 0:
            self.coef, after = start, before
        self.dual = self._slopes(after)
        return False

    def _rise(
        self, start: np.ndarray, before: Tensor, end: np.ndarray, after: Tensor, level: float
    ) -> float:
        """The objective's change between two coefficient vectors, given their predictions."""
        rise = self._mean(self.loss.change(before, after, self.problem.target))
        return rise + level * (penalty(self.table, end) - penalty(self.table, start))

    def _patience(self) -> float:
        """About how many sweeps cost as much as a level of the newton engine, with its overhead."""
        return 500 + len(self.table) + 1e8 / (len(self.model.layout.exact.values) + 1e4)

    def _aim(self, level: float, aimed: float) -> float:
        """The kernel's greatest error. Below the level, no pull may make up the difference."""
        aim = _ERROR_SHARE * self.tol / self.leverage
        return aim if aimed == level else min(aim, 0.8 * (1 - aimed / level))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return from_host(values[None, None], self.problem.target)

    def _mean(self, values: Tensor) -> float:
        return float(to_host(values)[0, 0] @ self.weights)

    def _slopes(self, prediction: Tensor) -> np.ndarray:
        return to_host(self.loss.derivative(prediction, self.problem.target))[0, 0]

    def _step(self, goal: Goal, damping: float) -> Step:
        self.prediction = self.model.layout.predict(self.coef)
        at = self._tensor(self.prediction)
        slopes = self._slopes(at)
        if self.curvatures is None or not self.loss.quadratic:
            self.curvatures = to_host(self.loss.curvature(at, self.problem.target))[0, 0]
        curvatures = self.curvatures
        if damping:
            typical = np.abs(slopes) @ self.weights / float(self.problem.spread)
            curvatures = np.maximum(curvatures, damping * typical)
        return self.model.step(self.coef, slopes, curvatures, goal)

    def _mismatch(self, step: Step, level: float) -> tuple[float, bool]:
        """The step's Fenchel–Young gap, and whether its slopes are ones that the loss can have.

        It is estimated where that leaves a margin, since the certificate will catch any miss.
        """
        quartic = (step.energies * step.shift) @ (step.shift * self.weights)
        if not math.isfinite(step.error + quartic):
            return math.inf, False
        if self.loss.quadratic:
            return 0.0, True
        dual, excess = step.dual, 0.0
        if self.bounds is not None:
            dual = np.minimum(np.maximum(dual, self.bounds[0]), self.bounds[1])
            excess = np.abs((dual - step.dual) * step.shift) @ self.weights
        if 2 * self.rate * quartic < _MISMATCH_SHARE * self.tol * self.scale and not excess:
            return self.rate * quartic, True
        after, target = self._tensor(self.prediction + step.shift), self.problem.target
        mismatch = self._mean(self.loss.fenchel_young(after, target, self._tensor(dual))) + excess
        if not mismatch <= self.null_size:
            return (math.inf if math.isnan(mismatch) else mismatch), not excess
        self._measure_scale(after, level * penalty(self.table, step.coef))
        # A robust loss's mismatch comes from the rows that cross a kink, and follows no power.
        regular = self.loss.certified and self.loss.linear_beyond is None
        if regular and mismatch > 1e-14 * self.scale:
            self.rate = mismatch / quartic
        return mismatch, not excess

    def _measure_scale(self, prediction: Tensor, priced: float) -> None:
        objective = self.problem.design.mean(self.loss(prediction, self.problem.target)) + priced
        self.scale = float(gap_scale(self.problem, objective))
        self.leverage = max(1.0, priced / self.scale)

    def _search(self, step: Step, level: float) -> tuple[np.ndarray, float]:
        """The end of the longest of the halved steps that lowers the objective, and its length."""
        energy, move = step.energies @ self.weights, step.coef - self.coef
        before, shift = self._tensor(self.prediction), self.model.layout.predict(move)
        for halvings in range(_HALVINGS if math.isfinite(step.error + energy) else 0):
            length = 0.5**halvings
            coef = self.coef + length * move
            after = self._tensor(self.prediction + length * shift)
            if self._rise(self.coef, before, coef, after, level) <= -0.01 * length * energy:
                return coef, length
        return self.coef, 0.0
