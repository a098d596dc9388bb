"""Common factors: the few directions among the rows that many columns share."""

import math

import torch
from torch import Tensor

from torchstruct.design import Design
from torchstruct.numerics.probes import random_signs

MOST_FACTORS = 8
_ITERATIONS = 2
# A factor is this many times as strong as the strongest direction of independent columns.
_STANDS_OUT = 2


def common_factors(design: Design, used: Tensor) -> tuple[Tensor, Tensor]:
    """The factors (k, rows) of one member's `used` columns, and how many columns each is worth."""
    unit = design.sizes.reciprocal().where(used & (design.sizes > 0), 0)
    loads = random_signs(MOST_FACTORS, design.width, like=unit)
    for _ in range(_ITERATIONS):
        loads = (design.correlate(design.predict(loads * unit)) * unit)[0]
        loads = torch.linalg.qr(loads.T).Q.T
    factors = design.predict(loads * unit)[0]
    strengths, rotation = torch.linalg.eigh(factors * design.weights[0] @ factors.T)
    noise = (1 + math.sqrt(float(unit.count_nonzero() * design.weights.square().sum()))) ** 2
    kept = (strengths > _STANDS_OUT * noise).nonzero()[:, 0].flip(0)
    return rotation.T[kept] @ factors, strengths[kept]
