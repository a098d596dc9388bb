"""How `Greedy` plays between two refits."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchstruct.bandits.estimation import Estimate
from torchstruct.bandits.novelty import Novelty
from torchstruct.bandits.scores import ROUNDING, apply, best
from torchstruct.losses import Loss

# An arm of m rows among n has a bonus of this many spreads, times n^(1/4)/√m.
_COUNT = 4
# A penalty hides a direction of m rows among n by a few times √n/m, which the bonus must exceed.
_NOVELTY = 4
# The arm that each bonus favours is played with this probability, times log n/√n. Real contexts
# are often novel to the arms that do not suit them, so that bonus is followed less.
_COUNT_RATE, _NOVELTY_RATE = 3, 0.25
# Up to this many numbers, a call's overhead is its time, and NumPy's is a third of torch's.
_FEW = 2**14


class _Terms(NamedTuple):
    """Tensors, or NumPy's views of them. All but `maps` broadcast against the arms' scores."""

    #: The coefficients and then the probes of novelty, as one affine map of the contexts.
    maps: Any
    offsets: Any
    ordinary: Any
    count_bonus: Any
    novelty_bonus: Any
    tolerance: Any


class Rule:
    """The best arm by its estimate, or at falling rates, the best with one of two bonuses."""

    def __init__(
        self,
        loss: Loss,
        estimate: Estimate,
        novelty: Novelty,
        rows: Tensor,
        spread: Tensor,
        exploration: float,
    ) -> None:
        rounds, root = int(rows[0].sum()), (rows[:, None] + 1).double().sqrt()
        decay = math.log(rounds + 1) / rounds**0.5
        self.count_rate = min(1.0, _COUNT_RATE * decay) if rows.shape[1] > 1 else 0.0
        self.loss, self.novelty_rate = loss, _NOVELTY_RATE * decay
        self.tensors = _Terms(
            torch.cat([estimate.coef[..., None], novelty.probes], -1),
            torch.cat([estimate.intercept[..., None], novelty.offsets], -1)[:, None],
            novelty.ordinary[:, None],
            exploration * spread[:, None] * _COUNT * rounds**0.25 / root,
            exploration * spread[:, None] * _NOVELTY * root,
            ROUNDING * spread[:, None],
        )
        self.arrays = _Terms(*(term.numpy() for term in self.tensors)) if rows.is_cpu else None

    def __call__(self, contexts: Tensor) -> Tensor:
        """The probabilities, for contexts (runs, rounds, arms, p)."""
        if self.arrays is None or contexts.numel() > _FEW:
            return self._probabilities(contexts, self.tensors)
        return torch.from_numpy(self._probabilities(contexts.numpy(), self.arrays))

    def _probabilities(self, contexts: Any, terms: _Terms) -> Any:
        mapped = apply(contexts, terms.maps) + terms.offsets
        scores, probes = self._response(mapped[..., 0]), mapped[..., 1:]
        novelty = ((probes * probes).sum(-1) - terms.ordinary).clip(0, 1)
        chances = best(scores, terms.tolerance)
        for bonus, rate in (
            (terms.count_bonus, self.count_rate),
            (terms.novelty_bonus * novelty, self.novelty_rate),
        ):
            if rate:  # This form of the mixture is exact where the two agree.
                chances = chances + rate * (best(scores + bonus, terms.tolerance) - chances)
        return chances

    def _response(self, linear: Any) -> Any:
        if isinstance(linear, Tensor):
            return self.loss.response(linear)
        return self.loss.response(torch.from_numpy(linear)).numpy()
