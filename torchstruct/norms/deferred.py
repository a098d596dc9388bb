"""Norms that take their final form only once the width of their argument is known."""

from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor

from torchstruct.norms.base import Expansion, Norm
from torchstruct.norms.jacobian import Jacobian
from torchstruct.norms.profile import Profile
from torchstruct.numerics.arithmetic import Number


class Deferred(Norm):
    """Hands each call to `for_shape`'s norm. Solvers and optimizers ask for that norm once."""

    @abstractmethod
    def for_shape(self, shape: Sequence[int]) -> Norm:
        """The norm that does the work."""

    def _at(self, like: Tensor) -> Norm:
        return self.for_shape(like.shape[-1:])

    def forward(self, coef: Tensor) -> Tensor:
        return self._at(coef)(coef)

    def dual(self, v: Tensor) -> Tensor:
        return self._at(v).dual(v)

    def prox(self, v: Tensor, step: Number = 1.0) -> Tensor:
        return self._at(v).prox(v, step)

    def project(self, v: Tensor, radius: Number = 1.0, step: Number = 1.0) -> Tensor:
        return self._at(v).project(v, radius, step)

    def profile(self, like: Tensor) -> Profile:
        return self._at(like).profile(like)

    def expansion(self, like: Tensor) -> Expansion | None:
        return self._at(like).expansion(like)

    def pooled(self, values: Tensor) -> Tensor:
        return self._at(values).pooled(values)

    def shrink(self, v: Tensor, step: Number) -> Tensor:
        return self._at(v).shrink(v, step)

    def jacobian(self, v: Tensor, step: Number = 1.0) -> Jacobian:
        return self._at(v).jacobian(v, step)

    def multiplier(
        self, v: Tensor, radius: Tensor, step: Number, guess: Tensor | None = None
    ) -> Tensor:
        return self._at(v).multiplier(v, radius, step, guess)
