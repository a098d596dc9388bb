"""Structured high-dimensional estimation: any loss with any atomic norm, certified optimal."""

from torchstruct import monitoring, optim
from torchstruct.losses import SIR, Check, Loss, Squared
from torchstruct.model import CrossValidation, Fit, Model, Path
from torchstruct.norms import L1, GroupL2, KSupport, Norm
from torchstruct.solvers.loop import ConvergenceWarning

__all__ = [
    "L1",
    "SIR",
    "Check",
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "GroupL2",
    "KSupport",
    "Loss",
    "Model",
    "Norm",
    "Path",
    "Squared",
    "monitoring",
    "optim",
]
