"""Units taken from a log, which make a policy indifferent to those of its contexts and rewards."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchstruct.bandits.log import Designs, Log
from torchstruct.losses import Loss
from torchstruct.numerics.quantiles import robust_deviation, typical_column

_ROWS_AT_ONCE = 1024
# A robust loss ignores how far out a reward is, except while few rows let a fit pass through it.
_FARTHEST = 100


class Units(NamedTuple):
    """Each run's units for its columns (runs, p), and for its rewards (runs, 1)."""

    columns: Tensor
    origin: Tensor
    reward: Tensor
    #: The rewards' typical deviation, which is their unit if the loss allows one.
    spread: Tensor
    #: The least and greatest reward that a fit sees.
    bounds: tuple[Tensor, Tensor]

    @classmethod
    def of(cls, log: Log, loss: Loss, standardize: bool) -> "Units":
        columns = _deviations(log.contexts) if standardize else torch.ones_like(log.contexts[:, 0])
        median = log.rewards.median(-1, keepdim=True).values
        spread = _spread(log.rewards - median)
        robust = loss.of_residual and loss.dual_bounds(median) is not None
        reach = spread.clamp_min(loss.linear_beyond or 0) * (_FARTHEST if robust else torch.inf)
        bounds = median - reach, median + reach
        # Classes, a stated threshold or the user's own loss give the rewards' units a meaning.
        if (loss.of_residual or loss.single_index) and not loss.linear_beyond:
            return cls(columns, median, spread, spread, bounds)
        return cls(columns, torch.zeros_like(spread), torch.ones_like(spread), spread, bounds)

    def express(self, designs: Designs) -> tuple[Tensor, Tensor, Tensor]:
        """X, y and the weights in these units. X is converted in place."""
        (runs, _), X, y, weights = designs
        X, y = X.div_(self.columns[runs, None]), y.clamp(*(end[runs] for end in self.bounds))
        return X, (y - self.origin[runs]) / self.reward[runs], weights


def _spread(centred: Tensor) -> Tensor:
    """The lesser of two deviations: outliers inflate the plain one, and rare clicks the robust."""
    robust = robust_deviation(centred, torch.ones_like(centred))
    spread = robust.minimum(centred.std(-1, correction=0, keepdim=True))
    return spread.where(spread > 0, 1)


def _deviations(contexts: Tensor) -> Tensor:
    """The columns' standard deviations. One that has never varied gets the median of the rest."""
    total, squares = contexts.new_zeros(2, len(contexts), contexts.shape[-1])
    for block in contexts.split(_ROWS_AT_ONCE, 1):
        moved = block - contexts[:, :1]
        total += moved.sum(1)
        squares += moved.square_().sum(1)
    sizes = (squares / contexts.shape[1] - (total / contexts.shape[1]).square()).clamp_min(0).sqrt()
    return sizes.where(sizes > 0, typical_column(sizes))
