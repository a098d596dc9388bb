"""One job of a study: draw a setting's data sets, and fit each estimator to the whole batch."""

import warnings
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

import torchstruct as ts
from models.setting import Measures, Setting
from trainers.grid import Cell, Job, cells_of

# Entries of X in one batched fit: about what a CPU's cache holds, or 4 GB on a GPU.
_ENTRIES = {"cpu": 2**22, "cuda": 2**29}


@dataclass
class Trials:
    """Fits to the first n rows of each draw, for each n in `sizes`.

    The axes in `shared` change only y, so their combinations are fitted as a batch on one X.
    """

    kind: type[Setting]
    sizes: list[int]
    shared: dict[str, list[int | float | str]]

    def __call__(self, job: Job) -> pd.DataFrame:
        settings = self.settings(job.cell)
        X, y, truth = self._draw(settings, job)
        members = pd.DataFrame(
            variant | {"repeat": repeat}
            for repeat in job.repeats
            for variant in cells_of(self.shared)
        )
        tables = []
        for n in self.sizes:
            first_rows = X[..., :n, :].contiguous(), y[..., :n]
            for name, model in settings[0].estimators(truth).items():
                fit = _fit(model, *first_rows)
                measures = settings[0].measure(fit, truth, n) | _status(fit)
                columns = {key: _column(value, y.shape[:2]) for key, value in measures.items()}
                tables.append(members.assign(n=n, estimator=name, **columns))
        return pd.concat(tables)

    def settings(self, cell: Cell) -> list[Setting]:
        """The cell's setting for each combination of the shared axes."""
        return [self.kind(**cell, **variant) for variant in cells_of(self.shared)]

    def check(self, cell: Cell) -> None:
        """Refuse a cell whose shared axes change more than y."""
        seen = set()
        for setting in self.settings(cell):
            generator = setting.generator()
            models = setting.estimators(generator.sample(2).coef)
            seen.add(repr((generator.design, generator.coef, models)))
        if len(seen) > 1:
            raise ValueError(f"shared has {list(self.shared)}, which must change only the response")

    def batch(self, cells: list[Cell], device: str) -> int:
        """How many repeats of the widest cell fit in memory at once."""
        p = max(self.settings(cell)[0].generator().p for cell in cells)
        entries = max(self.sizes) * p * len(cells_of(self.shared))
        return max(_ENTRIES[torch.device(device).type] // entries, 1)

    def _draw(self, settings: list[Setting], job: Job) -> tuple[Tensor, Tensor, Tensor]:
        """X (repeats, 1, n, p), y (repeats, settings, n) and the truth (repeats, 1, p)."""
        generators, draws = [setting.generator() for setting in settings], []
        for seed in job.seeds:
            first = generators[0].sample(max(self.sizes), seed=seed, device=job.device)
            others = [g.sample(X=first.X, coef=first.coef, seed=seed).y for g in generators[1:]]
            draws.append((first.X[None], torch.stack([first.y, *others]), first.coef[None]))
        X, y, truth = map(torch.stack, zip(*draws, strict=True))
        return X, y, truth


def _fit(model: ts.Model, X: Tensor, y: Tensor) -> ts.Fit:
    with warnings.catch_warnings():  # The results record both, for each fit.
        warnings.simplefilter("ignore", ts.ConvergenceWarning)
        warnings.simplefilter("ignore", ts.InterpolationWarning)
        warnings.simplefilter("ignore", ts.NoSignalWarning)
        return model.fit(X, y)


def _status(fit: ts.Fit) -> Measures:
    return {
        "nonzeros": fit.coef.count_nonzero(-1),
        "strength": torch.nan if fit.strength is None else fit.strength,
        "gap": fit.gap,
        "converged": fit.converged,
    }


def _column(value: Tensor | float, batch: torch.Size) -> list[float] | float:
    return value.expand(batch).flatten().tolist() if isinstance(value, Tensor) else value
