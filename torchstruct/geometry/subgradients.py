"""What is left of a vector v after projecting it onto t ∂R(θ), from proxes alone.

Near θ the norm is R(θ) plus its directional derivative, and that derivative's prox is the wanted
residual. So it is prox(θ + v, t) − θ, once θ is large. Sums and latent norms are taken apart
first, because each part needs an anchor of its own.
"""

from collections.abc import Callable
from functools import reduce, singledispatch

import torch
from torch import Tensor

from torchstruct.geometry.anchors import anchor, resolvable
from torchstruct.norms import Norm, Scaled
from torchstruct.norms.chain import Chain
from torchstruct.norms.latent import Latent
from torchstruct.norms.split import Split
from torchstruct.norms.subset import Embedded
from torchstruct.numerics.acceleration import fixed_point
from torchstruct.numerics.arithmetic import Number, broadcast_number
from torchstruct.numerics.tensors import EPSILON

#: A function of vectors (draws, p) with entries of about unit size, and of one t or one per vector.
Residual = Callable[[Tensor, Number], Tensor]

# Moves far below the Monte Carlo error. A latent iteration may run inside that of a sum.
_SUM_TOLERANCE, _LATENT_TOLERANCE = 3e-4, 1e-4
# The least part of a coefficient that counts as carried by a latent variable.
_SHARE = 1e-3


@singledispatch
def residual_map(norm: Norm, coef: Tensor) -> Residual:
    """The residual for a norm that is fitted to the width of `coef`."""
    point = anchor(norm, coef)
    return lambda v, t: norm.shrink(point + v, broadcast_number(t, v[:, :1])) - point


@residual_map.register
def _scaled(norm: Scaled, coef: Tensor) -> Residual:
    inside, factor = residual_map(norm.norm, coef), float(norm.factor)
    return lambda v, t: inside(v, factor * t)


@residual_map.register
def _embedded(norm: Embedded, coef: Tensor) -> Residual:
    columns = norm.columns.to(coef.device)
    inside = residual_map(norm.norm, coef[columns])
    return lambda v, t: v.index_copy(-1, columns, inside(v[:, columns], t))


@residual_map.register
def _chain(norm: Chain, coef: Tensor) -> Residual:
    terms = [residual_map(term, coef) for term in norm.terms]
    return lambda v, t: reduce(lambda left, term: term(left, t), terms, v)


@residual_map.register
def _split(norm: Split, coef: Tensor) -> Residual:
    """Descend on the subgradients of the later terms; the first takes what they leave."""
    first, *others = (residual_map(term, coef) for term in norm.terms)
    count = len(others)

    def residual(v: Tensor, t: Number) -> Tensor:
        def left_by(flat: Tensor) -> Tensor:
            return first(v - flat.unflatten(-1, (count, -1)).sum(-2), t)

        def descend(flat: Tensor) -> Tensor:
            moved = (flat + left_by(flat).tile(count) / count).chunk(count, -1)
            return torch.cat([x - term(x, t) for x, term in zip(moved, others, strict=True)], -1)

        return left_by(_settled(descend, torch.zeros_like(v).tile(count), _SUM_TOLERANCE, norm))

    return residual


@residual_map.register
def _latent(norm: Latent, coef: Tensor) -> Residual:
    """Descend on the move of the latent variables from their cheapest values."""
    form, rate = norm.expansion(coef), 1 / norm.curvature(coef)
    inside = residual_map(form.norm, _cheapest(norm, coef))
    last = coef.new_empty(0)

    def residual(v: Tensor, t: Number) -> Tensor:
        nonlocal last  # Inside a sum, each call is close to the one before.

        def descend(move: Tensor) -> Tensor:
            return inside(move + rate * form.pull_back(v - form.expand(move)), rate * t)

        start = last if len(last) == len(v) else v.new_zeros(len(v), form.width)
        last = _settled(descend, start, _LATENT_TOLERANCE * rate, norm)
        return form.expand(last)

    return residual


def _cheapest(norm: Latent, coef: Tensor) -> Tensor:
    """The latent variables of least cost, without what their search leaves in place of zeros."""
    (point, rounding), form = resolvable(norm, coef), norm.expansion(coef)
    latent = norm.decompose(point.cpu()[None])[0][0].to(coef)
    if form.norm.profile(latent).groups is None:
        return latent.where(latent.abs() > max(100 * rounding, 1e-9) * latent.abs().max(), 0)
    carrying = latent.abs() > _SHARE * form.pull_back(point).abs()
    return latent.where(form.norm.pooled(carrying.to(latent)) > 0, 0)


def _settled(step: Callable[[Tensor], Tensor], start: Tensor, move: float, norm: Norm) -> Tensor:
    size = start.new_tensor(move / (16 * EPSILON))  # Its rounding is where the iteration stops.
    return fixed_point(step, start, size, f"the projection onto the subgradients of {norm}")
