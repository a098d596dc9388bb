"""Tables for writing as CSV."""

from typing import Any

import pandas as pd


def without_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """The table with an apostrophe before any name or text that a spreadsheet would compute."""
    safe = table.rename(columns=_as_text)
    for j, dtype in enumerate(table.dtypes):
        if dtype.kind in "OU":
            safe.isetitem(j, table.iloc[:, j].astype(object).map(_as_text))
    return safe


def _as_text(value: Any) -> Any:
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value
