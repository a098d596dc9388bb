"""How a smooth problem's solution moves when its optimality conditions are disturbed."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.solvers.problem import Point, Problem
from torchstruct.solvers.proximal import Proximal, natural_step

# Directions flatter than this, relative to the steepest, count as free and get no share.
_SINGULAR = 1e-11


class Linearised(NamedTuple):
    """The prox at its fixed point, for every member and level."""

    proximal: Proximal
    steps: Tensor

    @classmethod
    def at(cls, problem: Problem, point: Point) -> "Linearised":
        proximal, scale = Proximal(problem), natural_step(problem)
        steps = scale * proximal.metric
        proximal(point.coef - steps * problem.design.correlate(point.dual), scale)
        return cls(proximal, steps)


def adjoint(
    problem: Problem, point: Point, normals: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor]:
    """Solve the linearised conditions of one member and level against `gradient`.

    `normals` has one row for each equation that the solution must keep: the ties, and the edge of
    a ball. The result's two parts weigh a change in the objective's gradient, and in those.
    """
    design, (proximal, steps) = problem.design, Linearised.at(problem, point)
    jacobian = proximal.jacobian(fixed_multipliers=True)
    columns = jacobian.used()[0, 0].nonzero()[:, 0]
    # In these units the Jacobian is symmetric, so the least norm favours no column.
    roots, identity = steps[0, 0, columns].sqrt(), torch.diag(torch.ones_like(steps[0, 0, columns]))
    passed = jacobian.restrict(columns)(identity * roots)[0] / roots
    curvature = problem.loss.curvature(design.predict(point.coef), problem.target)
    hessian = design.gram(columns, curvature)[0, 0] * roots * roots[:, None]
    normals = normals[:, columns] * roots
    lengths = normals.norm(dim=-1)
    normals = normals / lengths.where(lengths > 0, 1)[:, None]
    top = torch.cat([identity - passed + passed @ hessian, passed @ normals.T], 1)
    matrix = torch.cat([top, torch.nn.functional.pad(normals, (0, len(normals)))])
    inverse = torch.linalg.pinv(matrix, rtol=_SINGULAR)[:, : len(columns)]
    move, on_equations = (inverse @ (passed @ (gradient[columns] * roots))).tensor_split(
        [len(columns)]
    )
    whole = torch.zeros_like(gradient).index_copy_(0, columns, move * roots)
    return whole, on_equations / lengths.where(lengths > 0, torch.inf)
