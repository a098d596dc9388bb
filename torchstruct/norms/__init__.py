"""Norms, and their algebra: `factor * norm`, `norm + norm` and `norm <= radius`."""

from torchstruct.norms.base import Ball, Norm, Scaled
from torchstruct.norms.group import GroupL2
from torchstruct.norms.ksupport import KSupport
from torchstruct.norms.l1 import L1
from torchstruct.norms.sum import Sum

__all__ = ["L1", "Ball", "GroupL2", "KSupport", "Norm", "Scaled", "Sum"]
