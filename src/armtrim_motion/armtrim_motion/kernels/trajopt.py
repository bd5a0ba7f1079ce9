"""The objective of trajectory optimisation, with its gradient and Gauss-Newton Hessian.

The cost is the logarithm of the duration, plus a little length and bending, plus squared penalties
on the joint limits, on torque and on collisions.

The unknowns `x` are the control points of a uniform cubic B-spline, row by row, and then the
logarithm of the knot interval. The first three points are ghost points, which the start state
determines. The last three are the goal.
"""

import math
from typing import NamedTuple

from armtrim.arrays import Array
from armtrim_motion.kernels.collision import GRADIENT, check_collisions
from armtrim_motion.kernels.dynamics import (
    apply_jacobian_transpose,
    forward_kinematics,
    torque_cost,
)
from armtrim_motion.kernels.simd import (
    Lanes,
    any_of,
    broadcast,
    get,
    get_slice,
    inlined,
    inner,
    lane,
    put,
    put_slice,
    where,
)
from armtrim_motion.kernels.tables import LANES, Table, Tables

END_POINTS = 3  # the control points at each end that are not free
SUPPORT = 4  # the control points on which one span depends

# The finite differences of the control points.
_VELOCITY = (-1.0, 1.0)
_ACCELERATION = (1.0, -2.0, 1.0)
_JERK = (-1.0, 3.0, -3.0, 1.0)


class Weights(NamedTuple):
    """The weight of each term of the cost, and the thresholds at which the penalties start.

    Attributes:
        allowed: The fraction of each limit beyond which its penalty starts.
        margin_m: The distance to the scene within which the collision penalty starts.
        self_margin_m: The same, between the arm's own links.
        min_interval_s: The knot interval below which a penalty starts.
        activation: A limit begins to count in the Hessian when it is within this fraction, so that
            steps overshoot it less.
    """

    length: float
    bending: float
    limits: float
    torque: float
    collision: float
    allowed: float
    margin_m: float
    self_margin_m: float
    min_interval_s: float
    activation: float


class Problem(NamedTuple):
    """One trajectory optimisation, with its scratch space.

    Attributes:
        start: (3, n), the position, velocity and acceleration at the start.
        basis: (passes, 3, SUPPORT) cells: the basis functions and their two derivatives, at the
            samples of a span. Each pass takes LANES samples.
        points: Like `x`, with the ghost points filled in.
        hessian: (len(x), SUPPORT n + 2 LANES), the banded Gauss-Newton Hessian. Each row starts at
            the diagonal, and its last entry is the column for the knot interval.
        sample_gradients: LANES rows of zeros, as wide as `hessian`, for each sample's gradient.
        gradients_by_unknown: The same numbers, transposed and flattened.
    """

    weights: Weights
    start: Array
    basis: Table
    points: Array
    hessian: Array
    sample_gradients: Array
    gradients_by_unknown: Array


@inlined
def _sum_lanes(x: Lanes) -> float:
    return (lane(x, 0) + lane(x, 1)) + (lane(x, 2) + lane(x, 3))


@inlined
def _ghost_point(start: Array, k: int, j: int, interval: float) -> tuple[float, float]:
    """Return joint j's ghost point k, and its derivative by the logarithm of the knot interval."""
    linear = start[1, j] * interval * (k - 1)
    quadratic = start[2, j] * interval * interval * (-1 / 6 if k == 1 else 1 / 3)
    return start[0, j] + linear + quadratic, linear + 2 * quadratic


@inlined
def _rate_cost(
    problem: Problem,
    n: int,
    j: int,
    stencil: tuple[float, ...],
    to_ratio: float,
    smoothing: float,
    gradient: Array,
) -> float:
    """Return the cost of one derivative of joint j, and add its gradient and Hessian.

    `to_ratio` turns a finite difference into a fraction of the limit. Each stencil has a type of
    its own, so this is compiled for each, with its loops unrolled.
    """
    weights = problem.weights
    points = problem.points
    hessian = problem.hessian
    order = len(stencil) - 1
    time_index = len(points) - 1
    time_column = hessian.shape[1] - 1
    full_weight = 2 * weights.limits / (time_index // n - END_POINTS)
    per_range = 1 / weights.activation
    cost = 0.0
    time_slope = 0.0
    time_curvature = 0.0
    # The start state fixes the first point of the velocity and of the acceleration.
    first = j + n if order < 3 else j
    for k in range(first, time_index - order * n, n):
        difference = 0.0
        for i in range(len(stencil)):
            difference += stencil[i] * points[k + i * n]
        ratio = difference * to_ratio
        activation = min(max(1 + (abs(ratio) - weights.allowed) * per_range, 0.0), 1.0)
        if not (smoothing or activation):
            continue
        weight = full_weight * activation * activation
        excess = max(abs(ratio) - weights.allowed, 0.0)
        cost += smoothing * difference * difference + weight / 2 * excess * excess
        slope = 2 * smoothing * difference + weight * math.copysign(excess * to_ratio, ratio)
        curvature = 2 * smoothing + weight * to_ratio * to_ratio
        time_coupling = -weight * order * ratio * to_ratio
        time_slope -= weight * excess * order * abs(ratio)
        time_curvature += weight * (order * ratio) * (order * ratio)
        for i in range(len(stencil)):
            row = k + i * n
            gradient[row] += slope * stencil[i]
            hessian[row, time_column] += time_coupling * stencil[i]
            for later in range(i, len(stencil)):
                hessian[row, (later - i) * n] += curvature * stencil[i] * stencil[later]
    gradient[time_index] += time_slope
    hessian[time_index, time_column] += time_curvature
    return cost


@inner
def _limit_cost(joints: Table, problem: Problem, gradient: Array) -> float:
    """Return the cost of length, bending and the limits, and add its gradient and Hessian.

    A B-spline and its derivatives stay within the convex hull of their control points, so the
    limits apply to the control points and their finite differences.
    """
    weights = problem.weights
    points = problem.points
    hessian = problem.hessian
    n = len(joints)
    cost = 0.0
    time_index = len(points) - 1
    knot_rate = math.exp(-points[time_index])
    spans = time_index // n - END_POINTS
    length = weights.length * spans
    bending = weights.bending * spans**3
    for j in range(n):
        for k in range(END_POINTS * n + j, time_index, n):
            violation = points[k] - min(max(points[k], joints[j].lower), joints[j].upper)
            if violation:
                cost += weights.limits * violation * violation
                gradient[k] += 2 * weights.limits * violation
                hessian[k, 0] += 2 * weights.limits

        rates = joints[j].max_rates
        cost += _rate_cost(problem, n, j, _VELOCITY, knot_rate / rates[0], length, gradient)
        cost += _rate_cost(problem, n, j, _ACCELERATION, knot_rate**2 / rates[1], bending, gradient)
        cost += _rate_cost(problem, n, j, _JERK, knot_rate**3 / rates[2], 0.0, gradient)
    return cost


@inner
def _add_penalty(
    joints: Table,
    problem: Problem,
    first: int,
    basis: Table,
    cost: Lanes,
    weight: float,
    gradient: Array,
) -> float:
    """Return a penalty's weighted sum over the lanes, and add its gradient and Hessian.

    The chain rule takes the joints' `grad_q`, `grad_v` and `grad_a` to the span's control points,
    which begin at x[first], and those three are then cleared. Each sample counts as one residual r
    with cost = r^2, so its Gauss-Newton Hessian is gradient gradient^T / (2 cost).
    """
    hessian = problem.hessian
    sample_gradients = problem.sample_gradients
    by_unknown = problem.gradients_by_unknown
    n = len(joints)
    time_index = len(gradient) - 1
    knot_rate = math.exp(-problem.points[time_index])
    grad_time = broadcast(0.0)
    for j in range(n):
        joint = joints[j]
        grad_q = get(joint.grad_q)
        grad_v = get(joint.grad_v)
        grad_a = get(joint.grad_a)
        grad_time -= grad_v * get(joint.v) + grad_a * get(joint.a) * 2.0
        for i in range(SUPPORT):
            slope = grad_q * get(basis[0, i].value) + grad_v * knot_rate * get(basis[1, i].value)
            slope += grad_a * (knot_rate * knot_rate) * get(basis[2, i].value)
            gradient[first + i * n + j] += weight * _sum_lanes(slope)
            put_slice(by_unknown, LANES * (i * n + j), slope)
            for k in range(LANES):
                sample_gradients[k, i * n + j] = lane(slope, k)
        put(joint.grad_q, 0.0)
        put(joint.grad_v, 0.0)
        put(joint.grad_a, 0.0)
    gradient[time_index] += weight * _sum_lanes(grad_time)

    # Each of the Hessian's rows takes all four samples' terms in one pass.
    scale = where(cost > 1e-20, 0.5 * weight / cost, 0.0)
    hessian[time_index, -1] += _sum_lanes(scale * grad_time * grad_time)
    for i in range(SUPPORT * n):
        factors = scale * get_slice(by_unknown, LANES * i)
        if not any_of(factors):
            continue
        row = hessian[first + i]
        row[-1] += _sum_lanes(factors * grad_time)
        for column in range(0, SUPPORT * n - i, LANES):
            updated = get_slice(row, column)
            for k in range(LANES):
                updated += get_slice(sample_gradients[k], i + column) * lane(factors, k)
            put_slice(row, column, updated)
    return weight * _sum_lanes(cost)


@inlined
def _sample_span(joints: Table, points: Array, first: int, basis: Table, interval: float) -> None:
    """Set each joint's `q`, `v` and `a` to LANES samples of the span that begins at x[first]."""
    n = len(joints)
    for j in range(n):
        q = broadcast(0.0)
        v = broadcast(0.0)
        a = broadcast(0.0)
        for i in range(SUPPORT):
            point = points[first + i * n + j]
            q += get(basis[0, i].value) * point
            v += get(basis[1, i].value) * point
            a += get(basis[2, i].value) * point
        put(joints[j].q, q)
        put(joints[j].v, v * (1 / interval))
        put(joints[j].a, a * (1 / interval / interval))
        put(joints[j].grad_q, 0.0)


@inlined
def _eliminate_fixed(joints: Table, problem: Problem, interval: float, gradient: Array) -> None:
    """Give zero gradient and infinite curvature to the end points, and to joints that are held."""
    hessian = problem.hessian
    n = len(joints)
    time_index = len(gradient) - 1
    for k in range(time_index):
        is_ghost = k < END_POINTS * n
        if is_ghost:
            # A ghost point moves with the knot interval, which takes over its gradient and Hessian.
            _, rate = _ghost_point(problem.start, k // n, k % n, interval)
            row = hessian[k]
            gradient[time_index] += rate * gradient[k]
            hessian[time_index, -1] += rate * (2 * row[-1] + rate * row[0])
            if rate:
                for later in range(1, SUPPORT * n):
                    hessian[k + later, -1] += rate * row[later]
        is_goal = k >= time_index - END_POINTS * n
        if is_ghost or is_goal or joints[k % n].lower == joints[k % n].upper:
            gradient[k] = 0.0
            hessian[k, 0] = math.inf


@inner
def objective(tables: Tables, problem: Problem, x: Array, gradient: Array) -> float:
    """Return the cost of `x`, and fill `gradient` and `problem.hessian`."""
    bodies = tables.bodies
    joints = tables.joints
    weights = problem.weights
    points = problem.points
    hessian = problem.hessian
    n = len(joints)
    time_index = len(x) - 1
    spans = time_index // n - END_POINTS
    interval = math.exp(x[time_index])
    for k in range(len(x)):
        if k < END_POINTS * n:
            points[k] = _ghost_point(problem.start, k // n, k % n, interval)[0]
        else:
            points[k] = x[k]
        gradient[k] = 0.0
        for column in range(0, hessian.shape[1], LANES):
            put_slice(hessian[k], column, broadcast(0.0))

    too_short = max(math.log(weights.min_interval_s) - x[time_index], 0.0)
    gradient[time_index] = 1.0 - 2 * weights.limits * too_short
    hessian[time_index, -1] = 2 * weights.limits if too_short > 0 else 0.0
    cost = x[time_index] + weights.limits * too_short * too_short
    cost += _limit_cost(joints, problem, gradient)

    passes = len(problem.basis)
    per_sample = 1.0 / (LANES * spans * passes)
    for step in range(spans * passes):
        first = step // passes * n
        basis = problem.basis[step % passes]
        _sample_span(joints, points, first, basis, interval)
        forward_kinematics(bodies, joints)
        # Without int(), numba would compile the function again for the literal.
        _, penalty = check_collisions(
            tables, weights.margin_m, weights.self_margin_m, int(GRADIENT)
        )
        if any_of(penalty > 0.0):
            apply_jacobian_transpose(bodies, joints)
            weight = weights.collision * per_sample
            cost += _add_penalty(joints, problem, first, basis, penalty, weight, gradient)
        if weights.torque:
            penalty = torque_cost(bodies, joints, weights.allowed)
            if any_of(penalty > 0.0):
                weight = weights.torque * per_sample
                cost += _add_penalty(joints, problem, first, basis, penalty, weight, gradient)

    _eliminate_fixed(joints, problem, interval, gradient)
    return cost
