"""The plots hold the results' numbers, and the users' names as text."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import torchstruct as ts
from torchstruct import plots

from cases import assert_close, regression

X, Y = regression(100, 6)
NAMES = [r"$\nonsense^$", "_hidden", "50% & more", "d", "e", "f"]
FRAME = pd.DataFrame(X, columns=NAMES)
LASSO = ts.Model(ts.Squared(), ts.L1())
QUARTILES = ts.Model(ts.Check([0.25, 0.75]), ts.L1())


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_path_names_the_first_columns_to_enter(ax):
    path = LASSO.path(FRAME, Y)
    assert plots.path(path, X=FRAME, labelled=3, ax=ax) is ax
    assert set(legend(ax)) == set(NAMES[:3]) and len(ax.lines) == 6
    for line, name in zip(ax.lines[3:], legend(ax), strict=True):
        assert_close(line.get_xdata(), path.strengths)
        assert_close(line.get_ydata(), path.coef[:, NAMES.index(name)] * FRAME[name].std(ddof=0))
    ax.figure.savefig(io.BytesIO())  # It would fail on a name that is read as a formula.


def test_each_quantiles_path_has_its_own_radii(ax):
    path = ts.Model(QUARTILES.loss, constraint=ts.L1()).path(X[:, :1], Y)
    plots.path(path, ax=ax)
    line = ax.lines[legend(ax).index("x0, τ = 0.75")]
    assert ax.get_xlabel() == "radius"
    assert_close(line.get_xydata(), np.c_[path.radii[:, 1], path.coef[:, 1, 0]])


def test_the_cross_validation_curves_and_the_chosen_strengths(ax):
    fit = QUARTILES.fit(X, Y)
    *_, curve, chosen = plots.cross_validation(fit, ax=ax).lines
    np.testing.assert_equal(curve.get_xydata(), np.c_[fit.cv_strengths[1], fit.cv_losses[1]])
    assert chosen.get_xdata()[0] == fit.strength[1] and legend(ax) == ["τ = 0.25", "τ = 0.75"]


def test_coefficients_whose_intervals_exclude_zero_come_first(ax):
    fit = ts.Model(ts.Squared()).fit(FRAME, X @ [3, -2, 1, 0, 0.5, 0])
    ends = np.tile([-9.0, 9.0], (6, 1))
    ends[4], ends[0] = (1, 2), (-np.inf, np.inf)
    plots.coefficients(fit, ends, most=3, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["e", *NAMES[:2]]
    assert_close(ax.lines[0].get_xdata(), fit.coef[[4, 0, 1]])
    assert_close(ax.collections[0].get_segments(), [[[1, 0], [2, 0]], [[-9, 2], [9, 2]]])
    ax.figure.savefig(io.BytesIO())


def test_a_band_counts_its_rows_and_no_outlier_flattens_it(ax):
    band = QUARTILES.fit(X[:50], Y[:50]).calibrate(X[50:], Y[50:], coverage=0.5)
    y = np.r_[1e9, Y[1:]]
    lower, upper = (end.numpy() for end in band.interval(X))
    inside = np.mean((lower <= y) & (y <= upper))
    plots.band(band, X, y, ax=ax)
    assert legend(ax)[::2] == ["50% band", f"{inside:.1%} inside"] and ax.get_ylim()[1] < 100
    assert sum(len(line.get_xdata()) for line in ax.lines[1:]) == 100


def test_a_link_over_its_complete_rows(ax):
    frame = FRAME.assign(f=np.r_[np.nan, X[1:, 5]])
    fit = ts.Model(ts.SIR(), 0.05 * ts.L1(), missing="drop").fit(frame, Y)
    y = Y.clip(-5, 5)
    curve, *_, rows = plots.link(fit, frame, y, ax=ax).lines
    assert_close(curve.get_xydata(), np.c_[fit.link.knots, fit.link.values])
    assert_close(rows.get_xydata(), np.c_[fit.linear_predictor(frame), y][1:])


def test_an_empty_fit_on_new_axes():
    for ax in (
        plots.coefficients(ts.Model(ts.Squared(), 100 * ts.L1()).fit(X, Y)),
        plots.path(LASSO.path(X, Y, [100, 200])),
    ):
        assert not any(line.get_xdata()[0] for line in ax.lines if len(line.get_xdata()))
        pyplot.close(ax.figure)


PLAIN = ts.Model(ts.Squared())
BAD_CALLS = {
    "takes a Path, not a Fit": lambda: plots.path(PLAIN.fit(X, Y)),
    "takes a Band": lambda: plots.band(PLAIN.fit(X, Y), X),
    "a batch of shape": lambda: plots.coefficients(PLAIN.fit(X, np.stack([Y, Y]))),
    "was not cross-validated": lambda: plots.cross_validation(PLAIN.fit(X, Y)),
    "has no link": lambda: plots.link(PLAIN.fit(X, Y)),
    "both X and y": lambda: plots.link(ts.Model(ts.SIR()).fit(X, Y), X),
    "intervals must have": lambda: plots.coefficients(PLAIN.fit(X, Y), np.zeros((2, 6))),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_is_refused_before_a_figure_opens(message):
    figures = pyplot.get_fignums()
    with pytest.raises((TypeError, ValueError), match=message):
        BAD_CALLS[message]()
    assert pyplot.get_fignums() == figures
