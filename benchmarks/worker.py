"""Serve one method on one problem, in a process of its own.

Arguments: the problem's folder, its family and the method. The worker speaks in JSON lines:
first {"version"}, or {"missing"} if the package is absent; then {"seconds", "converged"} for each
tolerance that it reads, with the answer left in the file `solution`. The request "memory" gets
{"extra", "peak"} in bytes instead. An R script speaks the same way.
"""

import ctypes
import gc
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from importlib import metadata, util
from pathlib import Path
from typing import Any

import numpy as np

from .contenders import PRODUCT, find
from .problem import Problem
from .solvers.common import Solution, looped

# Where importing the package's name would leave most of the loading to the first call.
MODULES = {"scikit-learn": "sklearn.linear_model", "torchstruct": "torchstruct.model"}
DISTRIBUTIONS = {"torchstruct": "torchstruct-stats"}


def version(package: str) -> str:
    try:
        return metadata.version(DISTRIBUTIONS.get(package, package))
    except metadata.PackageNotFoundError:
        return "not installed"


def timed(solve: Callable[..., Solution], problem: Problem, tol: Any, out: Path) -> dict[str, Any]:
    start = time.perf_counter()
    intercept, coef, converged = solve(problem, tol)
    seconds = time.perf_counter() - start
    coef = coef.toarray() if hasattr(coef, "toarray") else np.asarray(coef)
    rows = np.column_stack([np.asarray(intercept).reshape(-1), np.atleast_2d(coef)])
    # A path that stopped early must fail here, where it cannot end the whole run.
    rows.reshape(len(problem.strengths), 1 + problem.X.shape[-1]).tofile(out)
    return {"seconds": seconds, "converged": converged}


def high_water_mark() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def memory(solve: Callable[..., Solution], problem: Problem) -> dict[str, Any]:
    """The resident high-water mark, and its growth during one solve. Needs Linux and glibc."""
    solve(problem.corner(), None)  # loads the kernels, but leaves no full-size workspace
    loading = high_water_mark()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the solve could reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water_mark()
    solve(problem, None)
    return {"extra": high_water_mark() - before, "peak": max(high_water_mark(), loading)}


def main(folder: str, family_name: str, method_name: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a solver prints must not pass for a reply
    method, family = find(method_name, family_name)
    assert method.solve is not None
    module = MODULES.get(method.contender, method.contender)
    if util.find_spec(module.partition(".")[0]) is None:
        print(json.dumps({"missing": method.contender}), file=replies)
        return
    importlib.import_module(module)
    problem = Problem.load(family, Path(folder)).arranged(method.order)
    solve = looped(method.solve) if family.members > 1 and method is not PRODUCT else method.solve
    if method.compiles:  # before the greeting, so that compiling cannot get it cut off
        solve(problem.corner().arranged(method.order), method.tolerances[-1])
    print(json.dumps({"version": version(method.contender)}), file=replies)
    for request in map(json.loads, sys.stdin):
        if request == "memory":
            reply = memory(solve, problem)
        else:
            reply = timed(solve, problem, request, Path(folder) / "solution")
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
