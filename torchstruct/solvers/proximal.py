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
        self._multiplier = problem.levels * (not problem.constrained)
        sizes = problem.design.sizes[..., :-1]
        if problem.constrained:
            # The ball, not the data, limits a tiny column, which a long step would throw across it.
            least = problem.spread * problem.column_weights()[:-1] / (30 * problem.levels)
            sizes = sizes.maximum(least.nan_to_num(0.0, 0.0))
        largest = sizes.amax(-1, keepdim=True)
        largest = largest.where(largest > 0, 1)
        sizes = sizes.where(sizes > 0, largest)
        if (sizes * _SIMILAR_SIZES >= largest).all():
            self._step = sizes.square().mean(-1, keepdim=True).reciprocal()
        else:
            self._step = sizes.square().reciprocal()
        self.metric = torch.nn.functional.pad(self._step.expand_as(sizes), (0, 1), value=1.0)

    def __call__(self, v: Tensor, scale: Tensor) -> Tensor:
        problem, slopes, step = self.problem, v[..., :-1], scale * self._step
        if problem.constrained:
            self._multiplier = problem.norm.multiplier(
                slopes, problem.levels, step, self._multiplier
            )
        self._input = slopes, step
        return torch.cat([problem.norm.shrink(slopes, self._multiplier * step), v[..., -1:]], -1)

    def jacobian(self) -> Jacobian:
        """The derivative at the latest call."""
        norm, (slopes, step) = self.problem.norm, self._input
        if self.problem.constrained:
            return norm.ball_jacobian(slopes, self._multiplier, step).extended()
        return norm.jacobian(slopes, self._multiplier * step).extended()


def step_unit(problem: Problem, dual: Tensor) -> Tensor:
    """The size of the target over that of the dual: the natural size of a step."""
    size = problem.design.mean(dual.square()).sqrt()
    return (problem.spread / size).where(size > 0, torch.inf)


def natural_step(problem: Problem) -> Tensor:
    """The step unit at zero coefficients."""
    return step_unit(problem, problem.origin().dual).nan_to_num(posinf=1.0)
