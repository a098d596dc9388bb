"""What the solvers may ask of X."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from torchstruct.numerics.tensors import inner

_GRAM_BLOCK_ENTRIES = 2**19
_GRAM_PANEL = 128


class Design(ABC):
    """The float64 matrix A = [X − centre, 1] · multiplier, and weights for its rows.

    The last column is the intercept's. A multiplier of 0 switches a column off: a constant or
    excluded one, or the intercept's when there is none. Vectors have the shape (batch, levels,
    length), and a batch axis of length 1 is shared.
    """

    #: Row weights that sum to 1, of shape (batch, 1, rows).
    weights: Tensor
    #: The root mean square of each column of A, of shape (batch, 1, width).
    sizes: Tensor
    #: The size of the numbers summed in a product with each column, which bounds its rounding.
    magnitudes: Tensor

    @property
    def rows(self) -> int:
        return self.weights.shape[-1]

    @property
    def width(self) -> int:
        """The number of columns, with the intercept's."""
        return self.sizes.shape[-1]

    @abstractmethod
    def predict(self, coef: Tensor) -> Tensor:
        """A @ coef."""

    @abstractmethod
    def column_sums(self, values: Tensor) -> Tensor:
        """values @ A."""

    @abstractmethod
    def dense(self, columns: Tensor | None = None, rows: Tensor | slice = slice(None)) -> Tensor:
        """A new copy of part of A, of shape (batch, rows, columns). Indices must be ascending."""

    @abstractmethod
    def restrict(self, columns: Tensor) -> "Design":
        """The design of these columns of X, and the intercept's."""

    @abstractmethod
    def member(self, index: int) -> "Design":
        """The design of one member of the batch."""

    @abstractmethod
    def with_rows(self, matrix: Tensor, weights: Tensor, intercept: bool = True) -> "Design":
        """A design of the same columns, whose rows of A are those of `matrix`."""

    def mean(self, values: Tensor) -> Tensor:
        """The weighted mean over the rows, keeping the axis."""
        return inner(self.weights, values)

    def correlate(self, values: Tensor) -> Tensor:
        """The weighted mean of `values` times each column."""
        return self.column_sums(self.weights * values)

    def gram(self, columns: Tensor | None = None, emphasis: Tensor | None = None) -> Tensor:
        """Aᵀ diag(weights · emphasis) A on these columns, of shape (batch, levels, m, m)."""
        roots = (self.weights if emphasis is None else self.weights * emphasis).sqrt()[..., None]
        m = self.width if columns is None else len(columns)
        batch = max(len(roots), len(self.sizes))
        gram = roots.new_zeros(batch * roots.shape[1], m, m)
        height = max(256, _GRAM_BLOCK_ENTRIES // max(1, m * len(gram)))
        for first in range(0, self.rows, height):
            rows = slice(first, first + height)
            block = (self.dense(columns, rows)[:, None] * roots[:, :, rows]).flatten(0, 1)
            # torch has no symmetric product, so panels skip most of the upper triangle.
            for left in range(0, m, _GRAM_PANEL):
                panel = slice(left, left + _GRAM_PANEL)
                gram[:, left:, panel] += block[..., left:].mT @ block[..., panel]
        for left in range(_GRAM_PANEL, m, _GRAM_PANEL):
            panel = slice(left - _GRAM_PANEL, left)
            gram[:, panel, left:] = gram[:, left:, panel].mT
        return torch.unflatten(gram, 0, (batch, -1))
