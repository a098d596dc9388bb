"""The norms in NumPy, on the last axis. Those with a path also have a dual, which starts it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from .arrays import Array


def descending(coef: Array) -> Array:
    return -np.sort(-np.abs(coef))


@dataclass(frozen=True)
class Groups:
    """The sum of the lengths of consecutive groups. A size of 1 gives the l1 norm."""

    size: int

    def lengths(self, coef: Array) -> Array:
        return np.linalg.norm(coef.reshape(*coef.shape[:-1], -1, self.size), axis=-1)

    def __call__(self, coef: Array) -> Array:
        return self.lengths(coef).sum(axis=-1)

    def dual(self, v: Array) -> float:
        return self.lengths(v).max()


@dataclass(frozen=True)
class Slope:
    """The sorted l1 norm, with Benjamini and Hochberg's weights for a false discovery rate q."""

    q: float

    def weights(self, p: int) -> Array:
        return ndtri(1 - self.q * np.arange(1, p + 1) / (2 * p))

    def __call__(self, coef: Array) -> Array:
        return descending(coef) @ self.weights(coef.shape[-1])

    def dual(self, v: Array) -> float:
        return (descending(v).cumsum() / self.weights(len(v)).cumsum()).max()


@dataclass(frozen=True)
class KSupport:
    k: int

    def __call__(self, coef: Array) -> Array:
        # Its square is the least Σ coef² / share, over shares in (0, 1] that sum to k. The largest
        # few entries get 1 and the rest share in proportion: as few as keep every share under 1.
        ordered = descending(coef)
        top, left = ordered[..., : self.k], np.arange(self.k, 0, -1)
        tails = ordered[..., ::-1].cumsum(axis=-1)[..., ::-1][..., : self.k]
        squares = (top**2).cumsum(axis=-1) - top**2 + tails**2 / left
        return np.sqrt(np.where(left * top <= tails, squares, np.inf).min(axis=-1))


@dataclass(frozen=True)
class Nuclear:
    """The sum of the singular values of coef, reshaped row-major."""

    rows: int

    def shape(self, p: int) -> tuple[int, int]:
        return self.rows, p // self.rows

    def __call__(self, coef: Array) -> Array:
        # An SVD raises on NaN. The loss still carries it into the objective.
        matrices = np.nan_to_num(coef).reshape(*coef.shape[:-1], self.rows, -1)
        return np.linalg.svd(matrices, compute_uv=False).sum(axis=-1)


class Fused:
    def __call__(self, coef: Array) -> Array:
        return np.abs(np.diff(coef)).sum(axis=-1)


L1 = Groups(1)
Norm = Groups | Slope | KSupport | Nuclear | Fused
