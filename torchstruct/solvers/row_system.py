"""The linear system behind Newton's and ADMM's steps."""

import torch
from torch import Tensor

from torchstruct.design import Design
from torchstruct.norms.jacobian import Jacobian


class RowSystem:
    """Factorises diag(`diagonal`) + A J diag(`steps`) Aᵀ W, with one equation per row of A.

    Only the columns where J is non-zero take part. With fewer of those than rows, Woodbury's
    identity leaves a system of their size.
    """

    def __init__(self, design: Design, jacobian: Jacobian, steps: Tensor, diagonal: Tensor) -> None:
        self.design, self.diagonal = design, diagonal
        used = ((jacobian.diagonal != 0) & (design.sizes > 0)).flatten(0, 1).any(0)
        self.columns = columns = used.nonzero()[:, 0]
        self.jacobian, self.steps = jacobian.restrict(columns), steps[..., columns]
        self.small = len(columns) < design.rows
        if self.small:
            # Scaling by the roots of the steps keeps pivoting blind to the columns' units.
            roots = self.steps.sqrt()
            gram = design.gram(columns, diagonal.reciprocal())[:, 0]
            matrix = (self.jacobian(gram * self.steps) / roots).mT * roots
            matrix.diagonal(dim1=-2, dim2=-1).add_(1)
        else:
            rows = design.dense(columns)
            matrix = (self.jacobian(rows * self.steps) @ rows.mT) * design.weights
            matrix.diagonal(dim1=-2, dim2=-1).add_(diagonal[:, 0])
        self.factors = torch.linalg.lu_factor_ex(matrix)[:2]

    def _solve(self, values: Tensor) -> Tensor:
        return torch.linalg.lu_solve(*self.factors, values.mT).mT

    def solve(self, values: Tensor) -> Tensor:
        if not self.small:
            return self._solve(values)
        roots = self.steps.sqrt()
        sums = self.design.correlate(values / self.diagonal)
        reduced = self._solve(self.jacobian(sums[..., self.columns] * self.steps) / roots) * roots
        coef = torch.zeros_like(sums).index_copy_(-1, self.columns, reduced)
        return (values - self.design.predict(coef)) / self.diagonal
