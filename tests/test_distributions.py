"""The distributions, each through the same contract and a test of fit, and the generators."""

import math
import pickle

import jsonargparse
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import Predictive
from scipy import special, stats

import torchstruct as ts
from torchstruct import distributions as D
from torchstruct.distributions.base import Law

from cases import assert_close, over

P = 6
MATRIX = np.cov(np.random.default_rng(0).normal(size=(P, 20)))
LEVEL = 1e-4  # Of each test of fit. The seeds are fixed, and the controls are far below it.


def pareto_cdf(x, q):
    distance = np.abs(x) * math.sqrt(2 * stats.lomax(q).var())
    beyond = special.hyp2f1(q, 2 * q, 2 * q + 1, -distance) / 2
    return np.where(x < 0, beyond, 1 - beyond)


def mixed(cdf, share, factor):
    return lambda x: (1 - share) * cdf(x) + share * cdf(x / factor)


# Each noise, with its distribution function from SciPy.
NOISES = {
    "gaussian": (D.GaussianNoise(0.3), stats.norm(0, 0.3).cdf),
    "exponential": (D.ExponentialNoise(2.0), stats.expon(-2, 2).cdf),
    "student": (D.StudentTNoise(2.5, 3.0), stats.t(2.5, 0, 3).cdf),
    "cauchy": (D.CauchyNoise(0.5), stats.cauchy(0, 0.5).cdf),
    "pareto": (D.ParetoNoise(2.1, 0.5), lambda x: pareto_cdf(x / 0.5, 2.1)),
    "light pareto": (D.ParetoNoise(9.0), lambda x: pareto_cdf(x, 9.0)),
    "outliers": (D.ContaminatedNoise(D.GaussianNoise(), 0.15, 10), mixed(stats.norm.cdf, 0.15, 10)),
    "skewed outliers": (
        D.ContaminatedNoise(D.ExponentialNoise(), 0.2, 5),
        mixed(stats.expon(-1).cdf, 0.2, 5),
    ),
    "shifted": (D.ShiftedNoise(D.StudentTNoise(2), 0.9), stats.t(2, -stats.t(2).ppf(0.9)).cdf),
    "scaled": (D.HeteroscedasticNoise(dist.Laplace(0.0, 1.0), 3.0), stats.laplace(0, 3).cdf),
}
DESIGNS = {
    "gaussian design": D.GaussianDesign(P),
    "ar1": D.GaussianDesign(P, D.AR1(-0.6)),
    "equicorrelated": D.GaussianDesign(P, D.Equicorrelated(0.8)),
    "matrix": D.GaussianDesign(P, MATRIX),
    "exponential design": D.ExponentialDesign(P),
    "laplace design": D.LaplaceDesign(P),
    "rademacher design": D.RademacherDesign(P),
    "student design": D.StudentTDesign(P, 3, MATRIX),
    "pareto design": D.ParetoDesign(P, 2.1, D.AR1(0.5)),
}
COEFFICIENTS = {
    "sparse": D.SparseCoef(P, 2, "gaussian"),
    "groups": D.GroupSparseCoef(P, 2, 1, "signs", length=1.0),
    "low rank": D.LowRankCoef(2, 3, 1),
    "piecewise": D.PiecewiseCoef(P, 2, "gaussian"),
}
RESPONSES = {
    "exact": D.Linear(intercept=2.0),
    "linear": D.Linear(dist.Gumbel(0.0, 1.0)),
    "location-scale": D.LocationScale(D.ParetoNoise(), [0.5, -1.0], tau=0.9),
    "single-index": D.SingleIndex("cubic", NOISES["outliers"][0], noise_share=0.25),
    "one-bit": D.OneBit(D.StudentTNoise(3), flip=0.1),
}
DENSITIES = {name: law for name, (law, _) in NOISES.items()} | DESIGNS
DENSITIES["by row"] = D.HeteroscedasticNoise(D.ExponentialNoise(), [1.0, 2.0, 3.0])
LAWS = DENSITIES | COEFFICIENTS
every_law = over("law", LAWS)
every_noise = pytest.mark.parametrize(("law", "cdf"), NOISES.values(), ids=NOISES)
every_response = over("response", RESPONSES)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def generator(response=RESPONSES["linear"], design=DESIGNS["ar1"], coef=COEFFICIENTS["sparse"]):
    return D.Generator(design, coef, response)


def follows(draws, cdf):
    return stats.kstest(draws.cpu().flatten().numpy(), cdf).pvalue > LEVEL


def test_the_registry_has_every_distribution():
    exported = {kind for name in D.__all__ if isinstance(kind := getattr(D, name), type)}
    assert {kind for kind in exported if issubclass(kind, Law)} == set(map(type, LAWS.values()))


@every_law
def test_draws_have_the_shape_and_the_support(law):
    for shape in [(), (0,), (4, 2)]:
        draws = law.sample(shape)
        assert draws.shape == law.shape(torch.Size(shape)) and draws.dtype == torch.float64
    assert law.support.check(draws).all()
    assert repr(pickle.loads(pickle.dumps(law))) == repr(law)


@every_law
def test_a_plate_expands_to_independent_draws_and_keeps_attributes(law):
    with pyro.poutine.trace() as tracer, pyro.plate("copies", 50, dim=-2):
        draws = pyro.sample("x", law)
    expanded = tracer.trace.nodes["x"]["fn"]
    assert type(expanded) is type(law) and repr(expanded) == repr(law)
    assert draws.shape == expanded.shape() and len(draws.unique(dim=0)) > 5
    assert expanded.batch_shape[0] == 50 and 50 not in law.batch_shape
    with pytest.raises((ValueError, RuntimeError), match=r"expand|broadcast"):
        expanded.expand((1, 1))


@over("law", DENSITIES)
def test_log_prob_broadcasts(law):
    draws, expanded = law.sample((5,)), law.expand((4, 5, *law.batch_shape))
    assert law.log_prob(draws).isfinite().all()
    assert expanded.log_prob(draws).equal(law.log_prob(draws).expand(expanded.batch_shape))


@over("law", COEFFICIENTS)
def test_coefficients_say_that_they_have_no_density(law):
    with pytest.raises(NotImplementedError, match="has no density"):
        law.log_prob(law.sample())


@every_law
@pytest.mark.parametrize("device", DEVICES)
def test_to_gives_a_copy_on_the_device(law, device):
    with torch.device("meta"):
        moved = law.to(device, torch.float32)
        draws = moved.sample((3,))
        assert (draws.device.type, draws.dtype) == (device, torch.float32)
        if law not in COEFFICIENTS.values():
            assert_close(moved.log_prob(draws).cpu(), law.log_prob(draws.cpu().double()), 1e-4)
    assert law.sample().dtype == torch.float64


@every_noise
@pytest.mark.parametrize("device", DEVICES)
def test_noise_follows_its_distribution_function(law, cdf, device):
    draws = law.to(device).sample((40_000,))
    assert follows(draws, cdf)
    assert not follows(1.2 * draws, cdf)  # The test can fail.


@every_noise
def test_density_cdf_and_quantiles_agree_with_scipy(law, cdf):
    levels = torch.tensor([1e-6, 0.01, 0.3, 0.5, 0.6, 0.99, 1 - 1e-6], dtype=torch.float64)
    points = law.icdf(levels)
    np.testing.assert_allclose(cdf(points.numpy()), levels, rtol=1e-7)
    np.testing.assert_allclose(law.cdf(points), levels, rtol=1e-7)
    x, step = points[1:-1].numpy(), 1e-6
    slopes = (cdf(x + step) - cdf(x - step)) / (2 * step)
    np.testing.assert_allclose(law.log_prob(points[1:-1]).exp(), slopes, rtol=1e-4)


@over("law", DENSITIES, ["gaussian", "exponential", "outliers", "skewed outliers", "by row"])
def test_noise_has_its_stated_moments(law):
    draws = law.sample((200_000,))
    assert ((draws.mean(0) - law.mean).abs() < 0.01 * law.stddev).all()
    assert_close(draws.var(0), law.variance, 0.04)


@every_noise
@pytest.mark.parametrize("tau", [0.01, 0.5, 0.9])
def test_any_noise_can_be_shifted(law, cdf, tau):
    shifted = D.ShiftedNoise(law, tau)
    assert cdf(-shifted.loc.numpy()) == pytest.approx(tau, rel=1e-7)
    assert stats.binomtest(int((shifted.sample((20_000,)) < 0).sum()), 20_000, tau).pvalue > LEVEL


def test_a_scale_can_be_learnt():
    scale = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    draws = D.ParetoNoise(scale=scale).rsample((5,))
    assert_close(torch.autograd.grad(draws.sum(), scale)[0], draws.detach().sum() / 2)
    assert torch.autograd.gradcheck(lambda s: D.ParetoNoise(3, s).log_prob(draws.detach()), scale)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("design", "entry"),
    [
        (D.GaussianDesign, stats.norm()),
        (D.ExponentialDesign, stats.expon(-1)),
        (D.LaplaceDesign, stats.laplace(0, 0.5**0.5)),
    ],
)
def test_independent_entries_follow_their_density(design, entry, device):
    X = design(P).to(device).sample((25_000,)).cpu()
    assert follows(X, entry.cdf) and not follows(1.05 * X, entry.cdf)
    assert_close(X.T.cov(), np.eye(P), 0.07)
    assert_close(design(P).log_prob(X[:9]), entry.logpdf(X[:9]).sum(1))


def test_rademacher_entries_are_fair_signs():
    X = D.RademacherDesign(P).sample((25_000,))
    patterns, counts = X.unique(dim=0, return_counts=True)
    assert len(patterns) == 2**P and stats.chisquare(counts).pvalue > LEVEL
    assert_close(D.RademacherDesign(P).log_prob(X[0]).exp(), 2.0**-P)


def correlations(p):
    lags, full = np.abs(np.arange(p) - np.arange(p)[:, None]), np.ones((p, p))
    matrix = np.cov(np.random.default_rng(0).normal(size=(p, 3 * p))).reshape(p, p)
    return [
        (None, np.eye(p)),
        (D.AR1(0.9), 0.9**lags),
        (D.AR1(-0.5), (-0.5) ** lags),
        (D.AR1(0), np.eye(p)),
        (D.Equicorrelated(0.8), 0.2 * np.eye(p) + 0.8 * full),
        (D.Equicorrelated(-0.01), 1.01 * np.eye(p) - 0.01 * full),
        (matrix, matrix),
    ]


@pytest.mark.parametrize("p", [1, 2, 33, 70])
def test_covariances_are_exact(p):
    for covariance, matrix in correlations(p):
        gaussian, student = D.GaussianDesign(p, covariance), D.StudentTDesign(p, 3, covariance)
        factor = gaussian.covariance.colour_(torch.eye(p, dtype=torch.float64))
        assert_close(factor.T @ factor, matrix)
        X = student.sample((4,))
        assert_close(gaussian.log_prob(X), stats.multivariate_normal(None, matrix).logpdf(X))
        assert_close(student.log_prob(X), stats.multivariate_t(None, matrix, 3).logpdf(X))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("design", "cdf"),
    [
        (D.GaussianDesign(P, MATRIX), stats.chi(P, scale=P**-0.5).cdf),
        (D.StudentTDesign(P, 3, MATRIX), lambda r: stats.f(P, 3).cdf(r**2)),
        (D.ParetoDesign(P, 2.1, MATRIX), lambda r: 2 * pareto_cdf(r, 2.1) - 1),
    ],
)
def test_elliptical_rows_have_their_radius_and_a_uniform_direction(design, cdf, device):
    X = design.to(device).sample((30_000,)).cpu()
    white = X @ torch.tensor(np.linalg.inv(np.linalg.cholesky(MATRIX)).T)
    radius = white.square().mean(1).sqrt()
    assert follows(radius, cdf) and not follows(1.15 * radius, cdf)
    for cosine in (white / white.norm(dim=1, keepdim=True)).T:
        assert follows(cosine, stats.beta((P - 1) / 2, (P - 1) / 2, -1, 2).cdf)
    # The density, over the ellipsoid through each point, is the radius's.
    r, volume = radius[:9].numpy(), np.sqrt(np.linalg.det(np.pi * P * MATRIX)) / math.gamma(P / 2)
    shells = design.log_prob(X[:9]).exp() * 2 * volume * radius[:9] ** (P - 1)
    np.testing.assert_allclose(shells, (cdf(r + 1e-6) - cdf(r - 1e-6)) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("covariance", [None, D.AR1(0.5), D.Equicorrelated(0.5)])
def test_wide_designs_need_no_square_matrix(covariance):
    design = D.GaussianDesign(200_000, covariance)  # The matrix would take 320 GB.
    assert design.log_prob(design.sample()).isfinite()


def test_sparse_coefficients():
    coef = D.SparseCoef(P, 2, "signs").sample((12_000,))
    patterns, counts = coef.unique(dim=0, return_counts=True)
    assert len(patterns) == 4 * math.comb(P, 2) and stats.chisquare(counts).pvalue > LEVEL
    coef = D.SparseCoef(P, 2, "gaussian").sample((5000,))
    assert follows(coef[coef != 0], stats.norm.cdf) and (coef.count_nonzero(1) == 2).all()
    thesis = D.SparseCoef(1000, 10, length=1.0, positions="first").sample()
    assert_close(thesis, np.r_[np.full(10, 0.1**0.5), np.zeros(990)])


def test_group_sparse_coefficients():
    law = D.GroupSparseCoef(11, 3, 2)
    coef = law.sample((300,))
    assert len(coef.unique(dim=0)) == 3 and (coef.sum(1) == 6).all()
    assert_close(ts.GroupL2(law.labels)(coef), np.full(300, 2 * 3**0.5))
    uneven = D.GroupSparseCoef(4, ["b", "a", "b", "c"], 1).sample((99,)).unique(dim=0)
    assert uneven.tolist() == [[0, 0, 0, 1], [0, 1, 0, 0], [1, 0, 1, 0]]


def test_low_rank_coefficients():
    values = torch.linalg.svdvals(D.LowRankCoef(4, 5, 2, length=3.0).sample().view(4, 5))
    assert_close(values, [4.5**0.5, 4.5**0.5, 0, 0])
    assert follows(D.LowRankCoef(3, 1, 1).sample((9000,))[:, 0], stats.uniform(-1, 2).cdf)


@pytest.mark.parametrize("values", ["ones", "signs", "gaussian"])
@pytest.mark.parametrize("jumps", [0, 2, P - 1])
def test_piecewise_coefficients(values, jumps):
    for positions, patterns in [("random", math.comb(P - 1, jumps)), ("even", 1)]:
        steps = D.PiecewiseCoef(P, jumps, values, 1.0, positions).sample((400,)).diff() != 0
        assert (steps.sum(1) == jumps).all() and len(steps.unique(dim=0)) == patterns


@every_response
def test_y_follows_the_law_in_the_data(response):
    data = generator(response).sample(2000, batch=(2, 3))
    assert data.X.shape == (2, 3, 2000, P) and data.coef.shape == (2, 3, P)
    assert data.y.shape == data.signal.shape == data.law.batch_shape == (2, 3, 2000)
    assert data.law.log_prob(data.y).isfinite().all()
    for tau in (0.2, 0.7):
        quantiles = data.quantile(tau)
        assert (data.y < quantiles).double().mean() < tau + 0.015
        assert (data.y <= quantiles).double().mean() > tau - 0.015


def test_the_links():
    a = np.array([-2.0, -0.5, 0.0, 1.0, 4.0])
    links = {"linear": a, "logistic": special.expit(a), "cubic": a**3, "sine": np.sin(a)}
    links |= {"reciprocal": [-0.5, -0.5, 0, 1, 0.25], torch.exp: np.exp(a)}
    for link, wanted in links.items():
        source = D.Generator(D.GaussianDesign(1), [2.0], D.SingleIndex(link, intercept=1.0))
        assert_close(source.sample(X=(a[:, None] - 1) / 2).y, wanted)


def test_noise_is_scaled_to_a_share_of_each_data_set():
    data = generator(D.SingleIndex("cubic", D.GaussianNoise(), 0.25)).sample(20_000, batch=4)
    assert_close((data.y - data.signal).var(1) / data.signal.var(1), np.full(4, 0.25), 0.04)


def test_location_scale_has_a_linear_quantile():
    response = D.LocationScale(D.GaussianNoise(), [0.0, 2.0], 0.9, scale=0.5, intercept=3.0)
    data = generator(response).sample(10_000)
    assert_close(data.quantile(0.9), data.X @ data.coef + 3)
    noise = (data.y - data.signal) / (0.5 + 2 * data.X[:, 1]).abs()
    assert follows(noise, stats.norm(-stats.norm.ppf(0.9)).cdf)


def test_one_bit_responses():
    data = generator(D.OneBit()).sample(500)
    assert data.y.equal((data.X @ data.coef).sign())
    source = D.Generator(D.RademacherDesign(1), [1.0], D.OneBit(D.ExponentialNoise(2.0), 0.1))
    data = source.sample(X=torch.ones(20_000, 1))
    chance = 0.1 + 0.8 * math.exp(-0.5)
    assert stats.binomtest(int((data.y == 1).sum()), 20_000, chance).pvalue > LEVEL


@every_response
@pytest.mark.parametrize("device", DEVICES)
def test_a_seed_fixes_the_data_and_nothing_else(response, device):
    state = torch.get_rng_state if device == "cpu" else torch.cuda.get_rng_state
    source, before = generator(response), (state(), torch.get_rng_state())
    with torch.device("meta"):
        first, again, other = (source.sample(9, 2, seed=s, device=device) for s in (0, 0, 2**32))
    assert state().equal(before[0]) and torch.get_rng_state().equal(before[1])
    for name in ("X", "y", "coef"):
        assert getattr(first, name).device.type == device
        assert getattr(first, name).equal(getattr(again, name))
        assert not getattr(first, name).equal(getattr(other, name))
    assert source.sample(X=first.X).y.equal(first.y)
    assert source.sample(9, coef=first.coef).y.equal(first.y)
    assert source.sample(9, device=device, dtype=torch.float32).y.dtype == torch.float32


def test_noise_for_a_given_x_does_not_repeat_its_draws():
    source = D.Generator(D.GaussianDesign(1), [0.0], D.Linear(D.GaussianNoise()))
    X = source.sample(5000).X
    assert abs(np.corrcoef(X[:, 0], source.sample(X=X).y)[0, 1]) < 0.06


def test_a_given_x_is_shared_without_a_copy():
    X = np.random.default_rng(0).normal(size=(8, P)).astype(np.float32)
    data = generator(D.Linear()).sample(X=X, batch=3)
    assert np.shares_memory(data.X.numpy(), X) and len(data.coef.unique(dim=0)) == 3
    assert_close(data.y, data.coef.numpy() @ X.T, 1e-6)
    repeats = generator().sample(X=X, coef=np.ones(P), batch=3)
    assert len(repeats.y.unique(dim=0)) == 3


def test_the_generator_is_a_pyro_program():
    source, coef = generator(D.Linear(D.GaussianNoise(0.5))), torch.ones(3, P, dtype=torch.float64)
    trace = pyro.poutine.trace(pyro.condition(source, {"coef": coef})).get_trace(7, 3)
    X, y = trace.nodes["X"]["value"], trace.nodes["y"]["value"]
    assert [frame.size for frame in trace.nodes["y"]["cond_indep_stack"]] == [3]
    wanted = stats.norm(X.sum(-1), 0.5).logpdf(y).sum(-1)
    assert_close(trace.nodes["y"]["fn"].log_prob(y), wanted)
    with pyro.poutine.trace() as tracer:
        source.sample(7)
    assert not tracer.trace.nodes


@every_response
@pytest.mark.parametrize("parallel", [False, True])
def test_the_generator_runs_under_predictive(response, parallel):
    draws = Predictive(generator(response), num_samples=4, parallel=parallel)(7, batch=3)
    shapes = {name: value.shape for name, value in draws.items()}
    assert shapes == {"X": (4, 3, 7, P), "coef": (4, 3, P), "y": (4, 3, 7)}
    assert response(draws["X"], draws["coef"]).log_prob(draws["y"]).isfinite().all()


def test_pyros_own_distributions_serve_as_parts():
    design = dist.MultivariateNormal(torch.ones(P), torch.eye(P))
    coef, noise = dist.Normal(0.0, 1.0).expand([P]).to_event(1), dist.LogNormal(0.0, 1.0)
    data = D.Generator(design, coef, D.Linear(noise)).sample(5000, 2)
    assert follows(data.X, stats.norm(1).cdf) and data.X.dtype == data.y.dtype == torch.float64
    assert follows(data.y - data.signal, stats.lognorm(1).cdf)


CONFIG = """
design: {class_path: GaussianDesign, init_args: {p: 6, covariance: {class_path: AR1, init_args: {rho: -0.6}}}}
coef: {class_path: SparseCoef, init_args: {p: 6, nonzeros: 2, values: gaussian}}
response:
  class_path: SingleIndex
  init_args:
    link: cubic
    noise_share: 0.25
    noise:
      class_path: ContaminatedNoise
      init_args: {noise: GaussianNoise, share: 0.15, factor: 10}
"""  # noqa: E501


def test_a_generator_comes_from_yaml():
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(D.Generator)
    built = D.Generator(**vars(parser.instantiate(parser.parse_string(CONFIG))))
    assert built.sample(9).y.equal(generator(RESPONSES["single-index"]).sample(9).y)
    for key in ("rho", "nonzeros", "factor"):
        with pytest.raises(jsonargparse.ArgumentError, match=f"{key}x"):
            parser.parse_string(CONFIG.replace(key, f"{key}x"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: D.GaussianNoise(0), "scale must be positive"),
        (lambda: D.StudentTNoise(math.nan), "df must be finite"),
        (lambda: D.ParetoNoise(2), r"tail must be in \(2, inf\)"),
        (lambda: D.ShiftedNoise(D.GaussianNoise(), 1), "tau must be in"),
        (lambda: D.ShiftedNoise(dist.Stable(1.5, 0.0), 0.5), "needs a cdf"),
        (lambda: D.ContaminatedNoise(0.5, 0.1, 10), "noise must be a distribution"),
        (lambda: D.GaussianDesign(2.5), "p must be a whole number"),
        (lambda: D.GaussianDesign(3, np.eye(2)), "covariance has 2 columns, but p is 3"),
        (lambda: D.GaussianDesign(2, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: D.GaussianDesign(2, [[1, 0.5], [0, 1]]), "symmetric.*row 0, column 1"),
        (lambda: D.GaussianDesign(5, D.Equicorrelated(-0.3)), "rho must exceed −1/4"),
        (lambda: D.SparseCoef(3, 4), "nonzeros must be from 0 to 3"),
        (lambda: D.SparseCoef(3, 1, "normal"), "values must be one of"),
        (lambda: D.GroupSparseCoef(3, [0, 1], 1), "2 labels, but p is 3"),
        (lambda: D.SingleIndex("cube"), "link must be one of"),
        (lambda: D.SingleIndex("sine", noise_share=0.25), "pass one"),
        (lambda: generator(coef=D.SparseCoef(5, 1)), "coef has 5 entries"),
        (lambda: generator(D.GaussianNoise()), "response must be a response"),
        (lambda: generator().sample(), "n must be a whole number"),
        (lambda: generator().sample(3, seed=-1), "seed must be at least 0"),
        (lambda: generator().sample(3, dtype=torch.int64), "dtype must be"),
        (lambda: generator().sample(3, X=np.ones((4, P))), "X must have shape"),
        (lambda: generator().sample(X=np.ones((4, 2))), "the design has 6 columns"),
        (lambda: generator().sample(X=np.full((4, P), np.nan)), "X must be finite"),
        (lambda: generator().sample(X=torch.ones(4, P).to_sparse()), "takes a dense X"),
        (lambda: generator().sample(3, 2, coef=np.ones((3, P))), "do not broadcast"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message):
        make()
