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
    """`factor * norm.on(columns)`. A column is a position, or a name with all its levels."""

    norm: ts.Norm
    factor: float | None = None
    columns: list[int | str] | None = None

    def build(self, names: Sequence[str]) -> ts.Norm:
        norm = self.norm
        if self.columns is not None:
            norm = norm.on([j for column in self.columns for j in _positions(column, names)])
        return norm if self.factor is None else self.factor * norm


def total(terms: Sequence[Term], names: Sequence[str]) -> ts.Norm | None:
    """The sum of the terms for columns with these names, or None if there are no terms."""
    return reduce(operator.add, (term.build(names) for term in terms)) if terms else None


def _positions(column: int | str, names: Sequence[str]) -> list[int]:
    if isinstance(column, int):
        return [column]
    if found := [j for j, name in enumerate(names) if f"{name}=".startswith(f"{column}=")]:
        return found
    raise ValueError(f"a term lists the column {column!r}, which the data do not have")
