"""Fixed random vectors, for estimates that must not depend on a global seed."""

import numpy as np
from torch import Tensor

from torchstruct.numerics.tensors import from_host


def random_signs(*shape: int, like: Tensor) -> Tensor:
    """Entries of ±1 with the type and device of `like`, the same at every call."""
    return from_host(np.random.default_rng(0).integers(0, 2, shape) * 2.0 - 1, like)
