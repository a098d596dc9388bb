"""Guessing which columns the next levels will use. A wrong guess costs time, never accuracy."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.numerics.tensors import TINY
from torchstruct.solvers.problem import Point, Problem

LEAST_GROWTH = 64
_SHORTEST_BLOCK = 8
# The trend is taken over this many levels, and followed for at most this many times as far.
_TREND_LEVELS, _TREND_REACH = 4, 8


class _Seen(NamedTuple):
    level: Tensor
    correlations: Tensor


class Screen:
    """Extrapolates the columns' correlations along the levels.

    The columns outside the support number between the two `spare` multiples of those in it, and
    may always reach `growth`.
    """

    def __init__(
        self, problem: Problem, start: Point, growth: int, spare: tuple[float, float]
    ) -> None:
        self.growth, (self.least, self.most) = growth, spare
        self.free = problem.column_weights()[:-1] == 0
        correlations = -problem.design.correlate(start.dual)[..., :-1]
        self.known = self.other = _Seen(problem.levels[:, :1], correlations)

    def observe(self, levels: Tensor, correlations: Tensor, reached: int) -> None:
        """Note a block's check. Its levels after `reached` failed, but still show the trend."""
        last = levels.shape[1] - 1
        other = last if last > reached else max(0, last - _TREND_LEVELS)
        self.known, self.other = (
            _Seen(levels[:, i : i + 1], correlations[:, i : i + 1]) for i in (reached, other)
        )

    def choose(
        self, problem: Problem, support: Tensor, held: Tensor | None
    ) -> tuple[Problem, Tensor | None]:
        """The support, `held` and unpenalised columns, and the likeliest others; or None for all.

        The problem comes back with fewer levels if too many columns are expected to enter.
        """
        count, kept = int(support.sum()), support | self.free
        if held is not None:
            kept[held] = True
        most = max(self.growth, int(self.most * count))
        now = self._scores(problem, kept, problem.levels[:, :1])
        while True:
            scores, length = now, problem.levels.shape[1]
            if length > 1:  # Columns that the first level needs go before all others.
                later = self._scores(problem, kept, problem.levels[:, -1:])
                scores = now.maximum(later) + (now > 1) * later.max()
            wanted = 3 * int((scores > 1).sum()) // 2 + LEAST_GROWTH // 4
            if wanted <= most or length <= _SHORTEST_BLOCK:
                break
            problem = problem.at(slice(length * 2 // 3))
        least = self.growth if length > 1 or problem.constrained else 0
        wanted = min(
            max(wanted, least, int(self.least * count) if held is None else 0), most, len(scores)
        )
        # Equal scores enter together, which keeps groups whole.
        edge = scores.topk(wanted, sorted=False).values.min()
        columns = (kept | (scores >= edge.clamp_min(TINY))).nonzero()[:, 0]
        return problem, columns if 0 < len(columns) <= 0.6 * len(scores) else None

    def _scores(self, problem: Problem, held: Tensor, level: Tensor) -> Tensor:
        """Each other column's highest score in the batch, as expected at this level."""
        known, other, norm = self.known, self.other, problem.norm
        reach = ((level - known.level) / (other.level - known.level)).nan_to_num(0.0, 0.0, 0.0)
        reach = reach.clamp(-_TREND_REACH, _TREND_REACH)
        correlations = torch.lerp(known.correlations, other.correlations, reach)
        if problem.constrained:  # The strength that the radius stands for.
            level = norm.dual(correlations * (held & ~self.free))[..., None]
            level = level.where(level > 0, norm.dual(correlations * ~self.free)[..., None])
        scores = norm.scores(correlations / level.clamp_min(1e-150))
        return scores.flatten(0, 1).amax(0).masked_fill_(held, 0)
