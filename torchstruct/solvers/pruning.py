"""Exact zeros for split problems, whose copies can all end a hair away from 0."""

from dataclasses import dataclass

import torch

from torchstruct.solvers.certificate import certify
from torchstruct.solvers.loop import Control, Engine
from torchstruct.solvers.problem import Point, Problem


@dataclass(frozen=True)
class Pruned:
    """Wraps an engine, and drops negligible coefficients wherever the certificate still holds."""

    engine: Engine

    def __call__(self, problem: Problem, start: Point, control: Control) -> Point:
        (coef, dual), lifting = self.engine(problem, start, control), problem.lifting
        assert lifting is not None and problem.negligible is not None
        slopes = lifting.agreed(coef[..., :-1])
        # A column that is switched off makes any change negligible.
        limits, latent = problem.negligible.nan_to_num(posinf=0.0), coef[..., :-1]
        for limit in (limits / 100, limits):
            if (tiny := (slopes != 0) & (slopes.abs() <= limit)).any():
                pruned = lifting.moved_to(latent, slopes.masked_fill(tiny, 0))
                trial = certify(problem, Point(torch.cat([pruned, coef[..., -1:]], -1), dual))
                coef = trial.coef.where(trial.gap <= control.tol, coef)
        return Point(coef, dual)
