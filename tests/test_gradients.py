"""Gradients through a fit, against finite differences."""

import numpy as np
import pytest
import scipy.sparse
import torch

import torchstruct as ts

from cases import (
    LOSSES,
    PENALTIES,
    assert_close,
    both_forms,
    compose,
    every_penalty,
    over,
    regression,
    suited,
)

X, Y = map(torch.tensor, regression(15, 20))
PRECISE = {"tol": 1e-11}


def number(value):
    return torch.tensor(value, dtype=torch.float64)


def assert_derivatives(fit, *inputs):
    """Compare a random functional of the fit, along a random direction in each input."""
    rng = np.random.default_rng(0)

    def outputs(*inputs):
        result = fit(*inputs)
        return torch.cat([x.flatten() for x in (result.coef, result.intercept, result.objective)])

    tracked = [x.clone().requires_grad_() for x in inputs]
    values = outputs(*tracked)
    weights = torch.tensor(rng.normal(size=len(values)))
    for i, gradient in enumerate(torch.autograd.grad(values, tracked, weights)):
        move = 1e-6 * inputs[i] * torch.tensor(rng.normal(size=inputs[i].shape))
        up, down = (outputs(*inputs[:i], inputs[i] + x, *inputs[i + 1 :]) for x in (move, -move))
        assert float((gradient * move).sum()) == pytest.approx(
            float(weights @ (up - down)) / 2, rel=2e-3
        )


@every_penalty
def test_every_penalty_with_more_columns_than_rows(make_norm):
    def fit(X, y, strength):
        return ts.Model(ts.Squared(), strength * make_norm(20)).fit(X, y, **PRECISE)

    assert_derivatives(fit, X, Y, number(0.1))


@over(
    "make_norm",
    PENALTIES,
    [
        "l1",
        "groups",
        "k-support",
        "slope",
        "nuclear",
        "fused",
        "overlapping",
        "own",
        "elastic net",
        "non-negative fused",
    ],
)
def test_balls_with_more_columns_than_rows(make_norm):
    def fit(X, y, radius):
        return ts.Model(ts.Squared(), None, make_norm(20) <= radius).fit(X, y, **PRECISE)

    assert_derivatives(fit, X, Y, number(0.3))


@over(
    "loss",
    LOSSES | {"response": ts.SIR("response")},
    ["huber", "logistic", "truncated", "own", "response"],
)
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"intercept": False}], ids=str)
def test_every_smooth_loss(loss, options):
    def fit(X, y, strength, weights):
        return ts.Model(loss, strength * ts.L1(), **options).fit(X, y, weights, **PRECISE)

    y = 0.1 + 0.8 * torch.tensor(suited(loss, Y.numpy())) if loss.classifies else Y
    assert_derivatives(fit, X, y, number(0.03), torch.linspace(0.5, 1.7, 15).double())


WEIGHTED = {
    "l1": (20, ts.L1),
    "groups": (5, lambda w: ts.GroupL2(np.arange(20) % 5, w)),
    "owl": (20, ts.OWL),
    "overlapping": (
        9,
        lambda w: ts.OverlappingGroups([range(j, j + 4) for j in range(0, 18, 2)], w),
    ),
    "factors": (2, lambda w: w[0] * ts.L1() + w[1] * ts.Ridge()),
    "split": (20, lambda w: ts.L1(w) + ts.Fused()),
    "on": (18, lambda w: ts.L1(w).on(slice(2, None))),
    "atoms": (500, lambda w: ts.Atomic((1e3 * w).sin().view(25, 20))),
}


@pytest.mark.parametrize("name", WEIGHTED)
@both_forms
def test_the_weights_of_a_norm(name, form):
    count, make = WEIGHTED[name]
    weights = torch.linspace(2, 0.5, count).double()
    if name == "atoms":
        weights, make = make(weights).atoms, ts.Atomic
    assert_derivatives(
        lambda w: compose(ts.Squared(), make(w), form, 0.1, 1.0).fit(X, Y, **PRECISE), weights
    )


def test_a_penalty_with_a_ball():
    def fit(y, strength, radius):
        return ts.Model(ts.Squared(), strength * ts.L1(), ts.L2() <= radius).fit(X, y, **PRECISE)

    assert_derivatives(fit, Y, number(0.1), number(0.5))


def test_a_batch_of_paths_in_any_order():
    def path(ys, strengths):
        return ts.Model(ts.Huber(), ts.L1()).path(X, ys, strengths, **PRECISE)

    assert_derivatives(path, torch.stack([Y, X[:, 7] - Y]), number([0.1, 0.4, 0.2]))


def test_a_sparse_x():
    sparse = scipy.sparse.csr_array((X * (X.abs() > 0.7)).numpy())
    assert_derivatives(
        lambda y, s: ts.Model(ts.Squared(), s * ts.L1()).fit(sparse, y), Y, number(0.1)
    )


def test_duplicate_columns_get_the_gradient_of_least_norm():
    y = Y.clone().requires_grad_()
    twice = ts.Model(ts.Squared()).fit(X[:, [0, 0, 1]], y).coef
    once = ts.Model(ts.Squared()).fit(X[:, :2], y).coef
    assert_close(*(torch.autograd.grad(value, y)[0] for value in (twice[0], once[0] / 2)))


def test_a_tuned_strength_is_a_constant():
    X, y = (torch.tensor(part, requires_grad=True) for part in regression())
    tuned = ts.Model(ts.Squared(), ts.L1()).fit(X, y)
    stated = ts.Model(ts.Squared(), tuned.strength * ts.L1()).fit(X, y)
    assert "CrossValidation(" in str(tuned)
    assert_close(*(torch.autograd.grad(fit.coef.sum(), y)[0] for fit in (tuned, stated)))


def test_parameters_are_learnt_in_place():
    strength, weights = torch.nn.Parameter(torch.tensor(0.1)), torch.nn.Parameter(torch.ones(20))
    model = ts.Model(ts.Squared(), 2 * (strength * ts.L1(weights)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    sizes = []
    for _ in range(3):
        optimizer.zero_grad()
        sizes.append(model.fit(X, Y).coef.abs().sum())
        sizes[-1].backward()
        optimizer.step()
    assert sizes[0] > sizes[1] > sizes[2]
    assert weights.max() > 1
    with torch.no_grad():
        assert not model.fit(X, Y).coef.requires_grad
        weights[3] = -1
    with pytest.raises(ValueError, match="must be non-negative"):
        model.fit(X, Y)
