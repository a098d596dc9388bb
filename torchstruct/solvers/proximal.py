"""The problem's penalty or constraint as a prox, in a metric that evens out the columns."""

import torch
from torch import Tensor

from torchstruct.norms.jacobian import Jacobian
from torchstruct.solvers.problem import Problem

# Columns within this ratio share one step, which makes the prox of a group cheaper.
_SIMILAR_SIZES = 4


class Proximal:
    """Steps are `scale * metric`. The intercept passes through."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        sizes = problem.design.sizes[..., :-1]
        largest = torch.nn.functional.pad(sizes, (0, 1)).amax(-1, keepdim=True)
        largest = largest.where(largest > 0, 1)
        sizes = sizes.where(sizes > 0, largest)
        if (sizes * _SIMILAR_SIZES >= largest).all():
            self._step = sizes.square().mean(-1, keepdim=True).reciprocal()
        else:
            self._step = sizes.square().reciprocal()
        self.metric = torch.nn.functional.pad(self._step.expand_as(sizes), (0, 1), value=1.0)

    def _multiplier(self, v: Tensor, step: Tensor) -> Tensor:
        problem = self.problem
        if problem.constrained:
            return problem.norm.multiplier(v, problem.levels, step)
        return problem.levels

    def __call__(self, v: Tensor, scale: Tensor) -> Tensor:
        slopes, step = v[..., :-1], scale * self._step
        shrunk = self.problem.norm.prox(slopes, self._multiplier(slopes, step) * step)
        return torch.cat([shrunk, v[..., -1:]], -1)

    def jacobian(self, v: Tensor, scale: Tensor) -> Jacobian:
        norm, slopes, step = self.problem.norm, v[..., :-1], scale * self._step
        multiplier = self._multiplier(slopes, step)
        if self.problem.constrained:
            return norm.ball_jacobian(slopes, multiplier, step).extended()
        return norm.jacobian(slopes, multiplier * step).extended()


def step_unit(problem: Problem) -> Tensor:
    """A typical residual over the loss's slope there: the natural size of a step."""
    spread, loss = problem.spread, problem.loss
    zero = torch.zeros_like(spread)
    return spread.square() / (loss(spread, zero) + loss(-spread, zero))
