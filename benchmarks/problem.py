"""What every contender solves, and the one objective that judges them all."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
LOSSES = {"squared": lambda r: r**2 / 2, "median": lambda r: np.abs(r) / 2}


@dataclass(frozen=True)
class Family:
    name: str
    loss: str
    target: float  # the speed-up wanted over the fastest peer, as a geometric mean
    group_size: int = 1  # consecutive columns to a group; 1 gives the l1 norm


LASSO = Family("lasso path", "squared", target=2)
MEDIAN = Family("l1 median", "median", target=10)
GROUP = Family("group median", "median", target=100, group_size=5)


@dataclass(frozen=True)
class Problem:
    family: Family
    X: Array
    y: Array
    strengths: Array

    def objectives(self, solution: Array) -> Array:
        """Mean loss + strength * norm, given the intercept and then coef for each strength."""
        rows = solution.reshape(len(self.strengths), -1)
        intercept, coef = rows[:, :1], rows[:, 1:]
        loss = LOSSES[self.family.loss](self.y - intercept - coef @ self.X.T).mean(axis=1)
        groups = coef.reshape(len(rows), -1, self.family.group_size)
        return loss + self.strengths * np.linalg.norm(groups, axis=2).sum(axis=1)

    def save(self, folder: Path) -> None:
        """Write raw row-major doubles, which R and both versions of NumPy can read."""
        for name in ("X", "y", "strengths"):
            getattr(self, name).tofile(folder / name)

    @classmethod
    def load(cls, family: Family, folder: Path) -> "Problem":
        X, y, strengths = (np.fromfile(folder / name) for name in ("X", "y", "strengths"))
        return cls(family, X.reshape(len(y), -1), y, strengths)
