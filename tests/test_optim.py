import copy
import io
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.optim import lr_scheduler

import torchstruct as ts

from cases import NORMS, assert_close, both_forms, compose, over, regression

X, Y = map(torch.tensor, regression())

STOCHASTIC = {
    "sgd": partial(ts.optim.ProxSGD, lr=0.05, momentum=0.7),
    # The intercept's gradient vanishes, so only eps keeps Adam's steps stable at the optimum.
    "adam": partial(ts.optim.ProxAdam, lr=0.1, betas=(0.7, 0.99), eps=0.1),
}
OPTIMIZERS = STOCHASTIC | {"fista": ts.optim.FISTA}
stochastic = over("make", STOCHASTIC)
every_optimizer = over("make", OPTIMIZERS)


def trainer(X=X, make=ts.optim.FISTA, **group):
    """A linear layer, its optimizer, and a function that takes steps."""
    layer = nn.Linear(12, 1, dtype=X.dtype, device=X.device)
    for param in layer.parameters():
        nn.init.zeros_(param)
    optimizer = make([{"params": [layer.weight], **group}, {"params": [layer.bias]}])
    return layer, optimizer, partial(take_steps, layer, optimizer, X)


def take_steps(layer, optimizer, X, steps, scheduler=None):
    def closure():
        optimizer.zero_grad()
        loss = ts.Squared()(layer(X)[:, 0], Y.to(X)).mean()
        loss.backward()
        return loss

    losses = []
    for _ in range(steps):
        losses.append(optimizer.step(closure).item())
        if scheduler is not None:
            scheduler.step()
    return losses


def assert_reaches_the_fit(model, make):
    layer, _, train = trainer(make=make, penalty=model.penalty, constraint=model.constraint)
    coef, fit = layer.weight[0].detach(), model.fit(X, Y, tol=1e-10)
    best = pytest.approx(float(fit.objective), rel=1e-8)
    for _ in range(40):
        train(10)
        if (reached := model.objective(X, Y, coef, layer.bias[0]).item()) == best:
            break
    assert reached == best
    assert torch.equal(coef != 0, fit.coef != 0)


@over(
    "make_norm",
    NORMS,
    ["l1", "weighted l1", "groups", "k-support", "l1 + groups", "l1 + k-support"],
)
@both_forms
def test_a_hand_written_loop_reaches_the_fit(make_norm, form):
    model = compose(ts.Squared(), make_norm(12), form, strength=0.3)
    layer, _, train = trainer(**{form: getattr(model, form)})
    train(150)
    fit = model.fit(X, Y, solver=ts.optim.FISTA, tol=1e-10)
    reached = model.objective(X, Y, layer.weight[0], layer.bias[0])
    assert reached.item() == pytest.approx(float(fit.objective), rel=1e-9)
    assert torch.equal(layer.weight[0] != 0, fit.coef != 0)


@pytest.mark.parametrize("lr", [1e-3, 1e3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_backtracking_finds_the_step_and_stays_at_the_optimum(lr, dtype):
    model = ts.Model(ts.Squared(), 0.1 * ts.L1())
    layer, optimizer, train = trainer(X.to(dtype), penalty=model.penalty, lr=lr)
    optimizer.param_groups[1]["lr"] = lr
    train(200)
    reached = model.objective(X, Y, layer.weight[0], layer.bias[0]).item()
    assert reached == pytest.approx(float(model.fit(X, Y).objective), rel=1e-7)


def test_momentum_and_restarts_beat_an_ill_conditioned_problem():
    point = torch.ones(2, dtype=torch.float64, requires_grad=True)
    optimizer = ts.optim.FISTA([point])

    def closure():
        loss = (point.square() * torch.tensor([1, 1e-4])).sum() / 2
        loss.backward()
        return loss

    # Plain gradient steps would still be above 1e-5.
    assert any(optimizer.step(closure) < 1e-14 for _ in range(2000))


def test_a_loss_that_is_not_finite_leaves_the_parameters_alone():
    layer, _, train = trainer(X * torch.nan)
    with pytest.raises(FloatingPointError):
        train(1)
    assert not layer.weight.any()


def test_misuse_is_explained():
    layer, optimizer, _ = trainer()
    with pytest.raises(TypeError, match="closure"):
        optimizer.step()
    with pytest.raises(RuntimeError, match="backward"):
        optimizer.step(lambda: layer(X).sum())
    with pytest.raises(TypeError, match="must be a ball"):
        trainer(constraint=ts.L1())


def minimiser(start, function, **options):
    point = torch.tensor([start], dtype=torch.float64, requires_grad=True)
    optimizer = ts.optim.FISTA([point], **options)

    def closure():
        loss = function(point).sum()
        loss.backward()
        return loss

    return point, lambda steps: [optimizer.step(closure) for _ in range(steps)]


def test_momentum_that_leaves_the_domain_restarts():
    point, train = minimiser(5.0, lambda a: a - 0.01 * a.log())
    train(100)
    assert point.item() == pytest.approx(0.01)


def test_a_closure_that_raises_leaves_the_parameters_alone():
    normal = torch.distributions.Normal
    point, train = minimiser(1.0, lambda a: -normal(0, a).log_prob(torch.tensor(0.1)), lr=10)
    with pytest.raises(ValueError, match="scale"):
        train(1)
    assert point.item() == 1


def test_a_random_closure_is_refused():
    draws = iter([1.0, 2.0])
    with pytest.raises(RuntimeError, match="dropout"):
        minimiser(1.0, lambda a: next(draws) * a)[1](1)


LABELS = np.arange(12) // 3
STRUCTURES = {
    "l1": ts.L1(),
    "groups": ts.GroupL2(LABELS),
    "owl": ts.OWL(np.linspace(2, 0.5, 12)),
    "nuclear": ts.Nuclear((3, 4)),
    "fused": ts.Fused(),
    "l1 + groups": ts.L1() + 0.5 * ts.GroupL2(LABELS),
    "l1 + fused": ts.L1() + 0.5 * ts.Fused(),
}


@stochastic
@over("norm", STRUCTURES)
@both_forms
def test_full_batch_steps_reach_the_fit(make, norm, form):
    assert_reaches_the_fit(compose(ts.Squared(), norm, form, strength=0.3), make)


def test_a_sum_with_no_exact_prox_reaches_the_fit():
    penalty = 0.2 * ts.GroupL2(LABELS) + 0.2 * ts.GroupL2(np.arange(12) % 3)
    assert_reaches_the_fit(ts.Model(ts.Squared(), penalty), STOCHASTIC["adam"])


@over("make", OPTIMIZERS, ["adam", "fista"])
@pytest.mark.parametrize("constraint", [ts.NonNegative(), ts.L2() <= 1.0, ts.L2() <= 9.0], ids=str)
def test_a_penalty_within_a_constraint_reaches_the_fit(make, constraint):
    assert_reaches_the_fit(ts.Model(ts.Squared(), 0.2 * ts.L1(), constraint), make)


@pytest.mark.parametrize("options", [{"nesterov": True}, {"dampening": 0.5}, {"momentum": 0}])
def test_no_kind_of_momentum_changes_the_strength(options):
    make = partial(STOCHASTIC["sgd"], **options)
    assert_reaches_the_fit(ts.Model(ts.Squared(), 0.3 * ts.L1()), make)


def test_sgd_s_weight_decay_is_a_ridge():
    layer, _, train = trainer(make=STOCHASTIC["sgd"], penalty=0.3 * ts.L1(), weight_decay=0.5)
    train(200)
    fit = ts.Model(ts.Squared(), 0.3 * ts.L1() + 0.5 * ts.Ridge()).fit(X, Y, tol=1e-12)
    assert_close(layer.weight[0].detach(), fit.coef, 1e-6)


@pytest.mark.parametrize("nesterov", [False, True])
def test_sgd_stays_at_the_optimum_while_momentum_builds_up_and_cycles(nesterov):
    fit = ts.Model(ts.Squared(), 0.3 * ts.L1()).fit(X, Y)
    make = partial(STOCHASTIC["sgd"], nesterov=nesterov)
    layer, optimizer, train = trainer(make=make, penalty=0.3 * ts.L1())
    layer.load_state_dict({"weight": fit.coef[None], "bias": fit.intercept[None]})
    train(10, lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=20))
    assert_close(layer.weight[0].detach(), fit.coef)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (ts.optim.ProxSGD, torch.optim.SGD, {}),
        (ts.optim.ProxSGD, torch.optim.SGD, {"momentum": 0.9, "dampening": 0.3}),
        (ts.optim.ProxSGD, torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 1}),
        (ts.optim.ProxAdam, torch.optim.Adam, {}),
        (ts.optim.ProxAdam, torch.optim.AdamW, {"betas": (0.8, 0.9), "eps": 1, "weight_decay": 1}),
    ],
)
@pytest.mark.parametrize("cycled", [False, True])
def test_with_no_penalty_the_steps_are_torch_s(ours, theirs, options, cycled):
    def losses(kind):
        _, optimizer, train = trainer(make=partial(kind, **options))
        return train(30, lr_scheduler.OneCycleLR(optimizer, 0.1, 31) if cycled else None)

    assert_close(losses(ours), losses(theirs), 1e-13)


@every_optimizer
@over(
    "terms",
    {
        "penalty": {"penalty": 0.1 * ts.L1()},
        "ball": {"constraint": ts.L1() <= 0.5},
        "both": {"penalty": 0.1 * ts.L1(), "constraint": ts.L2() <= 0.5},
    },
)
def test_a_tensor_lr_follows_a_schedule_down_to_zero(make, terms):
    def losses(lr):
        _, optimizer, train = trainer(make=partial(make, lr=lr), **terms)
        return train(9, lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - step / 5)))

    plain = losses(0.05)
    assert_close(losses(torch.tensor([0.05], dtype=torch.float64)), plain)
    assert plain[0] > plain[5] == pytest.approx(plain[-1], rel=1e-12)


@every_optimizer
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_saved_copied_and_pickled_optimizers_resume_to_the_same_steps(make, dtype):
    build = partial(trainer, X.to(dtype), make, penalty=0.1 * ts.GroupL2.along(1))
    layer, optimizer, train = build()
    train(5)
    file = io.BytesIO()
    torch.save([layer.state_dict(), optimizer.state_dict()], file)
    file.seek(0)
    loaded = build()[:2]
    for target, state in zip(loaded, torch.load(file), strict=True):
        target.load_state_dict(state)
    pair = layer, optimizer
    copies = loaded, copy.deepcopy(pair), pickle.loads(pickle.dumps(pair))
    losses = train(5)
    for other_layer, other in copies:
        assert take_steps(other_layer, other, X.to(dtype), 5) == losses
        assert torch.equal(other_layer.weight, layer.weight)


@every_optimizer
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_parameters_come_near_the_fit(make, dtype):
    penalty = 0.3 * ts.Nuclear((3, 4))  # There is no SVD in these types.
    layer, _, train = trainer(X.to(dtype), make, penalty=penalty)
    train(50)
    fit = ts.Model(ts.Squared(), penalty).fit(X, Y)
    assert_close(layer.weight[0].detach().double(), fit.coef, 0.03)


def test_shrinkage_below_a_half_precision_weight_s_spacing_adds_up():
    param = nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
    param.grad = torch.zeros_like(param)
    optimizer = ts.optim.ProxSGD([param], lr=2**-10, penalty=ts.L1())
    for step in range(512):
        if step == 256:
            param.data[1] = -2
        optimizer.step()
    assert param.tolist() == [0.5, -1.75]


@stochastic
def test_a_gradient_scaler_skips_overflowing_steps_and_leaves_the_strength_alone(make):
    layer, optimizer, _ = trainer(X.float(), make, penalty=0.3 * ts.L1())
    scaler, skipped = torch.amp.GradScaler("cpu", init_scale=2.0**24), 0
    for _ in range(120):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = ts.Squared()(layer(X.float())[:, 0].float(), Y.float()).mean()
        scale = scaler.get_scale()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        skipped += scaler.get_scale() < scale
    fit = ts.Model(ts.Squared(), 0.3 * ts.L1()).fit(X, Y)
    assert skipped > 0
    assert_close(layer.weight[0].detach(), fit.coef, 1e-2)
    assert torch.equal(layer.weight[0] != 0, fit.coef != 0)


@stochastic
def test_parameters_with_no_gradient_or_no_entries_are_left_alone(make):
    idle, empty, scalar = (nn.Parameter(torch.ones(shape)) for shape in [(3,), (0, 3), ()])
    optimizer = make([idle, empty, scalar], penalty=100 * ts.L2())
    (empty.sum() + scalar).backward()
    optimizer.step()
    assert idle.tolist() == [1, 1, 1]
    assert scalar == 0


def descend(make, param, loss, **terms):
    optimizer = make([param], **terms)

    def closure():
        optimizer.zero_grad()
        (value := loss(param)).backward()
        return value

    for _ in range(5):
        optimizer.step(closure)
    return param.detach()


def draw(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@every_optimizer
def test_sparse_gradients_act_as_dense_ones(make):
    def trained(sparse):
        def loss(table):
            return (
                nn.functional.embedding(torch.tensor([0, 2, 2]), table, sparse=sparse).cos().sum()
            )

        return descend(make, nn.Parameter(draw(4, 3)), loss, penalty=0.1 * ts.GroupL2.along(0))

    assert_close(trained(True), trained(False))


@every_optimizer
@pytest.mark.parametrize("axis", [0, 1, -1])
@both_forms
def test_along_is_the_group_norm_of_slices_in_any_memory_layout(make, axis, form):
    start = draw(4, 3, 2, 5)

    def trained(norm, layout):
        param = nn.Parameter(start.clone(memory_format=layout))
        term = 2 * norm if form == "penalty" else norm <= 3.0
        descend(make, param, lambda w: (w - start.flip(0)).square().sum() / 3, **{form: term})
        assert param.is_contiguous(memory_format=layout)
        return param.detach()

    labelled = ts.GroupL2(np.indices(start.shape)[axis].flatten())
    expected = trained(labelled, torch.contiguous_format)
    assert_close(trained(ts.GroupL2.along(axis), torch.channels_last), expected)


@pytest.mark.parametrize("shape", [(12,), (3, 4), (2, 3, 2)])
@pytest.mark.parametrize("axis", [0, -1])
def test_along_agrees_with_labelled_groups_on_a_batch(shape, axis):
    v = draw(3, 12).index_fill(0, torch.tensor(0), 0).requires_grad_()
    steps = torch.tensor([[0.0], [1.0], [9.0]])

    def results(norm):
        slope = torch.autograd.grad(norm(v).sum(), v)[0]
        with torch.no_grad():
            return (
                slope,
                norm(v),
                norm.dual(v),
                norm.prox(v, steps),
                norm.project(v),
                norm.pooled(v),
            )

    fast = results(ts.GroupL2.along(axis).for_shape(shape))
    labelled = results(ts.GroupL2(np.indices(shape)[axis].flatten()))
    for actual, expected in zip(fast, labelled, strict=True):
        assert_close(actual.detach(), expected.detach())


@every_optimizer
def test_a_norm_is_fitted_once_until_it_is_replaced(make):
    shapes = []

    class Counted(ts.L1):
        def for_shape(self, shape):
            shapes.append(shape)
            return self

    layer, optimizer, train = trainer(make=make, penalty=0.01 * Counted())
    train(3)
    assert shapes == [(1, 12)]
    assert layer.weight.any()
    optimizer.param_groups[0]["penalty"] = 1e3 * ts.L1()
    train(1)
    assert not layer.weight.any()
    optimizer.param_groups[0]["penalty"] = ts.L1([1.0, 2.0])
    with pytest.raises(ValueError, match=r"shape \(1, 12\)"):
        train(1)


@every_optimizer
@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"penalty": ts.GroupL2.along(2)}, r"shape \(1, 12\)"),
        ({"penalty": ts.L1() + ts.GroupL2([0, 1])}, "2 group labels"),
        ({"constraint": ts.Nuclear((2, 2)) <= 1}, r"shape \(1, 12\)"),
        ({"penalty": ts.L1(), "constraint": ts.Sparse(2) <= 1}, "not convex"),
        ({"penalty": torch.ones(2) * ts.L1()}, "one number"),
        ({"constraint": ts.L1() <= torch.ones(2)}, "one number"),
        ({"lr": torch.ones(2)}, "one number"),
        ({"lr": -1}, "lr"),
        ({"lr": torch.nan}, "lr"),
    ],
)
def test_a_bad_group_is_refused_and_not_added(make, group, message):
    optimizer = trainer(make=make)[1]
    with pytest.raises(ValueError, match=message):
        optimizer.add_param_group({"params": [nn.Parameter(torch.ones(1, 12))], **group})
    assert len(optimizer.param_groups) == 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sgd", {"momentum": 1}),
        ("sgd", {"dampening": -0.1}),
        ("sgd", {"weight_decay": -1}),
        ("sgd", {"nesterov": True, "momentum": 0}),
        ("adam", {"betas": (0.9, 1)}),
        ("adam", {"betas": 0.9}),
        ("adam", {"eps": 0}),
        ("adam", {"weight_decay": torch.inf}),
    ],
)
def test_invalid_hyperparameters_are_refused(name, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        trainer(make=STOCHASTIC[name], **options)


@every_optimizer
def test_nothing_is_made_on_the_default_device(make):
    penalty, ball = 0.1 * ts.L1() + 0.1 * ts.GroupL2.along(1), ts.L2() <= 0.1
    for terms in (
        {"penalty": penalty},
        {"constraint": ball},
        {"penalty": penalty, "constraint": ball},
    ):
        expected = trainer(make=make, **terms)[2](2)
        with torch.device("meta"):
            assert trainer(make=make, **terms)[2](2) == expected


@stochastic
@pytest.mark.parametrize("norm", [ts.L1(), ts.GroupL2.along(0), ts.L1() + ts.GroupL2.along(1)])
def test_a_step_reads_nothing_back_from_the_device(make, norm):
    param = nn.Parameter(torch.ones(3, 4, device="meta"))  # Reading a meta tensor raises.
    param.grad = torch.ones_like(param)
    optimizer = make([param], weight_decay=0.1, penalty=0.1 * norm)
    optimizer.step()
    optimizer.step()


def train_on_digits(seed, strength):
    """The number of hidden units left, and the held-out accuracy of a network of those alone."""
    images, digits = map(torch.tensor, load_digits(return_X_y=True))
    images = images.float() / 16
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        train, test = torch.randperm(len(images)).split(1200)
        first, last = nn.Linear(64, 128), nn.Linear(128, 10)
        groups = [
            {"params": [first.weight], "penalty": strength * ts.GroupL2.along(0)},
            {"params": [last.weight], "penalty": strength * ts.GroupL2.along(1)},
            {"params": [first.bias, last.bias]},
        ]
        optimizer = (ts.optim.ProxAdam if strength else torch.optim.Adam)(groups, lr=0.05)
        scheduler = lr_scheduler.CosineAnnealingLR(optimizer, 60)
        for _ in range(60):
            for batch in train[torch.randperm(1200)].split(100):
                optimizer.zero_grad()
                scores = last(first(images[batch]).relu())
                nn.functional.cross_entropy(scores, digits[batch]).backward()
                optimizer.step()
            scheduler.step()
    kept = last.weight.any(0)
    scores = first(images[test]).relu()[:, kept] @ last.weight[:, kept].T + last.bias
    return int(kept.sum()), (scores.argmax(1) == digits[test]).double().mean().item()


def test_prox_adam_prunes_hidden_units_and_keeps_the_accuracy():
    (_, dense_accuracy), (units, accuracy) = train_on_digits(0, 0.0), train_on_digits(0, 2e-3)
    assert units <= 128 / 3
    assert accuracy >= dense_accuracy - 0.02
    assert dense_accuracy > 0.96
