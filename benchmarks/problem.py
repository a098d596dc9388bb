"""What every contender solves, and the one objective that judges them all."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .arrays import Array, Design, Order, arrange, read_design, write
from .families import Family


@dataclass(frozen=True)
class Problem:
    """One data set with its strengths, or a batch of data sets with one strength each."""

    family: Family
    X: Design
    y: Array
    strengths: Array

    @classmethod
    def stack(cls, members: list["Problem"]) -> "Problem":
        X, y, strengths = map(
            np.stack, zip(*((m.X, m.y, m.strengths) for m in members), strict=True)
        )
        return cls(members[0].family, X, y, strengths[:, 0])

    def members(self) -> list["Problem"]:
        parts = zip(self.X, self.y, self.strengths[:, None], strict=True)
        return [Problem(self.family, *part) for part in parts]

    def objectives(self, solution: Array) -> Array:
        """Mean loss + strength * norm, given the intercept and then coef for each strength."""
        rows = solution.reshape(len(self.strengths), -1)
        if self.X.ndim == 3:
            return np.concatenate(list(map(Problem.objectives, self.members(), rows)))
        intercept, coef = rows[:, :1], rows[:, 1:]
        loss = self.family.loss(intercept + coef @ self.X.T, self.y).mean(axis=1)
        return loss + self.strengths * self.family.norm(coef)

    def arranged(self, order: Order) -> "Problem":
        return replace(self, X=arrange(self.X, order))

    def corner(self) -> "Problem":
        """A small problem of the same shape, to load or compile the same kernels."""
        n, p = (max(size // 4, 50) for size in self.X.shape[-2:])
        return replace(self, X=self.X[..., :n, :p].copy(), y=self.y[..., :n])

    def save(self, folder: Path) -> None:
        for name in ("X", "y", "strengths"):
            write(getattr(self, name), folder / name)

    @classmethod
    def load(cls, family: Family, folder: Path) -> "Problem":
        y, strengths = (np.fromfile(folder / name) for name in ("y", "strengths"))
        y = y.reshape(family.members, -1) if family.members > 1 else y
        return cls(family, read_design(folder / "X", y.shape), y, strengths)
