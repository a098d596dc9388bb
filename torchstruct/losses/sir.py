"""Sliced inverse regression: least squares on scores of the response's ranks."""

from torchstruct.losses.scores import Scored
from torchstruct.losses.squared import Squared


class SIR(Scored, Squared):
    """(ỹ − z)² / 2 for centred scores ỹ, which finds θ's direction in y = f(⟨x, θ⟩) + noise.

    `scores` says how the sorted responses, cut into `slices` of near-equal weight, are scored:

    - `"weighted"`: evenly from −1 to 1, over n/2 slices by default;
    - `"unweighted"`: −1 for the lower half of the slices and +1 for the upper;
    - `"rank"`: −2 + 4i/(n − 1) for the 0-based rank i, the U-statistic;
    - `"eigen"`: by the top eigenvector of the slice means' covariance, over 10 slices by default;
    - `"response"`: y itself.

    Equal responses get equal scores. `forward` takes scores as its target, and `prepare` learns
    them. See Sivakumar (thesis, University of Minnesota, 2020), section 5.2.

    >>> y = torch.tensor([10.0, -3.0, 1e9])
    >>> SIR(scores="rank").prepare(y)(y)
    tensor([ 0., -2.,  2.])
    """
