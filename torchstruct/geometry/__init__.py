"""How large a norm's ball and its descent cones are, and so how many rows a fit needs."""

from torchstruct.geometry.compatibility import compatibility
from torchstruct.geometry.dimension import statistical_dimension
from torchstruct.geometry.planner import sample_size
from torchstruct.geometry.sampling import Estimate
from torchstruct.geometry.widths import exponential_width, gaussian_width

__all__ = [
    "Estimate",
    "compatibility",
    "exponential_width",
    "gaussian_width",
    "sample_size",
    "statistical_dimension",
]
