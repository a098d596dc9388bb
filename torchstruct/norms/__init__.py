"""Norms, and their algebra: `factor * norm`, `norm + norm`, `norm.on(...)` and `norm <= radius`."""

from torchstruct.norms.atomic import Atomic
from torchstruct.norms.base import Ball, Norm, Scaled
from torchstruct.norms.fused import Fused
from torchstruct.norms.group import GroupL2
from torchstruct.norms.ksupport import KSupport
from torchstruct.norms.l1 import L1
from torchstruct.norms.l2 import L2
from torchstruct.norms.nonnegative import NonNegative
from torchstruct.norms.nuclear import Nuclear
from torchstruct.norms.overlapping import OverlappingGroups
from torchstruct.norms.owl import OWL
from torchstruct.norms.ridge import Ridge
from torchstruct.norms.sparse_sets import FusedSparse, Sparse
from torchstruct.norms.subset import OnColumns
from torchstruct.norms.sum import Sum

__all__ = [
    "L1",
    "L2",
    "OWL",
    "Atomic",
    "Ball",
    "Fused",
    "FusedSparse",
    "GroupL2",
    "KSupport",
    "NonNegative",
    "Norm",
    "Nuclear",
    "OnColumns",
    "OverlappingGroups",
    "Ridge",
    "Scaled",
    "Sparse",
    "Sum",
]
