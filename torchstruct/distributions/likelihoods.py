"""A loss ℓ as the distribution of y with density ∝ exp(−ℓ(prediction, y) / scale^power)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from torchstruct.distributions.base import Law
from torchstruct.losses import Logistic, Loss

OwnLikelihood = Callable[[Tensor], Distribution]
# The grid of residuals: this many even steps in asinh, from 1e-7 to 1e8 of the noise's scale.
_NODES, _FINEST, _REACH = 2049, 1e-7, 35.0


class Likelihood(NamedTuple):
    #: y's distribution, given the prediction and the noise scale.
    law: Callable[[Tensor, Tensor], Any]
    #: The power of the noise scale that divides the loss, or 0 if there is no scale.
    power: int


def likelihood_of(loss: Loss, own: OwnLikelihood | None, like: Tensor) -> Likelihood:
    """The likelihood of a loss that has learnt from y, unless the user gives their `own`."""
    if own is not None:
        return Likelihood(partial(_unscaled, own), 0)
    if isinstance(loss, Logistic):
        return Likelihood(_bernoulli, 0)
    if loss.quadratic:
        return Likelihood(partial(dist.Normal, validate_args=False), 2)
    if loss.slopes is not None:
        return Likelihood(partial(_asymmetric_laplace, *loss.slopes), 1)
    if loss.of_residual:
        return Likelihood(partial(Gibbs, loss, _best_residual(loss, like)), 2)
    raise ValueError(
        f"exp(−{loss}) need not be a distribution of y. If it is one, pass it, as in "
        "likelihood=lambda z: Poisson(z.exp()); if the loss depends only on prediction − target, "
        "set of_residual = True in its class"
    )


def _best_residual(loss: Loss, like: Tensor) -> Tensor:
    """The prediction − target of least loss."""
    far = like.new_tensor([-1e30, 1e30])
    if (loss.derivative(far, 0 * far) * far <= 0).any():
        raise ValueError(f"{loss} does not rise on both sides, so exp(−loss) has infinite mass")
    return loss.best_constant(like.new_zeros(1), like.new_ones(1))[0]


def check_agreement(own: OwnLikelihood, loss: Loss, prediction: Tensor, y: Tensor) -> None:
    """Raise unless −log_prob has the slopes of the loss, so that the two have one minimum."""
    for shift in (0.1, 0.5):
        with torch.enable_grad():
            point = (prediction + shift).requires_grad_()
            (slope,) = torch.autograd.grad(-own(point).log_prob(y).sum(), point)
        wanted = loss.derivative(point.detach(), y)
        if not (slope - wanted).abs().max() <= 1e-6 * wanted.abs().max():
            raise ValueError(
                f"−likelihood(z).log_prob(y) must be {loss} up to a function of y, but its slope "
                "in z differs"
            )


def _unscaled(own: OwnLikelihood, prediction: Tensor, scale: Tensor) -> Distribution:
    return dist.Independent(own(prediction), 0)  # Makes a torch distribution one of Pyro's.


def _bernoulli(prediction: Tensor, scale: Tensor) -> Distribution:
    return dist.Bernoulli(logits=prediction, validate_args=False)  # y may be a proportion.


def _asymmetric_laplace(
    below: float, above: float, prediction: Tensor, scale: Tensor
) -> Distribution:
    # Pyro's scale is the geometric mean of the two sides', and its asymmetry their ratio's root.
    middle, asymmetry = scale / math.sqrt(-below * above), math.sqrt(-below / above)
    return dist.AsymmetricLaplace(prediction, middle, asymmetry, validate_args=False)


class Gibbs(Law):
    """The density ∝ exp(−loss(loc, y) / scale²), for a convex loss that depends on loc − y.

    The loss is least where loc − y is `best`. A grid about there gives the normaliser and draws.
    """

    support = constraints.real

    def __init__(self, loss: Loss, best: Tensor, loc: Tensor, scale: Tensor) -> None:
        self.loss, self.best, self.loc, self.scale = loss, best, loc, scale
        super().__init__(torch.broadcast_shapes(loc.shape, scale.shape), like=loc)
        self._validate_args = False

    def _energy(self, excess: Tensor, scale: Tensor) -> Tensor:
        """The loss above its least, where loc − y is `best` + `excess`."""
        zero = torch.zeros_like(self.best)
        rise = self.loss(self.best + excess, zero) - self.loss(self.best, zero)
        return rise.nan_to_num(1e150).clamp_max(1e150) / scale.square()

    def _grid(self) -> tuple[Tensor, Tensor]:
        """For each scale: the nodes, and the logs of their masses under the trapezoid rule."""
        places = torch.linspace(
            -_REACH, _REACH, _NODES, dtype=self.like.dtype, device=self.like.device
        )
        scale = self.scale[..., None]
        unit = _FINEST * scale.detach()
        widths = unit * places.cosh() * (2 * _REACH / (_NODES - 1))
        nodes = unit * places.sinh()
        return nodes, widths.log() - self._energy(nodes, scale)

    def _log_density(self, value: Tensor) -> Tensor:
        energy = self._energy(self.loc - value - self.best, self.scale)
        return -energy - self._grid()[1].logsumexp(-1)

    def _draw(self, shape: torch.Size) -> Tensor:
        nodes, log_masses = (part.reshape(-1, _NODES) for part in self._grid())
        # One search serves every scale, once the k-th distribution function is raised by k.
        order = torch.arange(len(nodes), device=nodes.device)
        masses = log_masses.softmax(-1)
        levels = (masses.cumsum(-1) - masses / 2 + order[:, None]).flatten()
        wanted = self.like.new_empty(shape).uniform_() + order.view(self.scale.shape)
        above = torch.searchsorted(levels, wanted).clamp(1, len(levels) - 1)
        share = (wanted - levels[above - 1]) / (levels[above] - levels[above - 1])
        excess = nodes.flatten()[above - 1].lerp(nodes.flatten()[above], share)
        return self.loc - self.best - excess
