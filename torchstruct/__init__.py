"""Structured high-dimensional estimation: any loss with any atomic norm, certified optimal."""

import importlib
from types import ModuleType

from torchstruct import monitoring, optim
from torchstruct.losses import (
    SIR,
    Check,
    Huber,
    Logistic,
    Loss,
    SIRLinear,
    Squared,
    TruncatedSquared,
)
from torchstruct.model import CrossValidation, Fit, InterpolationWarning, Model, Path, Pivotal
from torchstruct.norms import (
    L1,
    L2,
    OWL,
    Atomic,
    Fused,
    FusedSparse,
    GroupL2,
    KSupport,
    NonNegative,
    Norm,
    Nuclear,
    OverlappingGroups,
    Ridge,
    Sparse,
)
from torchstruct.numerics.acceleration import ConvergenceWarning

__all__ = [
    "L1",
    "L2",
    "OWL",
    "SIR",
    "Atomic",
    "Check",
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "Fused",
    "FusedSparse",
    "GroupL2",
    "Huber",
    "InterpolationWarning",
    "KSupport",
    "Logistic",
    "Loss",
    "Model",
    "NonNegative",
    "Norm",
    "Nuclear",
    "OverlappingGroups",
    "Path",
    "Pivotal",
    "Ridge",
    "SIRLinear",
    "Sparse",
    "Squared",
    "TruncatedSquared",
    "monitoring",
    "optim",
]


def __getattr__(name: str) -> ModuleType:
    """Import these packages on first use, since Pyro takes long to load."""
    if name in ("bandits", "distributions", "geometry"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
