"""Penalised least squares under Gaussian and exponential data (Sivakumar, 2020, section 3.7)."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

import torchstruct as ts
from models.setting import Measures, Setting, Structure, complexity, matching_norm, recovered
from torchstruct import distributions as dist


@dataclass
class Subexponential(Setting):
    """y = ⟨x, coef⟩ + noise of variance 0.25, with ‖coef‖ = 1. `data` is the law of x and noise."""

    norm: Literal["ℓ1", "groups"] = "ℓ1"
    data: Literal["Gaussian", "exponential"] = "Gaussian"
    p: int = 500

    def structure(self) -> Structure:
        if self.norm == "ℓ1":
            return dist.SparseCoef(self.p, nonzeros=5, length=1.0, positions="first")
        return dist.GroupSparseCoef(self.p, groups=3, active=3, length=1.0, positions="first")

    def generator(self) -> dist.Generator:
        gaussian = self.data == "Gaussian"
        design = dist.GaussianDesign(self.p) if gaussian else dist.ExponentialDesign(self.p)
        noise = dist.GaussianNoise(0.5) if gaussian else dist.ExponentialNoise(0.5)
        return dist.Generator(design, self.structure(), dist.Linear(noise))

    def estimators(self, truth: Tensor) -> dict[str, ts.Model]:
        norm = matching_norm(self.structure())
        return {"least squares": ts.Model(ts.Squared(), penalty=norm, tune="pivotal")}

    def measure(self, fit: ts.Fit, truth: Tensor, n: int) -> Measures:
        return super().measure(fit, truth, n) | {
            "success": recovered(fit.coef, truth),
            "rescaled": n / complexity(self.structure()),
        }
