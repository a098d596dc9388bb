import cvxpy as cp
import numpy as np
import pytest
import torch

import torchstruct as ts

from cases import LOSSES, NORMS, assert_close, every_norm
from reference import minimise, norm_expression

P = 11
uneven_steps = pytest.mark.parametrize("uneven", [False, True], ids=["one step", "many steps"])


def draw(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).normal(size=(*shape, P)) * 3)


def steps(uneven, decades=1.0):
    return 10 ** (decades * draw(9) / 6) if uneven else torch.tensor(0.7, dtype=torch.float64)


def test_the_registry_holds_every_exported_loss_and_norm():
    exported = {getattr(ts, name) for name in ts.__all__} - {ts.Loss, ts.Norm}
    wanted = {x for x in exported if isinstance(x, type) and issubclass(x, ts.Loss | ts.Norm)}
    assert wanted <= {type(x) for x in [*LOSSES.values(), *(make(P) for make in NORMS.values())]}


@every_norm
def test_value_and_dual_match_cvxpy(make_norm):
    norm, v, x = make_norm(P), draw(0), cp.Variable(P)
    value, constraints = norm_expression(norm, x)
    assert float(norm(v)) == pytest.approx(minimise(value, [*constraints, x == v.numpy()]))
    assert float(norm.dual(v)) == pytest.approx(
        -minimise(-v.numpy() @ x, [*constraints, value <= 1])
    )


@every_norm
@uneven_steps
def test_prox_and_projection_match_cvxpy(make_norm, uneven):
    norm, v, step, x = make_norm(P), draw(1), steps(uneven), cp.Variable(P)
    value, constraints = norm_expression(norm, x)
    distance = cp.sum_squares(cp.multiply(step.rsqrt().numpy(), x - v.numpy())) / 2
    minimise(value + distance, constraints)
    assert_close(norm.prox(v, step), x.value, 1e-5)
    minimise(distance, [*constraints, value <= 4])
    assert_close(norm.project(v, 4.0, step), x.value, 1e-5)


@every_norm
@uneven_steps
@pytest.mark.parametrize("ties", [False, True])
def test_prox_and_projection_meet_their_optimality_conditions(make_norm, uneven, ties):
    norm, step = make_norm(P), steps(uneven, decades=3)
    v = draw(2, 200) * torch.logspace(-1, 1, 200)[:, None]
    v = v.round() if ties else v
    x = norm.prox(v, step)
    subgradient = (v - x) / step
    assert (norm.dual(subgradient) <= 1 + 1e-8).all()
    assert_close((subgradient * x).sum(-1), norm(x), 1e-8)

    x = norm.project(v, 2.0, step)
    assert_close(norm(x), norm(v).clamp_max(2.0), 1e-10)
    normal = (v - x) / step
    assert_close((normal * x).sum(-1), 2.0 * norm.dual(normal), 1e-8)


@every_norm
@uneven_steps
def test_jacobians_match_finite_differences(make_norm, uneven):
    norm, v, move, step = make_norm(P), draw(3, 20), 1e-6 * draw(4, 20), steps(uneven)
    change = (norm.prox(v + move, step) - norm.prox(v - move, step)) / 2
    assert_close(norm.jacobian(v, step)(move), change, 1e-6)
    multiplier = norm.multiplier(v, torch.full((20, 1), 6.0, dtype=v.dtype), step)
    change = (norm.project(v + move, 6.0, step) - norm.project(v - move, 6.0, step)) / 2
    assert_close(norm.ball_jacobian(v, multiplier, step)(move), change, 1e-6)


@every_norm
@uneven_steps
def test_autograd_passes_through_prox_and_projection(make_norm, uneven):
    norm, v, step = make_norm(P), draw(3, 2).requires_grad_(), steps(uneven)
    assert torch.autograd.gradcheck(lambda v: norm.prox(v, step), v)
    assert torch.autograd.gradcheck(lambda v: norm.project(v, torch.tensor([3.0, 6.0]), step), v)


@every_norm
def test_edges_of_prox_and_projection(make_norm):
    norm, v = make_norm(P), draw(5)
    assert torch.equal(norm.project(v, float(norm(v)) * 1.001), v)
    assert torch.equal(norm.prox(v, 0.0), v)
    assert not norm.project(v, 0.0).any()
    assert not norm.prox(v, float(norm.dual(v)) * (1 + 1e-12)).any()
    assert norm.prox(v, float(norm.dual(v)) * (1 - 1e-9)).any()
    assert not norm.prox(0 * v).any()
    step = torch.arange(P).double() % 3
    assert_close(norm.prox(v, step), norm.prox(v, step + 1e-13))
    for bad in (np.nan, np.inf):
        broken = v.where(torch.arange(P) != 2, bad)
        assert not norm.prox(broken).isfinite().all()
        assert not norm.project(broken).isfinite().all()


@every_norm
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_batch_equals_a_loop_and_keeps_its_type(make_norm, dtype):
    norm, v = make_norm(P), draw(6, 2, 3).to(dtype)
    before = v.clone()
    for operation in (norm, norm.dual, norm.prox, norm.project):
        batched = operation(v)
        assert batched.dtype == dtype
        looped = torch.stack([operation(row) for row in v.flatten(0, 1)])
        assert_close(batched.flatten(0, 1), looped, 100 * torch.finfo(dtype).eps)
    assert torch.equal(v, before)


@every_norm
def test_restriction_is_the_norm_with_zeros_elsewhere(make_norm):
    norm, columns, v = make_norm(P).for_shape([P]), torch.tensor([0, 2, 3, 7, 10]), draw(7)
    padded = torch.zeros_like(v).index_copy_(0, columns, v[columns])
    assert float(norm.restrict(columns)(v[columns])) == pytest.approx(float(norm(padded)))


@every_norm
def test_gradients_are_finite_at_zeros(make_norm):
    for coef in (torch.zeros(P), torch.eye(P)[0]):
        make_norm(P)(coef.requires_grad_()).backward()
        assert coef.grad.isfinite().all()


@pytest.mark.parametrize("make", [ts.L1, lambda weights: ts.GroupL2([0, 1, 2], weights)])
def test_zero_and_infinite_weights(make):
    norm, v = make([0.0, np.inf, 2.0]), torch.tensor([1.0, 5.0, 3.0])
    assert norm.prox(v, 1.0).tolist() == [1, 0, 1]
    assert norm.prox(v, 0.0).tolist() == [1, 0, 3]
    assert norm.project(v, 2.0).tolist() == [1, 0, 1]
    assert norm(norm.prox(v)) == 2
    assert norm(v) == norm.dual(v) == np.inf
    assert norm.dual(torch.tensor([0.0, 5.0, 3.0])) == 1.5


def test_algebra():
    v, groups = draw(8), NORMS["groups"](P)
    combined = np.float64(2) * (ts.L1() + groups * 3) + torch.tensor(0.5) * ts.L1()
    assert float(combined(v)) == pytest.approx(float(2.5 * v.abs().sum() + 6 * groups(v)))
    assert float(sum([ts.L1(), groups])(v)) == pytest.approx(float(v.abs().sum() + groups(v)))
    assert_close((2 * groups <= 3).project(v), groups.project(v, 1.5))
    assert repr(2 * (ts.L1() + ts.KSupport(2)) <= 1) == "2 * (L1() + KSupport(k=2)) <= 1"


def test_group_weights_follow_the_sorted_labels():
    assert ts.GroupL2(["b", "a", "b"], [10, 1])(torch.tensor([3.0, 1.0, 4.0])) == 15
