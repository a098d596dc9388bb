"""Proximal optimizers for any torch model, made of the same steps as the solvers."""

from torchstruct.optim.fista import FISTA

__all__ = ["FISTA"]
