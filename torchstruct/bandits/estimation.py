"""Fitting every parameter to all of its rows, in standard units, at a strength from the data."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.bandits.log import Designs, Log
from torchstruct.bandits.novelty import Novelty
from torchstruct.losses import Loss
from torchstruct.model import Model, Pivotal
from torchstruct.norms import L2, Norm
from torchstruct.numerics.quantiles import robust_deviation, typical_column
from torchstruct.numerics.tensors import TINY, inner

# The strength falls as 1/√rows, so it is enough to choose it now and then, and on a sample.
_RETUNE = 2
_TUNING_ROWS = 1000
_TOLERANCE = 1e-4


class Estimate(NamedTuple):
    """What is known of each parameter. Every part starts with the axes (runs, parameters)."""

    coef: Tensor
    intercept: Tensor
    rows: Tensor
    #: The spread of the run's rewards.
    spread: Tensor
    #: The strength times √rows, and the rows that there were when it was chosen.
    noise: Tensor
    tuned_at: Tensor
    novelty: Novelty

    @classmethod
    def none(cls, like: Tensor) -> "Estimate":
        zero = like[..., 0]
        return cls(like, zero, zero.long(), zero + 1, zero, zero.long(), Novelty.none(like))


class _Units(NamedTuple):
    """Each run's units for its columns, and the origin and unit of its rewards."""

    columns: Tensor
    origin: Tensor
    reward: Tensor

    def of(self, designs: Designs) -> tuple["_Units", Tensor, Tensor]:
        """The units of these members, and their X and y in them."""
        own = _Units(*(part[designs.members[0]] for part in self))
        return own, designs.X.div_(own.columns[:, None]), (designs.y - own.origin) / own.reward


@dataclass(frozen=True)
class Estimator:
    """Minimises the mean loss plus strength × norm, with an intercept."""

    loss: Loss
    norm: Norm
    tune: Pivotal
    standardize: bool

    def model(self, strength: Tensor | None = None) -> Model:
        """At these strengths, or choosing them."""
        ball = L2() <= 1 if self.loss.linear else None
        if strength is None:
            return Model(self.loss, self.norm, ball, tune=self.tune)
        return Model(self.loss, strength * self.norm, ball)

    def refit(self, log: Log, old: Estimate) -> Estimate:
        """The estimate from the whole log. An arm with no rows gets the median reward."""
        rows, spread = log.counts(old.rows.shape[1]), _spread(log.rewards)
        units = self._units(log, spread)
        strength, new = self._strengths(log, units, old._replace(rows=rows))
        coef, intercept = torch.zeros_like(old.coef), units.origin.expand_as(rows).clone()
        novelty = Novelty(*(part.clone() for part in Novelty.none(coef)))
        for designs in log.designs(rows):
            (own, X, y), index, weights = units.of(designs), designs.members, designs.weights
            slopes, level = self._fit(X, y, weights, strength[index])
            coef[index] = slopes * own.reward / own.columns
            intercept[index] = (own.origin + level * own.reward)[:, 0]
            for whole, part in zip(novelty, Novelty.of(X, weights, own.columns), strict=True):
                whole[index] = part
        return new._replace(coef=coef, intercept=intercept, spread=spread, novelty=novelty)

    def _units(self, log: Log, spread: Tensor) -> _Units:
        columns = torch.ones_like(log.contexts[:, 0])
        if self.standardize:
            columns = _deviations(log.contexts)
        # Classes, a stated threshold or the user's own loss give the rewards' units a meaning.
        if (self.loss.of_residual or self.loss.single_index) and not self.loss.linear_beyond:
            return _Units(columns, log.rewards.median(-1, keepdim=True).values, spread)
        return _Units(columns, torch.zeros_like(spread), torch.ones_like(spread))

    def _strengths(self, log: Log, units: _Units, known: Estimate) -> tuple[Tensor, Estimate]:
        rows, like = known.rows.clamp_min(1).double(), known.coef[0, 0]
        profile = self.norm.for_shape(like.shape).profile(like)
        if (profile.priced(like) & (profile.weights(like) == 0)).any():
            # A ridge has no pivotal strength. This is the prior that signal and noise are equal.
            return units.columns.new_tensor(len(like)) / rows, known
        due, noise = known.rows >= _RETUNE * known.tuned_at, known.noise.clone()
        for designs in log.designs(known.rows.clamp_max(_TUNING_ROWS) * due, spread=True):
            _, X, y = units.of(designs)
            strength = self.model().fit(X, y, designs.weights, _TOLERANCE).strength
            assert strength is not None
            noise[designs.members] = designs.weights.sum(-1).sqrt() * strength
        tuned_at = known.rows.where(due, known.tuned_at)
        return noise / rows.sqrt(), known._replace(noise=noise, tuned_at=tuned_at)

    def _fit(
        self, X: Tensor, y: Tensor, weights: Tensor, strength: Tensor
    ) -> tuple[Tensor, Tensor]:
        fit = self.model(strength).fit(X, y, weights, _TOLERANCE)
        if not self.loss.single_index:
            return fit.coef, fit.intercept[:, None]
        slope, level = _line((X @ fit.coef[..., None])[..., 0], y.clamp(-5, 5), weights)
        return slope * fit.coef, level


def _line(index: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The least-squares line, which puts the indices of different arms on one scale."""
    shares = weights / weights.sum(-1, keepdim=True)
    centred = index - inner(shares, index)
    slope = inner(shares, centred * y) / inner(shares, centred.square()).clamp_min(TINY)
    return slope, inner(shares, y - slope * index)


def _spread(rewards: Tensor) -> Tensor:
    """The lesser of two deviations: outliers inflate the plain one, and rare clicks the robust."""
    centred = rewards - rewards.median(-1, keepdim=True).values
    robust = robust_deviation(centred, torch.ones_like(centred))
    spread = robust.minimum(centred.std(-1, correction=0, keepdim=True))
    return spread.where(spread > 0, 1)


def _deviations(contexts: Tensor) -> Tensor:
    """The columns' standard deviations. One that has never varied gets the median of the rest."""
    moved = contexts - contexts[:, :1]
    mean = moved.mean(1)
    sizes = (moved.square_().mean(1) - mean.square()).clamp_min(0).sqrt()
    return sizes.where(sizes > 0, typical_column(sizes))
