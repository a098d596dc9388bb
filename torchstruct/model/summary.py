"""The text of `print(fit)` and `print(path)`."""

from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    from torchstruct.model.results import Fit, Path

_LISTED = 10


def describe_fit(fit: "Fit") -> str:
    """The model, its certificate, and its largest coefficients."""
    lines = {"data": _data(fit)}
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
    largest = coef.abs().amax(0).topk(min(count, _LISTED)).indices.tolist()
    names = [f"x{j}" if fit.origin.names is None else str(fit.origin.names[j]) for j in largest]
    title = "Coefficients" if count <= _LISTED else f"Largest {_LISTED} coefficients"
    rows = [
        (name, [f"{x: .6g}" for x in coef[:, j].tolist()])
        for name, j in zip(names, largest, strict=True)
    ]
    if quantiles := fit.origin.loss.quantiles:
        rows.insert(0, ("", [f" tau={loss.tau:g}" for loss in quantiles]))
    values = [(name, "".join(f"{cell:14}" for cell in cells).rstrip()) for name, cells in rows]
    return f"{text}\n{_table(title, values)}"


def describe_path(path: "Path") -> str:
    """The model, and the range of its levels and certificates."""
    lines = {"data": _data(path)}
    levels = {"strengths": path.strengths, "radii": path.radii}
    lines |= {name: f"{len(path)}, {_span(x)}" for name, x in levels.items() if x is not None}
    return _table(f"Path of {path.origin.model}", list((lines | _certificate(path)).items()))


def _data(result: "Fit | Path") -> str:
    batch = f", in a batch of shape {tuple(result.batch_shape)}" if result.batch_shape else ""
    return f"{result.origin.rows} rows, {result.coef.shape[-1]} columns{batch}"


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


def _table(title: str, lines: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in lines)
    return "\n".join([title, *(f"  {name:{width}}  {text}" for name, text in lines)])
