"""Row folding: a tall problem with a two-sloped loss, solved on the few rows near the fit.

Rows that lie clearly above the fit are replaced by their mean, and so are those below. By
Jensen's inequality that can only lower the loss, and it changes nothing while the signs hold. So
a solution of the folded problem that keeps every sign solves the whole.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchstruct.design import ExplicitDesign
from torchstruct.solvers.loop import Control, Engine
from torchstruct.solvers.problem import Point, Problem, join

_ROWS_PER_COLUMN = 60
_LEAST_SAMPLE = 1500
# The band spans this many standard errors of a fit on the sample, times the residuals' density.
_BAND = 2.5


@dataclass(frozen=True)
class Folded:
    """Wraps an engine, and leaves problems that are not tall to it."""

    engine: Engine
    #: Folding takes members one at a time, which an engine that batches them must repay.
    batches: bool = False

    def __call__(self, problem: Problem, start: Point, control: Control) -> Point:
        sample = max(_LEAST_SAMPLE, _ROWS_PER_COLUMN * problem.design.width)
        if problem.design.rows < 3 * sample * (min(problem.batch, 4) if self.batches else 1):
            return self.engine(problem, start, control)
        members = []
        for index in range(problem.batch):
            one, points = problem.member(index), [start.member(index)]
            for level in range(one.levels.shape[1]):
                folding = _Folding(one.at(slice(level, level + 1)), self.engine, points[-1])
                points.append(folding.solve(sample, control.silent()))
            members.append(join(points[1:], 1))
        return join(members, 0)


class _Folding:
    def __init__(self, problem: Problem, engine: Engine, start: Point) -> None:
        self.problem, self.engine, self.point = problem, engine, start
        self.weights = problem.design.weights[0, 0]
        self.used = self.weights > 0
        self.count = int(self.used.sum())

    def solve(self, sample: int, control: Control) -> Point:
        band, residual = self._narrow(sample, control)
        estimate, kept = self.point, self._nearest(residual, band)
        while True:
            tol = min(control.tol, self._tolerance(band))
            self._solve_folded(residual, kept, self.weights * kept, replace(control, tol=tol))
            wrong = self._flipped(residual, self._residual(), kept)
            count = int(wrong.sum())
            if count == 0:
                return self.point
            if count > band // 2:  # The band was too narrow, so this fit is no guide.
                band, self.point = 2 * band, estimate
                wrong = self._nearest(residual, band)
            kept = kept | wrong

    def _narrow(self, sample: int, control: Control) -> tuple[int, Tensor]:
        """Fit samples of ever narrower bands, whose error shrinks with them.

        Returns the number of rows whose sign is still in doubt, and the last fit's residuals.
        """
        generator = torch.Generator().manual_seed(0)
        band, residual = self.count, self._residual()
        while band > 1.5 * sample:
            near, estimate = self._nearest(residual, band), self.point
            rows = near.nonzero()[:, 0]
            draws = torch.rand(len(rows), generator=generator, device="cpu").to(rows.device)
            rows = rows[draws * len(rows) < sample]
            weights = torch.zeros_like(self.weights).index_copy_(0, rows, self.weights[rows])
            weights *= (self.weights * near).sum() / weights.sum()
            self._solve_folded(residual, near, weights, replace(control, tol=self._tolerance(band)))
            latest = self._residual()
            if self._flipped(residual, latest, near).sum() > band // 2:
                self.point = estimate
                return 2 * band, residual
            support = int(self.point.coef.count_nonzero()) + 4
            band, residual = int(band * _BAND * math.sqrt(support / sample)), latest
        return max(band, sample // 2), residual

    def _tolerance(self, band: int) -> float:
        """A gap that leaves a fit well inside the band: its error is about the gap's root."""
        return max(1e-3 * min(band / self.count, 1) ** 2, 1e-10)

    def _flipped(self, before: Tensor, after: Tensor, near: Tensor) -> Tensor:
        return (before * after < 0) & self.used & ~near

    def _residual(self) -> Tensor:
        return (self.problem.design.predict(self.point.coef) - self.problem.target)[0, 0]

    def _nearest(self, residual: Tensor, count: int) -> Tensor:
        if count >= len(residual):
            return self.used
        distances = residual.abs().where(self.used, torch.inf)
        stride = max(1, count // 256)  # The band's edge need not be exact.
        thinned = distances[::stride]
        edge = thinned.kthvalue(min(max(count // stride, 1), len(thinned))).values
        return (distances <= edge) & self.used

    def _solve_folded(
        self, residual: Tensor, near: Tensor, weights: Tensor, control: Control
    ) -> None:
        """Solve on the rows that have `weights`, and the means of those that are not `near`."""
        problem, design = self.problem, self.problem.design
        rows = weights.nonzero()[:, 0]
        sides = torch.stack([residual > 0, residual <= 0]) & self.used & ~near
        sides = sides[sides.any(-1)]
        shares = sides * self.weights
        masses = shares.sum(-1)
        shares = (shares / masses[:, None])[None]
        matrix = torch.cat([design.dense(rows=rows), design.column_sums(shares)], 1)

        def folded(values: Tensor) -> Tensor:
            return torch.cat([values[..., rows], values @ shares.mT], -1)

        weights = torch.cat([weights[rows], masses])[None, None]
        small = ExplicitDesign(matrix, weights, design.sizes, design.sizes)
        coef, dual = self.engine(
            replace(problem, design=small, target=folded(problem.target)),
            Point(self.point.coef, folded(self.point.dual)),
            control,
        )
        unfolded = dual[..., len(rows) :] @ sides.to(dual)
        self.point = Point(coef, unfolded.index_copy_(-1, rows, dual[..., : len(rows)]))
