import numpy as np
import pytest
import torch

import torchstruct as ts

from cases import SCORES, assert_close, every_loss, regression, targets


def scores(kind, y, weights=None, X=None, **options):
    y = np.array(y, dtype=float)
    X = np.c_[np.tanh(y), np.cos(y)] if X is None else X
    return targets(ts.Model(ts.SIR(kind, **options)), X, y, weights)


@every_loss
def test_the_solvers_view_agrees_with_forward(loss):
    residual = torch.linspace(-3, 3, 40, dtype=torch.float64)
    step, zero = torch.tensor(1.3, dtype=torch.float64), torch.zeros_like(residual)
    slope = loss.envelope_slope(residual, zero, step)
    prox = residual - step * slope
    grid = torch.linspace(-3, 3, 60_001, dtype=torch.float64)[:, None]
    costs = loss(grid, 0 * grid) + (grid - residual).square() / (2 * step)
    assert_close(prox, grid[costs.argmin(0), 0], 1e-4)
    moved = residual + 1e-7 - step * loss.envelope_slope(residual + 1e-7, zero, step)
    assert_close(
        loss.prox_derivative(residual, zero, step, slope).expand(40), (moved - prox) / 1e-7, 1e-6
    )

    conjugate = (slope * grid - loss(grid, 0 * grid)).amax(0)
    elsewhere = residual.flip(0)
    expected = loss(elsewhere, zero) + conjugate - slope * elsewhere
    assert_close(loss.fenchel_young(elsewhere, zero, slope), expected, 1e-6)


def test_a_change_in_the_check_loss_survives_an_outlier():
    before, after, target = torch.tensor([0.0, 1e-6, 1e15], dtype=torch.float64)
    assert float(ts.Check(0.9).change(before, after, target)) == pytest.approx(-0.9e-6, rel=1e-12)


def test_scores_follow_their_definitions():
    y = [5, 1, 7, 3, 8, 2, 6, 4]
    rank = np.array(y) - 1
    assert_close(scores("rank", y), -2 + 4 * rank / 7)
    assert_close(scores("weighted", y), -1 + 2 * (rank // 2) / 3)
    assert_close(scores("weighted", y, slices=2), np.sign(rank - 3.5))
    assert_close(scores("unweighted", y), np.sign(rank - 3.5))
    assert_close(scores("response", y), rank - 3.5)
    assert_close(scores("rank", [1, 1, 2]), [-1, -1, 2])


def test_fractional_weights_give_the_mid_distribution_function():
    assert_close(scores("rank", [1, 2, 3], np.array([0.5, 0.25, 0.25])), [-1, 0.5, 1.5])


def test_eigen_scores_give_the_top_eigenvector_of_the_slice_means():
    X, y = regression(n=100)
    centred = X - X.mean(0)
    means = centred[np.argsort(y)].reshape(10, 10, -1).mean(1)
    top = np.linalg.eigh(means.T @ means / 10)[1][:, -1]
    assert_close(centred.T @ scores("eigen", y, X=X) / 100, top * np.sign(top @ centred.T @ y))


@pytest.mark.parametrize("kind", SCORES)
def test_scores_ignore_row_order_and_treat_weights_as_repeats(kind):
    rng = np.random.default_rng(0)
    y, counts, order = rng.integers(0, 15, 47), rng.integers(0, 4, 47), rng.permutation(47)
    assert_close(scores(kind, y[order]), scores(kind, y)[order])
    assert abs(scores(kind, y).mean()) < 1e-12
    assert_close(scores(kind, y, counts * 1.0).repeat(counts), scores(kind, y.repeat(counts)))


def test_prepared_scores_are_frozen_for_new_rows():
    to_scores = ts.SIR("rank").prepare(torch.tensor([1.0, 2.0, 3.0]))
    assert to_scores(torch.tensor([-1e9, 1.5, 2.0, 1e9])).tolist() == [-3, -1, 0, 3]
