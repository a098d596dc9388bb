"""Accelerated proximal gradient for ½ θᵀGθ − bᵀθ with weights on the ranks of |θ|.

A step takes microseconds here, since the order of the last step is nearly that of the next.
"""

from typing import NamedTuple

import numpy as np

from torchstruct.numerics.jit import add_multiple, dot, kernel
from torchstruct.numerics.sorted_kernel import pool

_STRIDE = 5


class Quadratic(NamedTuple):
    gram: np.ndarray
    sums: np.ndarray
    #: Twice the loss at 0.
    total: float
    weights: np.ndarray
    #: The columns by falling pull, and by falling input to the prox, when last sorted.
    pulled: np.ndarray
    falling: np.ndarray


@kernel
def _sort_again(sizes: np.ndarray, order: np.ndarray) -> None:
    for end in range(1, len(order)):
        column, place = order[end], end
        while place > 0 and sizes[order[place - 1]] < sizes[column]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = column


@kernel
def _multiply(gram: np.ndarray, coef: np.ndarray, support: np.ndarray, out: np.ndarray) -> None:
    count, width = 0, len(coef)
    for j in range(width):
        support[count], out[j] = j, 0.0
        count += coef[j] != 0
    for first in range(0, count - 3, 4):  # Four rows a pass halve the traffic to `out`.
        i, j, k, m = support[first], support[first + 1], support[first + 2], support[first + 3]
        a, b, c, d = gram[i], gram[j], gram[k], gram[m]
        x, y, z, w = coef[i], coef[j], coef[k], coef[m]
        for row in range(width):
            out[row] += x * a[row] + y * b[row] + z * c[row] + w * d[row]
    for j in support[count - count % 4 : count]:
        add_multiple(out, coef[j], gram[j], width)


@kernel
def _relative_gap(
    problem: Quadratic, level: float, coef: np.ndarray, image: np.ndarray, sizes: np.ndarray
) -> float:
    """The duality gap of the prox's latest output, whose product with G is `image`."""
    width = len(coef)
    for j in range(width):
        sizes[j] = abs(problem.sums[j] - image[j])
    _sort_again(sizes, problem.pulled)
    pull = pulls = allowed = penalty = 0.0
    for rank in range(width):
        pulls += sizes[problem.pulled[rank]]
        allowed += level * problem.weights[rank]
        pull = max(pull, pulls / allowed)
        penalty += level * problem.weights[rank] * abs(coef[problem.falling[rank]])
    share, explained = 1 / max(pull, 1.0), dot(problem.sums, coef, width)
    work = explained - dot(image, coef, width)
    loss = (problem.total - explained - work) / 2
    gap = (1 - share) ** 2 * loss + penalty - share * work
    return gap / max(loss + penalty, 5e-7 * problem.total, 1e-300)


@kernel
def _descend(
    problem: Quadratic, level: float, coef: np.ndarray, step: float, tol: float, limit: int
) -> float:
    """Improve `coef` in place. Returns the last step size, negated if `tol` was missed."""
    gram, sums, width = problem.gram, problem.sums, len(coef)
    image, trial, trial_image = np.empty(width), np.empty(width), np.empty(width)
    velocity, image_velocity, sizes = np.zeros(width), np.zeros(width), np.empty(width)
    scratch, age = np.empty(width, np.int64), 0
    _multiply(gram, coef, scratch, image)
    for count in range(limit):
        momentum = age / (age + 3)
        for j in range(width):
            slope = image[j] + momentum * image_velocity[j] - sums[j]
            trial[j] = coef[j] + momentum * velocity[j] - step * slope
            sizes[j] = abs(trial[j])
        _sort_again(sizes, problem.falling)
        pool(sizes, problem.falling, problem.weights, step * level, scratch)
        for j in range(width):
            trial[j] = (sizes[j] if trial[j] > 0 else -sizes[j]) + 0.0
        _multiply(gram, trial, scratch, trial_image)
        length = bend = agreement = 0.0
        for j in range(width):
            move = trial[j] - coef[j] - momentum * velocity[j]
            length += move * move
            bend += move * (trial_image[j] - image[j] - momentum * image_velocity[j])
            agreement += move * (trial[j] - coef[j])
        if step * bend > length:
            step = max(0.1 * step, min(0.7 * step, length / bend))
            continue
        for j in range(width):
            velocity[j], image_velocity[j] = trial[j] - coef[j], trial_image[j] - image[j]
            coef[j], image[j] = trial[j], trial_image[j]
        if (count % _STRIDE == 0 or length == 0) and _relative_gap(
            problem, level, coef, image, sizes
        ) <= tol:
            return step
        age, step = age + 1 if agreement >= 0 else 0, step * 1.02
    return -step


@kernel
def solve_levels(
    problem: Quadratic, levels: np.ndarray, step: float, tol: float, limit: int, out: np.ndarray
) -> None:
    """Fill `out[k]` with the solution at `levels[k]`, starting from `out[0]`."""
    for k in range(len(levels)):
        if k > 0:  # The path is piecewise linear, so its last stretch points the way.
            reach = 0.0
            if k > 1 and levels[k - 1] < levels[k - 2]:
                reach = min((levels[k] - levels[k - 1]) / (levels[k - 1] - levels[k - 2]), 1.0)
            for j in range(out.shape[1]):
                out[k, j] = out[k - 1, j] + reach * (out[k - 1, j] - out[max(k - 2, 0), j])
        if step > 0:
            step = _descend(problem, levels[k], out[k], step, tol, limit)
