"""A problem as the descent kernel reads it. Importing this module loads numba."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from torchstruct.design import Design
from torchstruct.norms.profile import Profile
from torchstruct.numerics.tensors import to_host
from torchstruct.solvers.descent.anderson_kernel import MEMORY, History
from torchstruct.solvers.descent.columns_kernel import FUSED, Stored, add_columns, round_columns
from torchstruct.solvers.descent.factors import MOST_FACTORS
from torchstruct.solvers.descent.state import COLUMN, PLACE, Work
from torchstruct.solvers.problem import Problem

_DIRECTIONS = MOST_FACTORS + 1


class Layout(NamedTuple):
    """The first arguments of `minimise`."""

    exact: Stored
    rounded: Stored
    table: np.ndarray
    work: Work
    history: History

    def predict(self, coef: np.ndarray) -> np.ndarray:
        """The exact predictions. The intercept is the last of `coef`."""
        support, prediction = coef[:-1].nonzero()[0], np.empty(len(self.work.shares))
        prediction.fill(coef[-1] - coef[:-1] @ self.table["offset"])
        add_columns(self.exact, support, coef[support], prediction)
        return prediction


class _Copy(NamedTuple):
    exact: Stored
    rounded: np.ndarray
    offsets: np.ndarray


# A path without working sets meets the same design in every block, so the last one is kept.
_copies: WeakKeyDictionary[Design, _Copy] = WeakKeyDictionary()


def lay_out(problem: Problem) -> tuple[Layout, np.ndarray]:
    """The layout of one member, and the design's column for each coefficient in it."""
    design = problem.design
    sizes = to_host(design.sizes[0, 0])
    stored, rounded, offsets = _copies.get(design) or _copy(design, sizes)
    table, order = _table(problem.profiles[0], sizes[:-1] > 0)
    table["size"], table["offset"] = sizes[order], offsets[order]
    exact = stored._replace(spans=stored.spans[order])
    state = _work(table, design.rows), History.empty(len(order) + _DIRECTIONS)
    layout = Layout(exact, exact._replace(values=rounded), table, *state)
    return layout, np.append(order, design.width - 1)


def _copy(design: Design, sizes: np.ndarray) -> _Copy:
    _copies.clear()
    values, rows, starts, offsets = design.host_columns()
    rows = np.empty(0, np.uint32) if rows is None else rows.astype(np.uint32)
    stored = Stored(values, rows, np.stack([starts[:-1], starts[1:]], 1).astype(np.uint64))
    rounded = np.empty(len(values), np.float32)
    round_columns(stored, sizes, rounded)
    _copies[design] = copy = _Copy(stored, rounded, offsets)
    return copy


def _table(profile: Profile, alive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The penalties of the columns that can move, and those columns, with each block together."""
    l1, coupled, ridge, cone, groups = (
        np.zeros(len(alive)) if part is None else to_host(part.double()) for part in profile
    )
    order = np.flatnonzero(alive & np.isfinite(l1 + coupled + ridge))
    # A column outside the groups gets a negative label of its own.
    labels = np.where(coupled > 0, groups, np.arange(-len(alive), 0))
    order = order[labels[order].argsort(kind="stable")]
    labels, table = labels[order], np.zeros(len(order), COLUMN)
    firsts, ends = labels.searchsorted(labels), labels.searchsorted(labels, "right")
    alone, coupled = ends - firsts == 1, coupled[order]
    table["l1"], table["weight"] = l1[order] + coupled * alone, coupled * ~alone
    table["ridge"], table["floor"] = ridge[order], np.where(cone[order] > 0, 0, -np.inf)
    table["span"] = ends - np.arange(len(order))
    return table, order


def _work(table: np.ndarray, rows: int) -> Work:
    width, panel = len(table), table["span"].max(initial=FUSED)
    return Work(
        shares=np.empty(rows, np.float32),
        shift=np.empty(rows + _DIRECTIONS, np.float32),
        zeros=np.zeros(rows, np.float32),
        active=np.empty(width, np.int64),
        places=np.empty(width, PLACE),
        coef=np.empty(width),
        grams=np.empty((width, panel)),
        loads=np.empty((_DIRECTIONS, width)),
        everything=np.arange(width),
        local=np.empty(panel),
        held=np.zeros(_DIRECTIONS),
        factors=np.empty(panel, np.float32),
        past_coef=np.empty((MEMORY, width)),
        past_shift=np.empty((MEMORY, rows + _DIRECTIONS), np.float32),
    )
