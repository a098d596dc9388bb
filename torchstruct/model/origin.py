"""What a result remembers of its model and its data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from torchstruct.losses import Loss

if TYPE_CHECKING:
    from torchstruct.tables.coding import Coding


@dataclass(frozen=True)
class Origin:
    """What a result was fitted by, and to."""

    model: str
    rows: int
    tol: float
    #: The loss's kind and its map to y's scale.
    loss: Loss
    intercept: bool
    standardize: bool
    #: "l1" is one weighted ℓ1 penalty or ball, and "none" has no term or only a strength of 0.
    penalty: Literal["none", "l1", "other"]
    #: The rule that chose the strength or radius, if one did.
    tuning: str | None = None
    #: How a data frame's columns were coded, and how many of the `rows` were dropped as incomplete.
    coding: "Coding | None" = None
    dropped: int = 0
    #: (Σw)² / Σw², by which confidence intervals notice weights other than the fit's.
    effective_rows: float | None = None

    @property
    def names(self) -> tuple[str, ...] | None:
        """The coded columns' names, or None for a plain matrix."""
        return None if self.coding is None else self.coding.names

    @property
    def factors(self) -> tuple[int, ...] | None:
        """The position of the frame's column that each coded column came from, or None."""
        return None if self.coding is None else tuple(self.coding.sources.tolist())
