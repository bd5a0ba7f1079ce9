"""What a trajectory costs: the logarithm of its duration, a little length and bending, and squared
penalties on the limits, on torque and on collisions.

The unknowns `x` are each joint's control points in turn, then the logarithm of the knot interval.
A joint's first three points are ghosts, which the start's state sets; its last three are the goal.
"""

import math
from typing import NamedTuple

from armtrim._arrays import Array
from armtrim_motion._kernels.algebra import total
from armtrim_motion._kernels.collision import PUSH, proximity
from armtrim_motion._kernels.compiling import inlined, inner
from armtrim_motion._kernels.kinematics import place, pull_back
from armtrim_motion._kernels.lanes import any_of, get, put
from armtrim_motion._kernels.tables import LANES, Row, Table, Tables
from armtrim_motion._kernels.torque import overload

ENDS = 3
BAND = 4  # a span depends on this many points
# The rows of `curvature`: the Gauss-Newton Hessian within each joint by diagonals, then its column
# for the knot interval.
WITH_TIME = BAND
_DIFFERENCES = (
    (1.0, 0.0, 0.0, 0.0),
    (-1.0, 1.0, 0.0, 0.0),
    (1.0, -2.0, 1.0, 0.0),
    (-1.0, 3.0, -3.0, 1.0),
)
_NEARLY = 0.03  # a limit this near already counts in the curvature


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
    basis: Table  # (passes, 3, BAND) cells: a span's samples and two derivatives, from its points
    points: Array  # like x, with the ghosts filled in


@inlined
def _ghost(problem: Problem, j: int, k: int, interval: float) -> tuple[float, float]:
    """Joint j's point k, and its derivative by the logarithm of the interval."""
    first = problem.start[1, j] * interval * (k - 1)
    second = problem.start[2, j] * interval * interval * (-1 / 6 if k == 1 else 1 / 3)
    return problem.start[0, j] + first + second, first + 2 * second


@inner
def _limits(
    joint: Row, w: Weights, points: Array, first: int, stop: int, gradient: Array, curvature: Array
) -> float:
    """A spline and its derivatives stay within the hull of their control points."""
    cost, time, spans = 0.0, len(points) - 1, stop - first - ENDS
    interval, scale = math.exp(points[time]), 1.0
    for k in range(first + ENDS, stop - ENDS):
        beyond = points[k] - min(max(points[k], joint.lower), joint.upper)
        if beyond:
            cost += w.limits * beyond * beyond
            gradient[k] += 2 * w.limits * beyond
            curvature[0, k] += 2 * w.limits
    for order in range(1, BAND):
        scale /= interval
        stencil, to_share = _DIFFERENCES[order], scale / joint.max_rates[order - 1]
        smooth = w.length * spans if order == 1 else w.bending * spans**3 if order == 2 else 0.0
        for k in range(first, stop - order):
            difference = 0.0
            for i in range(order + 1):
                difference += stencil[i] * points[k + i]
            share = difference * to_share
            excess = abs(share) - w.allowed
            cost += smooth * difference * difference
            slope, stiffness, with_time = 2 * smooth * difference, 2 * smooth, 0.0
            if excess > -_NEARLY:
                weight, excess = 2 * w.limits / spans, max(excess, 0.0)
                cost += weight / 2 * excess * excess
                slope += weight * math.copysign(excess * to_share, share)
                stiffness += weight * to_share * to_share
                with_time = -weight * order * share * to_share
                gradient[time] -= weight * excess * order * abs(share)
                curvature[0, time] += weight * (order * share) * (order * share)
            for i in range(order + 1 if stiffness else 0):
                gradient[k + i] += slope * stencil[i]
                curvature[WITH_TIME, k + i] += with_time * stencil[i]
                for below in range(i + 1):
                    curvature[i - below, k + i] += stiffness * stencil[i] * stencil[below]
    return cost


@inner
def _samples(
    t: Tables, problem: Problem, span: int, basis: Table, gradient: Array, curvature: Array
) -> float:
    """Collisions and torque at LANES samples of one span."""
    bodies, joints, w, points = t.bodies, t.joints, problem.weights, problem.points
    time = len(points) - 1
    count, rate = time // len(joints), math.exp(-points[time])
    each = 1.0 / (LANES * (count - ENDS) * len(problem.basis))
    for j in range(len(joints)):
        joint, first = joints[j], j * count + span
        q = v = a = get(basis[0, 0].value) * 0.0
        for i in range(BAND):
            q += get(basis[0, i].value) * points[first + i]
            v += get(basis[1, i].value) * points[first + i]
            a += get(basis[2, i].value) * points[first + i]
        put(joint.q, q)
        put(joint.v, v * rate)
        put(joint.a, a * (rate * rate))
        put(joint.by_q, 0.0)
        put(joint.by_v, 0.0)
        put(joint.by_a, 0.0)
    place(bodies, joints)
    cost = proximity(t, w.margin_m, w.own_margin_m, int(PUSH))[1]
    if any_of(cost > 0.0):
        pull_back(bodies, joints)
    if w.torque:
        cost += overload(bodies, joints, w.allowed, w.torque / w.collision)
    if not any_of(cost > 0.0):
        return 0.0
    # As one residual r, with cost = r^2, a sample has the curvature gradient^2 / (2 cost).
    weight, by_time = w.collision * each, cost * 0.0
    stiffness = (0.5 * weight) / (cost + 1e-30)
    for j in range(len(joints)):
        joint, first = joints[j], j * count + span
        by_q, by_v, by_a = get(joint.by_q), get(joint.by_v), get(joint.by_a)
        by_time -= by_v * get(joint.v) + by_a * get(joint.a) * 2.0
        for i in range(BAND):
            slope = by_q * get(basis[0, i].value) + by_v * rate * get(basis[1, i].value)
            slope += by_a * (rate * rate) * get(basis[2, i].value)
            put(problem.basis[0, 3, i].value, slope)
            gradient[first + i] += weight * total(slope)
            for below in range(i + 1):
                product = slope * get(problem.basis[0, 3, below].value)
                curvature[i - below, first + i] += total(product * stiffness)
    gradient[time] += weight * total(by_time)
    curvature[0, time] += total(by_time * by_time * stiffness)
    return weight * total(cost)


@inner
def objective(t: Tables, problem: Problem, x: Array, gradient: Array, curvature: Array) -> float:
    joints, w, points, time = t.joints, problem.weights, problem.points, len(x) - 1
    count, interval = time // len(joints), math.exp(x[time])
    for k in range(len(x)):
        points[k], gradient[k] = x[k], 0.0
        for row in range(len(curvature)):
            curvature[row, k] = 0.0
    hurry = max(math.log(w.min_interval_s) - x[time], 0.0)
    cost = x[time] + w.limits * hurry * hurry
    gradient[time] = 1.0 - 2 * w.limits * hurry
    curvature[0, time] = 2 * w.limits if hurry else 0.0
    for j in range(len(joints)):
        for k in range(ENDS):
            points[j * count + k] = _ghost(problem, j, k, interval)[0]
        cost += _limits(joints[j], w, points, j * count, (j + 1) * count, gradient, curvature)
    for span in range(count - ENDS):
        for part in range(len(problem.basis)):
            cost += _samples(t, problem, span, problem.basis[part], gradient, curvature)
    for j in range(len(joints)):
        first, held = j * count, joints[j].lower == joints[j].upper
        for k in range(count):
            if k < ENDS:
                gradient[time] += gradient[first + k] * _ghost(problem, j, k, interval)[1]
            if held or not ENDS <= k < count - ENDS:
                # A fixed point gets no gradient, and a curvature that lets no step move it.
                gradient[first + k] = curvature[WITH_TIME, first + k] = 0.0
                curvature[0, first + k] = math.inf
    return cost
