"""Losses: elementwise modules that also tell the solvers what they can do."""

from torchstruct.losses.base import Loss
from torchstruct.losses.check import Check
from torchstruct.losses.sir import SIR
from torchstruct.losses.squared import Squared

__all__ = ["SIR", "Check", "Loss", "Squared"]
