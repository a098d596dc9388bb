"""Reading a model's penalty and constraint: their norms, and the strength and radius stated."""

from typing import NamedTuple

from torch import Tensor

from torchstruct.losses import Loss
from torchstruct.norms import L1, Ball, Norm, Scaled
from torchstruct.norms.arguments import as_level


class Stated(NamedTuple):
    """A penalty or a ball. Its level is None if it is left to the data."""

    norm: Norm
    constrained: bool
    level: Tensor | None

    @property
    def adjustable(self) -> bool:
        """Whether the level makes any difference."""
        return not self.norm.traits.cone


def read_terms(loss: Loss, penalty: Norm | None, constraint: Ball | Norm | None) -> list[Stated]:
    """The penalty and then the ball, at least one of them. A cone joins the penalty."""
    if not isinstance(penalty, Norm | None):
        hint = "pass a ball as constraint=" if isinstance(penalty, Ball) else "try 0.1 * L1()"
        raise TypeError(f"penalty must be a norm, but is {penalty!r}; {hint}")
    if not isinstance(constraint, Ball | Norm | None):
        raise TypeError(f"constraint must be a norm or `norm <= radius`, but is {constraint!r}")
    terms = [] if penalty is None else [_penalty(penalty)]
    if constraint is not None:
        ball = _ball(loss, constraint)
        if ball.adjustable:
            terms.append(ball)
        else:
            terms = [
                terms[0]._replace(norm=terms[0].norm + ball.norm) if terms else _penalty(ball.norm)
            ]
    for term in terms:
        if not term.norm.traits.convex and not (
            loss.linear and term.constrained and len(terms) == 1
        ):
            raise ValueError(
                f"{term.norm} is not convex, so it serves only as the constraint of SIRLinear, "
                "with no penalty; elsewhere, use KSupport, L1 or Fused"
            )
    if len(terms) == 2 and terms[0].level is None and terms[1].level is None:
        raise ValueError("a strength and a radius cannot both be tuned; state at least one of them")
    return terms or [Stated(L1(), False, as_level(0, "strength"))]


def _penalty(norm: Norm) -> Stated:
    level: Tensor | None = None
    while isinstance(norm, Scaled):
        level = norm.factor if level is None else level * norm.factor
        norm = norm.norm
    if level is None and norm.traits.cone:
        level = as_level(0, "strength")
    if level is None and any(isinstance(term, Scaled) for term in norm.summands()):
        level = as_level(1, "strength")
    return Stated(norm, False, None if level is None else as_level(level, "strength"))


def _ball(loss: Loss, constraint: Ball | Norm) -> Stated:
    norm = constraint.norm if isinstance(constraint, Ball) else constraint
    if isinstance(norm, Scaled) and norm.factor.ndim > 0:
        raise ValueError("a constraint's factor must be one number; batch the radius instead")
    # Under a linear loss the radius only rescales the answer.
    radius = constraint.radius if isinstance(constraint, Ball) else 1 if loss.linear else None
    return Stated(norm, True, None if radius is None else as_level(radius, "radius"))
