"""One call of `fit` or `path`: solving, reporting, and gathering the results."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchstruct.inference.link import LinkSample
from torchstruct.model.data import Data
from torchstruct.model.formulation import Estimates, Formulation, Objective
from torchstruct.model.grids import default_levels, radius_at
from torchstruct.model.results import Fit, Origin, Path
from torchstruct.model.tuning import CrossValidation
from torchstruct.monitoring.progress import Monitor, Progress, Reporter
from torchstruct.solvers.certificate import Solution
from torchstruct.solvers.choice import check_solver, solve
from torchstruct.solvers.loop import Control, warn_if_unconverged
from torchstruct.solvers.problem import Point
from torchstruct.solvers.working_sets import Block


class Fitting:
    """Checks the options, and owns the progress bar while it is entered."""

    def __init__(
        self,
        model: str,
        objective: Objective,
        data: Data,
        tol: float | None,
        solver: str | type | None,
        max_iter: int | None,
        monitor: Monitor | None,
    ) -> None:
        if tol is None:
            tol = 1e-4 if data.dtype == torch.float32 else 1e-6
        if not 0 < tol < 1:
            raise ValueError(f"tol must lie strictly between 0 and 1, but is {tol!r}")
        if max_iter is not None and not (max_iter >= 1 and max_iter % 1 == 0):
            raise ValueError(f"max_iter must be a positive whole number, but is {max_iter!r}")
        self.solver = solver.__name__.lower() if isinstance(solver, type) else solver
        check_solver(self.solver, objective.loss)
        self.objective, self.data, self.control = (
            objective,
            data,
            Control(tol, max_iter and int(max_iter)),
        )
        self.reporter = Reporter(monitor)
        interpolates = objective.loss.slopes is not None
        rows = data.X.shape[1]
        self.origin = Origin(model, rows, data.names, tol, objective.constrained, interpolates)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.reporter.close()

    def fit(self, levels: Tensor) -> Fit:
        """Fit at the given strength or radius of each member."""
        return self._single(self.objective.formulate(self.data), self._expand(levels[:, None]))[0]

    def tuned(self, validation: CrossValidation) -> Fit:
        """Fit each member at the strength that cross-validation picks, or at that fit's radius."""
        members = (self.data.member(index) for index in range(self.data.batch))
        arguments = self.control, self.solver, self.reporter
        curves = [validation.curve(self.objective, member, *arguments) for member in members]
        strengths, losses, best = zip(*curves, strict=True)
        formulation, start = self.objective.formulate(self.data), None
        levels = torch.stack(best)[:, None, None]
        if self.objective.constrained:
            levels, start = radius_at(formulation, levels, self.control)
        strengths_tried, losses_seen = (
            self._unflatten(pad_sequence(list(part), True, torch.nan)).to(self.data.dtype)
            for part in (strengths, losses)
        )
        path = self._single(formulation, levels, start)
        return path.fit_at(0, cv_strengths=strengths_tried, cv_losses=losses_seen)

    def path(self, given: Tensor | None) -> Path:
        """Fit at the given levels of each member, or at the default ones."""
        formulation = self.objective.formulate(self.data)
        if given is None:
            levels, start = default_levels(formulation, self.control)
        else:
            levels, start = self._expand(given), None
        levels, order = levels.sort(dim=1, descending=not self.objective.constrained, stable=True)
        blocks = solve(formulation.at(levels), self.control, self.solver, start)
        blocks = self._reported(blocks, levels.shape[1]) if self.reporter.active else blocks
        return self._gather(formulation, blocks, order[..., 0])

    def _expand(self, levels: Tensor) -> Tensor:
        return levels.detach().to(self.data.y)[..., None].expand(self.data.batch, -1, 1)

    def _unflatten(self, values: Tensor) -> Tensor:
        return values.reshape(*self.data.batch_shape, *values.shape[1:])

    def _single(self, formulation: Formulation, levels: Tensor, start: Point | None = None) -> Path:
        steps, control = count(), self.control

        def report(solution: Solution) -> None:
            self.reporter.report(_progress("fit", next(steps), solution, levels))

        control = replace(control, report=report) if self.reporter.active else control
        blocks = solve(formulation.at(levels), control, self.solver, start)
        return self._gather(formulation, blocks, torch.zeros_like(levels[..., 0], dtype=torch.long))

    def _reported(self, blocks: Iterator[Block], total: int) -> Iterator[Block]:
        steps = count()
        for block in blocks:
            for index in range(block.length):
                levels, _, solution = block.at(slice(index, index + 1))
                self.reporter.report(_progress("path", next(steps), solution, levels), total)
            yield block

    def _gather(self, formulation: Formulation, blocks: Iterator[Block], order: Tensor) -> Path:
        """Write each block to the places in `order`, so that the coefficients exist only once."""
        data, done = self.data, 0
        with torch.inference_mode(False):  # Spares the largest result a copy in `for_autograd`.
            coef = torch.zeros(
                *order.shape, data.X.shape[-1], dtype=data.dtype, device=order.device
            )
        scalars = formulation.offset.new_empty(*order.shape, 4)
        members = torch.arange(data.batch, device=order.device)[:, None]
        for block in blocks:
            places = order[:, done : done + block.length]
            done += places.shape[1]
            estimates: Estimates = formulation.estimates(block)
            scalars[members, places] = torch.cat([block.levels, *estimates[1:]], -1)
            if block.columns is None:
                coef[members, places] = estimates.coef
            else:
                coef[members[..., None], places[..., None], block.columns] = estimates.coef
        levels, intercept, objective, gap = self._unflatten(scalars).unbind(-1)
        warn_if_unconverged(gap, self.control.tol, "fit", self._advice())
        sample = None
        if self.objective.loss.single_index:
            flat = scalars[..., 1:2]
            sample = LinkSample(data.X, data.y, data.weights, coef, flat, data.batch_shape)
        return Path(
            self.origin,
            levels.to(data.dtype),
            sample,
            coef=self._unflatten(coef),
            intercept=intercept.to(data.dtype),
            objective=objective.to(data.dtype),
            gap=gap,
        )

    def _advice(self) -> str:
        if self.solver is not None or self.control.max_iter is not None:
            return "Raise max_iter or tol, or leave solver and max_iter at their defaults."
        if self.data.dtype == torch.float32:
            return "Pass X as float64, or raise tol."
        return (
            "Rounding may be the limit: take large offsets out of X and y, use standardize=True, "
            "or raise the strength or tol."
        )


def _progress(stage: str, step: int, solution: Solution, levels: Tensor) -> Progress:
    support = solution.coef[..., :-1].count_nonzero(-1).double()
    figures = solution.objective.mean(), solution.gap.max(), support.mean(), levels.mean()
    return Progress(stage, step, *map(float, figures))
