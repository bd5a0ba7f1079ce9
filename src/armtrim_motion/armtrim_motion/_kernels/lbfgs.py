"""L-BFGS on a trajectory. Its first guess at the Hessian is the objective's own `curvature`.

That guess is banded, and holds the stiff part: the penalties that are active. The history adds what
it leaves out, and is dropped when a step fails, since other penalties have then come into play.
"""

import math

from armtrim._arrays import Array
from armtrim_motion._kernels.compiling import inlined, inner, kernel
from armtrim_motion._kernels.lanes import get_run, put_run
from armtrim_motion._kernels.objective import Problem, objective
from armtrim_motion._kernels.tables import LANES, Tables

HISTORY = 4
ROWS = 5 + 2 * HISTORY  # of the scratch array
_MAX_STEP = 0.25  # rad; a longer one could carry a link through a board
_DAMPING, _TIME_DAMPING = 0.02, 1.0
_PATIENCE = 4


@inlined
def _dot(a: Array, b: Array) -> float:
    found = 0.0
    for k in range(len(a)):
        found += a[k] * b[k]
    return found


@inlined
def _add(out: Array, a: Array, b: Array, scale: float) -> None:
    for k in range(len(out)):
        out[k] = a[k] + b[k] * scale


@inner
def _solve(curvature: Array, vector: Array) -> None:
    """In place, by L D L^T of a band with one full last column. It uses up `curvature`."""
    time, width = len(vector) - 1, curvature.shape[1] - 2 * LANES
    last = curvature[time, -1] + _TIME_DAMPING
    for k in range(time):
        row = curvature[k]
        row[0] = inverse = 1.0 / (row[0] + _DAMPING)
        for i in range(1, min(width, time - k)):
            factor = row[i] * inverse
            if factor:
                below = curvature[k + i]
                for at in range(0, width - i, LANES):
                    put_run(below, at, get_run(below, at) - get_run(row, i + at) * factor)
                below[-1] -= factor * row[-1]
                vector[k + i] -= factor * vector[k]
        last -= row[-1] * row[-1] * inverse
        vector[time] -= row[-1] * inverse * vector[k]
    vector[time] /= max(last, _TIME_DAMPING)
    for k in range(time - 1, -1, -1):
        row = curvature[k]
        rest = vector[k] - row[-1] * vector[time]
        for i in range(1, min(width, time - k)):
            rest -= row[i] * vector[k + i]
        vector[k] = rest * row[0]


@kernel
def minimise(
    t: Tables, problem: Problem, x: Array, scratch: Array, evaluations: int, tolerance: float
) -> float:
    """Improves `x`, until steps gain less than `tolerance`. Its gradient is left in scratch[0].

    `scratch` is (ROWS, len(x)), and zero.
    """
    gradient, trial, trial_gradient = scratch[0], scratch[1], scratch[2]
    direction, alphas, smooth = scratch[3], scratch[4], True
    steps, changes = scratch[5 : 5 + HISTORY], scratch[5 + HISTORY :]
    cost, descent, length, stored, idle = math.inf, 0.0, 0.0, 0, 0
    for _ in range(evaluations):
        _add(trial, x, direction, -length)
        found = objective(t, problem, trial, trial_gradient)
        if not found <= cost - 1e-4 * length * descent:
            # To the least of the parabola through what is known, within reason.
            parabola = 0.5 * length * descent / (found - cost + length * descent)
            length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
            if length * descent < 1e-3 * tolerance:
                break
            smooth = False
            continue
        step, change = steps[stored % HISTORY], changes[stored % HISTORY]
        _add(step, trial, x, -1.0)
        _add(change, trial_gradient, gradient, -1.0)
        stored = stored + 1 if smooth and _dot(step, change) > 1e-14 else 0
        smooth = True
        idle = idle + 1 if cost - found < tolerance else 0
        cost = found
        for k in range(len(x)):
            x[k], gradient[k], direction[k] = trial[k], trial_gradient[k], trial_gradient[k]
        if idle == _PATIENCE:
            break
        oldest = max(stored - HISTORY, 0)
        for age in range(stored - 1, oldest - 1, -1):
            step, change = steps[age % HISTORY], changes[age % HISTORY]
            alphas[age - oldest] = _dot(step, direction) / _dot(step, change)
            _add(direction, direction, change, -alphas[age - oldest])
        _solve(problem.curvature, direction)
        for age in range(oldest, stored):
            step, change = steps[age % HISTORY], changes[age % HISTORY]
            beta = _dot(change, direction) / _dot(step, change)
            _add(direction, direction, step, alphas[age - oldest] - beta)
        descent, largest = _dot(gradient, direction), _MAX_STEP
        for k in range(len(x)):
            largest = max(largest, abs(direction[k]))
        length = _MAX_STEP / largest
    return cost
