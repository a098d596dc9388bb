"""The proximal method of multipliers, each round solved in the dual by semismooth Newton.

A round moves (coef, prediction, dual) to the saddle point of the Lagrangian plus proximal terms
of strength 1/σ. Given the dual, the other two are proxes, so one equation per row remains: the
coefficients' predictions must equal the loss's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchstruct.numerics.tensors import TINY, from_host, inner, to_host
from torchstruct.solvers.loop import Iterative
from torchstruct.solvers.problem import Point, Problem
from torchstruct.solvers.proximal import Proximal, natural_step, step_unit
from torchstruct.solvers.row_system import row_system

_MAX_NEWTON_STEPS = 25
_MAX_SEARCH_STEPS = 12
_MAX_SIGMA = 1e10
_MAX_FAILURES = 8
# An unfinished round is undone if it raises the objective by this share of the null fit's.
_WORSE = 0.01
# The dual's proximal term, relative to the other two.
_DAMPING = 0.15
# A round ends when the squared error is within this many times the squared move.
_INEXACTNESS = 100


class _State(NamedTuple):
    """A dual, the inputs of the two proxes there, and their outputs."""

    dual: Tensor
    coef_input: Tensor
    row_input: Tensor
    coef: Tensor
    prediction: Tensor
    slope: Tensor


class _Round:
    def __init__(
        self, proximal: Proximal, sigma: float, unit: Tensor, centre: Point, prediction: Tensor
    ) -> None:
        self.proximal, self.problem = proximal, proximal.problem
        self.design = proximal.problem.design
        self.step, self.damping = sigma * unit, _DAMPING / sigma * unit
        self.coef_steps = self.step * proximal.metric
        #: Extra curvature, which grows while the line search cuts the steps short.
        self.caution = torch.zeros_like(self.step)
        self.centre, self.centre_prediction = centre, prediction
        coef_input = centre.coef - self.coef_steps * self.design.correlate(centre.dual)
        self.state = self._at(
            centre.dual, coef_input, prediction + self.step * centre.dual, prediction
        )

    def _at(self, dual: Tensor, coef_input: Tensor, row_input: Tensor, near: Tensor) -> _State:
        slope = self.problem.loss.envelope_slope(row_input, self.problem.target, self.step, near)
        prediction = torch.addcmul(row_input, self.step, slope, value=-1)
        coef = self.proximal(coef_input, self.step)
        return _State(dual, coef_input, row_input, coef, prediction, slope)

    def solve(self) -> int:
        """Take Newton steps until the error is small beside the round's move; return how many."""
        for count in range(_MAX_NEWTON_STEPS):
            dual_move = self.state.dual - self.centre.dual
            error = self.design.predict(self.state.coef) - self.state.prediction
            error.addcmul_(self.damping, dual_move, value=-1)
            if count and self._is_accurate(error):
                return count
            jacobian, diagonal = self.proximal.jacobian(), self._row_curvature(error)
            system = row_system(self.design, jacobian, self.coef_steps, diagonal, accuracy=1e-3)
            self.state = self._search(system(error), error)
        return _MAX_NEWTON_STEPS

    def _row_curvature(self, error: Tensor) -> Tensor:
        loss, state = self.problem.loss, self.state
        passed = loss.prox_derivative(state.row_input, self.problem.target, self.step, state.slope)
        curvature = self.step * passed
        if loss.slopes is not None and (bounds := loss.dual_bounds(self.problem.target)):
            # A row about to leave the fit acts partly as if it had, which lengthens the steps.
            below, above = bounds
            pressure = torch.maximum(error / (above - state.slope), error / (below - state.slope))
            curvature = curvature.fmax(pressure.mul_(0.2).fmin(self.step))
        return curvature + (self.damping + self.caution)

    def _is_accurate(self, error: Tensor) -> bool:
        allowed = _INEXACTNESS * self.damping * self._moved() + self._rounding()
        return bool((self.design.mean(error.square()) <= allowed).all())

    def is_lost_in_rounding(self) -> bool:
        """Whether the round's move is no larger than the rounding that its long steps cause."""
        return bool((self.step * self._moved() <= 100 * self._rounding()).all())

    def _moved(self) -> Tensor:
        """The squared length of the round's move, in the metric of the proximal terms."""
        state = self.state
        coef_move = state.coef - self.centre.coef
        rows = (state.prediction - self.centre_prediction).square_() / self.step
        rows.addcmul_(self.damping, (state.dual - self.centre.dual).square_())
        return self.design.mean(rows) + inner(coef_move, coef_move / self.coef_steps)

    def _rounding(self) -> Tensor:
        return 1e-30 * self.design.mean(self.state.row_input.square())

    def _search(self, direction: Tensor, error: Tensor) -> _State:
        """Go most of the way to the dual's maximum along `direction`, by its derivative alone.

        Values would lose their digits to an outlier, and differences of proxes do not.
        """
        start, weighted = self.state, self.design.weights * direction
        sums = self.design.column_sums(weighted)
        coef_shift, row_shift = self.coef_steps * sums, self.step * direction
        ascent = to_host(inner(weighted, error))
        damped = to_host(self.damping * inner(weighted, direction))
        low, length, high = np.zeros_like(ascent), np.ones_like(ascent), np.ones_like(ascent)
        low_rate, high_rate = ascent, -ascent
        for _ in range(_MAX_SEARCH_STEPS):
            along = from_host(length, direction)
            state = self._at(
                torch.addcmul(start.dual, along, direction),
                torch.addcmul(start.coef_input, along, coef_shift, value=-1),
                torch.addcmul(start.row_input, along, row_shift),
                start.prediction,
            )
            bend = inner(state.coef - start.coef, sums)
            bend -= inner(state.prediction - start.prediction, weighted)
            rate = ascent + to_host(bend) - length * damped
            short = rate > 0
            searching = (np.abs(rate) > ascent / 2) & ~(short & (length == 1)) & (ascent > 0)
            if not searching.any():
                break
            # The rate falls steeply after a kink, so two overshoots point back to its root.
            with np.errstate(all="ignore"):
                secant = length - rate * (high - length) / (high_rate - rate)
            usable = ~short & (length < 1) & (secant > low) & (secant < length)
            low, low_rate = np.where(short, length, low), np.where(short, rate, low_rate)
            high, high_rate = np.where(short, high, length), np.where(short, high_rate, rate)
            share = (low_rate / np.maximum(low_rate - high_rate, TINY)).clip(0.35, 0.9)
            following = np.where(usable, secant, low + share * (high - low))
            length = np.where(searching, following, length)
        self._adjust_caution(along)
        return state

    def _adjust_caution(self, length: Tensor) -> None:
        # Only ties and norms that couple all columns have kinks so dense that this pays.
        if self.problem.tied or not self.problem.norm.traits.uneven_steps:
            raised = ((self.caution + self.damping) / length - self.damping).minimum(self.step)
            self.caution = raised.where(length < 0.9, self.caution / 4)


def _is_worse(problem: Problem, coef: Tensor, before: Tensor) -> bool:
    old, new = problem.design.predict(before), problem.design.predict(coef)
    rise = problem.design.mean(problem.loss.change(old, new, problem.target))
    rise += problem.penalty(coef) - problem.penalty(before)
    return not problem.tied and bool((rise > _WORSE * problem.null_size).any())


def _rounds(problem: Problem, start: Point) -> Iterator[Point]:
    proximal, sigma = Proximal(problem), 1.0
    centre, prediction = start, problem.design.predict(start.coef)
    unit = natural = natural_step(problem)
    failures = 0
    while failures < _MAX_FAILURES:
        current = _Round(proximal, sigma, unit, centre, prediction)
        steps, state = current.solve(), current.state
        yield Point(state.coef, state.slope)
        if steps == _MAX_NEWTON_STEPS and sigma > 1e3:  # So long a step can land anywhere.
            sigma, failures = sigma / 8, failures + 1
            continue
        if steps == _MAX_NEWTON_STEPS and _is_worse(problem, state.coef, centre.coef):
            sigma /= 4
            continue
        centre, prediction = Point(state.coef, state.dual), state.prediction
        # Where the fit interpolates, the dual is as small as the strength.
        unit = step_unit(problem, state.dual).clamp(natural, (3 * unit).minimum(1e12 * natural))
        growth = 4 if steps <= 2 else 2 if steps <= 6 else 1.5
        sigma = (
            max(sigma / 8, 1) if current.is_lost_in_rounding() else min(sigma * growth, _MAX_SIGMA)
        )


newton = Iterative(_rounds, max_iter=150)
