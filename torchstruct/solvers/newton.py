"""The proximal method of multipliers, each round solved in the dual by semismooth Newton.

A round moves (coef, prediction, dual) to the saddle point of the Lagrangian plus proximal terms
of strength 1/σ. Given the dual, the other two are proxes, so one equation per row remains: the
coefficients' predictions must equal the loss's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.numerics.tensors import inner
from torchstruct.solvers.loop import Iterative
from torchstruct.solvers.problem import Point, Problem
from torchstruct.solvers.proximal import Proximal, step_unit
from torchstruct.solvers.row_system import RowSystem

_MAX_NEWTON_STEPS = 20
_MAX_SEARCH_STEPS = 12
_MAX_SIGMA = 1e7


class _State(NamedTuple):
    """A dual, the inputs of the two proxes there, and their outputs."""

    dual: Tensor
    coef_input: Tensor
    row_input: Tensor
    coef: Tensor
    prediction: Tensor
    slope: Tensor
    curvature: Tensor


class _Round:
    def __init__(
        self, problem: Problem, proximal: Proximal, sigma: float, centre: Point, prediction: Tensor
    ) -> None:
        self.problem, self.proximal, self.design = problem, proximal, problem.design
        unit = step_unit(problem)
        self.step, self.damping = sigma * unit, unit / sigma
        self.coef_steps = self.step * proximal.metric
        self.centre, self.centre_prediction = centre, prediction
        coef_input = centre.coef - self.coef_steps * self.design.correlate(centre.dual)
        self.state = self._at(centre.dual, coef_input, prediction + self.step * centre.dual)

    def _at(self, dual: Tensor, coef_input: Tensor, row_input: Tensor) -> _State:
        slope, curvature = self.problem.loss.envelope(row_input - self.problem.target, self.step)
        coef, prediction = self.proximal(coef_input, self.step), row_input - self.step * slope
        return _State(dual, coef_input, row_input, coef, prediction, slope, curvature)

    def solve(self) -> int:
        """Take Newton steps until the error is small beside the round's move; return how many."""
        for count in range(_MAX_NEWTON_STEPS):
            state = self.state
            error = self.design.predict(state.coef) - state.prediction
            error -= self.damping * (state.dual - self.centre.dual)
            if count and self._is_accurate(error):
                break
            diagonal = self.step * (1 - self.step * state.curvature).clamp_min(0) + self.damping
            jacobian = self.proximal.jacobian(state.coef_input, self.step)
            direction = RowSystem(self.design, jacobian, self.coef_steps, diagonal).solve(error)
            self.state = self._search(direction, self.design.mean(error * direction))
        return count

    def _is_accurate(self, error: Tensor) -> bool:
        state, mean = self.state, self.design.mean
        coef_move = state.coef - self.centre.coef
        moved = (
            inner(coef_move, coef_move / self.coef_steps)
            + mean((state.prediction - self.centre_prediction).square()) / self.step
            + mean((state.dual - self.centre.dual).square()) * self.damping
        )
        floor = (1e-15 * (self.problem.spread + self.step * state.dual.abs().amax(-1, True))) ** 2
        return bool((mean(error.square()) <= ACC * moved * self.damping + floor).all())

    def _search(self, direction: Tensor, ascent: Tensor) -> _State:
        """Go most of the way to the dual's maximum along `direction`, by its derivative alone.

        Values would lose their digits to an outlier, and differences of proxes do not.
        """
        start, mean = self.state, self.design.mean
        sums = self.design.correlate(direction)
        coef_shift, row_shift = self.coef_steps * sums, self.step * direction
        damped = self.damping * mean(direction.square())
        length = torch.ones_like(ascent)
        low, low_rate, high, high_rate = 0 * length, ascent, length, -ascent
        for _ in range(_MAX_SEARCH_STEPS):
            state = self._at(
                torch.addcmul(start.dual, length, direction),
                torch.addcmul(start.coef_input, length, coef_shift, value=-1),
                torch.addcmul(start.row_input, length, row_shift),
            )
            rate = ascent + inner(state.coef - start.coef, sums) - length * damped
            rate -= mean((state.prediction - start.prediction) * direction)
            done = (rate.abs() <= LS * ascent) | ((length == 1) & (rate > 0)) | ~(ascent > 0)
            if done.all():
                break
            short = rate > 0
            low, low_rate = length.where(short, low), rate.where(short, low_rate)
            high, high_rate = high.where(short, length), high_rate.where(short, rate)
            share = (low_rate / (low_rate - high_rate)).clamp(CL, 0.9)
            length = length.where(done, torch.lerp(low, high, share))
        return state


ACC = 1.0
LS = 0.5
CL = 0.2
S0 = 1.0
G = (5, 3, 1.5)


def _rounds(problem: Problem, start: Point) -> Iterator[Point]:
    proximal, sigma = Proximal(problem), S0
    centre, prediction = start, problem.design.predict(start.coef)
    while True:
        current = _Round(problem, proximal, sigma, centre, prediction)
        steps, state = current.solve(), current.state
        centre, prediction = Point(state.coef, state.dual), state.prediction
        yield Point(state.coef, state.slope)
        sigma = min(
            sigma * (G[0] if steps <= 2 else G[1] if steps <= 6 else G[2] if steps < 19 else 0.5),
            _MAX_SIGMA,
        )


newton = Iterative(_rounds, max_iter=100)
