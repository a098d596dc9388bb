"""What `fit` and `predict` do."""

import io
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import torchstruct as ts
from torchstruct.model.summary import describe_fit
from torchstruct.tables import read_table
from torchstruct.tables.coding import Coding
from torchstruct.tables.response import split_off
from torchstruct.tables.values import quantities, refuse_any
from torchstruct.tables.writer import without_formulas


def fit(options: Namespace) -> None:
    """Fit the table, save the model and print its summary."""
    _require_free(options.out, options.table)
    loss = _loss(options)
    X, y = split_off(_read(options, drop=options.drop, text=options.text), options.target)
    weights = None
    if options.weights is not None:
        X, column = split_off(X, options.weights)
        title = f"column {options.weights!r}"
        weights = quantities(column, "number", title)
        refuse_any(column, ~(weights >= 0), title, "which is no weight")
    fitted = _model(loss, options, list(X)).fit(X, y, weights)
    _warn_of_missing_levels(_coding(fitted, options.out))
    fitted.save(options.out)
    _write_unicode()
    print(describe_fit(fitted, listed=fitted.coef.shape[-1]))
    print(f"Saved as {options.out}")


def predict(options: Namespace) -> None:
    """Print a row of predictions for each of the table's."""
    saved = ts.load(options.model)
    coding = _coding(saved, options.model)
    levels = [coding.columns[j] for j in coding.factors]
    copied = [name for name in options.keep if name not in coding.columns]
    table = _read(options, only=[*coding.columns, *copied], text=[*levels, *copied])
    output = pd.concat([table[options.keep], _predictions(saved, table)], axis=1)
    if not pd.api.types.is_integer_dtype(table.index):
        output = output.reset_index(allow_duplicates=True)  # The rows have labels.
    _write_unicode()
    without_formulas(output).to_csv(sys.stdout, index=False, lineterminator="\n")


def _read(options: Namespace, **columns: Any) -> pd.DataFrame:
    given = {name: getattr(options, name) for name in ("decimal", "sheet", "encoding")}
    return read_table(options.table, numbered=True, **given, **columns)


def _warn_of_missing_levels(coding: Coding) -> None:
    """NA may be Namibia, but it is also how R writes a missing value."""
    for j, factor in coding.factors.items():
        for level in sorted({"NA", "N/A", "#N/A", "NaN", "NULL"} & set(factor.levels)):
            warnings.warn(
                f"column {coding.columns[j]!r} has {level!r}, which is fitted as a level; "
                "if it means a missing value, empty those cells",
                stacklevel=2,
            )


def _write_unicode() -> None:
    """Names and levels can hold any letter, whatever the locale's encoding is."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def _require_free(out: Path, table: Path) -> None:
    """Only a model or an empty file is ever replaced, and that is known before any work."""
    if not out.resolve().parent.is_dir():
        raise ValueError(f"cannot save {out}: there is no folder {out.parent}")
    if not out.exists():
        return
    if out.samefile(table):
        raise ValueError(f"--out is the table {table} itself; choose another name for the model")
    if not out.is_file():
        raise ValueError(f"--out must name a file, but {out} is a folder or a device")
    try:
        if out.stat().st_size:
            ts.load(out)
    except ValueError:
        raise ValueError(f"{out} exists and is not a model; delete it, or change --out") from None


def _loss(options: Namespace) -> ts.Loss:
    if options.loss == "check":
        taus = sorted(set(options.tau or [0.5]))
        return ts.Check(taus if len(taus) > 1 else taus[0])
    others = {"squared": ts.Squared, "huber": ts.Huber, "logistic": ts.Logistic, "sir": ts.SIR}
    return others[options.loss]()


def _model(loss: ts.Loss, options: Namespace, names: list[str]) -> ts.Model:
    penalty = _penalty(options, names)
    tune: ts.CrossValidation | ts.Pivotal | None = None
    if penalty is not None and options.strength is not None:
        penalty = options.strength * penalty
    elif options.tune == "pivotal":
        tune = ts.Pivotal(seed=options.seed)
    elif penalty is not None:
        rule = "1se" if options.tune == "cv1se" else "min"
        tune = ts.CrossValidation(seed=options.seed, rule=rule)
    # Rescaling neighbours apart would change what their difference means.
    standardize = options.penalty != "fused" if options.standardize is None else options.standardize
    return ts.Model(loss, penalty, standardize=standardize, tune=tune, missing=options.missing)


def _penalty(options: Namespace, names: list[str]) -> ts.Norm | None:
    if unknown := set(options.free) - set(names):
        raise ValueError(f"--free lists {min(unknown)!r}, which is not among the columns to fit")
    penalised = [name for name in names if name not in options.free]
    if options.penalty == "none" or not penalised:
        return None
    norms: dict[str, Callable[[], ts.Norm]] = {
        "l1": ts.L1,
        "ridge": ts.Ridge,
        "ksupport": lambda: ts.KSupport(options.k),
        "slope": lambda: ts.OWL.slope(len(penalised)),
        "fused": ts.Fused,
    }
    norm = norms[options.penalty]()
    return norm.on(penalised) if options.free else norm


def _coding(saved: Any, file: Path) -> Coding:
    fitted = saved.fit if isinstance(saved, ts.Band) else saved
    if isinstance(fitted, ts.Path) or fitted.batch_shape:
        raise ValueError(f"{file} holds a path or a batch of fits; save one of its fits")
    if fitted.origin.coding is None:
        raise ValueError(f"{file} was fitted on a matrix, so it has no column names to look for")
    return fitted.origin.coding


def _predictions(saved: ts.Fit | ts.Band, table: pd.DataFrame) -> pd.DataFrame:
    fitted = saved.fit if isinstance(saved, ts.Band) else saved
    loss = fitted.origin.loss
    single = "probability" if loss.classifies else "prediction"
    names = [f"quantile {part.tau:g}" for part in loss.quantiles] or [single]
    columns = pd.DataFrame(fitted.predict(table).numpy(), table.index, names)
    if isinstance(saved, ts.Band):
        columns["lower"], columns["upper"] = (end.numpy() for end in saved.interval(table))
    return columns
