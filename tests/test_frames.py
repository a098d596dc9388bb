"""Data frames: coding, norms stated by column, prediction by name, and missing values."""

import datetime
import decimal
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from pyro.infer import Predictive
from torch.testing import assert_close

import torchstruct as ts

N = 120
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": RNG.normal(40, 10, N),
        "town": RNG.choice(["Ames", "Boone", "Clive", "Dows"], N, p=[0.1, 0.2, 0.3, 0.4]),
        "sex": RNG.choice(["f", "m"], N),
        "colour": RNG.choice(["blue", "green", "red"], N),
        "dose": RNG.normal(size=N),
    }
)
EFFECTS = {"Ames": 0.0, "Boone": 2.0, "Clive": 0.05, "Dows": -1.0}
Y = (0.1 * FRAME.age + FRAME.town.map(EFFECTS) + (FRAME.sex == "m") + RNG.normal(size=N)).rename(
    "y"
)
NAMES = ["age", "town[Boone]", "town[Clive]", "town[Dows]", "sex[m]"]
NAMES += ["colour[green]", "colour[red]", "dose"]
MATRIX = np.c_[FRAME.age, pd.get_dummies(FRAME.iloc[:, 1:4], drop_first=True), FRAME.dose]
LASSO = ts.Model(ts.Squared(), 0.15 * ts.L1(), standardize=True)
EXACT = {"tol": 1e-12}


def near(actual, expected, tolerance=1e-5):
    actual, expected = (
        torch.as_tensor(np.array(x) if not torch.is_tensor(x) else x) for x in (actual, expected)
    )
    assert_close(actual, expected, atol=tolerance, rtol=0, equal_nan=True, check_dtype=False)


def changed(frame, name, row, value):
    column = frame[name].astype(object if isinstance(value, str) else frame[name].dtype)
    return frame.assign(**{name: column.mask(np.arange(len(frame)) == row, value)})


@pytest.mark.parametrize("penalty", [None, 0 * ts.L1(), ts.L1(np.zeros(5))], ids=str)
def test_without_a_penalty_the_fit_is_least_squares_on_treatment_contrasts(penalty):
    fit = ts.Model(ts.Squared(), penalty).fit(FRAME, Y, **EXACT)
    intercept, *coef = np.linalg.lstsq(np.c_[np.ones(N), MATRIX], Y)[0]
    (
        near(fit.coef, coef),
        near(fit.intercept, intercept),
        near(fit.predict(FRAME), fit.predict(MATRIX)),
    )
    assert list(fit.named_coef().index) == list(fit.origin.names) == NAMES
    assert fit.origin.factors == (0, 1, 1, 1, 2, 3, 3, 4)
    assert ts.Model(ts.Squared()).fit(MATRIX, Y).origin.factors is None


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("loss", [ts.Squared(), ts.Check(0.7)], ids=str)
def test_the_lasso_is_the_documented_group_lasso(loss, standardize):
    weights = [0.5, 1, 2, 1, 0]
    model = ts.Model(loss, 0.05 * ts.L1(weights), standardize=standardize)
    fit = model.fit(FRAME, Y, tol=1e-10)
    prediction, penalty = cp.Variable(), 0
    for name, weight in zip(FRAME, weights, strict=True):
        block = pd.get_dummies(FRAME[[name]], drop_first=name == "sex").to_numpy(float)
        coef, scale = cp.Variable(block.shape[1]), block.std(0) * block.shape[1] ** 0.5
        prediction += block @ coef
        penalty += weight * cp.norm(cp.multiply(scale if standardize else 1, coef))
    r = Y.to_numpy() - prediction
    misfit = cp.sum_squares(r) / 2 if loss.quadratic else cp.sum(cp.maximum(0.7 * r, -0.3 * r))
    best = cp.Problem(cp.Minimize(misfit / N + 0.05 * penalty)).solve("CLARABEL")
    (
        near(fit.objective, best, 1e-7),
        near(model.objective(FRAME, Y, fit.coef, fit.intercept), best, 1e-7),
    )
    assert fit.origin.penalty == "l1"


TERMS = {
    "l1": {"penalty": 0.1 * ts.L1()},
    "tuned": {"penalty": ts.L1()},
    "pivotal": {"penalty": ts.L1(), "tune": "pivotal"},
    "ball": {"constraint": ts.L1() <= 2},
    "elastic net": {"penalty": 0.1 * ts.L1() + 0.2 * ts.Ridge()},
    "sparse groups": {"penalty": 0.05 * ts.L1() + 0.05 * ts.GroupL2([0, 0, 1, 2, 2])},
    "overlaps": {"penalty": 0.1 * ts.OverlappingGroups([[0, 1], [1, 2], [3, 4]])},
    "by name": {"penalty": 0.1 * ts.KSupport(1).on(["dose", "age"]) + 0.1 * ts.L2().on("town")},
    "no intercept": {"penalty": 0.1 * ts.L1(), "intercept": False},
}


@pytest.mark.parametrize("terms", TERMS)
def test_no_level_is_special(terms):
    model = ts.Model(ts.Squared(), **TERMS[terms], standardize=True)
    factors = {name: FRAME[name].astype("category") for name in ("town", "sex", "colour")}
    other = FRAME.assign(
        **{k: x.cat.reorder_categories(x.cat.categories[::-1]) for k, x in factors.items()}
    )
    fit, reordered = (model.fit(frame, Y, tol=1e-11) for frame in (FRAME, other))
    assert fit.origin.names != reordered.origin.names
    near(fit.predict(FRAME), reordered.predict(FRAME), 1e-4)
    value = model.objective(FRAME, Y, fit.coef, fit.intercept, strength=fit.strength)
    near(value, fit.objective, 1e-8)


@pytest.mark.parametrize("loss", [ts.Squared(), ts.Huber(), ts.SIR()], ids=str)
def test_a_factor_enters_whole_along_a_path(loss):
    path = ts.Model(loss, ts.L1(), standardize=True).path(FRAME, Y)
    used = (path.named_coef() != 0).groupby(np.array(path.origin.factors))
    assert (used.any() == used.all()).all(axis=None)
    assert (used.any().loc[1] & ~used.any().loc[3]).sum() > 10  # The town matters; the colour not.
    near(path[40].predict(FRAME), path[40].predict(MATRIX))


def test_many_levels_of_noise_enter_no_more_readily_than_a_number_does():
    rng, model = np.random.default_rng(1), ts.Model(ts.Squared(), ts.L1(), standardize=True)
    frame = pd.DataFrame(
        {"x": rng.normal(size=400), "f": pd.Categorical(rng.integers(20, size=400))}
    )
    coef = model.path(frame, rng.normal(size=(60, 400)), np.geomspace(0.2, 0.02, 40)).coef
    wins = ((coef[..., 1] != 0).sum(-1) < (coef[..., 0] != 0).sum(-1)).double().mean()
    assert 0.15 < wins < 0.5  # P(χ²₁ > χ²₂₀ / 20) is about a third.


def test_names_and_positions_pick_the_same_columns():
    fits = [
        ts.Model(ts.Squared(), 5 * ts.L1().on(columns)).fit(FRAME, Y)
        for columns in (["colour", "age"], [3, 0], FRAME.columns[[3, 0]], slice(0, 4, 3))
    ]
    for fit in fits:
        near(fit.coef, fits[0].coef)
        assert (fit.coef[5:7] == 0).all() and (fit.coef[1:5] != 0).all()


def test_quantiles_batches_links_and_gradients():
    band = ts.Model(ts.Check([0.1, 0.9], link=True), 0.02 * ts.L1()).fit(FRAME, Y)
    upper = ts.Model(ts.Check(0.9, link=True), 0.02 * ts.L1()).fit(FRAME, Y)
    (
        near(band.named_coef()[0.9], upper.named_coef()),
        near(band.predict(FRAME)[:, 1], upper.predict(MATRIX)),
    )
    y = torch.tensor(np.stack([Y, -Y]), requires_grad=True)
    batch = LASSO.fit(FRAME, y, **EXACT)
    near(batch.coef[1].detach(), -LASSO.fit(FRAME, Y, **EXACT).coef)
    (gradient,) = torch.autograd.grad(batch.coef[0, 1], y)
    moved = LASSO.fit(FRAME, Y + 1e-3 * gradient[0].numpy(), **EXACT).coef[1]
    near((moved - batch.coef[0, 1].detach()) / 1e-3, gradient[0] @ gradient[0], 1e-3)


def test_intervals_refits_and_frequencies_are_on_the_reported_columns():
    model, kept = LASSO._with(missing="drop"), ~Y.index.isin([4, 9, 11])
    fit, plain = model.fit(GAPPY, GAPPY_Y), ts.Model(ts.Squared()).fit(MATRIX[kept], Y[kept])
    near(
        fit.confidence_intervals(GAPPY, GAPPY_Y), plain.confidence_intervals(MATRIX[kept], Y[kept])
    )
    used, refit = (fit.coef != 0).numpy(), fit.refit(GAPPY, GAPPY_Y)
    near(refit.coef[used], ts.Model(ts.Squared()).fit(MATRIX[kept][:, used], Y[kept]).coef)
    near(refit.predict(FRAME), refit.predict(MATRIX))
    shares = model.selection_frequencies(GAPPY, GAPPY_Y, draws=20).tolist()
    assert shares[:4] == [1] * 4 and shares[5] == shares[6] < 0.8 and len(shares) == len(NAMES)


def test_a_pyro_program_takes_frames():
    program = LASSO.as_pyro(FRAME, Y, noise_scale=1.0)
    assert program.fit.origin.names[1:3] == ("town[Ames]", "town[Boone]")
    near(program.fit.predict(FRAME), LASSO.fit(FRAME, Y).predict(FRAME))
    assert Predictive(program, num_samples=3)(FRAME.iloc[:7, ::-1])["y"].shape == (3, 7)
    assert ts.Model(ts.Squared()).as_pyro(FRAME, Y).fit.origin.names == tuple(NAMES)


def test_prediction_is_by_name_and_an_unseen_level_is_the_average():
    fit = LASSO.fit(FRAME, Y)
    near(
        fit.predict(FRAME.iloc[:, ::-1].assign(note="unused", y=np.nan)), fit.predict(MATRIX), 1e-12
    )
    near(fit.predict(FRAME.iloc[[3]]), fit.predict(MATRIX)[[3]], 1e-12)
    with pytest.warns(ts.tables.UnseenLevelWarning, match="column 'town' has 'Eldon'"):
        unseen = fit.predict(FRAME.assign(town="Eldon"))
    shares = FRAME.town.value_counts(normalize=True).items()
    near(unseen, sum(share * fit.predict(FRAME.assign(town=town)) for town, share in shares), 1e-12)


def test_a_level_with_no_weight_is_unseen_and_whole_weights_repeat_rows():
    counts = RNG.integers(1, 4, N) * (FRAME.town != "Ames").to_numpy()
    rows = FRAME.index.repeat(counts)
    weighted, repeated = (
        LASSO.fit(FRAME, Y, counts, **EXACT),
        LASSO.fit(FRAME.loc[rows], Y[rows], **EXACT),
    )
    assert weighted.origin.coding.names == repeated.origin.coding.names
    with pytest.warns(ts.tables.UnseenLevelWarning):
        near(weighted.predict(FRAME), repeated.predict(FRAME))


def test_a_fold_learns_nothing_of_a_level_that_it_holds_out():
    frame = FRAME.assign(town=np.repeat(list("abcd"), N // 4))[["town", "dose"]]
    y = frame.dose + frame.town.map({"a": 0, "b": 1, "c": 3, "d": 50})
    folds = [(np.arange(90), np.arange(90, N))]
    fit = ts.Model(ts.Squared(), ts.L1(), tune=ts.CrossValidation(folds)).fit(frame, y, **EXACT)
    path = ts.Model(ts.Squared(), ts.L1()).path(frame[:90], y[:90], fit.cv_strengths, **EXACT)
    with pytest.warns(ts.tables.UnseenLevelWarning):
        errors = path.predict(frame[90:]) - torch.tensor(y[90:].to_numpy())
    near(fit.cv_losses, errors.square().mean(-1) / 2, 1e-3)


DAYS = np.arange(N) * 3.0 + 19000
STAMPS = pd.Series(pd.to_datetime(DAYS, unit="D"))
SMALL = np.arange(N) % 3
COLUMNS = {
    "dates": (STAMPS, DAYS),
    "zoned": (STAMPS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), DAYS),
    "date objects": (STAMPS.dt.date, DAYS),
    "periods": (STAMPS.dt.to_period("D"), DAYS),
    "arrow dates": (STAMPS.astype("date32[pyarrow]"), DAYS),
    "far dates": (pd.Series([datetime.date(9999, 12, 31 - i) for i in SMALL]), 2932896 - SMALL),
    "durations": (pd.to_timedelta(12 * SMALL, unit="h"), SMALL / 2),
    "truth": (SMALL == 1, SMALL == 1),
    "nullable truth": (pd.array(SMALL == 1, "boolean"), SMALL == 1),
    "nullable": (pd.array(SMALL, "Int64"), SMALL),
    "objects": (SMALL.astype(object), SMALL),
    "decimals": ([decimal.Decimal(int(i)) / 4 for i in SMALL], SMALL / 4),
    "one level": (["same"] * N, np.ones(N)),
    "unused level": (pd.Categorical(SMALL == 1, [False, "never", True]), SMALL == 1),
    "intervals": (pd.cut(SMALL, [-1, 0, 5]), SMALL > 0),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_each_kind_of_column_is_coded(kind):
    column, expected = COLUMNS[kind]
    frame = FRAME[["age"]].assign(x=column)
    near(LASSO.fit(frame, Y)._matrix(frame), np.c_[FRAME.age, expected], 1e-9)


def test_prediction_takes_other_spellings_of_the_same_values():
    frame = pd.DataFrame({"day": STAMPS, "size": pd.Categorical(SMALL), 7: FRAME.age})
    fit = ts.Model(ts.Squared()).fit(frame, Y)
    other = pd.DataFrame({"7": FRAME.age, "size": SMALL * 1.0, "day": STAMPS.astype(str)})
    near(fit.predict(other), fit.predict(frame), 1e-9)
    with pytest.raises(ValueError, match=r"'day' has 19000\.0 in row 0, where a date belongs"):
        fit.predict(other.assign(day=DAYS))
    with pytest.raises(ValueError, match=r"'7' has Timestamp.* where a number belongs"):
        fit.predict(other.assign(**{"7": STAMPS}))


def test_polars_gives_the_same_fit():
    frame = changed(FRAME.assign(day=STAMPS, flag=SMALL == 1), "town", 5, None)
    other = pl.from_pandas(frame).cast({"day": pl.Date, "sex": pl.Enum(["f", "m"])})
    model = LASSO._with(missing="fill")
    fit, expected = model.fit(other, pl.Series(Y)), model.fit(frame, Y)
    assert fit.origin.coding == expected.origin.coding
    near(fit.predict(frame), expected.predict(other), 1e-9)
    with pytest.raises(TypeError, match="LazyFrame"):
        model.fit(other.lazy(), Y)


def test_labels_are_the_classes_of_a_logistic_fit():
    model, high = ts.Model(ts.Logistic(), 0.01 * ts.L1().on(["age", "colour"])), Y.median() < Y
    fit = model.fit(FRAME, high.map({True: "yes", False: "no"}))
    near(fit.coef, model.fit(FRAME, high).coef, 1e-12)
    assert "the chance of yes, against no" in str(fit)
    with pytest.raises(ValueError, match="'colour' must have two classes, but has 'blue', 'green'"):
        model.fit(FRAME, FRAME.colour)


GAPPY = changed(changed(FRAME, "age", 4, np.nan), "town", 9, None)
GAPPY_Y = Y.mask(Y.index == 11)


def test_dropping_is_fitting_the_complete_rows():
    model, complete = ts.Model(ts.Squared(), ts.L1(), missing="drop"), ~Y.index.isin([4, 9, 11])
    fit, expected = (
        model.fit(GAPPY, GAPPY_Y, **EXACT),
        model.fit(FRAME[complete], Y[complete], **EXACT),
    )
    near(fit.coef, expected.coef), near(fit.strength, expected.strength)
    assert "117 rows" in str(fit) and "3 rows with missing values" in str(fit)
    near(fit.predict(GAPPY), np.where(Y.index.isin([4, 9]), np.nan, fit.predict(FRAME)))
    band = fit.calibrate(GAPPY, GAPPY_Y)
    near(band.margin, fit.calibrate(FRAME[complete], Y[complete]).margin)
    assert band.interval(GAPPY)[0].isnan().nonzero().flatten().tolist() == [4, 9]


def test_fills_are_learnt_on_the_training_rows_and_y_is_never_filled():
    fit = LASSO._with(missing="fill").fit(GAPPY, GAPPY_Y, **EXACT)
    training = GAPPY.drop(index=11)
    fills = {"age": training.age.quantile(0.5, "lower"), "town": "Dows"}
    near(fit.coef, LASSO.fit(training.fillna(fills), Y.drop(index=11), **EXACT).coef)
    new, fills["dose"] = FRAME[:2].assign(dose=None), training.dose.median()
    near(fit.predict(new), fit.predict(new.assign(dose=fills["dose"])), 1e-12)
    assert GAPPY.isna().sum().sum() == 2


def test_a_refit_counts_the_rows_that_it_drops_itself():
    gappy = changed(FRAME, "dose", 3, np.nan)
    fit = ts.Model(ts.Squared(), 0.1 * ts.L1(), missing="drop").fit(gappy, Y)
    assert [fit.refit(frame, Y).origin.dropped for frame in (gappy, FRAME)] == [1, 0]


def test_a_series_in_another_order_is_refused():
    fit, weights, folds = LASSO.fit(FRAME, Y), Y.abs(), FRAME.town
    by_town = ts.Model(ts.Squared(), ts.L1(), tune=ts.CrossValidation(folds[::-1]))
    for name, call in [
        ("y", lambda: LASSO.fit(FRAME.sort_values("age"), Y)),
        ("y", lambda: fit.calibrate(FRAME, Y[::-1])),
        ("y", lambda: fit.confidence_intervals(FRAME, Y[::-1])),
        ("sample_weight", lambda: LASSO.path(FRAME, Y, sample_weight=weights[::-1])),
        ("folds", lambda: by_town.fit(FRAME, Y)),
    ]:
        with pytest.raises(ValueError, match=f"{name} has the index of X in another order"):
            call()
    near(LASSO.fit(FRAME, Y.set_axis(Y.index + 7)).coef, fit.coef)


def fitting(frame=FRAME, y=Y, penalty=None, **options):
    return lambda: ts.Model(ts.Squared(), penalty, **options).fit(frame, y)


MISTAKES = {
    "'age' has 'unknown' in row 7, among numbers": fitting(changed(FRAME, "age", 7, "unknown")),
    r"'age' has '\?' in row 'p7'": fitting(
        changed(FRAME.astype(str), "age", 7, "?").rename(index="p{}".format)
    ),
    "'day' has 'soon' in row 2, among dates": fitting(
        changed(FRAME.assign(day=STAMPS.astype(str)), "day", 2, "soon")
    ),
    "'size' holds numbers as text": fitting(FRAME.assign(size=SMALL.astype(str))),
    "'id' has 120 different texts.*drop it": fitting(
        FRAME.assign(id=FRAME.index.map("p{}".format))
    ),
    "'id' has 4 different texts": fitting(FRAME[:4].assign(id=list("abcd")), Y[:4]),
    "'z' has 1j in row 0, which is neither": fitting(FRAME.assign(z=1j)),
    "'age' has no value in row 4.*'drop' or 'fill'": fitting(GAPPY),
    "'town' has no value in row 9": fitting(GAPPY.drop(columns="age")),
    "'age' has no value in row 4,": fitting(GAPPY[["age"]]),
    "'dose' has inf in row 1": fitting(changed(FRAME, "dose", 1, np.inf), missing="fill"),
    "y has no value in row 11": fitting(y=GAPPY_Y),
    "the response 'town' has '.*' in row 0, where a number": fitting(y=FRAME.town),
    "'void' has no values; drop it": fitting(FRAME.assign(void=None), missing="fill"),
    "y has no values": fitting(y=Y * np.nan, missing="drop"),
    "no row is complete": fitting(FRAME.mask(SMALL[:, None] == np.arange(5)), missing="drop"),
    "two columns are named 'age'": fitting(FRAME[["age", "age"]]),
    "X is empty": fitting(FRAME[[]]),
    "one entry for each of X's 120 rows": fitting(y=Y[:5]),
    "missing must be": fitting(missing="ignore"),
    "names 'height', but X has no column": fitting(penalty=ts.L1().on(["height"])),
    "8 L1 weights, but 5 columns": fitting(penalty=ts.L1(np.ones(8))),
    r"Fused\(\) has no meaning for the levels of the factor 'town'": fitting(penalty=ts.Fused()),
    r"NonNegative\(\) has no meaning": fitting(constraint=ts.NonNegative()),
    "lacks 'town', 'dose'": lambda: fitting()().predict(FRAME[["age", "sex", "colour"]]),
    "'age' has 'old' in row 3": lambda: fitting()().predict(changed(FRAME, "age", 3, "old")),
    "'age' has no value": lambda: fitting()().predict(GAPPY),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()


def test_a_design_too_large_for_memory_is_refused_before_it_is_made():
    frame = pd.DataFrame({"user": pd.Categorical(np.arange(2_000_000) % 100_000)})
    with pytest.raises(MemoryError, match=r"100,000 columns takes 1,600\.0 GB.*'user'"):
        LASSO.fit(frame, np.zeros(len(frame)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_frame_of_numbers_is_not_copied(dtype):
    frame = pd.DataFrame(RNG.normal(size=(2000, 200)).astype(dtype))
    LASSO.fit(frame, frame[0])
    tracemalloc.start()
    fit = LASSO.fit(frame, frame[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.to_numpy().nbytes / 4
    assert fit.predict(frame).numpy().dtype == dtype


def test_printing_says_what_a_coefficient_is_measured_against():
    lines = str(ts.Model(ts.Squared()).fit(FRAME.assign(day=STAMPS), Y)).splitlines()
    assert [line.split()[0] for line in lines[-9:]] == [*NAMES, "day"]
    assert lines[-8].endswith("against Ames") and lines[-1].endswith("per day")
    assert "a\\nb" in str(ts.Model(ts.Squared()).fit(pd.DataFrame({"a\nb": FRAME.age}), Y))


def test_no_tensor_is_made_on_the_default_device():
    model = ts.Model(ts.Squared(), 0.1 * ts.L1(), standardize=True, missing="fill")
    with torch.device("meta"):
        fit = model.fit(GAPPY, GAPPY_Y)
        near(model.objective(GAPPY, GAPPY_Y, fit.coef, fit.intercept), fit.objective)
        assert fit.predict(GAPPY).is_cpu


@pytest.mark.gpu
def test_a_frame_is_fitted_on_the_device_of_y():
    model, y = LASSO._with(missing="drop"), torch.tensor(GAPPY_Y.to_numpy(), device="cuda")
    fit = model.fit(GAPPY, y, **EXACT)
    assert fit.coef.is_cuda and fit.calibrate(GAPPY, GAPPY_Y).interval(GAPPY)[0].is_cuda
    near(fit.predict(GAPPY).cpu(), model.fit(GAPPY, GAPPY_Y, **EXACT).predict(GAPPY))
