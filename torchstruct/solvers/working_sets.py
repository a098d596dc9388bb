"""Working sets: solve a block of levels on a few columns, and check them in one pass over X."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchstruct.numerics.tensors import TINY
from torchstruct.solvers.certificate import Solution, certify
from torchstruct.solvers.loop import Control, Engine, Iterate, run
from torchstruct.solvers.problem import Point, Problem

_LEAST_GROWTH = 64
_SMALL_ENTRIES = 2**16
# A block's vectors hold at most this many entries, which bounds the certificate's memory.
_BLOCK_ENTRIES = 2**19
# Later rounds keep every column, which is what guarantees an end.
_PRUNING_ROUNDS = 6
_MAX_ROUNDS = 200


@dataclass(frozen=True)
class Plan:
    """How to solve a problem."""

    engine: Engine
    #: Takes over where an exact engine's answer fails its certificate.
    fallback: Engine | None = None
    working_sets: bool = True
    #: The number of levels that share one check.
    block: int = 1


class Block(NamedTuple):
    """Solutions of consecutive levels. Their coefficients are for `columns` and the intercept."""

    levels: Tensor
    columns: Tensor | None
    solution: Solution

    def at(self, levels: slice) -> "Block":
        return Block(self.levels[:, levels], self.columns, self.solution.at(levels))

    def point(self, width: int) -> Point:
        """The solutions with coefficients for every column."""
        coef, dual = self.solution.point
        if self.columns is None:
            return Point(coef, dual)
        index = pad(self.columns, (0, 1), value=width - 1)
        return Point(coef.new_zeros(*coef.shape[:2], width).index_copy_(-1, index, coef), dual)


def solve_blocks(problem: Problem, plan: Plan, control: Control, start: Point) -> Iterator[Block]:
    """Solve the levels in order, as lazily as the caller reads them."""
    search, done = _Search(problem, plan, control, start), 0
    while done < problem.levels.shape[1]:
        block = search.solve(problem.at(slice(done, done + search.block_length(done))))
        done += block.levels.shape[1]
        yield block


class _Search:
    def __init__(self, problem: Problem, plan: Plan, control: Control, start: Point) -> None:
        self.problem, self.plan, self.control, self.start = problem, plan, control, start
        rows, width = problem.design.rows, problem.design.width
        wide = width > 2 * _LEAST_GROWTH and rows * width > _SMALL_ENTRIES
        self.restricts = plan.working_sets and wide
        self.columns: Tensor | None = None
        if self.restricts:
            self.free = problem.column_weights()[:-1] == 0
            # The correlations expected at the next block's end, over the multiplier there.
            self.correlations = -problem.design.correlate(start.dual)[..., :-1]
            self.trend: Block | None = None

    def block_length(self, done: int) -> int:
        problem, design = self.problem, self.problem.design
        length = self.plan.block if self.restricts or self.plan.fallback is None else 100
        length = min(length, _BLOCK_ENTRIES // (problem.batch * max(design.rows, design.width)))
        # A strength of 0 needs every column, so it is solved apart from the others.
        positive = int((problem.levels[:, done : done + length] > 0).all(0).sum())
        return max(1, length if problem.constrained else positive)

    def solve(self, problem: Problem) -> Block:
        """The first level of the block, and the levels after it that settled at the same time."""
        # An iterative engine that has every column reports its own iterates.
        reports = self.restricts or self.plan.fallback is not None
        control = self.control if reports else self.control.silent()
        solution, settled = run(self._rounds(problem), control, _MAX_ROUNDS)
        length = max(1, int(settled.all(0).cumprod(0).sum()))
        block = Block(problem.levels, self.columns, solution).at(slice(length))
        self.start = block.at(slice(-1, None)).point(problem.design.width)
        if self.restricts:
            self.correlations = block.solution.correlations[:, -1:]
            self.trend = block if length > 1 else None
        return block

    def _rounds(self, problem: Problem) -> Iterator[Iterate]:
        plan, tol = self.plan, self.control.tol
        control = self.control.silent() if self.restricts else self.control
        for number in count():
            self.columns = self._choose(problem, number) if self.restricts else None
            part, start = problem.restrict(self.columns), self.start
            if self.columns is not None:
                index = pad(self.columns, (0, 1), value=problem.design.width - 1)
                start = Point(start.coef[..., index], start.dual)
            solution = certify(part, plan.engine(part, start, control), problem)
            complete = self._is_complete(part, solution)
            if plan.fallback is not None and (complete & (solution.gap > tol))[:, 0].any():
                problem, part, solution = (x.at(slice(1)) for x in (problem, part, solution))
                second = certify(part, plan.fallback(part, solution.point, control), problem)
                solution = second.where(second.gap < solution.gap, solution)
                complete = self._is_complete(part, solution)
            settled = complete | (solution.gap <= (tol if plan.fallback is None else tol * 1e-5))
            if plan.fallback is not None:  # Later levels get their own turn with the fallback.
                settled[:, 1:] &= solution.gap[:, 1:] <= tol
            yield Iterate(solution, settled)
            latest = Block(problem.levels, self.columns, solution)
            self.start = latest.at(slice(1)).point(problem.design.width)
            self.correlations, self.trend = solution.correlations[:, :1], None

    def _is_complete(self, part: Problem, solution: Solution) -> Tensor:
        """Whether no column outside the working set wants to enter."""
        if self.columns is None:
            return torch.ones_like(solution.gap, dtype=torch.bool)
        inside = part.norm.dual(solution.correlations[..., self.columns])[..., None]
        if not part.constrained:
            inside = torch.maximum(inside, part.levels)
        return solution.pull <= inside * (1 + 1e-14)

    def _choose(self, problem: Problem, number: int) -> Tensor | None:
        """The support, the unpenalised columns, and those most likely to enter; None for all."""
        if not problem.constrained and (problem.levels == 0).any():
            return None
        kept = self.free | self.start.coef[..., :-1].flatten(0, 1).any(0)
        if number >= _PRUNING_ROUNDS:
            if self.columns is None:
                return None
            kept[self.columns] = True
        scores = self._scores(problem, kept).masked_fill(kept, 0)
        held = int(kept.sum())
        most = max(_LEAST_GROWTH, held if self.trend is None else 2 * held)
        wanted = min(int((scores > LIKELY).sum()) + _LEAST_GROWTH // 4, most, len(scores))
        if problem.constrained:
            wanted = min(max(wanted, _LEAST_GROWTH, held // 2), len(scores))
        # Equal scores enter together, which keeps groups whole.
        edge = scores.topk(wanted, sorted=False).values.min()
        columns = (kept | (scores >= edge.clamp_min(TINY))).nonzero()[:, 0]
        return columns if 0 < len(columns) <= 0.6 * len(scores) else None

    def _scores(self, problem: Problem, kept: Tensor) -> Tensor:
        """Each column's score at the block's last level, by extrapolating its correlation."""
        correlations, level = self.correlations, problem.levels[:, -1:]
        if self.trend is not None:
            levels, history = self.trend.levels, self.trend.solution.correlations
            reach = (level - levels[:, -1:]) / (levels[:, -1:] - levels[:, :1])
            reach = reach.nan_to_num(0.0).clamp(0, 2)
            correlations = torch.lerp(correlations, history[:, :1], -reach)
        if problem.constrained:
            level = problem.norm.dual(correlations * (kept & ~self.free))[..., None]
            level = level.where(level > 0, problem.norm.dual(correlations * ~self.free)[..., None])
        return problem.norm.scores(correlations / level.clamp_min(1e-150)).flatten(0, 1).amax(0)


LIKELY = 0.9
