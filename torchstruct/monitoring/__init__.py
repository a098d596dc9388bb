"""Watching a fit: progress records, TensorBoard and the progress bar."""

from torchstruct.monitoring.progress import Monitor, Progress
from torchstruct.monitoring.tensorboard import TensorBoard

__all__ = ["Monitor", "Progress", "TensorBoard"]
