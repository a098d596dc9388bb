"""The prox of sorted weights on one vector, shared by the OWL norm and its solver."""

import numpy as np

from torchstruct.numerics.jit import kernel


@kernel
def pool(
    sizes: np.ndarray, falling: np.ndarray, weights: np.ndarray, step: float, clusters: np.ndarray
) -> None:
    """Shrink `sizes` in place by pooling adjacent violators, and number the `clusters`.

    `falling` sorts `sizes`, largest first.
    """
    width, last = len(sizes), -1
    totals, counts = np.empty(width), np.empty(width, np.int64)
    for rank in range(width):
        total, count = sizes[falling[rank]] - step * weights[rank], 1
        while last >= 0 and totals[last] * count < total * counts[last]:
            total, count, last = total + totals[last], count + counts[last], last - 1
        last += 1
        totals[last], counts[last] = total, count
    rank = 0
    for cluster in range(last + 1):
        size = 0.0 if totals[cluster] < 0 else totals[cluster] / counts[cluster]
        for _ in range(counts[cluster]):
            sizes[falling[rank]], clusters[falling[rank]] = size, cluster
            rank += 1


@kernel
def pool_rows(
    sizes: np.ndarray, falling: np.ndarray, weights: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """`pool` each row with its own step, and return the clusters."""
    clusters = np.empty_like(falling)
    for row in range(len(sizes)):
        pool(sizes[row], falling[row], weights, steps[row, 0], clusters[row])
    return clusters
