"""Where a trainer's rows come from: a table, a generator, or the handwritten digits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchstruct.distributions import Generator
from torchstruct.tables import read_table
from torchstruct.tables.coding import Coding
from torchstruct.tables.response import responses, split_off
from torchstruct.tables.values import kind_of, labelled
from trainers.config import Config


class Sample(NamedTuple):
    """X (n, p) and y (n,) in float64, and the name of each column."""

    X: Tensor
    y: Tensor
    names: list[str]
    #: The labels that y's values 0, 1, … stand for, if the target was text.
    classes: list[str] | None = None
    #: The coefficients that made y, if they are known.
    truth: Tensor | None = None
    #: The table that X codes, with a column for every level.
    frame: pd.DataFrame | None = None

    @property
    def features(self) -> Tensor | pd.DataFrame:
        """What a `Model` is given, which codes a table in its own way."""
        return self.X if self.frame is None else self.frame

    def rows(self, mask: Tensor) -> "Sample":
        frame = None if self.frame is None else self.frame[mask.numpy(force=True)]
        return self._replace(X=self.X[mask], y=self.y[mask], frame=frame)


class Source(ABC):
    @abstractmethod
    def load(self, seed: int, device: str) -> Sample:
        """All the rows."""


@dataclass
class Simulated(Source):
    """One data set from a generator."""

    generator: Generator
    rows: int

    def load(self, seed: int, device: str) -> Sample:
        data = self.generator.sample(self.rows, seed=seed, device=device)
        return Sample(data.X, data.y, [f"x{j}" for j in range(len(data.coef))], truth=data.coef)


class Digits(Source):
    """scikit-learn's 1797 images of 8 × 8 pixels."""

    def load(self, seed: int, device: str) -> Sample:
        from sklearn.datasets import load_digits  # It takes a second.

        images, digits = load_digits(return_X_y=True, as_frame=True)
        return _sample(images, digits.astype("category"), device)


@dataclass
class Table(Source):
    """A CSV, TSV, Excel or Parquet file, whose `target` is predicted from all but `drop`.

    The other fields are those of `read_table`.
    """

    file: Path
    target: str
    drop: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    encoding: str | None = None

    def load(self, seed: int, device: str) -> Sample:
        table = read_table(
            self.file,
            drop=self.drop,
            text=self.text,
            numbered=True,
            decimal=self.decimal,
            sheet=self.sheet,
            encoding=self.encoding,
        )
        return _sample(*split_off(table, self.target), device)


@dataclass(kw_only=True)
class Supervised(Config):
    """A trainer that learns from `data`, except for the random share `held_out` of its rows."""

    data: Source
    held_out: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.held_out < 1:
            raise ValueError(f"held_out must be at least 0 and below 1, not {self.held_out}")

    def parts(self) -> dict[str, Sample]:
        """The "training" rows, and the "held-out" ones if there are any."""
        sample = self.data.load(self.seed, self.device)
        order = np.random.default_rng(self.seed).permutation(len(sample.y))
        held = torch.tensor(order < int(self.held_out * len(order)), device=self.device)
        parts = {"training": sample.rows(~held), "held-out": sample.rows(held)}
        return {name: part for name, part in parts.items() if len(part.y)}


def _sample(frame: pd.DataFrame, target: pd.Series, device: str) -> Sample:
    coding = Coding.learn(frame, np.ones(len(frame)), "error")
    X = torch.tensor(coding.matrix(frame)[0], dtype=torch.float64, device=device).contiguous()
    classes = labelled(target)[1] if kind_of(target, "the target") == "factor" else []
    y = responses(target, tuple(classes), "error").to(device, copy=True)
    return Sample(X, y, list(coding.names), classes or None, frame=frame)
