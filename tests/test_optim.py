import io

import pytest
import torch

import torchstruct as ts

from cases import both_forms, compose, every_norm, regression

X, Y = map(torch.tensor, regression())


def trainer(X=X, **group):
    """A linear layer, its optimizer, and a function that takes steps."""
    layer = torch.nn.Linear(12, 1, dtype=X.dtype)
    for param in layer.parameters():
        torch.nn.init.zeros_(param)
    optimizer = ts.optim.FISTA([{"params": [layer.weight], **group}, {"params": [layer.bias]}])

    def closure():
        optimizer.zero_grad()
        loss = ts.Squared()(layer(X)[:, 0], Y.to(X)).mean()
        loss.backward()
        return loss

    return layer, optimizer, lambda steps: [optimizer.step(closure) for _ in range(steps)]


@every_norm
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
    train(500)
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
    assert [optimizer.step(closure) for _ in range(2000)][-1] < 1e-14


def test_a_saved_state_resumes_to_the_same_steps():
    layer, optimizer, train = trainer(penalty=0.1 * ts.L1())
    train(5)
    file = io.BytesIO()
    torch.save([layer.state_dict(), optimizer.state_dict()], file)
    file.seek(0)
    other_layer, other, resume = trainer(penalty=0.1 * ts.L1())
    for target, state in zip((other_layer, other), torch.load(file), strict=True):
        target.load_state_dict(state)
    assert resume(5) == train(5)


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
