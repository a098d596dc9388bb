"""Checking what users pass to policies and environments."""

import math
from typing import Any

import torch
from torch import Tensor

from torchstruct.bandits.log import Observations
from torchstruct.numerics.tensors import as_tensor, require

# Squares of larger numbers, summed, would overflow float64.
_LARGEST = 1e150


def as_number(value: Any, name: str, most: float = math.inf, positive: bool = False) -> float:
    """A finite number from 0 to `most`."""
    if not (0 <= value <= most and math.isfinite(value)) or (positive and value == 0):
        rule = "positive" if positive else "non-negative"
        limit = "finite" if most == math.inf else f"at most {most:g}"
        raise ValueError(f"{name} must be {rule} and {limit}, but is {value!r}")
    return float(value)


def as_floats(values: Any, name: str, device: torch.device | None = None) -> Tensor:
    """Numbers in float64, cut off from autograd."""
    return as_tensor(values, name).detach().to(device, torch.float64)


def require_finite(values: Tensor, name: str, *axes: str) -> None:
    """`axes` name the last axes, as far as `values` has them."""
    if not float(values.abs().amax()) <= _LARGEST:
        rule, axes = f"finite and at most {_LARGEST:g} in size", axes[::-1][: values.ndim][::-1]
        require(values.abs() <= _LARGEST, values, name, rule, *axes)


def per_round(values: Any, name: str, shape: torch.Size, device: torch.device) -> Tensor:
    """One number for each round."""
    numbers = as_floats(values, name, device)
    if numbers.shape != shape:
        raise ValueError(
            f"{name} must have one entry for each round, so the shape {tuple(shape)}, "
            f"but has shape {tuple(numbers.shape)}"
        )
    return numbers


def as_outcomes(
    action: Any, reward: Any, propensity: Any, arms: int | None, like: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Actions among `arms`, finite rewards, and propensities or NaN, each shaped as `like`."""
    axes = ("row",)[: like.ndim]
    actions = per_round(action, "action", like.shape, like.device)
    last = 2**53 if arms is None else arms - 1
    rule = "the number of an arm" + ("" if arms is None else f", from 0 to {last}")
    require(actions.round().clamp(0, last) == actions, actions, "action", rule, *axes)
    rewards = per_round(reward, "reward", like.shape, like.device)
    require_finite(rewards, "reward", "row")
    if propensity is None:
        return actions.long(), rewards, torch.full_like(rewards, torch.nan)
    chances = per_round(propensity, "propensity", like.shape, like.device)
    require(~((chances <= 0) | (chances > 1)), chances, "propensity", "in (0, 1]", *axes)
    return actions.long(), rewards, chances


def in_runs(runs: int, contexts: Tensor, *outcomes: Tensor) -> Observations:
    """Observations with the axes (runs, rounds), whichever of them they came without."""
    rows = contexts.reshape(runs, -1, contexts.shape[-1])
    return Observations(rows, *(part.reshape(runs, -1) for part in outcomes))
