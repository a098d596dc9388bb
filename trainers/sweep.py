"""What every study's config has: a grid of cells, and what to draw and to tabulate."""

from dataclasses import dataclass, field

from trainers.curves import Curves
from trainers.findings import Finding
from trainers.grid import Cell, Replicated, cells_of

Axes = dict[str, list[int | float | str]]


@dataclass(kw_only=True)
class Sweep(Replicated):
    """Each entry of `also` adds the cells of `grid` with some axes replaced."""

    grid: Axes = field(default_factory=dict)
    also: list[Axes] = field(default_factory=list)
    figures: dict[str, Curves] = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if new := {axis for axes in self.also for axis in axes} - set(self.grid):
            raise ValueError(f"also has {sorted(new)}, which grid must have too")

    def cells(self) -> list[Cell]:
        cells = [cell for axes in ({}, *self.also) for cell in cells_of(self.grid | axes)]
        return list({tuple(cell.values()): cell for cell in cells}.values())
