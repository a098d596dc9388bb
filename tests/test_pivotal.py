import numpy as np
import pytest
import torch
from scipy import stats

import torchstruct as ts

from cases import (
    PENALTIES,
    assert_close,
    every_loss,
    main_losses,
    over,
    regression,
    suited,
)

X, Y = regression(120, 12)
Y += 3 * X[:, :3] @ [1, -1, 1]


def pivotal(loss, norm=None, **options):
    return ts.Model(loss, ts.L1() if norm is None else norm, tune="pivotal", **options)


@pytest.mark.parametrize("tau", [0.3, 0.5])
def test_the_strength_is_the_quantile_of_the_largest_gaussian_pull(tau):
    rng, (n, p) = np.random.default_rng(0), (2000, 100)
    rule = ts.Pivotal(quantile=0.8, factor=1.5, draws=1000)
    model = ts.Model(ts.Check(tau), ts.L1(), tune=rule, standardize=True)
    fit = model.fit(rng.normal(size=(n, p)), rng.standard_cauchy(n))
    largest = stats.halfnorm.ppf(0.8 ** (1 / p))
    assert fit.strength == pytest.approx(1.5 * largest * (tau * (1 - tau) / n) ** 0.5, rel=0.02)
    assert repr(rule) in str(fit)


@pytest.mark.parametrize("noise", [1e-3, 1.0])
def test_the_squared_loss_finds_the_noise_level_of_each_row(noise):
    rng, (n, p) = np.random.default_rng(1), (1500, 200)
    rows = rng.normal(size=(n, p))
    errors = noise * rng.normal(size=n) * np.abs(rows[:, 5])
    fit = pivotal(ts.Squared()).fit(rows, 3 * rows[:, :3].sum(1) + errors)
    signs = rng.choice([-1, 1], (2000, n))
    wanted = 1.1 * np.quantile(np.abs(signs * errors @ rows / n).max(1), 0.9)
    assert fit.strength == pytest.approx(wanted, rel=0.1)
    assert fit.coef.nonzero()[:, 0].tolist() == [0, 1, 2]


@every_loss
def test_noise_alone_gives_no_coefficients_as_often_as_promised(loss):
    y = suited(loss, np.random.default_rng(2).normal(size=(200, 120)))
    rule = ts.Pivotal(quantile=0.7, factor=1, draws=400)
    fits = ts.Model(loss, ts.L1(), tune=rule).fit(X, y)
    assert 0.58 <= (~fits.coef.any(-1)).double().mean() <= 0.82


@over("make_norm", PENALTIES, [name for name in PENALTIES if name != "ridge"])
def test_any_norm_gets_the_strength_that_just_silences_noise(make_norm):
    # With one draw, the strength is where that draw, as a response, loses its last coefficient.
    norm, flips = make_norm(12), np.random.default_rng([0, 0]).random(120, np.float32) < 0.5
    rule = ts.Pivotal(draws=1, factor=1)
    fit = ts.Model(ts.Check(), norm, tune=rule).fit(X, Y)
    assert fit.converged
    terms = [t for t in norm.summands() if t.column_weights(torch.ones(12).double()).any()]
    path = ts.Model(ts.Squared(), sum(terms)).path(
        X, 1.0 * flips, fit.strength * torch.tensor([1.03, 0.9])
    )
    above, below = sum(terms)(path.coef)
    assert above <= 1e-6 < below


@main_losses
def test_a_member_is_tuned_as_it_is_alone_and_a_radius_gives_the_same_fit(loss):
    ys = np.stack([Y, 100 * Y[::-1], X[:, 4] + 1e-3 * Y])
    fits, balls = pivotal(loss).fit(X, ys), ts.Model(loss, None, ts.L1(), tune="pivotal").fit(X, ys)
    for y, strength, coef in zip(ys, fits.strength, fits.coef, strict=True):
        alone = pivotal(loss).fit(X, y)
        assert_close(strength, alone.strength)
        assert_close(coef, alone.coef)
    assert_close(balls.radius, fits.coef.abs().sum(-1))


@over("loss", {"squared": ts.Squared(), "median": ts.Check(), "huber": ts.Huber()})
def test_the_fit_follows_the_scale_and_offset_of_the_data(loss):
    fit = pivotal(loss).fit(X, Y)
    assert fit.coef[:3].all()
    for scale in (1e-8, 1e8):
        assert_close(pivotal(loss).fit(X + 2000, scale * (Y + 1e4)).coef / scale, fit.coef, 1e-5)
    assert not pivotal(loss).fit(X, 0 * Y + 3).coef.any()


@over("loss", {"median": ts.Check(), "huber": ts.Huber(), "sir": ts.SIR()})
def test_the_size_of_an_outlier_makes_no_difference(loss):
    near, far = (pivotal(loss).fit(X, np.r_[size, Y[1:]]) for size in (1e3, 1e12))
    assert_close(far.coef, near.coef, 1e-5)


@main_losses
def test_weights_count_as_dropped_and_repeated_rows(loss):
    counts = np.random.default_rng(0).integers(0, 4, 120)
    model = ts.Model(loss, ts.L1(), tune="pivotal")
    repeated = model.fit(X.repeat(counts, 0), Y.repeat(counts))
    assert_close(model.fit(X, Y, counts).strength, repeated.strength, 1e-6)
    many, more = (model.fit(X, Y, counts * copies).strength for copies in (10**6, 10**8))
    assert many / more == pytest.approx(10, rel=0.1)


def test_a_small_factor_does_not_mistake_an_interpolation_for_no_noise():
    wide, rules = regression(20, 264), (ts.Pivotal(factor=factor) for factor in (0.5, 1))
    weak, usual = (ts.Model(ts.Squared(), ts.L1(), tune=rule).fit(*wide) for rule in rules)
    assert weak.strength == usual.strength / 2


def test_a_seminorm_on_uneven_columns_and_a_linear_loss_are_tuned():
    assert pivotal(ts.Squared(), ts.Fused()).fit(X * np.geomspace(1e-3, 1e3, 12), Y).converged
    rows = np.random.default_rng(0).normal(size=(400, 50))
    passive = pivotal(ts.SIRLinear(), constraint=ts.L2() <= 1).fit(rows, rows[:, :2].sum(1) > 0)
    assert passive.coef.nonzero()[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("message", "call"),
    {
        "no pivotal strength": lambda: pivotal(ts.Squared(), ts.Ridge()).fit(X, Y),
        "no finite dual": lambda: pivotal(
            ts.Check(), ts.Fused() + ts.Fused().on(slice(None, None, 2))
        ).fit(X, Y),
        "quantile must": lambda: ts.Pivotal(quantile=1),
        "factor must": lambda: ts.Pivotal(factor=0),
        "draws must": lambda: ts.Pivotal(draws=2.5),
    }.items(),
)
def test_what_has_no_pivotal_strength_is_refused(message, call):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.filterwarnings("error::torchstruct.InterpolationWarning")
class TestInterpolated:
    WIDE = regression(40, 100)

    @pytest.mark.parametrize("solver", [None, "admm"])
    @over("make_norm", PENALTIES, ["l1", "groups", "k-support", "fused"])
    def test_it_counts_the_rows_on_the_fit(self, make_norm, solver):
        model = ts.Model(ts.Check(0.7), 0.05 * make_norm(12))
        residuals = (model.fit(X, Y, tol=1e-11).linear_predictor(X) - torch.tensor(Y)).abs()
        assert model.fit(X, Y, solver=solver).interpolated == (residuals < 1e-6).sum() > 1

    def test_a_fit_through_nearly_all_rows_warns_and_a_path_does_not(self):
        with pytest.warns(ts.InterpolationWarning, match="the fit passes through 40 of 40 rows"):
            ts.Model(ts.Check(), 1e-3 * ts.L1()).fit(*self.WIDE)
        with pytest.warns(ts.InterpolationWarning, match="1 of 2 fits"):
            ts.Model(ts.Check(), torch.tensor([0.2, 1e-3]) * ts.L1()).fit(*self.WIDE)
        path = ts.Model(ts.Check(), ts.L1()).path(*self.WIDE)
        assert path.interpolated.tolist() == (path.coef.count_nonzero(-1) + 1).tolist()
        assert f"interpolated  {path.interpolated[9]} rows" in str(path[9])

    def test_ties_weights_and_other_losses(self):
        model, counts = ts.Model(ts.Check(), 0.05 * ts.L1()), np.arange(120) % 3
        assert model.fit(X, 0 * Y).interpolated == 120
        assert model.fit(X, 2 * X[:, 0]).interpolated == 120
        repeated = model.fit(X.repeat(counts, 0), Y.repeat(counts))
        assert model.fit(X, Y, counts).interpolated == repeated.interpolated
        assert ts.Model(ts.Squared()).fit(X, Y).interpolated is None
