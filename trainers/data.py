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

    def rows(self, index: Tensor) -> "Sample":
        return self._replace(X=self.X[index], y=self.y[index])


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
        return _sample(images, digits.astype(str), device)


@dataclass
class Table(Source):
    """A CSV, TSV, Excel or Parquet file, whose `target` is predicted from all but `drop`.

    The other fields are those of `read_table`. Text is one-hot coded, and dates count days.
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
            decimal=self.decimal,
            sheet=self.sheet,
            encoding=self.encoding,
        )
        if self.target not in table:
            raise ValueError(f"{self.file} has no column {self.target!r}, only {_some(table)}")
        if table.shape[1] < 2:
            raise ValueError(f"{self.file} has no column to predict {self.target!r} from")
        _refuse_gaps(table)
        for name in table.select_dtypes(["datetime", "datetimetz"]):
            table[name] = (pd.to_datetime(table[name], utc=True) - _EPOCH) / pd.Timedelta(days=1)
        _refuse_identifiers(table)
        return _sample(table.drop(columns=self.target), table[self.target], device)


_EPOCH = pd.Timestamp(0, tz="UTC")
_MANY_LEVELS = 10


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


def _sample(features: pd.DataFrame, target: pd.Series, device: str) -> Sample:
    coded, classes = pd.get_dummies(features, prefix_sep="="), None
    if not pd.api.types.is_numeric_dtype(target):
        codes, labels = pd.factorize(target.astype(str), sort=True)
        target, classes = pd.Series(codes), list(labels)
    X, y = (torch.tensor(part.to_numpy(float), device=device) for part in (coded, target))
    return Sample(X.contiguous(), y, list(coded), classes)


def _some(table: pd.DataFrame) -> str:
    return ", ".join(map(repr, table.columns[:12])) + ", …" * (table.shape[1] > 12)


def _refuse_gaps(table: pd.DataFrame) -> None:
    gaps = table.isna().to_numpy() | table.isin([np.inf, -np.inf]).to_numpy(bool)
    if gaps.any():
        row, column = np.argwhere(gaps)[0]
        raise ValueError(
            f"column {table.columns[column]!r} is missing or infinite in row {row + 1} below the "
            "header; fill the cell, delete the row, or list the column in drop"
        )


def _refuse_identifiers(table: pd.DataFrame) -> None:
    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        if (levels := column.nunique()) > max(len(table) / 2, _MANY_LEVELS):
            raise ValueError(
                f"column {name!r} has {levels} different texts in {len(table)} rows, "
                "like an identifier; list it in drop"
            )
