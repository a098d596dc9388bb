"""The default strengths and radii of a path."""

import torch
from torch import Tensor

from torchstruct.model.formulation import Formulation
from torchstruct.numerics.arithmetic import per_weight
from torchstruct.solvers.choice import solve_point
from torchstruct.solvers.loop import Control
from torchstruct.solvers.problem import Point
from torchstruct.solvers.threshold import largest_strength

_LENGTH = 100


def top_strength(formulation: Formulation) -> tuple[Tensor, Point | None]:
    """The largest useful strength, or 1 where no column helps at all, and the solution there."""
    strength, start = largest_strength(formulation.problem)
    if (ridge := _bare_ridge(formulation)) is not None:
        # No strength gives these columns zeros, so take one that leaves little of their fit.
        plain = formulation.plain
        pulls = plain.design.correlate(plain.origin().dual)
        move = plain.design.predict(per_weight(pulls * (ridge > 0), ridge))
        strength = strength.maximum(plain.design.mean(move.square()).sqrt() / (0.03 * plain.spread))
    return strength.where(strength > 0, 1), start


def _bare_ridge(formulation: Formulation) -> Tensor | None:
    """The ridge's weights on the columns that no norm penalises too, if there are any."""
    ridge = formulation.plain.profiles[0].ridge
    if ridge is not None:
        ridge = torch.nn.functional.pad(ridge, (0, 1)) * (formulation.plain.column_weights() == 0)
    return ridge if ridge is not None and ridge.any() else None


def default_levels(formulation: Formulation, control: Control) -> tuple[Tensor, Point | None]:
    """Strengths down to 1% of the largest, or 0.01% for tall data; or radii spanning those fits."""
    problem = formulation.problem
    top, start = top_strength(formulation)
    steps = torch.linspace(0, 1, _LENGTH, dtype=top.dtype, device=top.device)[:, None]
    design = formulation.plain.design
    tall = (design.weights > 0).sum(-1, keepdim=True) >= design.width
    depth = torch.full_like(top, 1e-4).where(tall, 1e-2)
    if _bare_ridge(formulation) is not None:  # It starts far from the fits that matter.
        depth = depth / 100
    if not problem.constrained:
        return top * depth**steps, start
    # That fit may just interpolate, and no relative gap is reachable at the very radius that does.
    return 0.999 * radius_at(formulation, top * depth, control)[0] * steps, start


def radius_at(
    formulation: Formulation, strength: Tensor, control: Control, start: Point | None = None
) -> tuple[Tensor, Point]:
    """The radius that gives the same fit as this strength, and that fit."""
    problem = formulation.at(strength, constrained=False)
    point = solve_point(problem, control.silent(), start)
    return problem.norm(point.coef[..., :-1])[..., None], point
