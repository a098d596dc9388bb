"""Classification: probabilities, rare classes and separation."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import torchstruct as ts
from torchstruct.model.folds import fold_counts

from cases import assert_close, assert_optimal, regression

X, Y = regression(200, 6)
LOSS, CLASSES = ts.Logistic(), Y > 1


def test_probabilities_match_scikit_learn():
    peer = LogisticRegression(C=1 / (0.05 * 200), tol=1e-12, solver="newton-cholesky").fit(
        X, CLASSES
    )
    model = ts.Model(LOSS, 0.05 * ts.Ridge())
    fit = model.fit(X, CLASSES, tol=1e-12)
    assert_close(fit.predict(X), peer.predict_proba(X)[:, 1], 1e-5)
    assert_close(fit.linear_predictor(X), peer.decision_function(X), 1e-5)
    assert_close(model.path(X, CLASSES, [0.05], tol=1e-12).predict(X)[0], fit.predict(X), 1e-5)


def test_proportions_with_weights_are_counts():
    both = ts.Model(LOSS).fit(np.r_[X, X], np.r_[CLASSES, Y > 2], tol=1e-12)
    assert_close(
        ts.Model(LOSS).fit(X, (CLASSES + 1.0 * (Y > 2)) / 2, tol=1e-12).coef, both.coef, 1e-5
    )


@pytest.mark.parametrize("positives", [1, 2, 5])
def test_rare_positives(positives):
    y = Y.argsort().argsort() % 40 == 39
    y &= y.cumsum() <= positives
    assert_optimal(ts.Model(LOSS, 1e-3 * ts.L1()), X, y * 1.0)
    assert ts.Model(LOSS, ts.L1()).fit(X, y).cv_losses.isfinite().all()


def test_random_folds_share_out_each_class():
    classes = np.arange(100) < 5
    _, held = fold_counts(5, None, 0, classes, np.ones(100, dtype=bool), stratify=True)
    assert held[:, classes].sum(1).tolist() == [1] * 5
    assert held.sum(1).tolist() == [20] * 5


@pytest.mark.parametrize("value", [0, 1])
def test_one_class_gives_an_intercept_alone(value):
    for model in (
        ts.Model(LOSS),
        ts.Model(LOSS, ts.L1()),
        ts.Model(LOSS, 0.1 * ts.Nuclear((2, 3))),
    ):
        fit = model.fit(X, np.full(200, value))
        assert fit.converged and not fit.coef.any()
        assert (fit.predict(X) == value).all()


@pytest.mark.parametrize("norm", [ts.L1(), ts.Ridge(), ts.KSupport(2)], ids=str)
def test_separable_classes_converge_under_a_penalty_or_in_a_ball(norm):
    y = (X[:, 0] > X[:, 1]) * 1.0
    assert_optimal(ts.Model(LOSS, 1e-4 * norm), X, y)
    assert_optimal(ts.Model(LOSS, constraint=norm <= 20), X, y)


RARE = np.c_[X, np.arange(200) == CLASSES.argmax()]
SEPARATED = {
    "complete": lambda: ts.Model(LOSS).fit(X, X[:, 0] > X[:, 1]),
    "one row": lambda: ts.Model(LOSS).fit(RARE, CLASSES),
    "wide": lambda: ts.Model(LOSS).fit(regression(20, 50)[0], CLASSES[:20]),
    "free column": lambda: ts.Model(LOSS, 0.1 * ts.L1().on(slice(6))).fit(RARE, CLASSES),
    "level of a fused norm": lambda: ts.Model(LOSS, 0.1 * ts.Fused()).fit(X, X.sum(1) > 0),
    "cone": lambda: ts.Model(LOSS, constraint=ts.NonNegative()).fit(RARE, CLASSES),
    "path to 0": lambda: ts.Model(LOSS, ts.L1()).path(RARE, CLASSES, [0, 0.1]),
    "batch": lambda: ts.Model(LOSS).fit(X, np.stack([CLASSES, X[:, 0] > 0])),
}


@pytest.mark.parametrize("case", SEPARATED)
def test_separation_is_named(case):
    with pytest.raises(ValueError, match="separation"):
        SEPARATED[case]()


def test_what_only_resembles_separation_is_fitted():
    far = np.r_[X, 100 * X[:1]]
    assert_optimal(ts.Model(LOSS), far, np.r_[CLASSES, X[0, :3] @ [2, -1.5, 1] > 0] * 1.0)
    blocked = ts.Model(LOSS, constraint=ts.NonNegative())
    assert assert_optimal(blocked, RARE * np.r_[np.ones(6), -1], CLASSES * 1.0).coef[6] == 0
