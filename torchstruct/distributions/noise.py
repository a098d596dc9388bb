"""Noise. Any torch or Pyro distribution of one number can stand in for these."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from torchstruct.distributions.base import Law, between, like_of, number, of_numbers, positive
from torchstruct.distributions.scalars import (
    Affine,
    ParetoDifference,
    cdf,
    draws,
    inverse_cdf,
    quantile,
)


class GaussianNoise(Affine):
    """N(0, scale²).

    >>> GaussianNoise(0.5).variance
    tensor(0.2500, dtype=torch.float64)
    """

    def __init__(self, scale: float | Tensor = 1.0) -> None:
        super().__init__(dist.Normal(number(0), number(1)), 0.0, positive(scale, "scale"))


class ExponentialNoise(Affine):
    """scale × (E − 1) for a unit exponential E: skewed, with mean 0 and variance scale².

    >>> ExponentialNoise(0.5).support.lower_bound
    tensor(-0.5000, dtype=torch.float64)
    """

    def __init__(self, scale: float | Tensor = 1.0) -> None:
        scale = positive(scale, "scale")
        super().__init__(dist.Exponential(number(1)), -scale, scale)


class StudentTNoise(Affine):
    """scale × Student's t with `df` degrees of freedom. The variance is finite for df > 2.

    >>> StudentTNoise(df=4).variance
    tensor(2., dtype=torch.float64)
    """

    def __init__(self, df: float | Tensor, scale: float | Tensor = 1.0) -> None:
        self.df = positive(df, "df")
        super().__init__(dist.StudentT(self.df), 0.0, positive(scale, "scale"))


class CauchyNoise(Affine):
    """Student's t with one degree of freedom, which has quartiles at ±scale and no mean.

    >>> CauchyNoise(2.0).icdf(torch.tensor(0.75))
    tensor(2., dtype=torch.float64)
    """

    def __init__(self, scale: float | Tensor = 1.0) -> None:
        super().__init__(dist.Cauchy(number(0), number(1)), 0.0, positive(scale, "scale"))


class ParetoNoise(Affine):
    """scale × (ξ₁ − ξ₂) / √(2 var ξ), where P(ξ > t) = (1 + t)^−tail and tail > 2.

    It is symmetric with variance scale², and has no moments of order `tail` or more.

    >>> ParetoNoise(tail=2.1, scale=0.1**0.5).variance
    tensor(0.1000, dtype=torch.float64)
    """

    def __init__(self, tail: float = 2.1, scale: float | Tensor = 1.0) -> None:
        self.tail = tail
        super().__init__(ParetoDifference(tail), 0.0, positive(scale, "scale"))


class HeteroscedasticNoise(Affine):
    """`noise` times `scale`, which has one entry a row. `LocationScale` computes it from X.

    >>> HeteroscedasticNoise(GaussianNoise(), [1.0, 2.0, 3.0]).variance
    tensor([1., 4., 9.], dtype=torch.float64)
    """

    def __init__(self, noise: Distribution, scale: list[float] | Tensor) -> None:
        self.noise = of_numbers(noise)
        super().__init__(noise, 0.0, positive(scale, "scale"))


class ShiftedNoise(Affine):
    """`noise` less its quantile at `tau`, so that a draw is negative with probability `tau`.

    >>> ShiftedNoise(StudentTNoise(df=2), tau=0.9).cdf(torch.tensor(0.0))
    tensor(0.9000, dtype=torch.float64)
    """

    def __init__(self, noise: Distribution, tau: float) -> None:
        self.noise, self.tau = of_numbers(noise), between(tau, "tau", 0, 1)
        like = like_of(noise)
        super().__init__(noise, -quantile(noise, like + self.tau), like + 1)


class ContaminatedNoise(Law):
    """`noise`, with each draw multiplied by `factor` with probability `share`.

    >>> ContaminatedNoise(GaussianNoise(), share=0.05, factor=5.0).variance
    tensor(2.2000, dtype=torch.float64)
    """

    support = constraints.real

    def __init__(self, noise: Distribution, share: float, factor: float) -> None:
        self.noise, self.share = of_numbers(noise), between(share, "share", 0, 1, closed=True)
        self.factor = between(factor, "factor", 0, math.inf)
        super().__init__(noise.batch_shape, like=like_of(noise))

    @property
    def mean(self) -> Tensor:
        return self._batched(self.noise.mean * self._moment(1))

    @property
    def variance(self) -> Tensor:
        mean, variance = self.noise.mean, self.noise.variance
        spread = self._moment(2) - self._moment(1) ** 2
        return self._batched(variance * self._moment(2) + mean.square() * spread)

    def cdf(self, value: Tensor) -> Tensor:
        clean, inflated = cdf(self.noise, value), cdf(self.noise, value / self.factor)
        return self._batched((1 - self.share) * clean + self.share * inflated)

    def icdf(self, value: Tensor) -> Tensor:
        return inverse_cdf(self, value + self.like)

    def _moment(self, order: int) -> float:
        """A moment of the multiplier."""
        return 1 - self.share + self.share * self.factor**order

    def _draw(self, shape: torch.Size) -> Tensor:
        clean = draws(self.noise, shape)
        return clean.where(torch.rand_like(clean) >= self.share, self.factor * clean)

    def _log_density(self, value: Tensor) -> Tensor:
        clean = _log_density_anywhere(self.noise, value)
        inflated = _log_density_anywhere(self.noise, value / self.factor) - math.log(self.factor)
        share = self.like + self.share
        return torch.logaddexp(clean + (-share).log1p(), inflated + share.log())


def _log_density_anywhere(law: Any, value: Tensor) -> Tensor:
    """−∞ outside the support, where torch raises an error."""
    inside = law.support.check(value)
    safe = value.where(
        inside, torch.distributions.transform_to(law.support)(torch.zeros_like(value))
    )
    return law.log_prob(safe).where(inside, -math.inf)
