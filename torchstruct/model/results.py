"""What fitting returns: a `Fit`, or a `Path` of them."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torchstruct.design import Matrix, linear_combination, submatrix
from torchstruct.inference.link import Link, LinkSample
from torchstruct.losses import Loss
from torchstruct.model.data import as_matrix, broadcast_batches, column_names
from torchstruct.model.summary import describe_fit, describe_path
from torchstruct.numerics.tensors import EPSILON, for_autograd


@dataclass(frozen=True)
class Origin:
    """What a result was fitted by, and to."""

    model: str
    rows: int
    names: tuple[Any, ...] | None
    tol: float
    #: The loss's kind and its map to y's scale.
    loss: Loss
    #: The rule that chose the strength or radius, if one did.
    tuning: str | None = None


class _Result(nn.Module, ABC):
    coef: Tensor
    intercept: Tensor
    objective: Tensor
    stationarity: Tensor
    interpolated: Tensor | None

    def __init__(self, origin: Origin, **tensors: Tensor | None) -> None:
        super().__init__()
        self.origin = origin
        for name, tensor in tensors.items():
            self.register_buffer(name, None if tensor is None else for_autograd(tensor))

    @property
    def gap(self) -> Tensor:
        """The proven bound on the objective's relative excess, or NaN if the loss allows none."""
        return self.stationarity if self.origin.loss.certified else self.stationarity * torch.nan

    @property
    def converged(self) -> Tensor:
        """Whether the gap, or failing that the stationarity, is within the tolerance."""
        return self.stationarity <= self.origin.tol

    @property
    def direction(self) -> Tensor:
        """`coef` at unit length, or 0 where it is 0: all that a single-index model identifies."""
        length = torch.linalg.vector_norm(self.coef, dim=-1, keepdim=True)
        return self.coef / length.where(length > 0, 1)

    def forward(self, X: Any) -> Tensor:
        return self.predict(X)

    def predict(self, X: Any) -> Tensor:
        """Predictions on y's scale."""
        matrix = self._matrix(X)
        linear = self._combine(matrix, self.coef, self.intercept)
        if self.origin.loss.slopes:  # A quantile of exactly 0 must not come back as rounding.
            used = self.coef.reshape(-1, matrix.shape[-1]).any(0).nonzero()[:, 0]
            columns = submatrix(matrix.detach(), used.to(matrix.device)).abs()
            sizes = self._combine(columns, self.coef[..., used].abs(), self.intercept.abs())
            rounding = (2 * torch.finfo(linear.dtype).eps + 64 * EPSILON) * sizes
            return linear - linear.detach().where(linear.abs() <= rounding, 0)
        return self._through_link(self.origin.loss.response(linear))

    def linear_predictor(self, X: Any) -> Tensor:
        """X @ coef + intercept."""
        return self._combine(self._matrix(X), self.coef, self.intercept)

    def _matrix(self, X: Any) -> Matrix:
        names, given = self.origin.names, column_names(X)
        if names is not None and given is not None and names != given:
            if missing := [name for name in names if name not in given]:
                raise ValueError(f"X lacks the columns {missing} that the model was fitted on")
            X = X[list(names)]
        matrix = as_matrix(X)
        if matrix.shape[-1] != self.coef.shape[-1]:
            raise ValueError(
                f"X has {matrix.shape[-1]} columns, but the fit has {self.coef.shape[-1]}"
            )
        matrix = matrix if matrix.dtype in (torch.float32, torch.float64) else matrix.double()
        return matrix if torch.is_tensor(X) else matrix.to(self.coef.device)

    @abstractmethod
    def _combine(self, X: Matrix, coef: Tensor, intercept: Tensor) -> Tensor:
        """X @ coef + intercept, with this result's axes."""

    @abstractmethod
    def _through_link(self, linear: Tensor) -> Tensor:
        """The linear predictor on y's scale."""


def _linear(X: Matrix, coef: Tensor, intercept: Tensor) -> Tensor:
    """Predictions (*batch, k, n) of coefficients (*batch, k, p)."""
    broadcast_batches({"X": X.shape[:-2], "the fit": coef.shape[:-2]})
    coef = coef.to(X.device, X.dtype)
    return linear_combination(X, coef) + intercept.to(coef)[..., None]


class Fit(_Result):
    """A fitted model. Every attribute has the batch axes first.

    `gap` bounds the objective's relative distance from the optimum. A `strength` or `radius`
    that does not apply is None. After cross-validation, `cv_strengths` and `cv_losses`
    hold the curve. A single-index fit has a `link`, and a quantile fit counts the rows that it
    passes through as `interpolated`.
    """

    strength: Tensor | None
    radius: Tensor | None
    cv_strengths: Tensor | None
    cv_losses: Tensor | None

    def __init__(self, origin: Origin, link: Link | None, **tensors: Tensor | None) -> None:
        super().__init__(origin, **{"cv_strengths": None, "cv_losses": None} | tensors)
        self.link = link

    def __repr__(self) -> str:
        return describe_fit(self)

    def _combine(self, X: Matrix, coef: Tensor, intercept: Tensor) -> Tensor:
        return _linear(X, coef[..., None, :], intercept[..., None])[..., 0, :]

    def _through_link(self, linear: Tensor) -> Tensor:
        return linear if self.link is None else self.link(linear)


class Path(_Result):
    """Fits along `strengths` or `radii`, on the axis after the batch axes. `path[i]` is a `Fit`."""

    strengths: Tensor | None
    radii: Tensor | None

    def __init__(self, origin: Origin, sample: LinkSample | None, **tensors: Tensor | None) -> None:
        super().__init__(origin, **{"strengths": None, "radii": None} | tensors)
        # Links cost more than the path itself, so each is estimated when it is asked for.
        self.sample = sample

    def __len__(self) -> int:
        return self.gap.shape[-1]

    def __iter__(self) -> Iterator[Fit]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Fit:
        return self.fit_at(range(len(self))[operator.index(index)])

    def fit_at(self, index: int, **curve: Tensor) -> Fit:
        """The fit at one level, with a cross-validation curve if that chose it."""
        return Fit(
            self.origin,
            None if self.sample is None else self.sample.link(index),
            strength=None if self.strengths is None else self.strengths[..., index],
            radius=None if self.radii is None else self.radii[..., index],
            coef=self.coef[..., index, :].clone(),
            intercept=self.intercept[..., index],
            objective=self.objective[..., index],
            stationarity=self.stationarity[..., index],
            interpolated=None if self.interpolated is None else self.interpolated[..., index],
            **curve,
        )

    def __repr__(self) -> str:
        return describe_path(self)

    def _combine(self, X: Matrix, coef: Tensor, intercept: Tensor) -> Tensor:
        return _linear(X, coef, intercept)

    def _through_link(self, linear: Tensor) -> Tensor:
        if self.sample is None:
            return linear
        return torch.stack([self.sample.link(i)(linear[..., i, :]) for i in range(len(self))], -2)
