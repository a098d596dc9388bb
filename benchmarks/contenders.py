"""Every contender's methods and settings. A new peer is a function in `solvers` and a row here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from . import solvers
from .problem import GROUP, LASSO, MEDIAN, Family

Tolerances = tuple[float | None, ...]  # from loose to tight; None where there is nothing to set


@dataclass(frozen=True)
class Method:
    contender: str  # the name of its package
    variant: str
    families: tuple[Family, ...]
    solve: Callable[..., solvers.Solution] | None  # None: the R script named after the contender
    tolerances: Tolerances = (None,)
    suits: Callable[[int, int], bool] = lambda n, p: True
    order: Literal["C", "F"] = "F"  # the memory order in which it gets X

    @property
    def name(self) -> str:
        return f"{self.contender} {self.variant}".strip()


def decades(loosest: int, tightest: int) -> Tolerances:
    return tuple(float(f"1e-{digits}") for digits in range(loosest, tightest + 1))


def tall(n: int, p: int) -> bool:
    return n > p


def small_gram(n: int, p: int) -> bool:
    return p <= 1000


def adelie(threads: int) -> list[Method]:
    naive = partial(solvers.adelie_naive, threads=threads)
    gram = partial(solvers.adelie_covariance, threads=threads)
    ladder = (1e-9, 3e-10, 1e-10, 3e-11, 1e-11, 3e-12, 1e-12, 1e-13)
    return [
        Method("adelie", f"naive, {threads=}", (LASSO,), naive, ladder),
        Method("adelie", f"covariance, {threads=}", (LASSO,), gram, ladder, small_gram),
    ]


def few_knots(n: int, p: int) -> bool:
    return min(n, p) <= 500


def sklearn_lars(gram: bool) -> Method:
    solve = partial(solvers.sklearn_lars, gram=gram)
    suits = small_gram if gram else few_knots
    return Method("scikit-learn", f"lars_path, {gram=}", (LASSO,), solve, suits=suits)


def sklearn_descent(gram: bool) -> Method:
    solve = partial(solvers.sklearn_descent, gram=gram)
    suits = small_gram if gram else Method.suits
    return Method("scikit-learn", f"lasso_path, {gram=}", (LASSO,), solve, decades(3, 10), suits)


def sklearn_median(solver: str) -> Method:
    solve = partial(solvers.sklearn_quantile, solver=solver)
    return Method("scikit-learn", solver, (MEDIAN,), solve, (1e-3, 1e-5, 1e-7))


def cvxpy(solver: str, tolerances: Tolerances, *limits: str) -> Method:
    solve = partial(solvers.cvxpy, solver=solver, limits=limits)
    return Method("cvxpy", solver, (MEDIAN, GROUP), solve, tolerances)


PRODUCT = Method("torchstruct", "", (LASSO, MEDIAN, GROUP), solvers.torchstruct, order="C")
# Likely winners come first, so that the rest can be cut off early.
PEERS = [
    sklearn_lars(gram=True),
    sklearn_lars(gram=False),
    sklearn_descent(gram=True),
    *adelie(threads=2),
    *adelie(threads=1),
    sklearn_descent(gram=False),
    Method("celer", "", (LASSO,), solvers.celer, decades(3, 10)),
    # quantreg refuses a tolerance above the quantile, so its ladder cannot start at 1.
    Method("quantreg", "pfn", (MEDIAN,), None, decades(1, 6), tall),
    sklearn_median("highs-ds"),
    Method("quantreg", "lasso", (MEDIAN,), None, decades(1, 6)),
    Method("quantreg", "fn", (MEDIAN,), None, decades(1, 6)),
    Method("quantreg", "br", (MEDIAN,), None),
    sklearn_median("highs-ipm"),
    cvxpy("CLARABEL", decades(7, 8), "tol_gap_abs", "tol_gap_rel", "tol_feas"),
    cvxpy("SCS", decades(6, 8), "eps_abs", "eps_rel"),
]
METHODS = {method.name: method for method in [PRODUCT, *PEERS]}
