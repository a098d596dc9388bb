"""A batched root finder for decreasing functions of one non-negative number."""

from collections.abc import Callable

import torch
from torch import Tensor

_MAX_EVALUATIONS = 200


def decreasing_root(function: Callable[[Tensor], Tensor], upper: Tensor) -> Tensor:
    """Where `function` reaches 0 in [0, upper], or 0 if it starts at or below 0.

    Secant steps are exact on a linear piece. Bisection, on a log scale because the root can lie
    many decades below `upper`, takes over when they leave the bracket or stop making progress.
    """
    precision = 4 * torch.finfo(upper.dtype).eps
    low = torch.zeros_like(upper)
    previous, previous_value = low, function(low)
    high = upper.where(previous_value > 0, 0)
    point, slow = high / 2, torch.zeros_like(upper, dtype=torch.bool)
    done = high == 0
    for _ in range(_MAX_EVALUATIONS):
        if done.all():
            break
        value = function(point)
        low, high = point.where(value > 0, low), high.where(value > 0, point)
        secant = point - value * (point - previous) / (value - previous_value)
        settled = (secant - point).abs() <= precision * point
        done = done | (value == 0) | settled | (high - low <= precision * high)
        was_slow, slow = slow, value.abs() > previous_value.abs() / 2
        usable = (secant > low) & (secant < high) & ~(slow & was_slow)
        slow = slow & usable
        middle = torch.maximum(low.sqrt() * high.sqrt(), high / 16)
        previous, previous_value = point, value
        point = point.where(done, secant.where(usable, middle))
    return point
