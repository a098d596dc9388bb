"""Checking that a norm is one, and that coefficients fit it."""

from typing import Any

from torch import Tensor

from torchstruct.norms import Norm, Scaled
from torchstruct.numerics.tensors import as_tensor, require


def fitted_norm(norm: Norm, like: Tensor) -> Norm:
    """The norm at the width of `like`. It may be a seminorm, and may be confined to a cone."""
    if not isinstance(norm, Norm):
        raise TypeError(f"norm must be a norm, such as L1(), but is {norm!r}")
    if any(isinstance(part, Scaled) and part.factor.ndim > 0 for part in norm.modules()):
        raise ValueError(f"{norm} is a batch of norms; pass one with a single factor")
    if not norm.traits.convex:
        raise ValueError(f"{norm} is not a norm: it is not convex")
    if norm.traits.cone:
        raise ValueError(f"{norm} is not a norm but a cone; add it to one, such as L1()")
    fitted = norm.for_shape(like.shape)
    if fitted.profile(like).ridge is not None:
        raise ValueError(f"{norm} is not a norm: a ridge is a square; L2() is its norm")
    fitted.verify(like)
    return fitted


def fitted_to(norm: Norm, coef: Any) -> tuple[Norm, Tensor]:
    """The norm at the width of `coef`, and `coef` as a float64 vector at which it is finite."""
    coef = as_tensor(coef, "coef").detach().double()
    if coef.ndim != 1 or len(coef) == 0:
        raise ValueError(
            f"coef must be one non-empty vector, but has shape {tuple(coef.shape)}; "
            "flatten a matrix row by row"
        )
    require(coef.isfinite(), coef, "coef", "finite", "position")
    fitted = fitted_norm(norm, coef)
    if not fitted(rescaled(coef)).isfinite():
        raise ValueError(f"{norm} is infinite at coef, so no fit can return it")
    return fitted, coef


def rescaled(v: Tensor) -> Tensor:
    """`v` with a largest magnitude of 1, unless it is 0."""
    largest = v.abs().max()
    return v / largest.where(largest > 0, 1)
