"""From contexts to scores, from scores to probabilities, and from those to an arm."""

import torch
from torch import Tensor


def apply(contexts: Tensor, maps: Tensor) -> Tensor:
    """Contexts (runs, rounds, arms, p) times their parameter's map (runs, parameters, p, d)."""
    if maps.shape[1] == 1:
        return (contexts.flatten(1, 2) @ maps[:, 0]).unflatten(1, contexts.shape[1:3])
    return (contexts.transpose(1, 2) @ maps).transpose(1, 2)


def linear(contexts: Tensor, coef: Tensor) -> Tensor:
    """Each context's product with its parameter, of `coef` (runs, parameters, p)."""
    return apply(contexts, coef[..., None])[..., 0]


def best(scores: Tensor, size: Tensor | None = None) -> Tensor:
    """Equal chances for the top scores. Those within rounding of `size` of the top are tied."""
    size = scores.abs().amax(-1, keepdim=True) if size is None else size
    top = (scores >= scores.amax(-1, keepdim=True) - 1e-11 * size).double()
    return top / top.sum(-1, keepdim=True)


def in_turn(contexts: Tensor, turn: int) -> Tensor:
    """The probabilities of playing the arms one after the other."""
    runs, rounds, arms, _ = contexts.shape
    order = torch.arange(turn, turn + rounds, device=contexts.device)[:, None] % arms
    return (order == torch.arange(arms, device=contexts.device)).double().expand(runs, -1, -1)


def draw(probabilities: Tensor, uniforms: Tensor) -> Tensor:
    """The arm that each uniform number falls on, which is never one of probability 0."""
    mass = probabilities.cumsum(-1)
    return (mass <= uniforms[..., None] * mass[..., -1:]).sum(-1)


def chosen(values: Tensor, actions: Tensor) -> Tensor:
    """The rows of `values` (..., arms, d) that the actions name."""
    places = actions[..., None, None].expand(*actions.shape, 1, values.shape[-1])
    return values.gather(-2, places).squeeze(-2)
