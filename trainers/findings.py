"""The key numbers of a replicated study: where a curve turns, its slope, and what is best."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import stats

from trainers.curves import Where, groups, select

_RESAMPLES = 1000

#: A number for each of some curves (curves, points), given the points' positions.
Reading = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class Finding:
    """A table about the mean of `y` at each `x`, with rows for each combination of `by`.

    `report` is one of
    - "transition": the x at which the mean first crosses 0.1, 0.5 and 0.9;
    - "slope": the slope of its logarithm against that of x;
    - "ends": the mean at the least and greatest x, and the ratio of the last to the first;
    - "ratios": the mean at the first x to appear, over that at each other x and over their least;
    - "ranking": the x with the least mean, and those tied with it in a paired t test at 5%.
    """

    report: Literal["transition", "slope", "ends", "ratios", "ranking"]
    x: str
    y: str
    by: list[str] = field(default_factory=list)
    where: Where = field(default_factory=dict)

    def table(self, results: pd.DataFrame) -> pd.DataFrame:
        results = select(results, [self.x, self.y, *self.by], self.where)
        rows = []
        for key, group in groups(results, self.by):
            curves = group.pivot_table(self.y, index="repeat", columns=self.x).astype(float)
            if self.report == "ranking":
                rows.append(key | _ranking(curves))
            elif self.report == "ratios":
                rows += [key | row for row in _ratios(curves[group[self.x].unique()])]
            else:
                readings = _READINGS[self.report].items()
                rows += [key | {"quantity": name} | _read(how, curves) for name, how in readings]
        return pd.DataFrame(rows)


def _read(reading: Reading, curves: pd.DataFrame) -> dict[str, float]:
    """A reading of the mean curve, with a 95% interval from resampling whole repeats."""
    x, count = curves.columns.to_numpy(), len(curves)
    picks = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    means = np.vstack([np.ones(count), picks]) @ curves.to_numpy() / count
    with np.errstate(all="ignore"):  # What does not exist, such as the logarithm of 0, is NaN.
        values = reading(x, means)
    low, high = np.quantile(values[1:], [0.025, 0.975], method="inverted_cdf")
    return {"value": values[0], "low": low, "high": high}


def _crossing(level: float) -> Reading:
    """Where a curve first passes `level`, by interpolation. It is infinite if it never does."""

    def reading(x: np.ndarray, means: np.ndarray) -> np.ndarray:
        passed = (means >= level) != (means[:, :1] >= level)
        after, each = passed.argmax(1), np.arange(len(means))
        start, end = means[each, after - 1], means[each, after]
        places = x[after - 1] + (x[after] - x[after - 1]) * (level - start) / (end - start)
        # A rising curve that starts above the level has crossed it before the first point.
        early = (means[:, 0] >= level) & (means[0, -1] >= means[0, 0])
        return np.where(passed.any(1), places, np.where(early, -np.inf, np.inf))

    return reading


def _slope(x: np.ndarray, means: np.ndarray) -> np.ndarray:
    centred = np.log(x) - np.log(x).mean()
    return np.log(means) @ centred / (centred @ centred)


_READINGS: dict[str, dict[str, Reading]] = {
    "transition": {f"{level:.0%} point": _crossing(level) for level in (0.1, 0.5, 0.9)},
    "slope": {"slope": _slope},
    "ends": {
        "first": lambda _, means: means[:, 0],
        "last": lambda _, means: means[:, -1],
        "ratio": lambda _, means: means[:, -1] / means[:, 0],
    },
}


def _ratios(curves: pd.DataFrame) -> list[dict[str, Any]]:
    first, *others = curves.columns
    rivals = {other: [other] for other in others}
    if len(others) > 1:
        rivals["the least of those"] = others
    return [
        {"quantity": f"{first} / {name}"} | _read(_over_least, curves[[first, *columns]])
        for name, columns in rivals.items()
    ]


def _over_least(_: np.ndarray, means: np.ndarray) -> np.ndarray:
    return means[:, 0] / means[:, 1:].min(1)


def _ranking(scores: pd.DataFrame) -> dict[str, Any]:
    means = scores.mean().sort_values(kind="stable")
    best, *others = means.index
    excess = scores[others].sub(scores[best], axis=0)
    worse = excess.mean() > stats.t.ppf(0.975, len(scores) - 1) * excess.sem()
    tied = "; ".join(str(name) for name in others if not worse[name])
    return {"best": best, "tied": tied} | scores.mean().to_dict()
