"""The best piecewise-constant fit with a given number of jumps, by dynamic programming.

For each level that the last run could take, only the cheapest place for the last jump is kept.
Few places survive, so the time is near linear in the length, not quadratic.
"""

import numpy as np

from torchstruct.numerics.jit import kernel


@kernel
def _add_jump(sums: np.ndarray, before: np.ndarray, costs: np.ndarray, starts: np.ndarray) -> None:
    """From each prefix's least cost `before`, its cost with one more jump, and where that is."""
    length = len(sums) - 1
    # The levels up to edges[i] belong to the last run that starts at owners[i].
    edges, new_edges = np.empty(2 * length + 3), np.empty(2 * length + 3)
    owners, new_owners = np.empty(2 * length + 3, np.int64), np.empty(2 * length + 3, np.int64)
    edges[0], owners[0], count = np.inf, 0, 1
    for end in range(1, length + 1):
        costs[end], starts[end] = before[end], end
        low, kept = -np.inf, 0
        for i in range(count):
            start = owners[i]
            mean = (sums[end] - sums[start]) / (end - start)
            cost = before[start] - mean * mean * (end - start)
            if cost < costs[end]:
                costs[end], starts[end] = cost, start
            reach = np.sqrt(max(before[end] - cost, 0.0) / (end - start))
            left, right = max(low, mean - reach), min(edges[i], mean + reach)
            if not left < right:
                left = right = edges[i]
            for edge, owner in ((left, end), (right, start), (edges[i], end)):
                if edge > low:
                    kept -= kept > 0 and new_owners[kept - 1] == owner
                    new_edges[kept], new_owners[kept], low = edge, owner, edge
                    kept += 1
        edges, new_edges, owners, new_owners, count = new_edges, edges, new_owners, owners, kept


@kernel
def best_steps(rows: np.ndarray, means: np.ndarray, jumps: int) -> np.ndarray:
    """The least-squares fit to each row that has at most this many jumps."""
    out, length = np.empty_like(rows), rows.shape[1]
    sums, starts = np.zeros(length + 1), np.zeros((jumps + 1, length + 1), np.int32)
    costs, before = np.zeros(length + 1), np.zeros(length + 1)
    for i in range(len(rows)):
        for end in range(1, length + 1):
            sums[end] = sums[end - 1] + (rows[i, end - 1] - means[i])
            costs[end] = -(sums[end] ** 2) / end
        for jump in range(1, jumps + 1):
            costs, before = before, costs
            _add_jump(sums, before, costs, starts[jump])
        end = length
        for jump in range(jumps, -1, -1):
            start = int(starts[jump, end])
            if start < end:
                out[i, start:end] = means[i] + (sums[end] - sums[start]) / (end - start)
            end = start
    return out
