"""Bandit problems, and the policies to play on them (Sivakumar, 2020, chapter 6)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from sklearn.datasets import load_digits

import torchstruct as ts
from torchstruct import bandits
from torchstruct import distributions as dist

_ADVERSARIES: dict[str, bandits.Adversary] = {
    "sphere": bandits.Sphere(),
    "echo": bandits.Echo(),
    "trap": bandits.Trap(),
}
_GROUP_SIZE = 4


class Problem(ABC):
    """A bandit and the norm that suits it. A study's grid sets the constructor's arguments."""

    @abstractmethod
    def environment(self, seeds: Sequence[int], device: str) -> bandits.Environment:
        """One run for each seed."""

    def regulariser(self) -> ts.Norm:
        return ts.L1()

    def policies(self, environment: bandits.Environment) -> dict[str, Callable[..., Any]]:
        """Each policy's constructor, which takes a seed and any of its options."""
        truth, norm = environment.coef, self.regulariser()
        shared = truth is not None and truth.shape[1] == 1
        greedy = partial(bandits.Greedy, norm, shared=shared)
        policies: dict[str, Callable[..., Any]] = {
            "Greedy": greedy,
            "Greedy, check loss": partial(greedy, ts.Check()),
            "Greedy, no exploration": partial(greedy, exploration=0),
            "LinUCB": partial(bandits.LinUCB, shared=shared),
            "Thompson": partial(bandits.Thompson, shared=shared),
            "ε-greedy": partial(bandits.EpsilonGreedy, shared=shared),
            "uniform": bandits.Uniform,
        }
        if truth is not None:  # Algorithms 2 and 3 are told the truth's radius.
            kind = bandits.StructuredGreedy if shared else bandits.HighDimensionalGreedy
            episodic = partial(kind, norm, norm(truth).squeeze(1))
            policies["episodic"] = episodic
            policies["episodic, no Puffer"] = partial(episodic, puffer=False)
        return policies


@dataclass
class Linear(Problem):
    """Rewards ⟨x, θ⟩ + `noise` × e, for contexts x = μ + N(0, σ²I) with σ = `smoothing` / √p.

    e is Student's t with `df` degrees of freedom, or normal if that is infinite. Each θ has unit
    length, and is drawn anew for each run: with `nonzeros` entries for ℓ1, as one group of 4, as a
    square matrix of rank 1, or dense for the ridge.
    """

    norm: Literal["ℓ1", "groups", "nuclear", "ridge"] = "ℓ1"
    parameter: Literal["shared", "per arm"] = "shared"
    p: int = 64
    arms: int = 3
    nonzeros: int = 4
    adversary: Literal["sphere", "echo", "trap"] = "sphere"
    smoothing: float = 1.0
    noise: float = 0.1
    df: float = math.inf

    def __post_init__(self) -> None:
        if self.smoothing < 0:
            raise ValueError(f"smoothing must not be negative, but is {self.smoothing}")

    def environment(self, seeds: Sequence[int], device: str) -> bandits.Environment:
        source = dist.Generator(dist.GaussianDesign(self.p), self._truths(), dist.Linear())
        shared = self.parameter == "shared"
        coef = [source.sample(1, () if shared else self.arms, seed=seed).coef for seed in seeds]
        return bandits.Smoothed(
            torch.stack(coef).to(device),
            self.arms,
            _ADVERSARIES[self.adversary],
            shared=shared,
            sigma=self.smoothing / math.sqrt(self.p),
            noise=self.noise,
            df=self.df if self.df < math.inf else None,
            seed=seeds[0],
        )

    def regulariser(self) -> ts.Norm:
        truths = self._truths()
        if isinstance(truths, dist.GroupSparseCoef):
            return ts.GroupL2(truths.labels)
        if isinstance(truths, dist.LowRankCoef):
            return ts.Nuclear((truths.rows, truths.columns))
        return ts.Ridge() if self.norm == "ridge" else ts.L1()

    def _truths(self) -> dist.SparseCoef | dist.GroupSparseCoef | dist.LowRankCoef:
        if self.norm == "ℓ1":
            return dist.SparseCoef(self.p, self.nonzeros, "signs", length=1.0)
        if self.norm == "groups":
            return dist.GroupSparseCoef(self.p, _GROUP_SIZE, 1, "signs", length=1.0)
        if self.norm == "ridge":
            return dist.SparseCoef(self.p, self.p, "gaussian", length=1.0)
        if (side := math.isqrt(self.p)) ** 2 != self.p:
            raise ValueError(f"p must be a square for the nuclear norm, not {self.p}")
        return dist.LowRankCoef(side, side, rank=1, length=1.0)


@dataclass
class Digits(Problem):
    """Alpaydin and Kaynak's 1797 images of digits, with an arm for each digit.

    The 64 pixels are standardised, and followed by `distractors` columns from N(0, 1).
    """

    distractors: int = 200

    def __post_init__(self) -> None:
        if self.distractors < 0:
            raise ValueError(f"distractors must not be negative, but is {self.distractors}")

    def environment(self, seeds: Sequence[int], device: str) -> bandits.Environment:
        pixels, labels = map(torch.from_numpy, load_digits(return_X_y=True))
        pixels = ((pixels - pixels.mean(0)) / pixels.std(0)).nan_to_num()  # Three never vary.
        source = torch.Generator().manual_seed(seeds[0])
        others = torch.randn(len(pixels), self.distractors, generator=source, dtype=pixels.dtype)
        X = torch.cat([pixels, others], 1).to(device)
        return bandits.Labelled(X, labels, runs=len(seeds), seed=seeds[0])
