"""Block coordinate descent on a quadratic model of the loss, with a blockwise penalty.

The model's gradient at the start is exact. Only its change is found in float32, which halves the
memory read and costs a millionth of the step, not of the answer.
"""

import numpy as np

from torchstruct.numerics.jit import inlined, lean_helper, lean_kernel
from torchstruct.solvers.descent.anderson_kernel import MEMORY, History, find_shares, mix, new_run
from torchstruct.solvers.descent.columns_kernel import (
    Stored,
    column_sums,
)
from torchstruct.solvers.descent.panels_kernel import fill_places, join, measure, shift_radius
from torchstruct.solvers.descent.state import Directions, Goal, Rows, Scales, Work
from torchstruct.solvers.descent.sweep_kernel import sweep

# float32 can take a step's error down to the first share of what it was, and misread the second.
_DEEPEST, _MISREAD = 3e-6, 5e-7
# The blocks outside the active set are checked each time that the error falls to this share.
_CHECKED = 0.03
# The certificate forgives this much of a correlation, relative to the numbers summed in it.
_ROUNDING = 4e-15


@lean_helper
def _set_strictness(table: np.ndarray, level: float, slope: float, aim: float) -> None:
    """Errors count against a block's own threshold, or else against the tightest of the others."""
    tightest, l1, size = slope, np.inf, 0.0
    for j in range(len(table) - 1, -1, -1):
        column = table[j]
        if column["span"] == 1:
            l1, size = np.inf, 0.0
        l1, size = min(l1, column["l1"]), max(size, column["size"])
        threshold = level * (l1 + column["weight"])
        column["strictness"] = max(threshold, _ROUNDING / aim * slope * size) if threshold else 0.0
        if 0 < threshold < tightest * size:
            tightest = threshold / size
    tightest = max(tightest, _ROUNDING / aim * slope)
    for column in table:
        column["strictness"] = 1 / (column["strictness"] or tightest * column["size"])


@lean_helper
def _begin(work: Work, rows: Rows, level: float, centred: bool, balanced: np.ndarray) -> Scales:
    """Share out the curvature, and write the slopes as the best intercept leaves them."""
    weights, slopes, curvatures = rows
    curvature, imbalance, squares = 0.0, 0.0, 0.0
    for i in range(len(weights)):
        curvature += weights[i] * curvatures[i]
        imbalance += weights[i] * slopes[i]
        squares += weights[i] * slopes[i] * slopes[i]
    constant = -imbalance / curvature if centred else 0.0
    for i in range(len(weights)):
        balanced[i] = slopes[i] + constant * curvatures[i]
        share = weights[i] * curvatures[i] * (1 / curvature)
        work.shares[i] = share if share > 1e-20 else 0.0  # Subnormal numbers are slow.
    for i in range(len(work.shift)):
        work.shift[i] = 0
    return Scales(level, curvature, max(np.sqrt(squares), 1e-150) / curvature, centred)


@inlined
def _descend(
    rounded: Stored,
    table: np.ndarray,
    work: Work,
    history: History,
    directions: Directions,
    weights: np.ndarray,
    model: Scales,
    goal: Goal,
    count: int,
    coef: np.ndarray,
) -> tuple[float, int, int]:
    """Sweep the active blocks, and let others join, until no block's error is above the goal."""
    aim, error, sweeps, run = goal.error, np.inf, 0, new_run()
    slope, noise = model.curvature * model.reach, 0.0
    while sweeps < goal.sweeps:
        before, radius = count, slope * shift_radius(work, weights)
        count = join(rounded, table, work, coef, goal.entry, count, slope, radius)
        if count > before:
            measure(rounded, table, work, directions, before, count)
            run = new_run()
        fill_places(table, work, model, before if sweeps else 0, count)
        due = _CHECKED * error if count > before else 0.0
        # Later moves may have spoilt what a sweep met, so the last sweep only looks.
        moving = count > before or error > aim
        while sweeps < goal.sweeps:
            moves = history.moves[run.steps % MEMORY]
            error = sweep(rounded, work, directions, model.centred, count, moving, moves)
            if not sweeps:
                aim, due = max(aim, max(goal.share, _DEEPEST) * error), _CHECKED * error
                noise = _MISREAD * error
            sweeps += 1
            if not (moving and error > max(aim, due)) or sweeps == goal.sweeps:
                break
            steps, run = run.steps, find_shares(history, run, count + len(directions.passed))
            mix(work.coef[:count], work.past_coef, history.shares, steps)
            mix(work.shift, work.past_shift, history.shares, steps)
        if not (moving or error > aim):
            return max(error, noise), sweeps, count
    return max(error, 2 * goal.error), sweeps, count


@lean_helper
def _finish(
    table: np.ndarray,
    work: Work,
    rows: Rows,
    model: Scales,
    count: int,
    coef: np.ndarray,
    shift: np.ndarray,
) -> None:
    """Write the results, with the intercept that balances the model's slopes in float64."""
    (weights, slopes, curvatures), imbalance = rows, 0.0
    for i in range(len(shift)):
        imbalance += weights[i] * (slopes[i] + curvatures[i] * (model.reach * work.shift[i]))
    constant = -imbalance / model.curvature if model.centred else 0.0
    for i in range(len(shift)):
        shift[i] = model.reach * work.shift[i] + constant
    coef[-1] += constant - (model.reach * work.shift[len(shift)] if model.centred else 0.0)
    for place in range(count):
        j = work.active[place]
        coef[-1] += (work.coef[place] - coef[j]) * table[j]["offset"]
        coef[j] = work.coef[place]


@lean_kernel
def minimise(
    exact: Stored,
    rounded: Stored,
    table: np.ndarray,
    work: Work,
    history: History,
    directions: Directions,
    rows: Rows,
    goal: Goal,
    count: int,
    coef: np.ndarray,
    shift: np.ndarray,
) -> tuple[float, int, int]:
    """Move `coef` to the model's minimum, and write the `shift` at which its slopes prove that.

    `count` active columns are kept from a call with the same curvatures and directions. Returns
    the error, the number of sweeps, and the number of active columns.
    """
    centred = len(directions.passed) > 0 and directions.passed[0] == 0
    model, gradient = _begin(work, rows, goal.level, centred, shift), history.moves[0]
    if not model.curvature > 0:
        return np.inf, 0, 0
    column_sums(exact, work.everything, rows.weights, shift, gradient)
    for j in range(len(table)):
        table[j]["gradient"], table[j]["active"] = gradient[j], False
    for place in range(count):
        table[work.active[place]]["active"] = True
        work.coef[place] = coef[work.active[place]]
    _set_strictness(table, goal.level, model.curvature * model.reach, goal.error)
    error, sweeps, active = _descend(
        rounded, table, work, history, directions, rows.weights, model, goal, count, coef
    )
    _finish(table, work, rows, model, active, coef, shift)
    return error, sweeps, active


@lean_kernel
def penalty(table: np.ndarray, coef: np.ndarray) -> float:
    """The penalty at a level of 1."""
    total, squares = 0.0, 0.0
    for j in range(len(table)):
        column, square = table[j], coef[j] * coef[j]
        total += column["l1"] * abs(coef[j]) + column["ridge"] * square / 2
        squares += square
        if column["span"] == 1:
            total += column["weight"] * np.sqrt(squares) if column["weight"] else 0.0
            squares = 0.0
    return total


@lean_kernel
def extrapolate(table: np.ndarray, coef: np.ndarray, earlier: np.ndarray, reach: float) -> None:
    """Follow the line from `earlier` through `coef`, but not past a kink of the penalty."""
    for j in range(len(coef)):
        ahead = coef[j] + reach * (coef[j] - earlier[j])
        kinked = j < len(table) and (table[j]["l1"] > 0 or table[j]["floor"] == 0)
        coef[j] = 0.0 if coef[j] == 0 or (kinked and (ahead > 0) != (coef[j] > 0)) else ahead
