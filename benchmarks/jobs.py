"""The benchmark's jobs: their data and their strengths."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .arrays import Array, Design
from .families import (
    FUSED,
    GROUP_LASSO,
    GROUP_MEDIAN,
    HUBER,
    K_SUPPORT,
    LASSO,
    LASSOS,
    LOGISTIC,
    MEDIAN,
    MEDIANS,
    NUCLEAR,
    SLOPE,
    SPARSE,
    Family,
)
from .problem import Problem
from .synthetic import dense_design, sparse_design


@dataclass(frozen=True)
class Synthetic:
    family: Family
    n: int
    p: int
    correlation: float = 0.0
    entries: int | None = None  # how many, if X is sparse

    @property
    def name(self) -> str:
        suffix = f" correlated {self.correlation}" if self.correlation else ""
        return f"{self.family.name} {self.n}x{self.p}{suffix}"

    def build(self, seed: int, data: Path) -> Problem:
        rng = np.random.default_rng([seed, self.n, self.p])
        members = [self._draw(rng) for _ in range(self.family.members)]
        return members[0] if len(members) == 1 else Problem.stack(members)

    def _draw(self, rng: np.random.Generator) -> Problem:
        if self.entries:
            X = sparse_design(rng, self.n, self.p, self.entries)
        else:
            X = dense_design(rng, self.n, self.p, self.correlation)
        signal = X @ self.family.truth(rng, self.p)
        return pose(self.family, X, self.family.response(rng, signal))


@dataclass(frozen=True)
class Real:
    family: Family
    file: str  # a CSV file with a header, and the response first

    @property
    def name(self) -> str:
        return f"{self.family.name} {self.file.partition('.')[0]}"

    def build(self, seed: int, data: Path) -> Problem:
        table = np.loadtxt(data / self.file, delimiter=",", skiprows=1)
        X = table[:, 1:]
        return pose(self.family, (X - X.mean(axis=0)) / X.std(axis=0), table[:, 0])


def pose(family: Family, X: Design, y: Array) -> Problem:
    """Attach the family's strengths to the data."""
    return Problem(family, X, y, family.strengths(family.loss, family.norm, X, y))


Job = Synthetic | Real
SHAPES = [(500, 5000), (200, 20_000), (5000, 500), (200, 500)]
JOBS: list[Job] = [
    Synthetic(LASSO, 1000, 10_000),
    Synthetic(LASSO, 200, 50_000),
    Synthetic(LASSO, 500, 5000, correlation=0.8),
    Synthetic(LASSO, 50_000, 500),
    Synthetic(LASSO, 200, 500),
    Real(LASSO, "riboflavin.csv.gz"),
    Real(LASSO, "eyedata.csv"),
    Synthetic(MEDIAN, 200, 500),
    Synthetic(MEDIAN, 500, 5000),
    Synthetic(MEDIAN, 5000, 500),
    Synthetic(MEDIAN, 100_000, 50),
    Real(MEDIAN, "riboflavin.csv.gz"),
    Real(MEDIAN, "eyedata.csv"),
    Synthetic(MEDIANS, 200, 500),
    Synthetic(LASSOS, 200, 500),
    Synthetic(GROUP_MEDIAN, 500, 5000),
    Synthetic(GROUP_LASSO, 500, 5000, correlation=0.5),
    *(
        Synthetic(family, n, p)
        for family in (GROUP_LASSO, SLOPE, LOGISTIC, HUBER)
        for n, p in SHAPES
    ),
    *(Synthetic(family, 500, 1000) for family in (K_SUPPORT, NUCLEAR, FUSED)),
    Synthetic(SPARSE, 100_000, 100_000, entries=10_000_000),
]
