import numpy as np
import pytest
import torch

import torchstruct as ts

from cases import SCORES, over

DIRECTION = np.r_[3, -2, 2, 1, np.zeros(26)] / np.sqrt(18)
LINKS = {
    "linear": lambda a: 2 * a + 5,
    "falling": lambda a: -np.exp(a),
    "cubic": lambda a: a**3 + a,
    "logistic": lambda a: 10 / (1 + np.exp(-3 * a)),
    "turning": lambda a: 3 * np.sin(1.3 * a),
}


def sample(link, n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 30))
    mean = link(X @ DIRECTION)
    return X, mean + 0.1 * rng.standard_cauchy(n), mean


@over("link", LINKS)
def test_direction_and_link_are_recovered_under_cauchy_noise(link):
    X, y, _ = sample(link, 2000, 0)
    fit = ts.Model(ts.SIR(), ts.L1()).fit(X, y)
    assert float(fit.direction.norm()) == pytest.approx(1)
    assert abs(fit.direction.numpy() @ DIRECTION) > 0.995
    new, _, mean = sample(link, 2000, 1)
    assert np.abs(fit.predict(new).numpy() - mean).mean() < 0.1 * mean.std()


def test_the_link_turns_where_the_truth_does():
    X, y, _ = sample(LINKS["turning"], 2000, 0)
    fit = ts.Model(ts.SIR(), ts.L1()).fit(X, y)
    low, peak, beyond = fit.predict(np.outer([0, 1.2, 2.2], DIRECTION))
    assert peak > beyond + 1
    assert peak > low + 2


@pytest.mark.parametrize("kind", SCORES[:-1])
def test_robust_scores_see_only_the_order_of_y(kind):
    X, y, _ = sample(LINKS["cubic"], 300, 0)
    model = ts.Model(ts.SIR(kind), 0.02 * ts.L1())
    fit = model.fit(X, y)
    assert torch.equal(fit.coef, model.fit(X, np.arcsinh(y)).coef)
    assert fit.direction.numpy() @ DIRECTION > 0.95


def test_an_outlier_at_the_end_of_the_index_does_not_bend_the_link_to_it():
    X, y, _ = sample(LINKS["linear"], 100, 0)
    X[0], y[0] = 30 * DIRECTION, 1e12
    assert ts.Model(ts.SIR(), 0.01 * ts.L1()).fit(X, y).predict(X).max() < 200


def test_a_fit_with_no_coefficients_predicts_the_median():
    X, y, _ = sample(LINKS["cubic"], 101, 0)
    fit = ts.Model(ts.SIR(), 10 * ts.L1()).fit(X, y)
    assert not fit.direction.any()
    assert (fit.predict(X) == np.median(y)).all()


def test_a_rare_outcome_is_predicted_where_it_is_certain():
    X = np.random.default_rng(0).normal(size=(4000, 30))
    y = (X @ DIRECTION > 2.2) * 1.0
    fit = ts.Model(ts.SIR(), 0.001 * ts.L1()).fit(X, y)
    assert fit.predict(np.outer([0, 3], DIRECTION)).round().tolist() == [0, 1]
