"""The losses in NumPy, elementwise in the linear predictor z and the response y."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from .arrays import Array


class Squared:
    def __call__(self, z: Array, y: Array) -> Array:
        return (y - z) ** 2 / 2

    def null_score(self, y: Array) -> Array:
        """Minus the loss's derivative at the best fit with an intercept alone."""
        return y - y.mean()


class Logistic:
    def __call__(self, z: Array, y: Array) -> Array:
        return np.logaddexp(0, z) - y * z

    def null_score(self, y: Array) -> Array:
        return y - y.mean()


@dataclass(frozen=True)
class Huber:
    delta: float

    def __call__(self, z: Array, y: Array) -> Array:
        size = np.abs(y - z)
        inside = np.minimum(size, self.delta)
        return inside * (size - inside / 2)

    def null_score(self, y: Array) -> Array:
        def score(intercept: float) -> Array:
            return np.clip(y - intercept, -self.delta, self.delta)

        return score(brentq(lambda intercept: score(intercept).sum(), y.min(), y.max()))


class Median:
    def __call__(self, z: Array, y: Array) -> Array:
        return np.abs(y - z) / 2


Smooth = Squared | Logistic | Huber
Loss = Smooth | Median
