"""Differentiable fits, by the implicit function theorem at the solution.

The optimality conditions are written once more, on autograd, with the solution held fixed. Their
derivative in the inputs, weighed by the solvers' adjoint, is the solution's.
"""

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchstruct.design import Design, ExplicitDesign, linear_combination
from torchstruct.design.lifted import tie_scales
from torchstruct.model.data import Data
from torchstruct.model.formulation import Formulation, Objective
from torchstruct.numerics.tensors import inner
from torchstruct.solvers.adjoint import Linearised, adjoint
from torchstruct.solvers.problem import Point, Problem


def tracked_estimates(
    objective: Objective, data: Data, formulation: Formulation, levels: Tensor, point: Point
) -> tuple[Tensor, Tensor, Tensor]:
    """Coefficients, intercepts and objectives whose derivatives, not values, are the fit's."""
    problem = formulation.at(levels.detach())
    with torch.no_grad():
        multipliers = Linearised.at(problem, point).proximal.multipliers
    shares = data.weights / data.weights.sum(-1, keepdim=True)
    features, units = _standardised(objective, data, formulation, shares)
    terms = objective.terms(levels, data.X.shape[-1])
    lifting = problem.lifting and problem.lifting.of(
        [term.norm for term in terms], formulation.plain.design.sizes[..., :-1]
    )
    if lifting is not None:
        terms = [term._replace(norm=norm) for term, norm in zip(terms, lifting.norms, strict=True)]

    def in_user_units(latent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        slopes, errors = (
            lifting.expand(latent[..., :-1]) if lifting else (latent[..., :-1], latent[..., :0])
        )
        intercept = (
            formulation.offset + latent[..., -1:] - inner(formulation.centre, slopes * units)
        )
        return slopes * units, intercept * objective.intercept, errors

    latent = point.coef.clone().requires_grad_()
    coef, intercept, errors = in_user_units(latent)
    loss, target = objective.learn(data, features)
    value = inner(shares, loss(linear_combination(data.X, coef) + intercept, target))
    rows = formulation.plain.design.rows
    ties = errors * tie_scales(formulation.plain.design)
    value, equations = value + inner(ties, point.dual[..., rows:]) / rows, [ties]
    edges = []
    for (norm, constrained, own), multiplier in zip(terms, multipliers, strict=True):
        size = norm(latent[..., :-1])[..., None]
        value = value + (multiplier * (size - own) if constrained else own * size)
        if constrained:
            equations.append((size - own) * (multiplier > 0))
            edges.append(torch.autograd.grad(equations[-1].sum(), latent, retain_graph=True)[0])
    (gradient,) = torch.autograd.grad(value.sum(), latent, create_graph=True)
    move = _Implicit.apply(gradient, torch.cat(equations, -1), problem, point, edges)
    return *in_user_units(point.coef + move)[:2], value


def _standardised(
    objective: Objective, data: Data, formulation: Formulation, shares: Tensor
) -> tuple[Design, Tensor]:
    """The design and the columns' units, following X and the weights if those are tracked."""
    design, X = formulation.plain.design, data.X
    if not (isinstance(X, Tensor) and (X.requires_grad or shares.requires_grad)):
        return design, formulation.units
    centred, units = X.double() - shares @ X.double(), formulation.units
    if objective.standardize:
        variances = shares @ centred.square()
        varies = (variances * units.square() - 1).abs() < 1e-3
        units = variances.where(varies, 1).rsqrt().where(varies, units)
    matrix = pad((centred if objective.intercept else X) * units, (0, 1))
    return ExplicitDesign(matrix, shares, design.sizes, design.sizes), units


class _Implicit(torch.autograd.Function):
    """The solution's move, which is 0, as a function of the conditions' residuals."""

    @staticmethod
    def forward(
        ctx: Any,
        gradient: Tensor,
        equations: Tensor,
        problem: Problem,
        point: Point,
        edges: list[Tensor],
    ) -> Tensor:
        ctx.solved, ctx.count = (problem, point, edges), equations.shape[-1]
        return torch.zeros_like(gradient)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        problem, point, edges = ctx.solved
        moves, weights = (
            torch.zeros_like(upstream),
            upstream.new_zeros(*upstream.shape[:2], ctx.count),
        )
        first_tie = problem.design.rows - (ctx.count - len(edges))
        for i, k in product(*map(range, upstream.shape[:2])):
            if upstream[i, k].any():
                one, level = problem.member(i), slice(k, k + 1)
                ties = (
                    one.design.dense(rows=slice(first_tie, None))[0]
                    if one.tied
                    else upstream[i, :0]
                )
                normals = torch.cat([ties, *(edge[i, level] for edge in edges)])
                moves[i, k], weights[i, k] = adjoint(
                    one.at(level), point.member(i).at(level), normals, upstream[i, k]
                )
        return -moves, -weights, None, None, None
