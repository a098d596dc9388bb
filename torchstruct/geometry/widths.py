"""The Gaussian and exponential widths of a norm's unit ball."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from torchstruct.geometry.arguments import fitted_norm
from torchstruct.geometry.sampling import Estimate, Sampler
from torchstruct.geometry.subgradients import residual_map
from torchstruct.norms import Norm
from torchstruct.norms.arguments import as_count
from torchstruct.norms.jacobian import segment_sums
from torchstruct.numerics.arithmetic import per_weight
from torchstruct.numerics.tensors import inner

Device = torch.device | str

# Newton's steps end at a prox as short as its own error, or after a relative step this small.
_VANISHED, _RISE = 0.01, 0.002


def gaussian_width(
    norm: Norm, p: int, *, precision: float = 0.005, seed: int = 0, device: Device = "cpu"
) -> Estimate:
    """E R*(g), for the dual norm R* and a standard normal g of length `p`.

    It draws until the standard error is within `precision` of the value. A seminorm's width is
    taken off its null space.

    >>> round(gaussian_width(L2(), 100))
    10
    """
    return _width(norm, p, Sampler.gaussian, precision, seed, device)


def exponential_width(
    norm: Norm, p: int, *, precision: float = 0.005, seed: int = 0, device: Device = "cpu"
) -> Estimate:
    """As `gaussian_width`, with Laplace entries of density exp(−|x|) / 2 and so of variance 2.

    >>> round(exponential_width(L2(), 100))
    14
    """
    return _width(norm, p, Sampler.laplace, precision, seed, device)


@torch.no_grad()
def _width(
    norm: Norm,
    p: int,
    vectors: Callable[[Sampler, int], Tensor],
    precision: float,
    seed: int,
    device: Device,
) -> Estimate:
    like = torch.zeros(as_count(p, "p"), dtype=torch.float64, device=device)
    fitted, sampler = fitted_norm(norm, like), Sampler(like, seed, precision)
    project = _off_null_space(fitted, like)
    iterates = len(fitted.summands()) > 1 and not fitted.traits.exact
    dual = partial(_rough_dual, fitted) if iterates else fitted.dual
    sizes = sampler.until_precise(lambda count: dual(project(vectors(sampler, count)))[:, None])
    return Estimate.mean_of(sizes[:, 0])


def _rough_dual(norm: Norm, v: Tensor) -> Tensor:
    """The dual norm to about three digits, where all sixteen would take minutes.

    It is the root of the convex ‖prox(v, t)‖₂, which Newton's steps approach from below.
    """
    prox, weights = residual_map(norm, torch.zeros_like(v[0])), norm.column_weights(v)
    start = prox(v, 0.0)  # Where the norm is finite.
    cost, bound = norm(start)[:, None], 4 * inner(start.abs(), weights.nan_to_num(posinf=0.0))
    t = per_weight(inner(start, start), cost.where(cost.isfinite(), bound))
    rows = torch.arange(len(v), device=v.device)
    while len(rows):
        point = prox(v[rows], t[rows])
        rise = inner(point, point) / inner(v[rows] - point, point)
        rise = rise.where(inner(point, point) > _VANISHED**2, 0)
        t[rows] *= 1 + rise
        rows = rows[rise[:, 0] > _RISE]
    return t[:, 0]


def _off_null_space(norm: Norm, like: Tensor) -> Callable[[Tensor], Tensor]:
    """The orthogonal projection that removes the directions of no cost."""
    blocks = _free_blocks(norm, like)
    if not blocks.any():
        return lambda v: v
    count = len(like) + 1
    shares = (blocks > 0) / segment_sums(torch.ones_like(like), blocks, count)[blocks]

    def centred(v: Tensor) -> Tensor:
        return v - shares * segment_sums(v, blocks, count)[..., blocks]

    return lambda v: centred(centred(v))  # Once can leave rounding at which the dual is infinite.


def _free_blocks(norm: Norm, like: Tensor) -> Tensor:
    """A label for each set of columns that can shift together at no cost, and 0 for the rest."""
    blocks = torch.arange(1, len(like) + 1, device=like.device)
    for term in norm.summands():
        priced = term.column_weights(like) > 0
        if priced.any():
            joined = torch.isin(blocks, blocks[priced])
            blocks = blocks.where(~joined, blocks[priced].min() if term.traits.ordinal else 0)
    return blocks
