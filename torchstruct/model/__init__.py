"""Models, their fits and paths, and the choice of strength."""

from torchstruct.model.model import Model
from torchstruct.model.results import Fit, Path
from torchstruct.model.tuning import CrossValidation

__all__ = ["CrossValidation", "Fit", "Model", "Path"]
