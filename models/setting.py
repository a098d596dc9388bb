"""What a study needs of a model program, and the measures of a fit that the programs share."""

import math
from abc import ABC, abstractmethod

from torch import Tensor

import torchstruct as ts
from torchstruct.distributions import Generator, GroupSparseCoef, SparseCoef

#: Named numbers about a batch of fits. Each broadcasts against the batch.
Measures = dict[str, Tensor | float]
Structure = SparseCoef | GroupSparseCoef


class Setting(ABC):
    """How data arise, and what to fit to them. A study's grid sets the constructor's arguments."""

    @abstractmethod
    def generator(self) -> Generator:
        """The source of X, y and the true coefficients."""

    @abstractmethod
    def estimators(self, truth: Tensor) -> dict[str, ts.Model]:
        """The models to compare. `truth` (*batch, p) is for those that are given its radius."""

    def measure(self, fit: ts.Fit, truth: Tensor, n: int) -> Measures:
        """What to record of the fits to n rows."""
        return {"error": (fit.coef - truth).norm(dim=-1)}


def matching_norm(structure: Structure) -> ts.Norm:
    return ts.L1() if isinstance(structure, SparseCoef) else ts.GroupL2(structure.labels)


def complexity(structure: Structure) -> float:
    """The order of the sample size that recovery needs: s log p, or s (size + log groups)."""
    if isinstance(structure, SparseCoef):
        return structure.nonzeros * math.log(structure.p)
    sizes = structure.labels.bincount()
    return structure.active * (int(sizes.max()) + math.log(len(sizes)))


def recovered(coef: Tensor, truth: Tensor) -> Tensor:
    """Whether the true entries all have the right sign, and are larger than every other."""
    weakest = (coef * truth.sign()).where(truth != 0, math.inf).amin(-1)
    return weakest > coef.abs().where(truth == 0, 0).amax(-1)


def direction_error(direction: Tensor, truth: Tensor) -> Tensor:
    """The distance between unit vectors. A zero fit counts as √2, like an orthogonal one."""
    return (direction - truth).norm(dim=-1).where(direction.any(-1), math.sqrt(2))
