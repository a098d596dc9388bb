"""The kinds of problem, and the target for each. A new one is a row here and its jobs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from numpy.random import Generator

from .arrays import Array
from .losses import Huber, Logistic, Loss, Median, Squared
from .norms import L1, Fused, Groups, KSupport, Norm, Nuclear, Slope
from .strengths import Fixed, Geometric, pivotal
from .synthetic import bernoulli, gaussian, heavy_tailed, low_rank, signs, steps

PATIENCE = 300.0  # seconds for any one reply


@dataclass(frozen=True)
class Family:
    name: str
    loss: Loss
    norm: Norm
    strengths: Callable[..., Array]
    truth: Callable[[Generator, int], Array]
    response: Callable[[Generator, Array], Array] = gaussian
    target: float | None = None  # the speed-up wanted over the fastest peer, as a geometric mean
    peak_target: float | None = None  # bytes that the product's whole process must stay under
    patience: float = PATIENCE  # seconds before a solve is cut off
    members: int = 1  # data sets that the product fits as one batch, and a peer in a loop


LASSO = Family(
    "lasso path", Squared(), L1, Geometric(100, span=100), partial(signs, groups=20), target=2
)
MEDIAN = Family(
    "l1 median", Median(), L1, pivotal, partial(signs, groups=10), heavy_tailed, target=10
)
MEDIANS = replace(MEDIAN, name="100 medians", members=100)
LASSOS = Family(
    "100 lassos", Squared(), L1, Fixed(0.35), partial(signs, groups=10), target=1, members=100
)
GROUP_MEDIAN = Family(
    "group median",
    Median(),
    Groups(5),
    pivotal,
    partial(signs, groups=3, size=5),
    heavy_tailed,
    target=100,
)
GROUP_LASSO = Family(
    "group lasso path",
    Squared(),
    Groups(5),
    Geometric(100, span=100),
    partial(signs, groups=4, size=5),
    target=1,
)
SLOPE = Family(
    "slope path",
    Squared(),
    Slope(q=0.1),
    Geometric(50, span=50),
    partial(signs, groups=20),
    target=1,
)
LOGISTIC = Family(
    "logistic path",
    Logistic(),
    L1,
    Geometric(100, span=100),
    partial(signs, groups=20),
    bernoulli,
    target=1,
)
HUBER = Family(
    "huber path",
    Huber(1.345),
    L1,
    Geometric(50, span=20),
    partial(signs, groups=10),
    heavy_tailed,
    target=1,
)
K_SUPPORT = Family(
    "k-support",
    Squared(),
    KSupport(10),
    Fixed(0.8),
    partial(signs, groups=10),
    target=20,
    patience=120,
)
# 500 rows barely determine these matrices, and a fused truth is dense, so both get less noise.
QUIET = partial(gaussian, ratio=100)
NUCLEAR = Family(
    "nuclear",
    Squared(),
    Nuclear(rows=25),
    Fixed(0.2),
    partial(low_rank, rows=25, rank=3),
    QUIET,
    target=20,
    patience=120,
)
FUSED = Family(
    "fused",
    Squared(),
    Fused(),
    Fixed(2.0),
    partial(steps, jumps=10),
    QUIET,
    target=20,
    patience=120,
)
SPARSE = Family(
    "sparse lasso", Squared(), L1, Fixed(2.5e-4), partial(signs, groups=2000), peak_target=2e9
)
