"""What a trajectory costs: the logarithm of its duration, a little length and bending, and squared
penalties on the limits, on torque and on collisions.

The unknowns `x` are the control points, row by row, then the logarithm of the knot interval. The
first three points are ghosts, which the start's state sets; the last three are the goal.
"""

import math
from typing import NamedTuple

from armtrim.arrays import Array
from armtrim_motion.kernels.collision import PUSH, proximity
from armtrim_motion.kernels.dynamics import overload, place, pull_back, total
from armtrim_motion.kernels.simd import (
    Lanes,
    any_of,
    every,
    get,
    get_run,
    inlined,
    inner,
    kernel,
    lane,
    put,
    put_run,
)
from armtrim_motion.kernels.tables import LANES, Table, Tables

ENDS = 3
SUPPORT = 4  # a span depends on this many points
_DIFFERENCES = (
    (1.0, 0.0, 0.0, 0.0),
    (-1.0, 1.0, 0.0, 0.0),
    (1.0, -2.0, 1.0, 0.0),
    (-1.0, 3.0, -3.0, 1.0),
)
_NEARLY = 0.1  # a limit this near begins to count in the curvature, so steps overshoot it less


class Weights(NamedTuple):
    length: float
    bending: float
    limits: float
    torque: float
    collision: float
    allowed: float  # the share of each limit beyond which its penalty starts
    margin_m: float
    own_margin_m: float
    min_interval_s: float


class Problem(NamedTuple):
    weights: Weights
    start: Array  # (3, n): position, velocity and acceleration
    basis: Table  # (passes, 3, SUPPORT) cells: a span's samples and their two derivatives
    points: Array  # like x, with the ghosts filled in
    # The Gauss-Newton Hessian, (len(x), SUPPORT n + 2 LANES). A row starts at the diagonal, and its
    # last entry is the column for the knot interval.
    curvature: Array
    slopes: Array  # (LANES, as wide), zero: each sample's gradient


@inlined
def _ghost(start: Array, k: int, j: int, interval: float) -> tuple[float, float]:
    """Joint j's point k, and its derivative by the logarithm of the interval."""
    first = start[1, j] * interval * (k - 1)
    second = start[2, j] * interval * interval * (-1 / 6 if k == 1 else 1 / 3)
    return start[0, j] + first + second, first + 2 * second


@inner
def _limits(joints: Table, problem: Problem, gradient: Array) -> float:
    """A spline and its derivatives stay within the hull of their control points."""
    w, points, curvature, n = problem.weights, problem.points, problem.curvature, len(joints)
    cost, time = 0.0, len(points) - 1
    rate, spans = math.exp(-points[time]), time // n - ENDS
    for j in range(n):
        for k in range(ENDS * n + j, time, n):
            beyond = points[k] - min(max(points[k], joints[j].lower), joints[j].upper)
            if beyond:
                cost += w.limits * beyond * beyond
                gradient[k] += 2 * w.limits * beyond
                curvature[k, 0] += 2 * w.limits
        scale = 1.0
        for order in range(1, SUPPORT):
            scale *= rate
            stencil, to_share = _DIFFERENCES[order], scale / joints[j].max_rates[order - 1]
            smooth = (
                w.length * spans if order == 1 else w.bending * spans * spans * spans * (order == 2)
            )
            # The first point of the speed and of the acceleration is the start's, for good or ill.
            for k in range(j + n * (order < 3), time - order * n, n):
                difference = 0.0
                for i in range(order + 1):
                    difference += stencil[i] * points[k + i * n]
                share = difference * to_share
                nearness = min(1 + (abs(share) - w.allowed) / _NEARLY, 1.0)
                cost += smooth * difference * difference
                slope, stiffness, with_time = 2 * smooth * difference, 2 * smooth, 0.0
                if nearness > 0:
                    weight = 2 * w.limits / spans * nearness * nearness
                    excess = max(abs(share) - w.allowed, 0.0)
                    cost += weight / 2 * excess * excess
                    slope += weight * math.copysign(excess * to_share, share)
                    stiffness += weight * to_share * to_share
                    with_time = -weight * order * share * to_share
                    gradient[time] -= weight * excess * order * abs(share)
                    curvature[time, -1] += weight * (order * share) * (order * share)
                for i in range(order + 1 if stiffness else 0):
                    gradient[k + i * n] += slope * stencil[i]
                    curvature[k + i * n, -1] += with_time * stencil[i]
                    for later in range(i, order + 1):
                        curvature[k + i * n, (later - i) * n] += (
                            stiffness * stencil[i] * stencil[later]
                        )
    return cost


@inner
def _spread(
    joints: Table,
    problem: Problem,
    first: int,
    basis: Table,
    cost: Lanes,
    weight: float,
    gradient: Array,
) -> float:
    """Takes the joints' `by_q`, `by_v` and `by_a` to a span's points, and clears them.

    As one residual r, with cost = r^2, a sample has the curvature gradient^2 / (2 cost).
    """
    curvature, slopes, n, time = problem.curvature, problem.slopes, len(joints), len(gradient) - 1
    rate, by_time = math.exp(-problem.points[time]), every(0.0)
    for j in range(n):
        joint = joints[j]
        by_q, by_v, by_a = get(joint.by_q), get(joint.by_v), get(joint.by_a)
        by_time -= by_v * get(joint.v) + by_a * get(joint.a) * 2.0
        for i in range(SUPPORT):
            slope = by_q * get(basis[0, i].value) + by_v * rate * get(basis[1, i].value)
            slope += by_a * (rate * rate) * get(basis[2, i].value)
            gradient[first + i * n + j] += weight * total(slope)
            for k in range(LANES):
                slopes[k, i * n + j] = lane(slope, k)
        put(joint.by_q, 0.0)
        put(joint.by_v, 0.0)
        put(joint.by_a, 0.0)
    gradient[time] += weight * total(by_time)
    for k in range(LANES):
        if lane(cost, k) > 1e-20:
            stiffness, slope_k, in_time = 0.5 * weight / lane(cost, k), slopes[k], lane(by_time, k)
            curvature[time, -1] += stiffness * in_time * in_time
            for i in range(SUPPORT * n):
                row, factor = curvature[first + i], stiffness * slope_k[i]
                row[-1] += factor * in_time
                for at in range(0, SUPPORT * n - i, LANES):
                    put_run(row, at, get_run(row, at) + get_run(slope_k, i + at) * factor)
    return weight * total(cost)


@inner
def objective(t: Tables, problem: Problem, x: Array, gradient: Array) -> float:
    """Also fills `problem.curvature`. Points that may not move get no gradient."""
    bodies, joints, w, points = t.bodies, t.joints, problem.weights, problem.points
    curvature, n, time = problem.curvature, len(joints), len(x) - 1
    spans, interval = time // n - ENDS, math.exp(x[time])
    for k in range(len(x)):
        points[k] = _ghost(problem.start, k // n, k % n, interval)[0] if k < ENDS * n else x[k]
        gradient[k] = 0.0
        for at in range(0, curvature.shape[1], LANES):
            put_run(curvature[k], at, every(0.0))
    hurry = max(math.log(w.min_interval_s) - x[time], 0.0)
    gradient[time], curvature[time, -1] = 1.0 - 2 * w.limits * hurry, 2 * w.limits * (hurry > 0)
    cost = x[time] + w.limits * hurry * hurry + _limits(joints, problem, gradient)
    each = 1.0 / (LANES * spans * len(problem.basis))
    for step in range(spans * len(problem.basis)):
        first, basis = step // len(problem.basis) * n, problem.basis[step % len(problem.basis)]
        for j in range(n):
            q = v = a = every(0.0)
            for i in range(SUPPORT):
                q += get(basis[0, i].value) * points[first + i * n + j]
                v += get(basis[1, i].value) * points[first + i * n + j]
                a += get(basis[2, i].value) * points[first + i * n + j]
            put(joints[j].q, q)
            put(joints[j].v, v * (1 / interval))
            put(joints[j].a, a * (1 / interval / interval))
            put(joints[j].by_q, 0.0)
        place(bodies, joints)
        found = proximity(t, w.margin_m, w.own_margin_m, int(PUSH))[1]
        if any_of(found > 0.0):
            pull_back(bodies, joints)
            cost += _spread(joints, problem, first, basis, found, w.collision * each, gradient)
        found = overload(bodies, joints, w.allowed) if w.torque else every(0.0)
        if any_of(found > 0.0):
            cost += _spread(joints, problem, first, basis, found, w.torque * each, gradient)
    for k in range(time):
        if k < ENDS * n:
            # A ghost moves with the knot interval, which takes over its gradient and curvature.
            rate, row = _ghost(problem.start, k // n, k % n, interval)[1], curvature[k]
            gradient[time] += rate * gradient[k]
            curvature[time, -1] += rate * (2 * row[-1] + rate * row[0])
            for later in range(1, SUPPORT * n if rate else 0):
                curvature[k + later, -1] += rate * row[later]
        if not ENDS * n <= k < time - ENDS * n or joints[k % n].lower == joints[k % n].upper:
            gradient[k], curvature[k, 0] = 0.0, math.inf
    return cost


# MERGED: L-BFGS on a trajectory. Its first guess at the Hessian is the objective's own `curvature`.
#
# That guess is banded, and holds the stiff part: the penalties that are active. The history adds what
# it leaves out, and is dropped when a step fails, since other penalties have then come into play.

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
