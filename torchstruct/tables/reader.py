"""One function for every kind of table file."""

import gzip
import os
import zlib
from collections.abc import Collection
from pathlib import Path

import pandas as pd
from pandas.api.types import infer_dtype

from torchstruct.tables.cells import Cells, sheet_cells, text_cells
from torchstruct.tables.columns import typed_columns
from torchstruct.tables.layout import find_table
from torchstruct.tables.numbers import NUMBER

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(
    path: str | os.PathLike[str],
    *,
    drop: Collection[str] = (),
    text: Collection[str] = (),
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read CSV or TSV (perhaps gzipped), Excel or Parquet, as people save them.

    Columns are float64, dates, truth values or text. Those named in `drop` are left out, and those
    in `text` stay text. What cannot be read with certainty is a `ValueError` that names the cause
    and the cell. The decimal mark, the sheet and the encoding are found unless they are given.

    >>> file = getfixture("tmp_path") / "sales.csv"
    >>> _ = file.write_text("Sales\\n\\nshop;price\\nA;1.250,5\\nB;0,75\\n")
    >>> read_table(file).price.tolist()
    [1250.5, 0.75]
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', but is {decimal!r}")
    path, unread = Path(path), [*_names(drop), *_names(text)]
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            frame = _parquet(path, decimal, unread)
        else:
            names, body, labels = find_table(_cells(path, sheet, encoding))
            frame = typed_columns(body, names, decimal, unread)
            frame.index = frame.index if labels is None else pd.Index(labels)
    except (ValueError, LookupError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    if unknown := [name for name in unread if name not in frame]:
        raise ValueError(f"{path} has no column {unknown[0]!r} to drop or to keep as text")
    return frame.drop(columns=_names(drop))


def _names(columns: Collection[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def _cells(path: Path, sheet: str | None, encoding: str | None) -> Cells:
    if path.suffix.lower() in _WORKBOOKS:
        return _chosen(sheet_cells(path), sheet)
    data = path.read_bytes()
    return text_cells(gzip.decompress(data) if path.suffix.lower() == ".gz" else data, encoding)


def _chosen(sheets: dict[str, Cells], name: str | None) -> Cells:
    """The named sheet, or the only one with a column of several numbers."""
    if name is None:
        tables = [key for key, cells in sheets.items() if (cells.matching(NUMBER).sum(0) > 1).any()]
        tables = tables or [key for key, cells in sheets.items() if cells.places.size]
        if len(tables) > 1:
            raise ValueError(f"the sheets {tables} could each be the table; set sheet to one")
        name = [*tables, *sheets][0]
    if name not in sheets:
        raise ValueError(f"it has no sheet {name!r}, only {list(sheets)}")
    return sheets[name]


def _parquet(path: Path, decimal: str | None, text: Collection[str]) -> pd.DataFrame:
    """Parquet has types of its own, but its text columns can still hide numbers and dates."""
    frame = pd.read_parquet(path).rename(columns=str)
    kinds = {name: "string" if name in text else infer_dtype(frame[name]) for name in frame}
    types = {"integer": float, "floating": float, "decimal": float, "date": "datetime64[us]"}
    frame = frame.astype({name: types[kind] for name, kind in kinds.items() if kind in types})
    if (names := [name for name, kind in kinds.items() if kind == "string"]) and len(frame):
        cells = Cells.of(frame[names].astype("string").fillna("").to_numpy().tolist(), ".")
        frame[names] = typed_columns(cells, names, decimal, text).set_axis(frame.index)
    return frame
