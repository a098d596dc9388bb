"""Anderson acceleration: the mix of an iteration's last outputs whose moves nearly cancel."""

from typing import NamedTuple

import numpy as np

from torchstruct.numerics.jit import dot, inlined, lean_helper

MEMORY = 8
_REGULARISATION = 1e-9
# Momentum takes over when the squared move has not halved in this many steps.
_PATIENCE = 12


class History(NamedTuple):
    """Rings with one row for each remembered step."""

    moves: np.ndarray
    #: The moves' inner products, and room for their Cholesky factor.
    products: np.ndarray
    factor: np.ndarray
    #: Each step's share of the mix.
    shares: np.ndarray

    @classmethod
    def empty(cls, length: int) -> "History":
        products, factor = np.empty((2, MEMORY, MEMORY))
        return cls(np.empty((MEMORY, length)), products, factor, np.empty(MEMORY))


class Run(NamedTuple):
    """The steps since the history was last cleared."""

    steps: int
    #: The squared move when it last halved, and the steps since then.
    record: float
    idle: int


@lean_helper
def new_run() -> Run:
    return Run(np.int64(0), np.inf, np.int64(0))  # type: ignore[arg-type]


@inlined
def _shortest_mix(history: History, count: int) -> bool:
    """Find the shares that sum to 1 and leave the shortest move, if there are any."""
    _, products, factor, shares = history
    for i in range(count):
        for j in range(i + 1):
            rest = products[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = rest * factor[j, j]
            else:  # The diagonal holds reciprocals.
                factor[i, i] = 1 / np.sqrt(rest + _REGULARISATION * products[i, i])
        rest = 1.0
        for k in range(i):
            rest -= factor[i, k] * shares[k]
        shares[i] = rest * factor[i, i]
    total = 0.0
    for i in range(count - 1, -1, -1):
        for k in range(i + 1, count):
            shares[i] -= factor[k, i] * shares[k]
        shares[i] *= factor[i, i]
        total += shares[i]
    for i in range(count):
        shares[i] /= total
    return 0 < total < np.inf


@lean_helper
def find_shares(history: History, run: Run, length: int) -> Run:
    """Take in the newest move, which has this `length`, and find each step's share of the mix."""
    (moves, products, _, shares), newest = history, run.steps % MEMORY
    count = min(run.steps + 1, MEMORY)
    for i in range(count):
        products[i, newest] = products[newest, i] = dot(moves[i], moves[newest], length)
    square = products[newest, newest]
    halved, astray = square < run.record / 2, square > 4 * run.record
    idle = 0 if halved else run.idle + 1
    if astray or idle > _PATIENCE or not _shortest_mix(history, count):
        for i in range(count):
            shares[i] = 0
        # Along a flat valley all moves are alike, so no mix is shorter, but momentum builds up.
        if idle > _PATIENCE and not astray:
            shares[(newest + MEMORY - 1) % MEMORY] = 3 / (idle - _PATIENCE + 2) - 1
    return new_run() if astray else Run(run.steps + 1, square if halved else run.record, idle)


@lean_helper
def mix(out: np.ndarray, ring: np.ndarray, shares: np.ndarray, steps: int) -> None:
    """Store `out` as the ring's newest row, and move it to the mix. Differences keep digits."""
    newest = steps % MEMORY
    latest = ring[newest]
    for i in range(len(out)):
        latest[i] = out[i]
    for step in range(min(steps + 1, MEMORY)):
        if step != newest and shares[step] != 0:
            share, row = out.dtype.type(shares[step]), ring[step]
            for i in range(len(out)):
                out[i] += share * (row[i] - latest[i])
