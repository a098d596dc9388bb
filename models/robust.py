"""The lasso and the median fit under heavy tails and outliers (Sivakumar, 2020, section 4.5.2)."""

import math
from dataclasses import dataclass

from torch import Tensor

import torchstruct as ts
from models.setting import Setting
from torchstruct import distributions as dist


@dataclass
class Robust(Setting):
    """y = ⟨x, coef⟩ + noise, with six coefficients of 1.

    The noise is Student's t with `df` degrees of freedom, or N(0, 0.25) if `df` is infinite.
    On average, `percent` of its draws are multiplied by 10.
    """

    df: float = math.inf
    percent: float = 0.0
    p: int = 500

    def generator(self) -> dist.Generator:
        clean = dist.StudentTNoise(self.df) if self.df < math.inf else dist.GaussianNoise(0.5)
        noise = dist.ContaminatedNoise(clean, share=self.percent / 100, factor=10.0)
        coef = dist.SparseCoef(self.p, nonzeros=6, positions="first")
        return dist.Generator(dist.GaussianDesign(self.p), coef, dist.Linear(noise))

    def estimators(self, truth: Tensor) -> dict[str, ts.Model]:
        ball = ts.L1() <= ts.L1()(truth)
        return {
            "lasso, true radius": ts.Model(ts.Squared(), constraint=ball),
            "median, true radius": ts.Model(ts.Check(), constraint=ball),
            "lasso, pivotal strength": ts.Model(ts.Squared(), penalty=ts.L1(), tune="pivotal"),
            "median, pivotal strength": ts.Model(ts.Check(), penalty=ts.L1(), tune="pivotal"),
        }
