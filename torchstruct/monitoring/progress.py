"""The records that a monitor receives, and the progress bar made of them."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

_BAR_DELAY_SECONDS = 1.0


class Progress(NamedTuple):
    """One step of the work. For a batch, `gap` is the largest and the others are means.

    A step is a certified iterate in the stage `"fit"`, and a strength or radius in the stages
    `"path"` and `"tuning"`. While tuning, `objective` is the held-out loss.
    """

    stage: str
    step: int
    objective: float
    gap: float
    support: float
    #: The strength or radius.
    level: float


Monitor = Callable[[Progress], None]


class Reporter:
    """Passes progress to the user's monitor, and to a bar when long work runs in a terminal."""

    def __init__(self, monitor: Monitor | None) -> None:
        if monitor is not None and not callable(monitor):
            raise TypeError(f"monitor must be callable, like TensorBoard(folder), not {monitor!r}")
        self._monitor = monitor
        self._terminal = sys.stderr is not None and sys.stderr.isatty()
        self._bar: Any = None

    @property
    def active(self) -> bool:
        """Whether anyone is watching."""
        return self._terminal or self._monitor is not None

    def report(self, progress: Progress, total: int | None = None) -> None:
        if self._monitor is not None:
            self._monitor(progress)
        if not self._terminal:
            return
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(total=total, delay=_BAR_DELAY_SECONDS, leave=False, unit=" steps")
        self._bar.set_description_str(progress.stage, refresh=False)
        status = f"gap {progress.gap:.0e}, {progress.support:.0f} non-zeros"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
