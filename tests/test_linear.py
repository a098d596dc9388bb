"""`SIRLinear` and its closed-form estimators."""

from itertools import combinations, pairwise

import numpy as np
import pytest
import torch

import torchstruct as ts

from cases import NORMS, PENALTIES, assert_close, assert_optimal, every_norm, over, targets

LOSS = ts.SIRLinear()
both_shapes = pytest.mark.parametrize("shape", [(60, 12), (25, 40)], ids=["tall", "wide"])


def isotropic(n=60, p=12, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, np.exp(X[:, :3].sum(1) + 0.3 * rng.normal(size=n))


def moments(X, y):
    return X.T @ targets(ts.Model(LOSS), X, y) / len(y)


def unit(v):
    return v / np.linalg.norm(v)


@over("make_norm", PENALTIES, [*NORMS, "ridge", "elastic net", "non-negative l1", "fused + ridge"])
@both_shapes
def test_any_ball(make_norm, shape):
    assert_optimal(ts.Model(LOSS, constraint=make_norm(shape[1]) <= 2.0), *isotropic(*shape))


@over("make_norm", PENALTIES)
@both_shapes
def test_any_penalty_in_the_euclidean_ball(make_norm, shape):
    assert_optimal(ts.Model(LOSS, 0.02 * make_norm(shape[1]), ts.L2() <= 2), *isotropic(*shape))


@every_norm
def test_other_ways_to_bound_it(make_norm):
    norm = 0.02 * make_norm(12)
    assert_optimal(ts.Model(LOSS, norm + 0.5 * ts.Ridge()), *isotropic())
    assert_optimal(ts.Model(LOSS, norm, ts.KSupport(4) <= 1), *isotropic())


def test_the_sparse_estimator_keeps_the_largest_moments():
    X, y = isotropic()
    eta = moments(X, y)
    expected = unit(eta * (np.abs(eta) >= np.sort(np.abs(eta))[-3]))
    fit = ts.Model(LOSS, constraint=ts.Sparse(3)).fit(X, y)
    assert_close(fit.coef, expected, 1e-14)
    assert (fit.intercept, fit.radius, fit.converged) == (0, 1, True)
    assert_close(ts.Model(LOSS, constraint=ts.KSupport(3)).fit(X, y).coef, expected, 1e-7)


def test_the_passive_estimator_normalises_the_prox():
    X, y = isotropic()
    eta, model = moments(X, y), ts.Model(LOSS, ts.L1(), ts.L2() <= 1)
    path = model.path(X, y, [0.1, 1.0001 * np.abs(eta).max()])
    assert_close(path.coef[0], unit(eta - eta.clip(-0.1, 0.1)), 1e-14)
    assert not path.coef[1].any()
    assert not model.path(X, y).coef[0].any()


@pytest.mark.parametrize("jumps", [0, 1, 2, 4, 8, 20])
@pytest.mark.parametrize("seed", range(4))
def test_the_fused_sparse_estimator_matches_brute_force(jumps, seed):
    X, y = isotropic(80, 9, seed)
    eta = moments(X, y)
    fits = (
        np.concatenate([np.full(b - a, eta[a:b].mean()) for a, b in pairwise([0, *cuts, 9])])
        for cuts in combinations(range(1, 9), min(jumps, 8))
    )
    fit = ts.Model(LOSS, constraint=ts.FusedSparse(jumps)).fit(X, y)
    assert_close(fit.coef, unit(max(fits, key=np.linalg.norm)))


@pytest.mark.parametrize("kind", ["noise", "ties", "trend"])
def test_pruning_loses_no_segmentation(kind):
    v = np.random.default_rng(0).normal(size=150)
    v = {"noise": v, "ties": v.round(), "trend": np.arange(150.0) ** 2}[kind]
    sums, places = np.r_[0, v.cumsum()], np.arange(151)
    lengths = places - places[:, None]
    gains = np.where(lengths > 0, (sums - sums[:, None]) ** 2 / lengths.clip(1), -np.inf)
    best = gains[0]
    for _ in range(7):
        best = np.maximum(best, (best[:, None] + gains).max(0))
    assert float(ts.FusedSparse(7).dual(torch.tensor(v))) == pytest.approx(
        best[-1] ** 0.5, rel=1e-12
    )


def test_one_bit_measurements_with_a_tuned_strength_in_a_batch():
    X, _ = isotropic(2000, 100)
    signs = np.sign([X[:, 0] - X[:, 1], X[:, 5]])
    fit = ts.Model(ts.SIRLinear("response"), ts.L1(), ts.L2() <= 1).fit(X, signs)
    assert fit.coef[0, 0] > 0.65 and fit.coef[0, 1] < -0.65 and fit.coef[1, 5] > 0.99
    assert (fit.predict(X).sign().numpy() == signs).mean() > 0.95


@pytest.mark.parametrize(
    "terms",
    [
        {},
        {"penalty": 0.1 * ts.L1()},
        {"constraint": ts.Fused() <= 1},
        {"constraint": ts.NonNegative()},
        {"constraint": ts.L2().on(slice(1, None)) <= 1},
        {"penalty": 0 * ts.Ridge()},
    ],
    ids=str,
)
def test_an_unbounded_problem_is_refused(terms):
    with pytest.raises(ValueError, match="no minimum unless every coefficient is bounded"):
        ts.Model(LOSS, **terms).fit(*isotropic())


@pytest.mark.parametrize("penalty", [ts.L1(), ts.L1() + ts.Ridge()], ids=str)
def test_a_strength_is_tuned_only_within_a_ball(penalty):
    with pytest.raises(ValueError, match="add a ball"):
        ts.Model(LOSS, penalty).fit(*isotropic())


def test_columns_that_are_not_isotropic_get_a_warning():
    (X, y), model = isotropic(400, 50), ts.Model(LOSS, constraint=ts.Sparse(3))
    with pytest.warns(UserWarning, match="clearly correlated.*use SIR") as caught:
        model.fit(X + np.roll(X, 1, 1) + np.roll(X, 2, 1), y)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="differ in variance"):
        model.fit(X * np.geomspace(1, 100, 50), y)
