import numpy as np
import pytest
import torch
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import torchstruct as ts

from cases import assert_close, main_losses, regression

X, Y = regression(80, 20)
Y += 3 * X[:, :3] @ [1, -1, 1]  # Clear enough for least squares too.


@main_losses
def test_the_curve_is_that_of_separate_fits_to_each_training_fold(loss):
    folds, scaled = np.arange(80) % 3, X * np.geomspace(0.1, 10, 20)
    model = ts.Model(loss, ts.L1(), standardize=True, tune=ts.CrossValidation(folds))
    fit, total = model.fit(scaled, Y), 0
    for fold in range(3):
        train, test = folds != fold, folds == fold
        path = model.path(scaled[train], Y[train], fit.cv_strengths)
        target = loss.prepare(torch.tensor(Y[train]))(torch.tensor(Y[test]))
        total += loss(path.linear_predictor(scaled[test]), target).sum(-1)
    assert_close(fit.cv_losses, total / 80)
    assert fit.strength == fit.cv_strengths[fit.cv_losses.argmin()]
    assert fit.cv_losses.argmin() < len(fit.cv_losses) - 1
    assert fit.coef[:3].all()


@main_losses
@pytest.mark.parametrize("norm", [ts.L1(), ts.GroupL2(np.arange(20) // 4)], ids=str)
def test_a_bare_constraint_gets_the_radius_of_the_best_fit(loss, norm):
    penalised, constrained = ts.Model(loss, norm).fit(X, Y), ts.Model(loss, None, norm).fit(X, Y)
    assert constrained.strength is None
    assert float(constrained.radius) == pytest.approx(float(norm(penalised.coef)))
    assert_close(constrained.coef, penalised.coef, 1e-3)


def test_the_seed_alone_decides_the_folds():
    def curve(tune):
        return ts.Model(ts.Squared(), 5 * ts.L1(), tune=tune).fit(X, Y).cv_losses[:10]

    assert torch.equal(curve("cv"), curve(ts.CrossValidation(seed=0)))
    assert not torch.equal(curve("cv"), curve(ts.CrossValidation(seed=1)))


def test_a_large_useless_column_does_not_end_the_search():
    stamps = np.random.default_rng(0).uniform(1.6e9, 1.7e9, 80)
    assert ts.Model(ts.Squared(), ts.L1()).fit(np.c_[X, stamps], Y).coef[:3].abs().min() > 0.3


@main_losses
def test_each_member_of_a_batch_is_tuned_alone(loss):
    ys, model = np.stack([Y, X[:, 5] + np.sin(np.arange(80))]), ts.Model(loss, ts.L1())
    fit = model.fit(X, ys)
    for member, y in enumerate(ys):
        assert_close(fit.coef[member], model.fit(X, y).coef)


@main_losses
def test_wide_data_finds_the_true_columns(loss):
    X, y = regression(150, 1500)
    fit = ts.Model(loss, ts.L1()).fit(X, y)
    assert set(fit.coef.abs().topk(3).indices.tolist()) == {0, 1, 2}


@pytest.mark.parametrize("splitter", [GroupKFold(4), TimeSeriesSplit(3)], ids=str)
def test_a_splitter_gives_the_curve_and_errors_of_its_folds(splitter):
    groups = np.arange(80) // 10 if isinstance(splitter, GroupKFold) else None
    model = ts.Model(ts.Squared(), ts.L1(), tune=ts.CrossValidation(splitter, groups=groups))
    fit, pairs = model.fit(X, Y), list(splitter.split(X, Y, groups))
    paths = [model.path(X[train], Y[train], fit.cv_strengths).predict(X) for train, _ in pairs]
    losses = (torch.stack(paths).numpy() - Y) ** 2 / 2
    means = np.stack([fold[:, test].mean(1) for fold, (_, test) in zip(losses, pairs, strict=True)])
    assert_close(fit.cv_losses, means.mean(0))
    assert_close(fit.cv_errors, means.std(0, ddof=1) / len(pairs) ** 0.5)
    listed = ts.Model(ts.Squared(), ts.L1(), tune=ts.CrossValidation(pairs)).fit(X, Y)
    assert listed.cv_losses.equal(fit.cv_losses)


@main_losses
def test_the_one_standard_error_rule(loss):
    fit = ts.Model(loss, ts.L1(), tune="cv1se").fit(X, Y)
    best = fit.cv_losses.argmin()
    within = fit.cv_losses <= fit.cv_losses[best] + fit.cv_errors[best]
    assert fit.strength == fit.cv_strengths[within].max() > fit.cv_strengths[best]


@pytest.mark.parametrize("loss", [ts.Check(), ts.Huber()], ids=str)
def test_an_outlier_does_not_widen_the_standard_error(loss):
    model = ts.Model(loss, ts.L1(), tune="cv1se")
    near, far = (model.fit(X, np.r_[size, Y[1:]]) for size in (1e3, 1e12))
    assert_close(far.coef, near.coef, 1e-5)
    assert far.coef[:3].all()


@pytest.mark.parametrize(
    ("message", "options"),
    {
        "rule must": {"rule": "best"},
        "needs a splitter": {"groups": np.arange(80)},
        "groups has 3": {"folds": GroupKFold(2), "groups": [0, 1, 2]},
        "must list rows": {"folds": [([0, 1], [80])]},
        "at least 2 folds": {"folds": [([0, 1], [2])], "rule": "1se"},
        "no fold has": {"folds": []},
    }.items(),
)
def test_bad_folds_are_refused(message, options):
    with pytest.raises(ValueError, match=message):
        ts.Model(ts.Squared(), ts.L1(), tune=ts.CrossValidation(**options)).fit(X, Y)
