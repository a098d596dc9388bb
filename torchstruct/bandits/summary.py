"""A few rows that stand for all of a parameter's, so that a refit need read only the new ones."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchstruct.bandits.log import Log
from torchstruct.bandits.streams import generator, normal

# Wider contexts are projected at random, so that time and memory stay linear in p.
_DIMENSIONS = 128


class Summary(NamedTuple):
    """The triangular factor of the rows (1, x, y), for each run and parameter."""

    triangle: Tensor
    #: The first (x, y). Taking it from every row keeps a constant column exactly 0.
    first: Tensor
    rows: Tensor
    #: Each run's projection (runs, p, d) of x, or None if x is kept whole.
    sketch: Tensor | None

    @classmethod
    def empty(cls, parameters: int, units: Tensor) -> "Summary":
        """For columns of about these sizes, of shape (runs, p)."""
        (runs, features), sketch = units.shape, None
        if features > _DIMENSIONS:
            sketch = normal((features, _DIMENSIONS), generator(units.device, 0, "sketch"))
            sketch, features = sketch / units[..., None], _DIMENSIONS
        triangle = units.new_zeros(runs, parameters, features + 2, features + 2)
        return cls(triangle, triangle[..., 0, 1:], triangle[..., 0, 0].long(), sketch)

    def extended(self, log: Log, rows: Tensor) -> "Summary":
        """The summary of the whole log, which has this many rows for each parameter."""
        triangle, first = self.triangle.clone(), self.first.clone()
        for members, X, y, weights in log.designs(rows - self.rows):
            X = X if self.sketch is None else X @ self.sketch[members[0]]
            new = torch.cat([X, y[..., None]], -1)
            first[members] = first[members].where(self.rows[members][:, None] > 0, new[:, 0])
            new = pad(new.sub_(first[members][:, None]), (1, 0), value=1.0).mul_(weights[..., None])
            triangle[members] = torch.linalg.qr(torch.cat([triangle[members], new], 1), "r").R
        return Summary(triangle, first, rows, self.sketch)

    @property
    def means(self) -> Tensor:
        """The mean of (x, y), or 0 with no rows."""
        return self.first + (self.triangle[..., 0, 1:] / self.triangle[..., 0, :1]).nan_to_num(0.0)

    @property
    def centred(self) -> Tensor:
        """Rows (x, y) with the sums of squares and products of the centred ones."""
        return self.triangle[..., 1:, 1:]
