"""Six estimators of a single-index model's direction (Sivakumar, 2020, section 5.4)."""

import math
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

import torchstruct as ts
from models.setting import Measures, Setting, direction_error
from torchstruct import distributions as dist


@dataclass
class SingleIndex(Setting):
    """y = link(⟨x, coef⟩) + noise, with ten coefficients of 1/√10."""

    data: Literal["Gaussian", "Cauchy", "outliers", "Pareto"] = "Gaussian"
    link: Literal["linear", "logistic", "cubic", "sine", "reciprocal"] = "linear"
    p: int = 1000

    def generator(self) -> dist.Generator:
        design = dist.ParetoDesign(self.p) if self.data == "Pareto" else dist.GaussianDesign(self.p)
        coef = dist.SparseCoef(self.p, nonzeros=10, length=1.0, positions="first")
        # A share makes the noise's variance that fraction of the signal's.
        noise, share = {
            "Gaussian": (dist.GaussianNoise(), 0.25),
            "Cauchy": (dist.CauchyNoise(), None),
            "outliers": (dist.ContaminatedNoise(dist.GaussianNoise(), 0.05, factor=5.0), 0.25),
            "Pareto": (dist.ParetoNoise(scale=math.sqrt(0.1)), None),
        }[self.data]
        return dist.Generator(design, coef, dist.SingleIndex(self.link, noise, share))

    def estimators(self, truth: Tensor) -> dict[str, ts.Model]:
        losses = {
            "least squares": ts.Squared(),
            "truncated": ts.TruncatedSquared(),
            "unweighted SIR": ts.SIR("unweighted"),
            "weighted SIR": ts.SIR("weighted"),
            "rank": ts.SIR("rank"),
            "median": ts.Check(),
        }
        rule = ts.Pivotal(draws=25)  # The default 100 draws would cost more than the fits.
        return {name: ts.Model(loss, ts.L1(), tune=rule) for name, loss in losses.items()}

    def measure(self, fit: ts.Fit, truth: Tensor, n: int) -> Measures:
        return {"error": direction_error(fit.direction, truth), "zero": ~fit.coef.any(-1)}
