"""What every contender solves, and the one objective that judges them all."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .arrays import Array, Design, Order, arrange, read_design, write
from .families import Family


@dataclass(frozen=True)
class Problem:
    family: Family
    X: Design
    y: Array
    strengths: Array

    def objectives(self, solution: Array) -> Array:
        """Mean loss + strength * norm, given the intercept and then coef for each strength."""
        rows = solution.reshape(len(self.strengths), -1)
        intercept, coef = rows[:, :1], rows[:, 1:]
        loss = self.family.loss(intercept + coef @ self.X.T, self.y).mean(axis=1)
        return loss + self.strengths * self.family.norm(coef)

    def arranged(self, order: Order) -> "Problem":
        return replace(self, X=arrange(self.X, order))

    def corner(self) -> "Problem":
        """A small problem of the same shape, to load or compile the same kernels."""
        n, p = (max(size // 4, 50) for size in self.X.shape)
        return replace(self, X=self.X[:n, :p].copy(), y=self.y[:n])

    def save(self, folder: Path) -> None:
        for name in ("X", "y", "strengths"):
            write(getattr(self, name), folder / name)

    @classmethod
    def load(cls, family: Family, folder: Path) -> "Problem":
        y, strengths = (np.fromfile(folder / name) for name in ("y", "strengths"))
        return cls(family, read_design(folder / "X", len(y)), y, strengths)
