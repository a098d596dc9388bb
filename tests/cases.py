"""The registry of losses and norms that the tests run through, and shared data and checks."""

import numpy as np
import pytest
import torch

import torchstruct as ts
from torchstruct.design import ExplicitDesign

from reference import optimum

LOSSES = {
    "squared": ts.Squared(),
    "median": ts.Check(0.5),
    "upper": ts.Check(0.9),
    "sir": ts.SIR(),
}
SCORES = ["weighted", "unweighted", "rank", "eigen", "response"]


def _weights(count):
    return np.random.default_rng(count).uniform(0.5, 2, count)


def _uneven_groups(p):
    labels = np.random.default_rng(p).integers(0, max(1, p // 3), p)
    return ts.GroupL2(labels, _weights(len(set(labels))))


# Each entry makes a norm for p columns.
NORMS = {
    "l1": lambda p: ts.L1(),
    "weighted l1": lambda p: ts.L1(_weights(p)),
    "groups": _uneven_groups,
    "k-support": lambda p: ts.KSupport(3),
    "l1 + groups": lambda p: ts.L1() + 0.5 * _uneven_groups(p),
    "l1 + k-support": lambda p: 0.5 * ts.L1(_weights(p)) + ts.KSupport(3),
}


def over(name, registry, keys=None):
    keys = list(keys or registry)
    return pytest.mark.parametrize(name, [registry[key] for key in keys], ids=keys)


every_loss = over("loss", LOSSES)
every_norm = over("make_norm", NORMS)
main_losses = over("loss", LOSSES, ["squared", "median", "sir"])
main_norms = over("make_norm", NORMS, ["l1", "groups", "k-support"])
both_forms = pytest.mark.parametrize("form", ["penalty", "constraint"])


def regression(n=60, p=12, seed=0):
    """Correlated columns, three of which matter, and heavy-tailed noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    return X, 1 + X[:, :3] @ np.array([2.0, -1.5, 1.0])[:p] + rng.standard_t(2, n)


def compose(loss, norm, form, strength=0.05, radius=1.0, **options):
    if form == "penalty":
        return ts.Model(loss, penalty=strength * norm, **options)
    return ts.Model(loss, constraint=norm <= radius, **options)


def targets(model, X, y, weights=None):
    """y, or its scores for a single-index loss."""
    centred = torch.tensor(np.c_[X - np.average(X, 0, weights), np.zeros(len(X))])
    y = torch.tensor(y)[None]
    weights = None if weights is None else torch.tensor(weights)[None]
    return model.loss.prepare(
        y, weights, ExplicitDesign(centred[None], None, centred[None, :1], None)
    )(y)[0].numpy()


def assert_optimal(model, X, y, weights=None, **options):
    """Fit, and check the objective and the certificate against CVXPY."""
    fit = model.fit(X, y, weights, **options)
    best = optimum(model, X, targets(model, X, y, weights), weights)
    reached = float(model.objective(X, y, fit.coef, fit.intercept, weights))
    assert fit.converged
    assert float(fit.objective) == pytest.approx(reached, rel=1e-9, abs=1e-12)
    assert reached == pytest.approx(best, rel=1e-6, abs=1e-9)
    # CVXPY's own error is about 1e-9.
    assert reached - best <= (float(fit.gap) + 3e-9) * reached + 1e-11
    if model.constraint is not None and not model.standardize:
        assert model.constraint.norm(fit.coef) <= model.constraint.radius * (1 + 1e-12)
    return fit


def assert_close(actual, expected, tol=1e-9):
    """Equal to within `tol` of the largest entry."""
    actual, expected = (np.asarray(x, dtype=float) for x in (actual, expected))
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max())
