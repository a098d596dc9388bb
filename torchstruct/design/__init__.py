"""The matrix X with its row weights, centred and scaled without a copy."""

from torchstruct.design.base import Design
from torchstruct.design.dense import DenseDesign
from torchstruct.design.explicit import ExplicitDesign

__all__ = ["DenseDesign", "Design", "ExplicitDesign"]
