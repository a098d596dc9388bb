"""The OWL prox of a batch of magnitudes, by pooling adjacent violators."""

import numpy as np

from torchstruct.numerics.jit import kernel


@kernel
def pool_rows(
    sizes: np.ndarray, rising: np.ndarray, weights: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The magnitudes after the prox, and their clusters. `rising` sorts each row of `sizes`."""
    rows, width = sizes.shape
    pooled, clusters = np.empty((rows, width)), np.empty((rows, width), np.int64)
    totals, counts = np.empty(width), np.empty(width, np.int64)
    for row in range(rows):
        last = -1
        for rank in range(width):
            total = sizes[row, rising[row, width - 1 - rank]] - steps[row, 0] * weights[rank]
            count = 1
            while last >= 0 and totals[last] * count < total * counts[last]:
                total, count, last = total + totals[last], count + counts[last], last - 1
            last += 1
            totals[last], counts[last] = total, count
        place = width
        for cluster in range(last + 1):
            size = 0.0 if totals[cluster] < 0 else totals[cluster] / counts[cluster]
            for _ in range(counts[cluster]):
                place -= 1
                pooled[row, rising[row, place]], clusters[row, rising[row, place]] = size, cluster
    return pooled, clusters
