"""The phase transition of structured quantile regression (Sivakumar, 2020, section 4.5.1)."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

import torchstruct as ts
from models.setting import Measures, Setting, Structure, complexity, matching_norm, recovered
from torchstruct import distributions as dist


@dataclass
class Quantile(Setting):
    """y = ⟨x, coef⟩ + N(0, 0.25), with Gaussian x and coefficients of 1, fitted at `tau`."""

    norm: Literal["ℓ1", "groups"] = "ℓ1"
    p: int = 500
    tau: float = 0.5

    def structure(self) -> Structure:
        if self.norm == "ℓ1":
            return dist.SparseCoef(self.p, nonzeros=6, positions="first")
        return dist.GroupSparseCoef(self.p, groups=5, active=3, positions="first")

    def generator(self) -> dist.Generator:
        response = dist.Linear(dist.GaussianNoise(0.5))
        return dist.Generator(dist.GaussianDesign(self.p), self.structure(), response)

    def estimators(self, truth: Tensor) -> dict[str, ts.Model]:
        loss, norm = ts.Check(self.tau), matching_norm(self.structure())
        return {
            "true radius": ts.Model(loss, constraint=norm <= norm(truth)),
            "pivotal strength": ts.Model(loss, penalty=norm, tune="pivotal"),
        }

    def measure(self, fit: ts.Fit, truth: Tensor, n: int) -> Measures:
        assert fit.interpolated is not None
        return super().measure(fit, truth, n) | {
            "success": recovered(fit.coef, truth),
            "interpolated": fit.interpolated,
            "share_interpolated": fit.interpolated.double() / n,
            "rescaled": n / complexity(self.structure()),
        }
