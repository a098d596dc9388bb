"""Plots of the coefficients, and of the strength that decides them."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes

from torchstruct.design import design_of
from torchstruct.model import Fit, Path
from torchstruct.model.data import Data
from torchstruct.numerics.tensors import as_tensor, to_host
from torchstruct.plots.parts import (
    AS_TEXT,
    axes,
    by_quantile,
    legend_beside,
    quantile_labels,
    require_one,
)

_LONGEST_NAME = 32


def path(path: Path, *, X: Any = None, labelled: int = 8, ax: Axes | None = None) -> Axes:
    """Each coefficient along the path. The first `labelled` to enter are named in the legend.

    With `X`, each is multiplied by its column's standard deviation, so that units do not matter.
    """
    require_one(path, Path)
    scales, title = _scales(path, X)
    radii = path.radii is not None and (path.strengths is None or bool(path.radii.diff().any()))
    ax, levels = axes(ax), by_quantile(path.radii if radii else path.strengths)
    coef = (to_host(path.coef) * scales).reshape(len(path), -1)
    # Each quantile has levels of its own.
    levels = levels.reshape(len(path), -1)
    order = (levels[:, 0] if radii else -levels[:, 0]).argsort()
    used = np.flatnonzero(coef.any(0))
    levels, coef = levels[order][:, used // len(scales)], coef[order][:, used]
    ranked = np.lexsort([-abs(coef).max(0), (coef != 0).argmax(0)])
    named, others = ranked[:labelled], ranked[labelled:]
    ax.plot(levels[:, others], coef[:, others], color="0.8", linewidth=0.7)
    lines = ax.plot(levels[:, named], coef[:, named])
    ax.set(xlabel="radius" if radii else "strength", ylabel=title)
    if not radii:
        ax.set(xscale="log" if levels.all() else "linear")
        ax.xaxis.set_inverted(True)
    taus, names = quantile_labels(path), _names(path)
    labels = [f"{name}, {tau}" if tau else name for tau in taus for name in names]
    return legend_beside(ax, lines, [labels[j] for j in used[named]])


def cross_validation(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The held-out loss within one standard error, and a dashed line at a chosen strength."""
    require_one(fit, Fit)
    if fit.cv_strengths is None:
        raise ValueError(f'{fit.origin.model} was not cross-validated; fit it with tune="cv"')
    ax, lines = axes(ax), []
    curves = map(by_quantile, (fit.cv_strengths, fit.cv_losses, fit.cv_errors))
    for index, (strengths, losses, errors) in enumerate(zip(*curves, strict=True)):
        lines += ax.plot(strengths, losses)
        color = lines[-1].get_color()
        ax.fill_between(strengths, losses - errors, losses + errors, color=color, alpha=0.2, lw=0)
        # Where a radius was tuned, the fit does not hold the strength that gave it.
        if fit.strength is not None and (best := fit.strength.flatten()[index].item()) in strengths:
            ax.axvline(best, color=color, linestyle="--", linewidth=1)
    ax.set(xlabel="strength", ylabel="held-out loss", xscale="log")
    ax.xaxis.set_inverted(True)
    return legend_beside(ax, lines, quantile_labels(fit))


def coefficients(
    fit: Fit, intervals: Any = None, *, X: Any = None, most: int = 20, ax: Axes | None = None
) -> Axes:
    """The `most` largest coefficients that are not 0, scaled by `X` as in `path`.

    With `intervals` from `fit.confidence_intervals`, those whose intervals exclude 0 come first.
    """
    require_one(fit, Fit)
    scales, title = _scales(fit, X)
    coef = by_quantile(fit.coef) * scales
    ends = np.zeros((*coef.shape, 2)) if intervals is None else _ends(intervals, fit, scales)
    clear = ((ends[..., 0] > 0) | (ends[..., 1] < 0)).any(0)
    shown = np.lexsort([-abs(coef).max(0), ~clear])
    shown = shown[(coef.any(0) | clear)[shown]][:most]
    ax, lines, names = axes(ax), [], _names(fit)
    for index in range(len(coef)):
        places = np.arange(len(shown)) + 0.7 * ((index + 0.5) / len(coef) - 0.5)
        lines += ax.plot(coef[index, shown], places, "o", markersize=4)
        if intervals is not None:
            _draw_intervals(ax, ends[index, shown], places, lines[-1].get_color())
    ax.axvline(0, color="0.65", linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(shown)), [names[j] for j in shown], **AS_TEXT)
    ax.set(xlabel=title, ylim=(max(len(shown), 1) - 0.5, -0.5))
    return legend_beside(ax, lines, quantile_labels(fit))


def _scales(result: Fit | Path, X: Any) -> tuple[np.ndarray, str]:
    """What each coefficient is multiplied by, and the name of the product."""
    if X is None:
        return np.ones(result.coef.shape[-1]), "coefficient"
    matrix, incomplete = result._coded(X)
    kept = None if incomplete is None else ~incomplete
    data = Data.of(matrix, np.zeros(matrix.shape[-2]), kept, {}).detach()
    usable = torch.ones(matrix.shape[-1], dtype=torch.bool, device=matrix.device)
    shares = data.weights / data.weights.sum()
    design, _, _ = design_of(data.X, shares, intercept=True, standardize=False, usable=usable)
    return to_host(design.sizes[0, 0, :-1]), "coefficient × the column's standard deviation"


def _names(result: Fit | Path) -> list[str]:
    """The columns' names. A long one is cut in the middle, since a factor's level comes last."""
    half, names = _LONGEST_NAME // 2, result.named_coef().index
    return [f"{x[:half]}…{x[1 - half :]}" if len(x) > _LONGEST_NAME else x for x in names]


def _ends(intervals: Any, fit: Fit, scales: np.ndarray) -> np.ndarray:
    ends, shape = as_tensor(intervals, "intervals"), (*fit.coef.shape, 2)
    if ends.shape != shape:
        raise ValueError(f"intervals must have the shape {shape}, but have {tuple(ends.shape)}")
    return to_host(ends).reshape(-1, *shape[-2:]) * np.where(scales > 0, scales, 1)[:, None]


def _draw_intervals(ax: Axes, ends: np.ndarray, places: np.ndarray, color: Any) -> None:
    finite = np.isfinite(ends).all(-1)
    ax.hlines(places[finite], *ends[finite].T, color=color, linewidth=1.2)
    for place in places[~finite]:
        ax.axhline(place, color=color, linewidth=1, linestyle=":")
