"""The benchmark's jobs: their data and their strengths."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .problem import GROUP, LASSO, MEDIAN, Array, Family, Problem

ACTIVE_GROUPS = {LASSO: 20, MEDIAN: 10, GROUP: 3}


@dataclass(frozen=True)
class Synthetic:
    family: Family
    n: int
    p: int
    correlation: float = 0.0

    @property
    def name(self) -> str:
        suffix = f" correlated {self.correlation}" if self.correlation else ""
        return f"{self.family.name} {self.n}x{self.p}{suffix}"

    def build(self, seed: int, data: Path) -> Problem:
        rng = np.random.default_rng([seed, self.n, self.p])
        X = np.sqrt(1 - self.correlation) * rng.standard_normal((self.n, self.p))
        X += np.sqrt(self.correlation) * rng.standard_normal((self.n, 1))
        coef = np.zeros(self.p).reshape(-1, self.family.group_size)
        active = rng.choice(len(coef), ACTIVE_GROUPS[self.family], replace=False)
        coef[active] = rng.choice([-1.0, 1.0], coef[active].shape)
        signal = X @ coef.ravel()
        if self.family.loss == "squared":
            noise = rng.normal(0, np.sqrt(signal.var() / 3), self.n)
        else:
            noise = rng.standard_t(2, self.n)
        return pose(self.family, X, signal + noise)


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


def pose(family: Family, X: Array, y: Array) -> Problem:
    """Attach the family's strengths to the data."""
    n, p = X.shape
    if family is LASSO:
        largest = np.abs(X.T @ (y - y.mean())).max() / n
        return Problem(family, X, y, np.geomspace(largest, largest / 100, 100))
    size = family.group_size
    width = np.sqrt(np.log(p / size)) + (np.sqrt(size) if size > 1 else 0)
    return Problem(family, X, y, np.array([0.5 * width / np.sqrt(n)]))


Job = Synthetic | Real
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
    Synthetic(GROUP, 500, 5000),
]
