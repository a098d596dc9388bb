"""The response that goes with a data frame: numbers, or the labels of two classes."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from torchstruct.numerics.tensors import as_tensor
from torchstruct.tables.coding import IF_MISSING, Missing
from torchstruct.tables.values import as_series, labelled, listed, quantities, refuse_any


def split_off(table: pd.DataFrame, name: str) -> tuple[pd.DataFrame, pd.Series]:
    """The other columns, and the one of this name."""
    if name not in table:
        raise ValueError(f"the table has no column {name!r}, only {listed(list(table))}")
    if table.shape[1] < 2:
        raise ValueError(f"the table has no column to predict from, only {name!r}")
    return table.drop(columns=name), table[name]


def classes_of(y: Any) -> tuple[str, ...]:
    """The labels that stand for 0 and 1, or none if y is given as numbers."""
    column = _column(y)
    if column is None or column.infer_objects().dtype.kind in "biuf":
        return ()
    labels = labelled(column)[1]
    if len(labels) != 2:
        raise ValueError(f"{_title(column)} must have two classes, but has {listed(labels)}")
    return tuple(labels)


def responses(y: Any, classes: tuple[str, ...], missing: Missing) -> Tensor:
    """y as numbers, with NaN where it is missing."""
    if (column := _column(y)) is None:
        return as_tensor(y, "y")
    title = _title(column)
    if missing == "error":
        refuse_any(column, column.isna(), title, IF_MISSING)
    if classes:
        codes, labels = labelled(column)
        known = np.array([classes.index(x) if x in classes else np.nan for x in labels] + [np.nan])
        if column.dtype.kind not in "biuf" or set(labels) <= set(classes):
            wrong = (codes >= 0) & np.isnan(known[codes])
            refuse_any(column, wrong, title, f"but its classes are {listed(classes)}")
            return as_tensor(known[codes], "y")
    values = quantities(column, "number", title)
    refuse_any(column, np.isinf(values), title, "which is not finite")
    return as_tensor(values, "y")


def _column(y: Any) -> pd.Series | None:
    """y as one column, unless it is a tensor or a batch."""
    single = np.ndim(y) == 1 or (hasattr(y, "columns") and len(y.columns) == 1)
    return as_series(y) if not isinstance(y, Tensor) and single else None


def _title(column: pd.Series) -> str:
    return "y" if column.name in (None, "", "y") else f"the response {column.name!r}"
