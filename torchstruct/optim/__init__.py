"""Proximal optimizers for any torch model, made of the same steps as the solvers."""

from torchstruct.optim.adam import ProxAdam
from torchstruct.optim.fista import FISTA
from torchstruct.optim.sgd import ProxSGD

__all__ = ["FISTA", "ProxAdam", "ProxSGD"]
