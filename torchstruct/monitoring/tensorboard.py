"""A monitor that writes to TensorBoard."""

import os
from collections import Counter
from typing import Self

from torchstruct.monitoring.progress import Progress


class TensorBoard:
    """Writes `<stage>/objective`, `/gap`, `/support` and `/level` to a run in `folder`.

    Pass it as `monitor=`. Each step is on disk at once, and steps count on from one fit to the
    next. Leaving its `with` block, or `close`, releases the file.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.writer = SummaryWriter(os.fspath(folder))
        self._steps: Counter[str] = Counter()

    def __call__(self, progress: Progress) -> None:
        stage = progress.stage
        for name in ("objective", "gap", "support", "level"):
            self.writer.add_scalar(f"{stage}/{name}", getattr(progress, name), self._steps[stage])
        self._steps[stage] += 1
        self.writer.flush()

    def close(self) -> None:
        self.writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
