"""Closed-form estimators from the signs of Gaussian measurements (Chen and Banerjee, 2017)."""

import math
from dataclasses import dataclass

from torch import Tensor

import torchstruct as ts
from models.setting import Measures, Setting, direction_error
from torchstruct import distributions as dist


@dataclass
class Sparse(Setting):
    """y = sign ⟨x, coef⟩, for a unit vector with s Gaussian entries at random places."""

    p: int = 1000
    s: int = 5

    def structure(self) -> dist.SparseCoef | dist.PiecewiseCoef:
        return dist.SparseCoef(self.p, self.s, values="gaussian", length=1.0)

    def generator(self) -> dist.Generator:
        return dist.Generator(dist.GaussianDesign(self.p), self.structure(), dist.OneBit())

    def estimators(self, truth: Tensor) -> dict[str, ts.Model]:
        loss = ts.SIRLinear("response")
        return {
            "k-support": ts.Model(loss, constraint=ts.Sparse(self.s)),
            "passive": ts.Model(loss, penalty=ts.L1(), constraint=ts.L2() <= 1, tune="pivotal"),
        }

    def measure(self, fit: ts.Fit, truth: Tensor, n: int) -> Measures:
        error, rescaled = direction_error(fit.direction, truth), n / (self.s * math.log(self.p))
        return {"error": error, "rescaled": rescaled, "error_over_rate": error * rescaled**0.5}


class FusedSparse(Sparse):
    """The same, for a unit vector that is constant between s jumps at random places."""

    def structure(self) -> dist.PiecewiseCoef:
        return dist.PiecewiseCoef(self.p, self.s, values="gaussian", length=1.0)

    def estimators(self, truth: Tensor) -> dict[str, ts.Model]:
        loss = ts.SIRLinear("response")
        return {"fused-sparse": ts.Model(loss, constraint=ts.FusedSparse(self.s))}
