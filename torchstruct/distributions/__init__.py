"""Pyro distributions for designs, coefficients and noise, and generators of data sets."""

from torchstruct.distributions.coefficients import (
    GroupSparseCoef,
    LowRankCoef,
    PiecewiseCoef,
    SparseCoef,
)
from torchstruct.distributions.covariances import AR1, Equicorrelated
from torchstruct.distributions.designs import (
    ExponentialDesign,
    GaussianDesign,
    LaplaceDesign,
    ParetoDesign,
    RademacherDesign,
    StudentTDesign,
)
from torchstruct.distributions.generator import Data, Generator
from torchstruct.distributions.noise import (
    CauchyNoise,
    ContaminatedNoise,
    ExponentialNoise,
    GaussianNoise,
    HeteroscedasticNoise,
    ParetoNoise,
    ShiftedNoise,
    StudentTNoise,
)
from torchstruct.distributions.responses import (
    LINKS,
    Linear,
    LocationScale,
    OneBit,
    Response,
    SingleIndex,
)

__all__ = [
    "AR1",
    "LINKS",
    "CauchyNoise",
    "ContaminatedNoise",
    "Data",
    "Equicorrelated",
    "ExponentialDesign",
    "ExponentialNoise",
    "GaussianDesign",
    "GaussianNoise",
    "Generator",
    "GroupSparseCoef",
    "HeteroscedasticNoise",
    "LaplaceDesign",
    "Linear",
    "LocationScale",
    "LowRankCoef",
    "OneBit",
    "ParetoDesign",
    "ParetoNoise",
    "PiecewiseCoef",
    "RademacherDesign",
    "Response",
    "ShiftedNoise",
    "SingleIndex",
    "SparseCoef",
    "StudentTDesign",
    "StudentTNoise",
]
