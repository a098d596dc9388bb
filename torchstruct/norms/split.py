"""Sums with no exact prox."""

import torch
from torch import Tensor

from torchstruct.norms.chain import chained, exact_parts
from torchstruct.norms.profile import Traits
from torchstruct.norms.summed import Summed, dual_by_prox
from torchstruct.numerics.acceleration import fixed_point
from torchstruct.numerics.arithmetic import Number
from torchstruct.numerics.tensors import matching


class Split(Summed):
    """The prox shares `v − x` out among the terms, by accelerated ascent on all but the first's.

    Fits do not use it: `lifting` gives each term variables of its own.
    """

    @property
    def traits(self) -> Traits:
        return super().traits._replace(exact=False, restrictable=False)

    def shrink(self, v: Tensor, step: Number) -> Tensor:
        (first, *others), step = self.terms, matching(step, v)
        v, count = torch.broadcast_tensors(v, step)[0], len(others)
        points = [v] * len(self.terms)

        def ascend(flat: Tensor) -> Tensor:
            shares = flat.unflatten(-1, (count, -1))
            points[0] = first.shrink(v - shares.sum(-2), step)
            inputs = count * shares + points[0][..., None, :]
            points[1:] = (
                term.shrink(inputs[..., k, :], count * step) for k, term in enumerate(others)
            )
            return (inputs.flatten(-2) - torch.cat(points[1:], -1)) / count

        start = torch.cat([torch.zeros_like(v)] * count, -1)
        fixed_point(ascend, start, v.abs().amax(-1, keepdim=True), f"the prox of {self}")
        return agreed(points[0], points[1:])

    def dual(self, v: Tensor) -> Tensor:
        gauges = [term for term in self.summands() if term.profile(v).ridge is None]
        parts = [chained(part, v) for part in exact_parts(gauges, v)]
        if len(parts) == 1:
            return parts[0].dual(v)
        return dual_by_prox(Split(parts), v)


def agreed(point: Tensor, copies: list[Tensor]) -> Tensor:
    """The point, with zeros wherever some term's copy of it is 0 or has the other sign."""
    for copy in copies:
        spoilt = 0 * (point + copy)  # NaN must not pass for a zero.
        point = point.masked_fill(point.sign() * copy.sign() <= 0, 0) + spoilt
    return point
