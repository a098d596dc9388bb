"""Sliced inverse regression: least squares on scores of the response's ranks."""

import torch
from torch import Tensor, nn

from torchstruct.losses.base import ColumnSums, ResponseMap
from torchstruct.losses.squared import Squared
from torchstruct.numerics.quantiles import row_count
from torchstruct.numerics.tensors import TINY, inner

_KINDS = ("weighted", "unweighted", "rank", "eigen", "response")
_DEFAULT_SLICES = {"unweighted": 2, "eigen": 10}


class SIR(Squared):
    """(ỹ − z)² / 2 for centred scores ỹ, which finds θ's direction in y = f(⟨x, θ⟩) + noise.

    `scores` says how the sorted responses, cut into `slices` of near-equal weight, are scored:

    - `"weighted"`: evenly from −1 to 1, over n/2 slices by default;
    - `"unweighted"`: −1 for the lower half of the slices and +1 for the upper;
    - `"rank"`: −2 + 4i/(n − 1) for the 0-based rank i, the U-statistic;
    - `"eigen"`: by the top eigenvector of the slice means' covariance, over 10 slices by default;
    - `"response"`: y itself.

    Equal responses get equal scores. `forward` takes scores as its target, and `prepare` learns
    them. See Sivakumar (thesis, University of Minnesota, 2020), section 5.2.

    >>> y = torch.tensor([10.0, -3.0, 1e9])
    >>> SIR(scores="rank").prepare(y)(y)
    tensor([ 0., -2.,  2.])
    """

    single_index = True

    def __init__(self, scores: str = "weighted", slices: int | None = None) -> None:
        super().__init__()
        if scores not in _KINDS:
            raise ValueError(f"scores must be one of {_KINDS}, but is {scores!r}")
        if slices is not None and scores in ("rank", "response"):
            raise ValueError(f"scores={scores!r} uses no slices; leave slices out")
        if slices is not None and (slices != int(slices) or slices < 2):
            raise ValueError(f"slices must be a whole number of at least 2, but is {slices}")
        self.scores = scores
        self.slices = slices

    def extra_repr(self) -> str:
        return f"scores={self.scores!r}" + (f", slices={self.slices}" if self.slices else "")

    def prepare(
        self, y: Tensor, weights: Tensor | None = None, column_sums: ColumnSums | None = None
    ) -> ResponseMap:
        exact = y.double()
        weights = torch.ones_like(exact) if weights is None else weights.to(exact)
        exact, weights = torch.broadcast_tensors(exact, weights)
        share = weights / weights.sum(-1, keepdim=True)
        score = self._scorer(exact, weights, column_sums)
        centre = self.best_constant(score(exact), share)
        return lambda new: (score(new.double()) - centre).to(torch.result_type(new, 1.0))

    def _scorer(self, y: Tensor, weights: Tensor, column_sums: ColumnSums | None) -> ResponseMap:
        if self.scores == "response":
            return nn.Identity()
        ranks = _Ranks(y, weights)
        if self.scores == "rank":
            return ranks.u_statistic
        count = self.slices or _DEFAULT_SLICES.get(self.scores)
        if self.scores == "eigen":
            return _eigen_scorer(ranks, y, weights, int(count or 0), column_sums)
        slices = count or (ranks.rows // 2).clamp_min(2)

        def spaced(new: Tensor) -> Tensor:
            lower, upper = ranks.slices(new, slices)
            return (lower + upper) / (slices - 1) - 1

        return spaced if self.scores == "weighted" else lambda new: spaced(new).sign()


class _Ranks:
    """The weighted mid-distribution function of the training responses."""

    def __init__(self, y: Tensor, weights: Tensor) -> None:
        self.ordered, order = y.contiguous().sort(-1)
        self.mass = nn.functional.pad(weights.gather(-1, order).cumsum(-1), (1, 0))
        self.total = self.mass[..., -1:]
        self.rows, self.counted = row_count(weights)

    def mid_mass(self, y: Tensor) -> Tensor:
        y = y.expand(*self.ordered.shape[:-1], y.shape[-1]).contiguous()
        below = torch.searchsorted(self.ordered, y)
        through = torch.searchsorted(self.ordered, y, right=True)
        return (self.mass.gather(-1, below) + self.mass.gather(-1, through)) / 2

    def u_statistic(self, y: Tensor) -> Tensor:
        others = (self.total - 1).clamp_min(1).where(self.counted, self.total)
        return (4 * self.mid_mass(y) - 2 * self.total) / others

    def slices(self, y: Tensor, count: int | Tensor) -> tuple[Tensor, Tensor]:
        """Each response's slice, twice: one on a boundary belongs half to each neighbour."""
        position = self.mid_mass(y) * count / self.total
        last = torch.zeros_like(position) + (count - 1)
        lower, upper = (position - 1e-9).floor(), (position + 1e-9).floor()
        return lower.clamp_min(0).minimum(last), upper.minimum(last)


def _eigen_scorer(
    ranks: _Ranks, y: Tensor, weights: Tensor, count: int, column_sums: ColumnSums | None
) -> ResponseMap:
    if column_sums is None:
        raise ValueError('scores="eigen" depends on X: pass column_sums, or use Model.fit')
    labels = torch.arange(count, device=y.device, dtype=y.dtype)
    lower, upper = (side[..., None, :] == labels[:, None] for side in ranks.slices(y, count))
    members = (lower.to(y) + upper) * (weights / ranks.total / 2)[..., None, :]
    root_share = members.sum(-1).sqrt()
    inverse_root = root_share.reciprocal().where(root_share > 0, 0)
    centred = members - members.sum(-1, keepdim=True) * members.sum(-2, keepdim=True)
    means = column_sums(centred) * inverse_root[..., None]
    values, vectors = torch.linalg.eigh(means @ means.mT)
    top = vectors[..., -1]
    several = (root_share > 0).sum(-1, keepdim=True) > 1
    table = top * inverse_root * values[..., -1:].clamp_min(TINY).rsqrt()
    table = table.where(several & (values[..., -1:] > 0), 0)
    table = table.where(inner(top * root_share, labels) >= 0, -table)

    def score(new: Tensor) -> Tensor:
        lower, upper = (table.gather(-1, side.long()) for side in ranks.slices(new, count))
        return (lower + upper) / 2

    return score
