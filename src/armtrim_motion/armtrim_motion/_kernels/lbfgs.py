"""L-BFGS on a trajectory. Its first guess at the Hessian is the objective's own `curvature`.

That guess is exact for the stiff part, the limits within each joint, and costs O(points) to solve.
The history learns what couples the joints: obstacles and torque.
"""

import math

from armtrim._arrays import Array
from armtrim_motion._kernels.compiling import inlined, inner, kernel
from armtrim_motion._kernels.objective import BAND, WITH_TIME, Problem, objective
from armtrim_motion._kernels.tables import Tables

HISTORY = 8
ROWS = 5 + BAND + 1 + 2 * HISTORY  # of the scratch array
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
    """In place, by L D L^T of a banded matrix with one full last row. It uses up `curvature`."""
    time = len(vector) - 1
    last = curvature[0, time] + _TIME_DAMPING
    for k in range(time):
        inverse, border = 1.0 / (curvature[0, k] + _DAMPING), curvature[WITH_TIME, k]
        for i in range(min(BAND, time - k) - 1, 0, -1):
            factor = curvature[i, k + i] * inverse
            for between in range(1, i + 1):
                curvature[i - between, k + i] -= factor * curvature[between, k + between]
            curvature[WITH_TIME, k + i] -= factor * border
            vector[k + i] -= factor * vector[k]
        last -= border * border * inverse
        vector[time] -= border * inverse * vector[k]
        curvature[0, k] = inverse
    vector[time] /= max(last, _TIME_DAMPING)
    for k in range(time - 1, -1, -1):
        rest = vector[k] - curvature[WITH_TIME, k] * vector[time]
        for i in range(1, min(BAND, time - k)):
            rest -= curvature[i, k + i] * vector[k + i]
        vector[k] = rest * curvature[0, k]


@kernel
def minimise(
    t: Tables, problem: Problem, x: Array, scratch: Array, evaluations: int, tolerance: float
) -> float:
    """Improves `x`, until steps gain less than `tolerance`. Its gradient is left in scratch[0].

    `scratch` is (ROWS, len(x)), and zero.
    """
    gradient, trial, trial_gradient = scratch[0], scratch[1], scratch[2]
    direction, alphas, curvature = scratch[3], scratch[4], scratch[5 : 6 + BAND]
    steps, changes = scratch[6 + BAND : 6 + BAND + HISTORY], scratch[6 + BAND + HISTORY :]
    cost, descent, length, stored, idle = math.inf, 0.0, 0.0, 0, 0
    for _ in range(evaluations):
        _add(trial, x, direction, -length)
        found = objective(t, problem, trial, trial_gradient, curvature)
        if not found <= cost - 1e-4 * length * descent:
            # To the least of the parabola through what is known, within reason.
            parabola = 0.5 * length * descent / (found - cost + length * descent)
            length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
            if length * descent < 1e-3 * tolerance:
                break
            continue
        step, change = steps[stored % HISTORY], changes[stored % HISTORY]
        _add(step, trial, x, -1.0)
        _add(change, trial_gradient, gradient, -1.0)
        stored = stored + 1 if _dot(step, change) > 1e-14 else 0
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
        _solve(curvature, direction)
        for age in range(oldest, stored):
            step, change = steps[age % HISTORY], changes[age % HISTORY]
            beta = _dot(change, direction) / _dot(step, change)
            _add(direction, direction, step, alphas[age - oldest] - beta)
        descent, largest = _dot(gradient, direction), _MAX_STEP
        for k in range(len(x)):
            largest = max(largest, abs(direction[k]))
        length = _MAX_STEP / largest
    return cost
