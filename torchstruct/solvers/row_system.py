"""The linear system behind Newton's and ADMM's steps."""

import torch
from torch import Tensor

from torchstruct.design import Design
from torchstruct.norms.jacobian import Jacobian

_CHEAP_TERMS = 2e6


class RowSystem:
    """Factorises diag(`diagonal`) + A J diag(`steps`) Aᵀ W, with one equation per row of A.

    Only the columns where J is non-zero take part. With fewer of those than rows, Woodbury's
    identity leaves a system of their size.
    """

    def __init__(self, design: Design, jacobian: Jacobian, steps: Tensor, diagonal: Tensor) -> None:
        self.design, self.diagonal = design, diagonal
        self.columns = _columns_in_use(design, jacobian)
        if self.columns is not None:
            jacobian, steps = jacobian.restrict(self.columns), steps[..., self.columns]
        self.jacobian, self.steps = jacobian, steps
        self.small = steps.shape[-1] < design.rows
        if self.small:
            # Scaling by the roots of the steps keeps pivoting blind to the columns' units.
            self.roots = steps.sqrt()
            gram = design.gram(self.columns, diagonal.reciprocal())[:, 0]
            matrix = (jacobian(gram * steps) / self.roots).mT * self.roots
            matrix.diagonal(dim1=-2, dim2=-1).add_(1)
        else:
            rows = design.dense(self.columns)
            matrix = (jacobian(rows * steps) @ rows.mT) * design.weights
            matrix.diagonal(dim1=-2, dim2=-1).add_(diagonal[:, 0])
        self.factors = torch.linalg.lu_factor_ex(matrix)[:2]

    def _solve(self, values: Tensor) -> Tensor:
        return torch.linalg.lu_solve(*self.factors, values.mT).mT

    def solve(self, values: Tensor) -> Tensor:
        if not self.small:
            return self._solve(values)
        sums = self.design.correlate(values / self.diagonal)
        used = sums if self.columns is None else sums[..., self.columns]
        coef = self._solve(self.jacobian(used * self.steps) / self.roots) * self.roots
        if self.columns is not None:
            coef = torch.zeros_like(sums).index_copy_(-1, self.columns, coef)
        return (values - self.design.predict(coef)) / self.diagonal


def _columns_in_use(design: Design, jacobian: Jacobian) -> Tensor | None:
    """The columns where the Jacobian is non-zero, or None if picking them out would cost more."""
    if design.rows * design.width**2 <= _CHEAP_TERMS:
        return None
    columns = (jacobian.diagonal * design.sizes).flatten(0, 1).any(0).nonzero()[:, 0]
    return columns if len(columns) < 0.9 * design.width else None
