"""Every contender's methods and settings. A new peer is a file in `solvers` and a row here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .arrays import Order
from .families import (
    FUSED,
    GROUP_LASSO,
    GROUP_MEDIAN,
    HUBER,
    K_SUPPORT,
    LASSO,
    LASSOS,
    LOGISTIC,
    MEDIAN,
    MEDIANS,
    NUCLEAR,
    SLOPE,
    SPARSE,
    Family,
)
from .jobs import JOBS
from .solvers import adelie, celer, cvxpy, product, scikit_learn, skglm, sortedl1
from .solvers.common import Solution

Tolerances = tuple[float | None, ...]  # from loose to tight; None where there is nothing to set


@dataclass(frozen=True)
class Method:
    contender: str  # the name of its package
    variant: str
    families: tuple[Family, ...]
    solve: Callable[..., Solution] | None  # None: the R script named after the contender
    tolerances: Tolerances = (None,)
    suits: Callable[[int, int], bool] = lambda n, p: True
    order: Order = "F"  # the memory order in which it gets X
    compiles: bool = False  # anew in every process

    @property
    def name(self) -> str:
        return f"{self.contender} {self.variant}".strip()


def decades(loosest: int, tightest: int) -> Tolerances:
    return tuple(float(f"1e-{digits}") for digits in range(loosest, tightest + 1))


def half_decades(loosest: int, tightest: int) -> Tolerances:
    rungs = (f"{lead}e-{digits}" for digits in range(loosest, tightest + 1) for lead in (3, 1))
    return tuple(map(float, rungs))[1:]


def tall(n: int, p: int) -> bool:
    return n > p


def small_gram(n: int, p: int) -> bool:
    return p <= 1000


def adelie_methods(threads: int) -> list[Method]:
    naive = partial(adelie.naive, threads=threads)
    gram = partial(adelie.covariance, threads=threads)
    ladder = (1e-9, 3e-10, 1e-10, 3e-11, 1e-11, 3e-12, 1e-12, 1e-13)
    longer = (*decades(5, 6), *half_decades(7, 12))
    return [
        Method("adelie", f"naive, {threads=}", (LASSO,), naive, ladder),
        Method("adelie", f"covariance, {threads=}", (LASSO,), gram, ladder, small_gram),
        Method("adelie", f"covariance, {threads=}", (GROUP_LASSO,), gram, longer, small_gram),
        Method("adelie", f"naive, {threads=}", (GROUP_LASSO, LOGISTIC), naive, longer),
        Method("adelie", f"naive, {threads=}", (SPARSE,), naive, decades(3, 10)),
    ]


def few_knots(n: int, p: int) -> bool:
    return min(n, p) <= 500


def sklearn_lars(gram: bool) -> Method:
    solve = partial(scikit_learn.lars, gram=gram)
    suits = small_gram if gram else few_knots
    return Method("scikit-learn", f"lars_path, {gram=}", (LASSO,), solve, suits=suits)


def sklearn_descent(gram: bool) -> Method:
    solve = partial(scikit_learn.descent, gram=gram)
    suits = small_gram if gram else Method.suits
    return Method(
        "scikit-learn", f"lasso_path, {gram=}", (LASSO, SPARSE), solve, decades(3, 10), suits
    )


def sklearn_median(solver: str) -> Method:
    solve = partial(scikit_learn.quantile, solver=solver)
    return Method("scikit-learn", solver, (MEDIAN, MEDIANS), solve, (1e-3, 1e-5, 1e-7))


def skglm_method(
    solver: str, *families: Family, suits: Callable[[int, int], bool] = Method.suits
) -> Method:
    solve = partial(skglm.solve, solver=solver)
    return Method("skglm", solver, families, solve, half_decades(2, 7), suits, compiles=True)


def sortedl1_method(screening: str) -> Method:
    solve = partial(sortedl1.solve, screening=screening)
    suits = small_gram if screening == "none" else Method.suits
    return Method("sortedl1", f"{screening=}", (SLOPE,), solve, half_decades(3, 6), suits)


def cvxpy_method(solver: str, tolerances: Tolerances, *families: Family) -> Method:
    return Method("cvxpy", solver, families, partial(cvxpy.solve, solver=solver), tolerances)


FAMILIES = tuple(dict.fromkeys(job.family for job in JOBS))
PRODUCT = Method("torchstruct", "", FAMILIES, product.solve, order="C")
# Likely winners come first, so that the rest can be cut off early.
PEERS = [
    sklearn_lars(gram=True),
    sklearn_lars(gram=False),
    sklearn_descent(gram=True),
    *adelie_methods(threads=2),
    *adelie_methods(threads=1),
    sklearn_descent(gram=False),
    Method(
        "scikit-learn",
        "lasso_path",
        (LASSOS,),
        partial(scikit_learn.descent, gram=False),
        decades(3, 10),
    ),
    Method("scikit-learn", "Lasso", (LASSOS,), scikit_learn.estimator, decades(3, 10)),
    Method("celer", "", (LASSO, GROUP_LASSO, SPARSE), celer.solve, decades(3, 10)),
    # On larger X it is far slower than adelie, and not worth its 15 s of compiling.
    skglm_method("GroupBCD", GROUP_LASSO, suits=lambda n, p: n * p <= 100_000),
    skglm_method("ProxNewton", LOGISTIC),
    skglm_method("AndersonCD", HUBER, SPARSE),
    sortedl1_method("none"),
    sortedl1_method("strong"),
    # quantreg refuses a tolerance above the quantile, so its ladder cannot start at 1.
    Method("quantreg", "pfn", (MEDIAN, MEDIANS), None, decades(1, 6), tall),
    sklearn_median("highs-ds"),
    Method("quantreg", "lasso", (MEDIAN, MEDIANS), None, decades(1, 6)),
    Method("quantreg", "fn", (MEDIAN, MEDIANS), None, decades(1, 6)),
    Method("quantreg", "br", (MEDIAN, MEDIANS), None),
    sklearn_median("highs-ipm"),
    cvxpy_method("CLARABEL", decades(7, 8), MEDIAN, GROUP_MEDIAN),
    cvxpy_method("SCS", decades(6, 8), MEDIAN, GROUP_MEDIAN),
    cvxpy_method("SCS", decades(3, 8), K_SUPPORT, NUCLEAR, FUSED),
    cvxpy_method("CLARABEL", decades(5, 8), K_SUPPORT, NUCLEAR, FUSED),
]


def find(name: str, family_name: str) -> tuple[Method, Family]:
    """A name alone is not enough, as a method may have a row for each ladder of tolerances."""
    rows = (method for method in [PRODUCT, *PEERS] if method.name == name)
    return next((row, each) for row in rows for each in row.families if each.name == family_name)
