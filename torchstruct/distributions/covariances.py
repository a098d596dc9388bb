"""Covariances Σ = AAᵀ of a design's columns, applied without a p × p matrix where possible."""

import math
from typing import Any

import torch
from torch import Tensor

from torchstruct.distributions.base import Part, between, finite
from torchstruct.numerics.tensors import require

_PANEL = 32


class Covariance(Part):
    """The identity, and the base of the others. The methods act on the last axis."""

    def check(self, p: int) -> None:
        """Raise unless this is a covariance of p columns."""

    def colour_(self, rows: Tensor) -> Tensor:
        """Multiply each row of a matrix by A, in place."""
        return rows

    def whiten(self, x: Tensor) -> Tensor:
        """A⁻¹x."""
        return x

    def log_det(self, p: int) -> Tensor | float:
        """log det A."""
        return 0.0


class AR1(Covariance):
    """Σᵢⱼ = rho^|i − j|, in O(p) work a row.

    >>> from torchstruct.distributions import GaussianDesign
    >>> GaussianDesign(1000, AR1(0.5)).sample((3,)).shape
    torch.Size([3, 1000])
    """

    def __init__(self, rho: float) -> None:
        self.rho = between(rho, "rho", -1, 1)
        self.fresh = math.sqrt(1 - self.rho**2)

    def colour_(self, rows: Tensor) -> Tensor:
        # A panel's columns follow from its own draws and the last finished column, in one product.
        places = torch.arange(_PANEL + 1, device=rows.device)
        factor = (rows.new_full((), self.rho) ** (places - places[:, None]).abs()).triu()
        factor[1:] *= self.fresh
        for start in range(0, rows.shape[1] - 1, _PANEL):
            panel = rows[:, start : start + _PANEL + 1]
            panel.copy_(panel @ factor[: panel.shape[1], : panel.shape[1]])
        return rows

    def whiten(self, x: Tensor) -> Tensor:
        return torch.cat([x[..., :1], (x[..., 1:] - self.rho * x[..., :-1]) / self.fresh], -1)

    def log_det(self, p: int) -> float:
        return (p - 1) * math.log(self.fresh)


class Equicorrelated(Covariance):
    """Unit variances, and the correlation rho between any two columns, in O(p) work a row.

    >>> from torchstruct.distributions import GaussianDesign
    >>> GaussianDesign(1000, Equicorrelated(0.8)).sample((3,)).shape
    torch.Size([3, 1000])
    """

    def __init__(self, rho: float) -> None:
        self.rho = between(rho, "rho", -1, 1)

    def check(self, p: int) -> None:
        if 1 + (p - 1) * self.rho <= 0:
            raise ValueError(f"rho must exceed −1/{p - 1} for {p} columns, but is {self.rho}")

    def _roots(self, p: int) -> tuple[float, float]:
        """A's eigenvalues: along the vector of ones, and across it."""
        return math.sqrt(1 + (p - 1) * self.rho), math.sqrt(1 - self.rho)

    def colour_(self, rows: Tensor) -> Tensor:
        (along, across), mean = self._roots(rows.shape[1]), rows.mean(1, True)
        return rows.mul_(across).add_(mean, alpha=along - across)

    def whiten(self, x: Tensor) -> Tensor:
        (along, across), mean = self._roots(x.shape[-1]), x.mean(-1, True)
        return (x - mean) / across + mean / along

    def log_det(self, p: int) -> float:
        along, across = self._roots(p)
        return math.log(along) + (p - 1) * math.log(across)


class Matrix(Covariance):
    """Any positive definite matrix, by its Cholesky factor."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix = finite(matrix, "covariance").double()
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"covariance must be square, but has shape {tuple(matrix.shape)}")
        sizes = matrix.diagonal().abs().sqrt()
        symmetric = (matrix - matrix.T).abs() <= 1e-5 * sizes * sizes[:, None]
        require(symmetric, matrix, "covariance", "symmetric", "row", "column")
        self.factor, failed = torch.linalg.cholesky_ex(matrix)
        if failed:
            raise ValueError(
                f"covariance must be positive definite, but its first {int(failed)} columns are not"
            )

    def check(self, p: int) -> None:
        if len(self.matrix) != p:
            raise ValueError(f"covariance has {len(self.matrix)} columns, but p is {p}")

    def colour_(self, rows: Tensor) -> Tensor:
        return rows.copy_(rows @ self.factor.T)

    def whiten(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        return torch.linalg.solve_triangular(self.factor.T, rows, upper=True, left=False).reshape(
            x.shape
        )

    def log_det(self, p: int) -> Tensor:
        return self.factor.diagonal().log().sum()
