"""Selection frequencies, and the refit on the support."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import torchstruct as ts

from cases import LOSSES, assert_close, over, regression, suited

X, Y = regression(100, 150)
LASSO = ts.Model(ts.Squared(), 0.3 * ts.L1())


@over("loss", LOSSES)
def test_a_refit_is_the_unpenalised_fit_on_the_support(loss):
    y, weights = suited(loss, Y), np.random.default_rng(0).uniform(0.5, 2, 100)
    fit = ts.Model(loss, ts.L1(), tune="pivotal").fit(X[:, :20], y, weights)
    refit, used = fit.refit(X[:, :20], y, weights), (fit.coef != 0).numpy()
    assert used.any() and not refit.coef[~used].any() and refit.converged
    assert refit.strength is None and (refit.link is None) == (fit.link is None)
    if not isinstance(loss, ts.TruncatedSquared):  # It measures rows by all their columns.
        expected = ts.Model(loss).fit(X[:, :20][:, used], y, weights)
        assert_close(refit.coef[used], expected.coef, 1e-3)
        assert_close(refit.objective, expected.objective, 1e-6)


@pytest.mark.parametrize("link", [False, True])
def test_each_member_and_quantile_is_refitted_on_its_own_support(link):
    ys, model = np.stack([Y, Y[::-1]]), ts.Model(ts.Check([0.3, 0.6], link), 0.13 * ts.L1())
    refit = model.fit(X, ys).refit(X, ys)
    for index, y in enumerate(ys):
        alone = model.fit(X, y).quantile(1).refit(X, y)
        assert_close(refit.quantile(1).predict(X)[index], alone.predict(X))


def test_a_factor_is_chosen_and_refitted_whole():
    frame = pd.DataFrame(X[:, :10]).assign(town=list("abcd") * 25, noise=list("uvwxy") * 20)
    y, model = Y + 4 * (frame.town == "a"), ts.Model(ts.Squared(), 0.5 * ts.L1(), standardize=True)
    refit = model.fit(frame, y).refit(frame, y)
    kept = frame[[*refit.coef[:10].nonzero()[:, 0].tolist(), "town"]]
    assert_close(refit.predict(frame), ts.Model(ts.Squared()).fit(kept, y).predict(kept))
    shares = model.selection_frequencies(frame, y, draws=10)
    assert shares[10:13].min() > 0.8 and shares[13:].max() < 0.5


def test_an_empty_support_leaves_the_intercept():
    refit = ts.Model(ts.Squared(), 100 * ts.L1()).fit(X, Y).refit(scipy.sparse.csr_array(X), Y)
    assert not refit.coef.any()
    assert_close(refit.intercept, Y.mean())


@pytest.mark.filterwarnings("ignore:the columns of X are clearly correlated")
@pytest.mark.parametrize(
    ("message", "model"),
    {
        "leaves no column out": ts.Model(ts.Squared(), 0.1 * ts.Ridge()),
        "pass through every row": ts.Model(ts.Squared(), 1e-5 * ts.L1()),
        "has no refit": ts.Model(ts.SIRLinear(), constraint=ts.Sparse(3)),
    }.items(),
)
def test_a_refit_needs_a_small_support(message, model):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y).refit(X, Y)


def test_a_refit_has_no_intervals():
    with pytest.raises(ValueError, match="hides that they were chosen"):
        LASSO.fit(X, Y).refit(X, Y).confidence_intervals(X, Y)


@pytest.mark.parametrize(
    "model",
    [
        LASSO,
        ts.Model(ts.Check(), ts.L1()),
        ts.Model(ts.Huber(), constraint=ts.L1(), tune="cv1se", standardize=True),
        ts.Model(ts.SIR(), ts.L1(), tune="cv1se"),
    ],
    ids=str,
)
def test_the_true_columns_are_chosen_most_often(model):
    shares = model.selection_frequencies(X, Y, draws=30)
    assert shares[:2].min() > max(shares[3:].max(), 0.8) and shares[3:].mean() < 0.1


@pytest.mark.parametrize(("tune", "factor"), [(None, 1), ("cv", 2)])
def test_the_frequencies_are_those_of_separate_fits(tune, factor):
    model = ts.Model(ts.Squared(), 0.2 * ts.L1(), tune=tune, standardize=True)
    same = ts.Model(ts.Squared(), factor * model.fit(X, Y).strength * ts.L1(), standardize=True)
    drawn = np.random.default_rng(3).multivariate_hypergeometric([1] * 100, 25, 8) > 0
    expected = np.mean([same.fit(X[rows], Y[rows]).coef != 0 for rows in drawn], 0)
    with torch.device("meta"):  # Also catches a tensor that is made on the wrong device.
        assert_close(model.selection_frequencies(X, Y, draws=8, fraction=0.25, seed=3), expected)


def test_rows_of_no_weight_are_never_drawn():
    weights = np.r_[np.ones(80), np.zeros(20)]
    expected = LASSO.selection_frequencies(scipy.sparse.csr_array(X[:80]), Y[:80], draws=10)
    assert_close(LASSO.selection_frequencies(X, Y, weights, draws=10), expected)


def test_groups_batches_and_quantiles():
    model = ts.Model(ts.Check([0.4, 0.6]), 0.2 * ts.GroupL2(np.arange(20) // 2))
    shares = model.selection_frequencies(X[:, :20], np.stack([Y, Y[::-1], Y]), draws=4)
    assert shares.shape == (3, 2, 20) and shares[..., ::2].equal(shares[..., 1::2])
    assert shares[0].equal(shares[2]) and shares[0, :, 0].min() > shares[1, :, 0].max()


@pytest.mark.parametrize(
    ("message", "model", "options"),
    [
        ("draws must be", LASSO, {"draws": 0}),
        ("seed must be", LASSO, {"seed": None}),
        ("fraction must lie", LASSO, {"fraction": 1}),
        ("takes 1 of 100 rows", LASSO, {"fraction": 0.01}),
        ("chooses no columns", ts.Model(ts.Squared()), {}),
    ],
)
def test_bad_arguments_are_refused(message, model, options):
    with pytest.raises(ValueError, match=message):
        model.selection_frequencies(X, Y, **options)


@pytest.mark.gpu
def test_on_a_gpu():
    device = torch.tensor(X).cuda()
    shares, refit = LASSO.selection_frequencies(device, Y), LASSO.fit(device, Y).refit(device, Y)
    assert shares.is_cuda and refit.coef.is_cuda
    assert_close(shares.cpu(), LASSO.selection_frequencies(X, Y), 0.011)
    assert_close(refit.coef.cpu(), LASSO.fit(X, Y).refit(X, Y).coef, 1e-6)
