"""The exact engine for a quadratic loss with a separable norm."""

import numpy as np

from torchstruct.numerics.tensors import from_host, member, to_host
from torchstruct.solvers.loop import Control
from torchstruct.solvers.problem import Point, Problem


def lasso(problem: Problem, start: Point, control: Control) -> Point:
    """Solve each level by an active-set method on the Gram matrix, which alone visits the host."""
    from torchstruct.solvers.lasso_kernel import solve_levels

    design, weights = problem.design, to_host(problem.column_weights())
    gram, sums = design.gram().cpu(), design.correlate(problem.target).cpu()
    levels, spread, first = problem.levels.cpu(), problem.spread.cpu(), start.coef.cpu()
    coef = np.zeros((problem.batch, levels.shape[1], design.width))
    for index, out in enumerate(coef):
        inputs = (to_host(member(part, index)[0, 0]) for part in (gram, sums, first))
        solve_levels(
            *inputs,
            weights,
            to_host(levels[index, :, 0]),
            problem.constrained,
            float(member(spread, index)),
            min(design.rows, design.width),
            out,
        )
    solved = from_host(coef, problem.target)
    residual = design.predict(solved) - problem.target
    # With an intercept, any mean is rounding, which the certificate would have to project out.
    return Point(solved, residual.sub_(design.mean(residual) * design.sizes[..., -1:]))
