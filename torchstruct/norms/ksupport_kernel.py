"""The two nested searches behind the k-support prox and projection.

With sizes a = |v| and steps t, the prox is xⱼ = vⱼ ηⱼ / (ηⱼ + tⱼ) for ηⱼ = clip(aⱼ/c − tⱼ, 0, ρ).
For a cap ρ, the level c makes Σ ηⱼ = kρ. The cap makes N(ρ), the dual norm of a / (η + t), equal
to 1. Scaling ρ and t together shows that a projection solves ρ N(ρ) = radius, with multiplier N.
"""

import numpy as np

from torchstruct.numerics.jit import kernel


@kernel
def _level(sizes: np.ndarray, steps: np.ndarray, cap: float, k: int) -> tuple[float, float, float]:
    """The level c, with N² and minus half its derivative, in expected linear time."""
    pending = np.flatnonzero(sizes)
    count = len(pending)
    low, high = 0.0, np.inf if count > k else 0.0
    slots, middle_sizes, middle_steps, squares, slope = k, 0.0, 0.0, 0.0, 0.0
    while True:
        # A column with no breakpoint inside the bracket on c is settled, and joins the sums.
        kept = 0
        for j in pending[:count]:
            leaves_cap, vanishes = sizes[j] / (cap + steps[j]), sizes[j] / steps[j]
            if leaves_cap >= high:
                slots -= 1
                squares += leaves_cap**2
                slope += leaves_cap**2 / (cap + steps[j])
            elif leaves_cap <= low and vanishes >= high:
                middle_sizes += sizes[j]
                middle_steps += steps[j]
            elif vanishes > low:
                pending[kept] = j
                kept += 1
        count = kept
        if count == 0:
            break
        j = pending[count * 40503 % 65521 % count]  # Scrambled, so that sorted input is not slow.
        trial = sizes[j] / (cap + steps[j])
        if trial <= low:
            trial = sizes[j] / steps[j]
        total = middle_sizes / trial - middle_steps
        for j in pending[:count]:
            total += min(max(sizes[j] / trial - steps[j], 0.0), cap)
        if total > slots * cap:
            low = trial
        else:
            high = trial
    if middle_sizes == 0 or slots <= 0:
        return high, squares + max(slots, 0) * high**2, slope
    pool = slots * cap + middle_steps
    level = middle_sizes / pool
    return level, squares + slots * level**2, slope + (slots * level) ** 2 / pool


@kernel
def _solve(
    sizes: np.ndarray, steps: np.ndarray, radius: float, at_zero: float, k: int
) -> tuple[float, float, float]:
    """Newton's method on the cap, in a bracket, given N(0). A negative radius means the prox."""
    if steps[0] == 0:
        return np.inf, 0.0, 0.0
    if not at_zero < np.inf:
        return np.nan, np.nan, np.nan
    if radius == 0 or (radius < 0 and at_zero <= 1):
        return 0.0, 0.0, at_zero
    low, high = 0.0, sizes.sum() if radius < 0 else np.inf
    cap = high / np.sqrt(k) * (1 - 1 / at_zero) if radius < 0 else radius / at_zero
    level = dual = 0.0
    for _ in range(200):
        level, squares, slope = _level(sizes, steps, cap, k)
        dual = np.sqrt(squares)
        # 1/N is concave in the cap and nearly linear, and so is 1/(ρN) in 1/ρ.
        if radius < 0:
            shortfall = dual - 1
            following = cap + shortfall * squares / slope
        else:
            shortfall = 1 - cap * dual / radius
            following = cap / (1 - shortfall / (1 - cap * slope / squares))
        if shortfall > 0:
            low = cap
        else:
            high = cap
        if abs(shortfall) <= 1e-15 or high - low <= 1e-15 * low:
            break
        if not low < following < high:
            following = 16 * low if high == np.inf else max(np.sqrt(low * high), high / 16)
        cap = following
    return cap, level, dual


@kernel
def solve_rows(
    sizes: np.ndarray, steps: np.ndarray, radii: np.ndarray, at_zero: np.ndarray, k: int
) -> np.ndarray:
    """The cap, level and dual norm of each row."""
    solved = np.empty((len(sizes), 3))
    for i in range(len(sizes)):
        solved[i, 0], solved[i, 1], solved[i, 2] = _solve(
            sizes[i], steps[i], radii[i, 0], at_zero[i, 0], k
        )
    return solved
