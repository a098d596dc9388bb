"""Penalties and constraints as YAML states them: a list of terms to add up."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

import torchstruct as ts
from trainers.config import require_positive


class Blocks(ts.GroupL2):
    """The group norm of `columns` columns, in consecutive groups of `size`."""

    def __init__(self, columns: int, size: int) -> None:
        require_positive(columns=columns, size=size)
        super().__init__(np.arange(columns) // size)


@dataclass
class Term:
    """`factor * norm.on(columns)`. The columns are all positions, or all names."""

    norm: ts.Norm
    factor: float | None = None
    columns: list[int] | list[str] | None = None

    def build(self) -> ts.Norm:
        norm = self.norm if self.columns is None else self.norm.on(self.columns)
        return norm if self.factor is None else self.factor * norm


def total(terms: Sequence[Term]) -> ts.Norm | None:
    """The sum of the terms, or None if there are none."""
    return reduce(operator.add, (term.build() for term in terms)) if terms else None
