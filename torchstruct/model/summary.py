"""The text of `print(fit)` and `print(path)`, and the coefficients by name."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    import pandas as pd

    from torchstruct.model.results import Fit, Path, _Result

_LISTED = 10


def describe_fit(fit: "Fit", listed: int = _LISTED) -> str:
    """The model, its certificate, and its largest coefficients."""
    lines = _data(fit)
    levels = {"strength": fit.strength, "radius": fit.radius}
    lines |= {name: _span(level) for name, level in levels.items() if level is not None}
    if fit.origin.tuning is not None:
        lines["tuning"] = fit.origin.tuning
    lines |= _certificate(fit) | {"intercept": _span(fit.intercept)}
    text = _table(f"Fit of {fit.origin.model}", list(lines.items()))
    if fit.batch_shape or not fit.coef.any():
        return text
    coef = fit.coef.reshape(-1, fit.coef.shape[-1])
    count = int(coef.any(0).sum())
    largest = coef.abs().amax(0).topk(min(count, listed)).indices.sort().values.tolist()
    title = "Coefficients" if count <= listed else f"Largest {listed} coefficients"
    names, notes = _names(fit), _notes(fit)
    rows = [
        (names[j], [*(f"{x: .6g}" for x in coef[:, j].tolist()), notes.get(j, "")]) for j in largest
    ]
    if quantiles := fit.origin.loss.quantiles:
        rows.insert(0, ("", [f" tau={loss.tau:g}" for loss in quantiles]))
    values = [(name, "".join(f"{cell:14}" for cell in cells).rstrip()) for name, cells in rows]
    return f"{text}\n{_table(title, values)}"


def describe_path(path: "Path") -> str:
    """The model, and the range of its levels and certificates."""
    lines = _data(path)
    levels = {"strengths": path.strengths, "radii": path.radii}
    lines |= {name: f"{len(path)}, {_span(x)}" for name, x in levels.items() if x is not None}
    return _table(f"Path of {path.origin.model}", list((lines | _certificate(path)).items()))


def coef_table(result: "_Result") -> "pd.Series | pd.DataFrame":
    """One row for each coded column, and one column for each vector of coefficients."""
    import pandas as pd  # It takes long to load.

    coef, names = result.coef.numpy(force=True), pd.Index(_names(result))
    if coef.ndim == 1:
        return pd.Series(coef, names, name="coef")
    axes: list[Sequence[float]] = [range(length) for length in coef.shape[:-1]]
    if quantiles := result.origin.loss.quantiles:
        axes[-1] = [loss.tau for loss in quantiles]
    columns = pd.MultiIndex.from_product(axes) if len(axes) > 1 else axes[0]
    return pd.DataFrame(coef.reshape(-1, len(names)).T, names, columns)


def _names(result: "_Result") -> Sequence[str]:
    return result.origin.names or [f"x{j}" for j in range(result.coef.shape[-1])]


def _notes(fit: "Fit") -> dict[int, str]:
    """What the coefficients of levels and times are measured against."""
    if (coding := fit.origin.coding) is None:
        return {}
    notes = {j: f"against {f.levels[0]}" for j, f in coding.factors.items() if f.baseline}
    notes |= dict.fromkeys(coding.times, "per day")
    return {i: notes[j] for i, j in enumerate(coding.sources.tolist()) if j in notes}


def _data(result: "Fit | Path") -> dict[str, str]:
    batch = f", in a batch of shape {tuple(result.batch_shape)}" if result.batch_shape else ""
    origin = result.origin
    lines = {"data": f"{origin.rows - origin.dropped} rows, {result.coef.shape[-1]} columns{batch}"}
    if origin.dropped:
        lines["dropped"] = f"{origin.dropped} rows with missing values"
    if origin.coding is not None and origin.coding.classes:
        lines["predicts"] = "the chance of {1}, against {0}".format(*origin.coding.classes)
    return lines


def _certificate(result: "Fit | Path") -> dict[str, str]:
    missed, total = int((~result.converged).sum()), result.gap.numel()
    status = "converged" if missed == 0 else "NOT converged"
    status += f" in {missed} of {total}" if missed and total > 1 else ""
    measure = "gap" if result.origin.loss.certified else "stationarity"
    lines = {
        "objective": _span(result.objective),
        measure: f"{float(result.stationarity.max()):.1e}, {status} at tol={result.origin.tol:g}",
        "non-zeros": _span(result.coef.count_nonzero(-1)),
    }
    if result.interpolated is not None:
        lines["interpolated"] = f"{_span(result.interpolated)} rows"
    return lines


def _span(values: Tensor) -> str:
    low, high = values.min().item(), values.max().item()
    return f"{low:.6g}" if low == high else f"{low:.6g} to {high:.6g}"


def _printable(text: str) -> str:
    """A name or level can hold a line break or a terminal's control code."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)


def _table(title: str, lines: list[tuple[str, str]]) -> str:
    lines = [(_printable(name), _printable(text)) for name, text in lines]
    width = max(len(name) for name, _ in lines)
    return "\n".join([title, *(f"  {name:{width}}  {text}" for name, text in lines)])
