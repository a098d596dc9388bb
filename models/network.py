"""A ReLU network, and the penalties that prune its units, its inputs or its single weights."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

import torchstruct as ts

Structure = Literal["units", "inputs", "weights"]


class Network(nn.Module):
    """It standardises its inputs as those of `X`, and gives `centre + scale * output`."""

    x_centre: Tensor
    x_scale: Tensor
    y_centre: Tensor
    y_scale: Tensor

    def __init__(
        self, X: Tensor, hidden: Sequence[int], outputs: int, centre: float = 0, scale: float = 1
    ) -> None:
        super().__init__()
        varies = (X[:1] != X).any(0)
        self.register_buffer("x_centre", X.mean(0))
        self.register_buffer("x_scale", X.std(0, correction=0).where(varies, torch.inf))
        self.register_buffer("y_centre", X.new_tensor(centre))
        self.register_buffer("y_scale", X.new_tensor(scale))
        sizes = pairwise([X.shape[1], *hidden, outputs])
        self.layers = nn.ModuleList(nn.Linear(*size, device="cpu") for size in sizes)

    def forward(self, X: Tensor) -> Tensor:
        # The layers work in float32, which would lose a column's variation beside a large offset.
        first, *others = self.layers
        values = first(((X - self.x_centre) / self.x_scale).float())
        for layer in others:
            values = layer(values.relu())
        return self.y_centre + self.y_scale * values.to(X)

    def groups(self, structure: Structure, strength: float) -> list[dict[str, Any]]:
        """Parameter groups for `ts.optim`.

        Every layer is penalised, or the network would escape by moving its scale to another.
        """
        first, *others = self._weights()
        later = ts.L1() if structure == "weights" else ts.GroupL2.along(1)
        earlier = ts.GroupL2.along(0) if structure == "units" else later
        return [
            {"params": [first], "penalty": strength * earlier},
            {"params": others, "penalty": strength * later},
            {"params": [layer.bias for layer in self.layers]},
        ]

    def sizes(self) -> dict[str, int]:
        """How many inputs and hidden units have an outgoing weight, and how many weights remain."""
        inputs, *units = (int(weight.any(0).sum()) for weight in self._weights())
        weights = sum(int(weight.count_nonzero()) for weight in self._weights())
        return {"inputs": inputs, "units": sum(units), "weights": weights}

    def _weights(self) -> list[Tensor]:
        return [layer.get_parameter("weight") for layer in self.layers]
