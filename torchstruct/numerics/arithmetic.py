"""Steps that broadcast, and weights that may be 0 or infinite."""

import torch
from torch import Tensor

from torchstruct.numerics.tensors import matching

Number = float | Tensor


def broadcast_number(value: Number, like: Tensor) -> Tensor:
    """`value` with the type and device of `like`, broadcast against it."""
    return torch.broadcast_tensors(matching(value, like), like)[0]


def is_uniform(step: Number) -> bool:
    """Whether the step's shape gives one value to each vector."""
    return not isinstance(step, Tensor) or step.ndim == 0 or step.shape[-1] == 1


def with_one_step(v: Tensor, step: Number) -> tuple[Tensor, Tensor]:
    """`v` and each vector's one step, broadcast together. The step keeps the last axis."""
    v, steps = torch.broadcast_tensors(v, matching(step, v))
    return v, steps[..., :1]


def weighted(weights: Tensor, sizes: Tensor) -> Tensor:
    """`weights * sizes`, where an infinite weight on nothing costs nothing, in gradients too."""
    return weights.where(sizes != 0, 0) * sizes


def times_weight(step: Number, weights: Tensor) -> Tensor:
    """`step * weights`, where an infinite weight stays infinite at a step of 0."""
    return (step * weights).nan_to_num(torch.inf, torch.inf)


def per_weight(sizes: Tensor, weights: Tensor) -> Tensor:
    """`sizes / weights`, where nothing over a weight of 0 is 0."""
    return (sizes / weights).where(sizes != 0, 0)
