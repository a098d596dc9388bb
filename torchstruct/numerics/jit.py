"""The one way that kernels are compiled. Importing this module loads numba."""

from collections.abc import Callable
from typing import Any

import numba

# Reassociation lets sums vectorise; the flags that assume away NaN and infinity stay off.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile serially, since numba's thread pool would reset torch's thread count."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder is writable, so there is nowhere to cache.
        return numba.njit(**_OPTIONS)(function)


@kernel
def dot(a: Any, b: Any, length: int) -> float:
    """The inner product of the first `length` entries."""
    total = 0.0
    for i in range(length):
        total += a[i] * b[i]
    return total


@kernel
def add_multiple(out: Any, factor: float, source: Any, length: int) -> None:
    """`out += factor * source` on the first `length` entries."""
    for i in range(length):
        out[i] += factor * source[i]
