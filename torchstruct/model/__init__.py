"""Models, their fits and paths, and the choice of strength."""

from torchstruct.model.diagnostics import InterpolationWarning
from torchstruct.model.model import Model
from torchstruct.model.pivotal import Pivotal
from torchstruct.model.results import Fit, Path
from torchstruct.model.tuning import CrossValidation

__all__ = ["CrossValidation", "Fit", "InterpolationWarning", "Model", "Path", "Pivotal"]
