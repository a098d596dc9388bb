"""Summarise replicated results as curves with bands, and draw them in panels."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from scipy import stats

#: Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#56B4E9")
_MARKERS = "os^vDPX"
_DASHES = ("-", "--", ":", "-.")

Statistic = Literal["mean", "median", "share", "spread"]
#: The values to keep in each of some columns.
Where = dict[str, list[int | float | str]]


@dataclass
class Curves:
    """A figure of the column `y` against `x`, summarised over the repeats.

    Each value of `lines` has a colour, each of `dashes` a line style, and each of `panels` a
    panel. `where` keeps the rows with the listed values, and `labels` renames columns.
    A "share" is the mean of a column of 0 and 1. A "spread" is a mean whose band is one standard
    deviation of the repeats; other bands are 95% confidence intervals. `guide` adds a line along
    which y is proportional to that power of x.
    """

    x: str
    y: str
    lines: str | None = None
    dashes: str | None = None
    panels: list[str] = field(default_factory=list)
    columns: int = 3
    where: Where = field(default_factory=dict)
    statistic: Statistic = "mean"
    log: Literal["", "x", "y", "xy"] = ""
    labels: dict[str, str] = field(default_factory=dict)
    title: str = ""
    guide: float | None = None

    @property
    def series(self) -> list[str]:
        """The columns that tell one curve from another."""
        return [*self.panels, *(key for key in (self.lines, self.dashes) if key)]

    def summarise(self, results: pd.DataFrame) -> pd.DataFrame:
        """One row for each point of each curve, with `value`, `low` and `high`."""
        results = select(results, [self.x, self.y, *self.series], self.where)
        points = [
            key | _band(rows[self.y].dropna().to_numpy(float), self.statistic)
            for key, rows in groups(results, [*self.series, self.x])
        ]
        return pd.DataFrame(points)

    def draw(self, points: pd.DataFrame) -> Figure:
        """The figure of what `summarise` returned."""
        panels = groups(points, self.panels)
        figure, grid = panel_grid(len(panels), self.columns, sharey=True)
        for axes, (key, rows) in zip(grid, panels, strict=True):
            self.draw_on(axes, rows, points)
            axes.set_title(self._describe(key), fontsize="medium")
        if self.title:
            figure.suptitle(self.title)
        band = "± one standard deviation" if self.statistic == "spread" else "95% intervals"
        add_legend(figure, grid, f"Bands: {band}")
        return figure

    def draw_on(self, axes: Axes, rows: pd.DataFrame, points: pd.DataFrame) -> None:
        """Draw `rows`, in the styles that their curves have among all the `points`."""
        if "y" in self.log:  # A band that nears 0 would squeeze the curves into a corner.
            rows = rows.assign(low=rows.low.clip(lower=points.value.min() / 2))
        for key, curve in groups(rows, self.series[len(self.panels) :]):
            line, dash = (_position(points, key, name) for name in (self.lines, self.dashes))
            curve, colour = curve.sort_values(self.x), COLOURS[line % len(COLOURS)]
            axes.fill_between(curve[self.x], curve.low, curve.high, color=colour, alpha=0.15, lw=0)
            axes.plot(
                curve[self.x],
                curve.value,
                color=colour,
                linestyle=_DASHES[dash % len(_DASHES)],
                linewidth=1.3,
                marker=_MARKERS[line % len(_MARKERS)],
                markersize=4.5,
                fillstyle="none",  # Where two curves coincide, both markers show.
                markevery=1 + len(curve) // 25,
                label=self._describe(key),
            )
        if self.guide is not None:
            x = np.geomspace(rows[self.x].min(), rows[self.x].max())
            height = 1.5 * (rows.value / rows[self.x] ** self.guide).median()
            axes.plot(x, height * x**self.guide, ":", color="0.4", label=f"slope {self.guide:g}")
        axes.set(xlabel=self.labels.get(self.x, self.x), ylabel=self.labels.get(self.y, self.y))
        axes.grid(alpha=0.25)
        for name in self.log:
            _use_log_scale(axes, name)

    def _describe(self, key: dict[str, Any]) -> str:
        return ", ".join(
            value if isinstance(value, str) else f"{self.labels.get(name, name)} = {value:g}"
            for name, value in key.items()
        )


def select(results: pd.DataFrame, columns: Sequence[str], where: Where) -> pd.DataFrame:
    """The rows that `where` keeps, once it is sure that they exist and have these columns."""
    if missing := {*columns, *where} - set(results):
        raise ValueError(f"the results have no column {sorted(missing)}, only {list(results)}")
    for key, values in where.items():
        results = results[results[key].isin(values)]
    if results.empty:
        raise ValueError(f"no result has {where}")
    return results


def groups(table: pd.DataFrame, keys: Sequence[str]) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """The rows of each combination of `keys`, in order of appearance. No keys give one group."""
    if not keys:
        return [({}, table)]
    grouped = table.groupby(list(keys), sort=False)
    return [(dict(zip(keys, values, strict=True)), rows) for values, rows in grouped]


def panel_grid(count: int, columns: int, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels, at most `columns` abreast."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(2 + 3.2 * columns, 1.6 + 2.8 * rows), dpi=100, layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def add_legend(figure: Figure, grid: Iterable[Axes], title: str | None = None) -> None:
    """One legend for all the panels, below them so that it covers nothing."""
    lines = itertools.chain.from_iterable(axes.get_legend_handles_labels()[0] for axes in grid)
    if named := {str(line.get_label()): line for line in lines}:
        fitting = int(figure.get_figwidth() / (0.7 + 0.075 * max(map(len, named))))
        rows = -(-len(named) // max(fitting, 1))
        columns = -(-len(named) // rows)
        figure.legend(named.values(), named, loc="outside lower center", ncols=columns, title=title)


def _position(points: pd.DataFrame, key: dict[str, Any], name: str | None) -> int:
    return list(points[name].unique()).index(key[name]) if name else 0


def _use_log_scale(axes: Axes, name: str) -> None:
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def _band(values: np.ndarray, statistic: Statistic) -> dict[str, float]:
    """Student's interval for a mean, Wilson's for a share, and order statistics for a median."""
    count = len(values)
    if count < 2:
        value = low = high = values[0] if count else np.nan
    elif statistic == "median":
        rank = max(int(stats.binom.ppf(0.025, count, 0.5)) - 1, 0)
        value, (low, high) = np.median(values), np.sort(values)[[rank, -1 - rank]]
    elif statistic == "spread":
        value, half = values.mean(), values.std(ddof=1)
        low, high = value - half, value + half
    elif statistic == "share":
        test = stats.binomtest(int(values.sum()), count)
        value, (low, high) = values.mean(), test.proportion_ci(method="wilson")
    else:
        value, half = values.mean(), stats.t.ppf(0.975, count - 1) * stats.sem(values)
        low, high = value - half, value + half
    return {"value": value, "low": low, "high": high}
