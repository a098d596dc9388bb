"""Plots of predictions among the responses."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from torchstruct.model import Band, Fit
from torchstruct.model.data import as_rows
from torchstruct.numerics.tensors import to_host
from torchstruct.plots.parts import axes, by_quantile, legend_beside, quantile_labels, require_one


def band(band: Band, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The band for these rows in the order of their predictions, and any responses `y`."""
    require_one(band, Band)
    lower, upper = map(to_host, band.interval(X))
    middle = np.median(to_host(band.fit.predict(X)).reshape(len(lower), -1), axis=1)
    order = np.lexsort([upper, middle])[: np.isfinite(middle).sum()]
    y = None if y is None else _responses(band.fit, X, y)[order]
    ax, lower, upper, rank = axes(ax), lower[order], upper[order], np.arange(1, len(order) + 1)
    lines: list[Any] = [ax.fill_between(rank, lower, upper, step="mid", alpha=0.3, linewidth=0)]
    lines += ax.plot(rank, middle[order], zorder=3)
    labels = [f"{100 * band.coverage:g}% band", "prediction"]
    if y is not None:
        inside, outside = (lower <= y) & (y <= upper), (y < lower) | (upper < y)
        view = _view(np.r_[lower, upper], y)
        for rows, name, color in (inside, "inside", "0.4"), (outside, "outside", "C3"):
            lines.append(_draw_rows(ax, rank[rows], y[rows], view, color))
            labels.append(f"{rows.sum() / np.isfinite(y).sum():.1%} {name}")
    ax.set(xlabel="rows, in the order of their predictions", ylabel="response")
    return legend_beside(ax, lines, labels)


def link(fit: Fit, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """A single-index fit's link, over the rows `X` and `y` if they are given."""
    require_one(fit, Fit)
    if fit.link is None:
        raise ValueError(f"{fit.origin.model} has no link; fit SIR() or Check(link=True)")
    if (X is None) != (y is None):
        raise ValueError("to draw the rows, pass both X and y")
    y = None if y is None else _responses(fit, X, y)
    ax, knots, values = axes(ax), by_quantile(fit.link.knots), by_quantile(fit.link.values)
    lines = ax.plot(knots.T, values.T, zorder=3)
    if y is not None:
        # Each quantile has an index of its own.
        indices = to_host(fit.linear_predictor(X)).reshape(len(y), -1).T
        for index, line in zip(indices, lines, strict=True):
            _draw_rows(ax, index, y, _view(values, y), line.get_color() if lines[1:] else "0.5")
    ax.set(xlabel="index", ylabel="response")
    return legend_beside(ax, lines, quantile_labels(fit))


def _responses(fit: Fit, X: Any, y: Any) -> np.ndarray:
    """y, with NaN for the rows that the fit would drop."""
    X, y, weights = fit._observed(X, y, None)
    y = as_rows(y, "y", fit._matrix(X))
    return to_host(y if weights is None else y.where(weights > 0, np.nan))


def _view(curves: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Limits that hold the curves and most responses, so that an outlier cannot flatten them."""
    bulk = np.append(curves, np.nanquantile(y, [0.05, 0.95], method="nearest"))
    margin = np.ptp(bulk) or np.inf
    return bulk.min() - margin, bulk.max() + margin


def _draw_rows(
    ax: Axes, x: np.ndarray, y: np.ndarray, view: tuple[float, float], color: Any
) -> Any:
    """Dots, and triangles at the edge for the responses beyond the view."""
    shown = y.clip(*view)
    for rows, marker, size in (y > shown, "^", 5), (y < shown, "v", 5), (y == shown, ".", 3):
        (line,) = ax.plot(x[rows], shown[rows], marker, color=color, markersize=size, alpha=0.6)
    return line
