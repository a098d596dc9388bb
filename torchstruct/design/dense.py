"""A dense X of any type, read in place."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchstruct.design.base import Design, product, with_intercept
from torchstruct.design.explicit import ExplicitDesign
from torchstruct.numerics.tensors import TINY, inner, member

_BLOCK_ENTRIES = 2**18
# X is written out below the first size, to save calls, and a working set below the second.
_TINY_ENTRIES, _SMALL_ENTRIES = 2**17, 2**21
# Centring after a product loses the digits of mean / deviation; beyond this, centre before it.
_LARGE_OFFSET = 100


@dataclass(frozen=True, eq=False)
class DenseDesign(Design):
    """A = [X − shift − centre, 1] · multiplier.

    `shift` is taken from each block of rows as it is converted to float64, and `centre` from the
    products afterwards. Without a shift, BLAS reads X itself.
    """

    X: Tensor
    shift: Tensor | None
    centre: Tensor
    multiplier: Tensor
    weights: Tensor
    sizes: Tensor
    magnitudes: Tensor

    @classmethod
    def of(
        cls, X: Tensor, weights: Tensor, *, intercept: bool, standardize: bool, usable: Tensor
    ) -> tuple[Design, Tensor, Tensor]:
        """The design of X (batch, n, p) with the columns that are `usable`.

        Also returns the centre and the multiplier of the columns of X.
        """
        means, deviations = _moments(X, weights)
        centre = means if intercept else torch.zeros_like(means)
        sizes = deviations if intercept else torch.hypot(means, deviations)
        scales = deviations.where(deviations > 0, sizes) if standardize else torch.ones_like(sizes)
        multiplier = scales.reciprocal().where(usable & (sizes > 0), 0)
        far = ((centre.abs() > _LARGE_OFFSET * sizes) & (sizes > 0)).any()
        readable = X.dtype == torch.float64 and (X[0].is_contiguous() or X[0].mT.is_contiguous())
        shift = centre[: len(X)] if far or not readable else None
        left = centre if shift is None else centre - shift
        flag = float(intercept)
        design = cls(
            X,
            shift,
            left,
            pad(multiplier, (0, 1), value=flag),
            weights,
            pad(sizes * multiplier, (0, 1), value=flag),
            pad((sizes + left.abs()) * multiplier, (0, 1), value=flag),
        )
        return (
            design._written_out(_TINY_ENTRIES if shift is None else _SMALL_ENTRIES),
            centre,
            multiplier,
        )

    def _written_out(self, limit: int) -> Design:
        if len(self.sizes) * self.rows * self.width > limit:
            return self
        return ExplicitDesign(self.dense(), self.weights, self.sizes, self.sizes)

    def _blocks(self) -> Iterator[tuple[slice, Tensor]]:
        if self.shift is None:
            yield slice(None), self.X
        else:
            for rows in _row_blocks(self.rows, self.shift.numel(), least=16):
                yield rows, self.X[:, rows].double() - self.shift

    def predict(self, coef: Tensor) -> Tensor:
        scaled = coef * self.multiplier
        slopes = scaled[..., :-1]
        parts = [product(slopes, block.mT) for _, block in self._blocks()]
        total = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        return total.add_(scaled[..., -1:] - inner(slopes, self.centre))

    def column_sums(self, values: Tensor) -> Tensor:
        parts = (product(values[..., rows], block) for rows, block in self._blocks())
        sums = next(parts)
        for part in parts:
            sums += part
        total = values.sum(-1, keepdim=True)
        sums = torch.addcmul(sums, total, self.centre, value=-1)
        return torch.cat([sums, total.expand(len(sums), -1, -1)], -1).mul_(self.multiplier)

    def dense(self, columns: Tensor | None = None, rows: Tensor | slice = slice(None)) -> Tensor:
        design, with_ones = replace(self, X=self.X[:, rows]), True
        if columns is not None:
            with_ones = bool((columns[-1:] == self.width - 1).any())
            design = design._gathered(columns[:-1] if with_ones else columns)
        X = design.X if design.shift is None else design.X.double() - design.shift
        out = self.centre.new_empty(len(self.centre), X.shape[1], X.shape[2] + with_ones)
        torch.sub(X, design.centre, out=out[..., : X.shape[2]])
        out[..., X.shape[2] :] = 1
        return out.mul_(design.multiplier[..., : out.shape[2]])

    def _gathered(self, columns: Tensor) -> "DenseDesign":
        index = with_intercept(columns, self.width)
        return DenseDesign(
            self.X.gather(-1, columns.expand(*self.X.shape[:2], -1)),
            None if self.shift is None else self.shift.index_select(-1, columns),
            self.centre.index_select(-1, columns),
            self.multiplier.index_select(-1, index),
            self.weights,
            self.sizes.index_select(-1, index),
            self.magnitudes.index_select(-1, index),
        )

    def restrict(self, columns: Tensor) -> Design:
        return self._gathered(columns)._written_out(_SMALL_ENTRIES)

    def member(self, index: int) -> Design:
        parts = (None if part is None else member(part, index) for part in vars(self).values())
        return DenseDesign(*parts)  # type: ignore[arg-type]


def _row_blocks(rows: int, entries_per_row: int, least: int = 1) -> Iterator[slice]:
    height = max(least, _BLOCK_ENTRIES // max(1, entries_per_row))
    return (slice(first, first + height) for first in range(0, rows, height))


def _moments(X: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The columns' weighted means and standard deviations, in one pass.

    Measuring from a row that has weight makes the deviation of a constant column exactly 0.
    """
    batch, (_, n, p) = max(len(X), len(weights)), X.shape
    heaviest = weights.argmax(-1, keepdim=True).expand(batch, 1, p)
    origin = X.expand(batch, n, p).gather(1, heaviest).double()
    first, second = torch.zeros_like(origin), torch.zeros_like(origin)
    blocks = list(_row_blocks(n, batch * p if X.is_cpu else p // 64))
    buffer, weights = (
        origin.new_empty(batch, min(n, blocks[0].stop), p),
        weights.expand(batch, 1, n),
    )
    for rows in blocks:
        block = X[:, rows] if X.is_floating_point() else X[:, rows].double()
        block = torch.sub(block, origin, out=buffer[:, : block.shape[1]])
        first.baddbmm_(weights[..., rows], block)
        second.baddbmm_(weights[..., rows], block.square_())
    if ((second < TINY) & (first != 0)).any():
        raise ValueError("a column of X varies by less than 1e-150, which underflows; rescale it")
    return origin + first, (second - first.square()).clamp_min(0).sqrt()
