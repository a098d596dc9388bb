"""From contexts to scores, from scores to probabilities, and from those to an arm."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

#: Scores that differ by less than this share of their size are tied.
ROUNDING = 1e-11
#: A tensor or a NumPy array.
Array = Any


def apply(contexts: Array, maps: Array) -> Array:
    """Contexts (runs, rounds, arms, p) times their parameter's map (runs, parameters, p, d)."""
    runs, rounds, arms, features = contexts.shape
    if maps.shape[1] > 1:
        return (contexts.swapaxes(1, 2) @ maps).swapaxes(1, 2)
    return (contexts.reshape(runs, -1, features) @ maps[:, 0]).reshape(runs, rounds, arms, -1)


def linear(contexts: Tensor, coef: Tensor) -> Tensor:
    """Each context's product with its parameter, of `coef` (runs, parameters, p)."""
    return apply(contexts, coef[..., None])[..., 0]


def best(scores: Array, tolerance: Array | None = None) -> Array:
    """Equal chances for the scores within `tolerance` of the top; by default, within rounding."""
    if tolerance is None:
        tolerance = ROUNDING * _largest(abs(scores))
    top = scores >= _largest(scores) - tolerance
    top = top if isinstance(top, np.ndarray) else top.double()
    return top / top.sum(-1, keepdims=True)


def _largest(scores: Array) -> Array:
    return (scores.max if isinstance(scores, np.ndarray) else scores.amax)(-1, keepdims=True)


def even(contexts: Tensor) -> Tensor:
    """The same probability for every arm."""
    return contexts.new_full(contexts.shape[:-1], 1 / contexts.shape[2])


def in_turn(contexts: Tensor, turn: int) -> Tensor:
    """The probabilities of playing the arms one after the other."""
    runs, rounds, arms, _ = contexts.shape
    order = torch.arange(turn, turn + rounds, device=contexts.device)[:, None] % arms
    return (order == torch.arange(arms, device=contexts.device)).double().repeat(runs, 1, 1)


def draw(probabilities: Tensor, uniforms: Tensor) -> Tensor:
    """The arms that these uniform numbers fall on, keeping the axis. None has probability 0."""
    mass = probabilities.cumsum(-1)
    return torch.searchsorted(mass, uniforms * mass.amax(-1, keepdim=True), right=True)


def chosen(values: Tensor, actions: Tensor) -> Tensor:
    """The rows of `values` (..., arms, d) that the actions name."""
    places = actions.view(*actions.shape, 1, 1).expand(*actions.shape, 1, values.shape[-1])
    return values.gather(-2, places).squeeze(-2)
