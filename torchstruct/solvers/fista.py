"""Accelerated proximal gradient on autograd, by the step of `torchstruct.optim.FISTA`."""

from collections.abc import Iterator

from torch import Tensor

from torchstruct.optim.steps import Momentum, fista_step
from torchstruct.solvers.loop import Iterative
from torchstruct.solvers.problem import Point, Problem
from torchstruct.solvers.proximal import Proximal


def _steps(problem: Problem, start: Point) -> Iterator[Point]:
    design, loss, proximal = problem.design, problem.loss, Proximal(problem)
    coef, dual = start

    def smooth(point: Tensor) -> tuple[Tensor, Tensor]:
        nonlocal dual  # A step evaluates its new point last.
        prediction = design.predict(point)
        dual = loss.derivative(prediction, problem.target)
        return design.mean(loss(prediction, problem.target)), design.correlate(dual)

    momentum = Momentum.at_rest(coef)
    while True:
        coef, momentum, _ = fista_step(coef, momentum, smooth, proximal, proximal.metric)
        yield Point(coef, dual)


fista = Iterative(_steps, max_iter=20_000, stride=10)
