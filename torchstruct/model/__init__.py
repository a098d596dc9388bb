"""Models, their fits and paths, and the choice of strength."""

from torchstruct.model.band import Band
from torchstruct.model.diagnostics import InterpolationWarning, NoSignalWarning
from torchstruct.model.model import Model
from torchstruct.model.pivotal import Pivotal
from torchstruct.model.results import Fit, Path
from torchstruct.model.saving import load
from torchstruct.model.tuning import CrossValidation

__all__ = [
    "Band",
    "CrossValidation",
    "Fit",
    "InterpolationWarning",
    "Model",
    "NoSignalWarning",
    "Path",
    "Pivotal",
    "load",
]
