"""Losses: elementwise modules that also tell the solvers what they can do."""

from torchstruct.losses.base import Loss
from torchstruct.losses.check import Check
from torchstruct.losses.huber import Huber
from torchstruct.losses.logistic import Logistic
from torchstruct.losses.sir import SIR
from torchstruct.losses.sir_linear import SIRLinear
from torchstruct.losses.squared import Squared
from torchstruct.losses.truncated import TruncatedSquared

__all__ = ["SIR", "Check", "Huber", "Logistic", "Loss", "SIRLinear", "Squared", "TruncatedSquared"]
