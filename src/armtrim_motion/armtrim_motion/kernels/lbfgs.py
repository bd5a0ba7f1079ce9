"""L-BFGS on a trajectory, with the objective's Gauss-Newton Hessian as its initial Hessian.

That Hessian is banded, and holds the stiff part of the problem: the penalties that are active. The
history adds what it leaves out. The history is dropped when a step fails, since other penalties
have then become active.
"""

import math
from typing import NamedTuple

from armtrim.arrays import Array
from armtrim_motion.kernels.simd import get_slice, inlined, inner, kernel, put_slice
from armtrim_motion.kernels.tables import LANES, Tables
from armtrim_motion.kernels.trajopt import Problem, objective

_HISTORY = 4
SCRATCH_ROWS = 5 + 2 * _HISTORY

_MAX_STEP_RAD = 0.25  # a longer step could carry a link through a thin board


class StepControl(NamedTuple):
    """How cautious the steps are, and when they end.

    Attributes:
        damping: It is added to the Hessian's diagonal, for the control points.
        time_damping: The same, for the logarithm of the knot interval.
        patience: The number of stalled steps in a row after which the search ends.
    """

    damping: float = 0.02
    time_damping: float = 1.0
    patience: int = 4


@inlined
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@inlined
def _add_scaled(out: Array, a: Array, b: Array, scale: float) -> None:
    """Set out = a + scale b."""
    for k in range(len(out)):
        out[k] = a[k] + b[k] * scale


@inner
def _solve_banded(hessian: Array, control: StepControl, vector: Array) -> None:
    """Solve with a banded matrix that has one full last column, by L D L^T.

    The solution replaces `vector`, and the factors replace `hessian`.
    """
    time_index = len(vector) - 1
    bandwidth = hessian.shape[1] - 2 * LANES
    last_pivot = hessian[time_index, -1] + control.time_damping
    for k in range(time_index):
        row = hessian[k]
        inverse = 1.0 / (row[0] + control.damping)
        row[0] = inverse
        for i in range(1, min(bandwidth, time_index - k)):
            factor = row[i] * inverse
            if factor:
                below = hessian[k + i]
                for column in range(0, bandwidth - i, LANES):
                    updated = get_slice(below, column) - get_slice(row, i + column) * factor
                    put_slice(below, column, updated)
                below[-1] -= factor * row[-1]
                vector[k + i] -= factor * vector[k]
        last_pivot -= row[-1] * row[-1] * inverse
        vector[time_index] -= row[-1] * inverse * vector[k]
    vector[time_index] /= max(last_pivot, control.time_damping)
    for k in range(time_index - 1, -1, -1):
        row = hessian[k]
        remainder = vector[k] - row[-1] * vector[time_index]
        for i in range(1, min(bandwidth, time_index - k)):
            remainder -= row[i] * vector[k + i]
        vector[k] = remainder * row[0]


@inlined
def _two_loop_recursion(
    hessian: Array,
    control: StepControl,
    steps: Array,
    changes: Array,
    stored: int,
    alphas: Array,
    direction: Array,
) -> None:
    """Multiply `direction` by the inverse Hessian that L-BFGS estimates.

    `steps` and `changes` are ring buffers of the differences in x and in the gradient.
    """
    oldest = max(stored - _HISTORY, 0)
    for index in range(stored - 1, oldest - 1, -1):
        step = steps[index % _HISTORY]
        change = changes[index % _HISTORY]
        alphas[index - oldest] = _dot(step, direction) / _dot(step, change)
        _add_scaled(direction, direction, change, -alphas[index - oldest])
    _solve_banded(hessian, control, direction)
    for index in range(oldest, stored):
        step = steps[index % _HISTORY]
        change = changes[index % _HISTORY]
        beta = _dot(change, direction) / _dot(step, change)
        _add_scaled(direction, direction, step, alphas[index - oldest] - beta)


@kernel
def minimise(
    tables: Tables,
    problem: Problem,
    x: Array,
    scratch: Array,
    evaluations: int,
    tolerance: float,
    control: StepControl,
) -> float:
    """Improve `x` in place until steps gain less than `tolerance`, and return its cost.

    `scratch` is (SCRATCH_ROWS, len(x)) zeros. The gradient at `x` is left in its first row.
    """
    gradient = scratch[0]
    trial = scratch[1]
    trial_gradient = scratch[2]
    direction = scratch[3]  # it points uphill
    alphas = scratch[4]
    steps = scratch[5 : 5 + _HISTORY]
    changes = scratch[5 + _HISTORY :]

    # The first trial is x itself, which is accepted because any cost is below this bound.
    cost = math.inf
    slope = 0.0
    step_length = 0.0
    stored = 0
    stalled = 0
    backtracked = False
    for _ in range(evaluations):
        _add_scaled(trial, x, direction, -step_length)
        trial_cost = objective(tables, problem, trial, trial_gradient)
        sufficient_decrease = trial_cost <= cost - 1e-4 * step_length * slope
        if not sufficient_decrease:
            # Backtrack to the minimum of the interpolating parabola, by a factor of 0.1 to 0.5.
            shrink = 0.5 * step_length * slope / (trial_cost - cost + step_length * slope)
            step_length *= min(shrink, 0.5) if shrink > 0.1 else 0.1
            if step_length * slope < 1e-3 * tolerance:
                break
            backtracked = True
            continue

        step = steps[stored % _HISTORY]
        change = changes[stored % _HISTORY]
        _add_scaled(step, trial, x, -1.0)
        _add_scaled(change, trial_gradient, gradient, -1.0)
        if not backtracked and _dot(step, change) > 1e-14:
            stored += 1
        else:
            stored = 0
        backtracked = False
        stalled = stalled + 1 if cost - trial_cost < tolerance else 0
        cost = trial_cost
        for k in range(len(x)):
            x[k] = trial[k]
            gradient[k] = trial_gradient[k]
            direction[k] = trial_gradient[k]
        if stalled == control.patience:
            break

        _two_loop_recursion(problem.hessian, control, steps, changes, stored, alphas, direction)
        slope = _dot(gradient, direction)
        largest = _MAX_STEP_RAD
        for k in range(len(x)):
            largest = max(largest, abs(direction[k]))
        step_length = _MAX_STEP_RAD / largest
    return cost
