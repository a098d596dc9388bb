"""A design small enough to write out, so that each product is one call."""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchstruct.design.base import Design, product, with_intercept
from torchstruct.numerics.tensors import Members, member


@dataclass(frozen=True, eq=False)
class ExplicitDesign(Design):
    """The matrix A itself, of shape (batch, rows, width)."""

    matrix: Tensor
    weights: Tensor
    sizes: Tensor
    magnitudes: Tensor

    def predict(self, coef: Tensor) -> Tensor:
        return product(coef, self.matrix.mT)

    def column_sums(self, values: Tensor) -> Tensor:
        return product(values, self.matrix)

    def dense(self, columns: Tensor | None = None, rows: Tensor | slice = slice(None)) -> Tensor:
        matrix = self.matrix[:, rows]
        if columns is None:
            return matrix
        return torch.gather(matrix, -1, columns.expand(*matrix.shape[:2], -1))

    def restrict(self, columns: Tensor) -> Design:
        index = with_intercept(columns, self.width)
        sizes, magnitudes = self.sizes[..., index], self.magnitudes[..., index]
        return ExplicitDesign(self.dense(index), self.weights, sizes, magnitudes)

    def member(self, index: Members) -> Design:
        return ExplicitDesign(*(member(part, index) for part in vars(self).values()))
