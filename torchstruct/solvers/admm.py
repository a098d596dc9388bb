"""ADMM on the split prediction = A coef, with one factorisation.

The steps are reflected and anchored (Halpern's iteration), with restarts that rebalance the
penalty parameter; plain ADMM is far slower on the check loss.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from torchstruct.norms.jacobian import Jacobian
from torchstruct.numerics.tensors import inner
from torchstruct.solvers.loop import Iterative
from torchstruct.solvers.problem import Point, Problem
from torchstruct.solvers.proximal import Proximal, natural_step
from torchstruct.solvers.row_system import row_system


def _steps(problem: Problem, start: Point) -> Iterator[Point]:
    design, proximal, width = problem.design, Proximal(problem), problem.design.width
    # One vector holds the coefficients and then the predictions.
    ones = torch.ones_like(start.dual)
    metric = proximal.metric.expand_as(start.coef)
    measure = torch.cat([metric.reciprocal(), design.weights * ones], -1)
    system = row_system(design, Jacobian(torch.ones_like(metric)), metric, ones, accuracy=1e-10)

    def onto_graph(v: Tensor) -> Tensor:
        coef, prediction = v[..., :width], v[..., width:]
        shift = system(design.predict(coef) - prediction)
        return torch.cat([coef - metric * design.correlate(shift), prediction + shift], -1)

    def length(v: Tensor) -> Tensor:
        return inner(measure, v.square()).sqrt()

    primal = torch.cat([start.coef, design.predict(start.coef)], -1)
    dual = torch.cat([-metric * design.correlate(start.dual), start.dual], -1)
    step, taken = natural_step(problem), 0
    while True:
        last_primal, last_dual = primal, dual
        anchor = state = primal + step * dual
        for age in range(1, max(20, taken // 5) + 1):
            coef, rows = proximal(state[..., :width], step), state[..., width:]
            slope = problem.loss.envelope_slope(rows, problem.target, step, primal[..., width:])
            yield Point(coef, slope)
            primal = torch.cat([coef, rows - step * slope], -1)
            dual = (state - primal) / step
            reflected = 2 * primal - state
            state = torch.lerp(2 * onto_graph(reflected) - reflected, anchor, 1 / (age + 1))
        taken += age
        balance = length(primal - last_primal) / length(dual - last_dual)
        step = (step * balance.clamp(step / 100, step * 100)).sqrt().where(balance > 0, step)


admm = Iterative(_steps, max_iter=50_000, stride=20)
