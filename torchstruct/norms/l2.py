"""The Euclidean norm."""

import math
from collections.abc import Sequence

import numpy as np

from torchstruct.norms.base import Norm
from torchstruct.norms.deferred import Deferred
from torchstruct.norms.group import GroupL2
from torchstruct.norms.profile import ENTRYWISE, Traits


class L2(Deferred):
    """‖θ‖₂, not squared: the group norm with one group.

    >>> L2().project(torch.tensor([3.0, 4.0]), 1.0)
    tensor([0.6000, 0.8000])
    """

    @property
    def traits(self) -> Traits:
        return ENTRYWISE

    def for_shape(self, shape: Sequence[int]) -> Norm:
        return GroupL2(np.zeros(math.prod(shape), dtype=int))
