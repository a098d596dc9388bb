"""The usual policies to compare with. All but `Uniform` update a ridge fit after every round."""

import sys

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchstruct.bandits.inputs import as_number
from torchstruct.bandits.log import Observations, owners
from torchstruct.bandits.policy import Policy
from torchstruct.bandits.scores import apply, best, even, linear
from torchstruct.bandits.streams import generator, normal
from torchstruct.numerics.tensors import TINY, inner

_SAMPLES = 512


class Uniform(Policy):
    """Every arm with the same probability.

    >>> Uniform().choose(torch.eye(4)).propensity
    tensor(0.2500, dtype=torch.float64)
    """

    def __init__(self, *, seed: int = 0) -> None:
        super().__init__(shared=True, epsilon=0, seed=seed)

    def lookahead(self) -> int:
        return sys.maxsize

    def _begin(self, like: Tensor) -> None:
        pass

    def _preferences(self, contexts: Tensor) -> Tensor:
        return even(contexts)

    def _learn(self, new: Observations) -> bool:
        return False


class _Ridge(Policy):
    """Keeps θ̂ = A⁻¹ Σ y x and the inverse of A = ridge · I + Σ x xᵀ, by rank-one updates."""

    _inverse: Tensor

    def __init__(
        self, ridge: float, intercept: bool, shared: bool, epsilon: float, seed: int
    ) -> None:
        super().__init__(shared, epsilon, seed)
        self.ridge, self.intercept = as_number(ridge, "ridge", positive=True), intercept

    def lookahead(self) -> int:
        return 1

    def observe(self, new: Observations) -> bool:
        if new.rounds > 1:  # A long batch may be interrupted, and then undone.
            with torch.inference_mode(False):
                self._inverse = self._inverse.clone()
        return super().observe(new)

    def _extended(self, contexts: Tensor) -> Tensor:
        return pad(contexts, (0, 1), value=1.0) if self.intercept else contexts

    def _begin(self, like: Tensor) -> None:
        self._weights = torch.zeros_like(self._extended(like))
        self._inverse = torch.diag_embed(self._weights + 1 / self.ridge)
        self._coef = like

    def _learn(self, new: Observations) -> bool:
        row, runs = self._extended(new.contexts[:, 0]), len(new.actions)
        index = torch.arange(runs, device=row.device), owners(new.actions[:, 0], self.parameters)
        inverse = self._inverse[:, 0] if self.shared else self._inverse[index]
        pull = (row[:, None] @ inverse)[:, 0]
        gain = pull / (1 + inner(row, pull).clamp_min(0))
        # The one edit in place: a copy a round would double the cost, and nothing here can fail.
        inverse.baddbmm_(gain[..., None], pull[:, None], alpha=-1)
        if not self.shared:
            self._inverse[index] = inverse
        step = gain * (new.rewards - inner(row, self._weights[index]))
        self._weights = self._weights.index_put(index, step, accumulate=True)
        self._coef = self._weights[..., : new.contexts.shape[-1]]
        return True


class EpsilonGreedy(_Ridge):
    """The arm of largest ⟨x, θ̂⟩ under a ridge fit, or with probability `epsilon` any arm.

    >>> policy = EpsilonGreedy(epsilon=0.2)
    >>> policy.update(torch.eye(2), action=1, reward=1.0)
    >>> policy.probabilities(torch.eye(2))
    tensor([0.1000, 0.9000], dtype=torch.float64)
    """

    def __init__(
        self,
        epsilon: float = 0.05,
        ridge: float = 1.0,
        *,
        intercept: bool = True,
        shared: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(ridge, intercept, shared, epsilon, seed)

    def _preferences(self, contexts: Tensor) -> Tensor:
        return best(linear(self._extended(contexts), self._weights))


class _Uncertain(_Ridge):
    """Explores by `alpha` times the ridge fit's standard error."""

    def __init__(
        self,
        alpha: float = 1.0,
        ridge: float = 1.0,
        *,
        intercept: bool = True,
        shared: bool = True,
        epsilon: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__(ridge, intercept, shared, epsilon, seed)
        self.alpha = as_number(alpha, "alpha")

    def _widths(self, rows: Tensor) -> Tensor:
        return torch.linalg.vecdot(apply(rows, self._inverse), rows).clamp_min(0).sqrt()


class LinUCB(_Uncertain):
    """The arm of largest ⟨x, θ̂⟩ + alpha · √(xᵀA⁻¹x), with A = ridge · I + Σ x xᵀ.

    >>> policy = LinUCB(alpha=1.0)
    >>> policy.update(torch.eye(2), action=1, reward=0.1)
    >>> policy.choose(torch.eye(2)).action
    tensor(0)
    """

    def _preferences(self, contexts: Tensor) -> Tensor:
        rows = self._extended(contexts)
        return best(linear(rows, self._weights) + self.alpha * self._widths(rows))


class Thompson(_Uncertain):
    """Linear Thompson sampling: each arm with its chance of being best under N(θ̂, alpha² A⁻¹).

    The chances are counted over 512 fixed samples. The arm is drawn from those counts, so the
    propensity is exact.

    >>> policy = Thompson(alpha=0.1)
    >>> policy.update(torch.eye(2), action=1, reward=5.0)
    >>> policy.probabilities(torch.eye(2))
    tensor([0., 1.], dtype=torch.float64)
    """

    def _preferences(self, contexts: Tensor) -> Tensor:
        rows = self._extended(contexts)
        half = normal((_SAMPLES // 2, rows.shape[2]), generator(rows.device, self.seed, "samples"))
        samples = torch.cat([half, -half])
        means = linear(rows, self._weights)[:, :, None]
        parts = zip(means.split(256, 1), rows.split(256, 1), strict=True)  # Bounds the memory.
        return torch.cat([best(m + self._errors(x, samples)).mean(2) for m, x in parts], 1)

    def _errors(self, rows: Tensor, samples: Tensor) -> Tensor:
        """Errors of the arms' scores, of shape (runs, rounds, samples, arms)."""
        if not self.shared:
            return self.alpha * self._widths(rows)[:, :, None] * samples
        values, vectors = torch.linalg.eigh(apply(rows, self._inverse) @ rows.mT)
        root = (vectors * values.clamp_min(TINY).sqrt()[..., None, :]) @ vectors.mT
        return self.alpha * samples @ root
