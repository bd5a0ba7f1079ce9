"""Inverse kinematics by Levenberg-Marquardt, with one seed in each lane.

A seed first runs to the pose. If it arrives in collision, the collision cost joins as one more
residual, and moves the arm through its null space.
"""

from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.kernels.collision import PUSH, proximity
from armtrim_motion.kernels.dynamics import composed, cross, place, pull_back
from armtrim_motion.kernels.simd import (
    Lanes,
    any_of,
    dot,
    every,
    get,
    inner,
    join,
    kernel,
    lane,
    maximum,
    minimum,
    put,
    split,
    sqrt,
)
from armtrim_motion.kernels.tables import LANES, Table, Tables

OUT_OF_REACH, COLLIDING, SOLVED = range(3)
_REACHING, _REFINING = 25, 40  # iterations
_MARGIN_M = 0.004
_DAMPING, _LEAST_DAMPING = 0.1, 1e-7  # the first is for each unit of squared error


class Effort(NamedTuple):
    rounds: int  # of LANES seeds each
    tolerance_m: float  # a turn counts by its tool's `turn_weight`, in m/rad
    seed: int


@inner
def _normal_equations(bodies: Table, joints: Table, tools: Table, system: Table) -> Lanes:
    """The lower triangle of J^T J, and J^T error as a last row. Returns the squared error."""
    count, square = len(joints), every(0.0)
    for i in range(count + 1):
        for j in range(count):
            put(system[i, j].value, 0.0)
    for number in range(len(tools)):
        tool = tools[number]
        x, y, z, origin = split(composed(get(bodies[tool.body].frame), get(tool.placement)))
        to_x, to_y, to_z, to_origin = split(get(tool.target))
        trace = dot(x, to_x) + dot(y, to_y) + dot(z, to_z)
        # 2 sin(angle / 2) about the axis: unlike sin(angle), it grows all the way to a half turn.
        turn = (cross(x, to_x) + cross(y, to_y) + cross(z, to_z)) / sqrt(maximum(trace + 1.0, 1e-9))
        shift, weight = to_origin - origin, tool.turn_weight
        error = join((turn * weight, shift))
        square += dot(shift, shift) + (3.0 - trace) * (weight * weight)
        for j in range(count):
            put(joints[j].column, 0.0)
        index = tool.body
        while index:
            body = bodies[index]
            angular, linear = split(get(body.screw) * body.ratio)
            column = join((angular * weight, linear + cross(angular, origin)))
            put(joints[body.driver].column, get(joints[body.driver].column) + column)
            index = body.parent
        for i in range(count):
            column = get(joints[i].column)
            put(system[count, i].value, get(system[count, i].value) + dot(column, error))
            for j in range(i + 1):
                put(
                    system[i, j].value, get(system[i, j].value) + dot(column, get(joints[j].column))
                )
    return square


@inner
def _step(joints: Table, system: Table, square: Lanes, collision: Lanes) -> None:
    """Adds the collision's residual, whose gradient is `by_q`; solves; and moves within limits."""
    count = len(joints)
    for i in range(count):
        joint = joints[i]
        q, by_q = get(joint.q), get(joint.by_q)
        pull = get(system[count, i].value) - by_q * 0.5
        put(system[count, i].value, pull)
        by_q *= 0.25 / (collision + 1e-30)
        for j in range(i + 1):
            put(system[i, j].value, get(system[i, j].value) + by_q * get(joints[j].by_q))
        stuck = (q < joint.lower + 1e-9) * (pull < 0.0) + (q > joint.upper - 1e-9) * (pull > 0.0)
        damping = (square + collision) * _DAMPING + _LEAST_DAMPING + stuck * 1e6
        put(system[i, i].value, get(system[i, i].value) + damping)
    for j in range(count):  # Cholesky, with the diagonal inverted; the last row is solved with it
        for i in range(j, count + 1):
            rest = get(system[i, j].value)
            for k in range(j):
                rest -= get(system[i, k].value) * get(system[j, k].value)
            put(system[i, j].value, 1.0 / sqrt(rest) if i == j else rest * get(system[j, j].value))
    for j in range(count - 1, -1, -1):
        joint, rest = joints[j], get(system[count, j].value)
        for i in range(j + 1, count):
            rest -= get(system[i, j].value) * get(system[count, i].value)
        rest *= get(system[j, j].value)
        put(system[count, j].value, rest)
        put(joint.q, minimum(maximum(get(joint.q) + rest, joint.lower), joint.upper))


@inner
def _descend(t: Tables, tools: Table, system: Table, tolerance_m: float, found: Array) -> int:
    """From the seeds in the joints' `q`. A pose that is reached goes to `found`."""
    bodies, joints, outcome, margin = t.bodies, t.joints, OUT_OF_REACH, _MARGIN_M
    for iteration in range(_REACHING + _REFINING):
        place(bodies, joints)
        square, collision = _normal_equations(bodies, joints, tools, system), every(0.0)
        for j in range(len(joints)):
            put(joints[j].by_q, 0.0)
        arrived, refining = square < tolerance_m * tolerance_m, iteration >= _REACHING
        if refining and outcome == OUT_OF_REACH:
            break
        if refining or any_of(arrived):
            nearest, collision = proximity(t, margin, margin, int(PUSH))
            pull_back(bodies, joints)
            for k in range(LANES):
                if lane(arrived, k):
                    for j in range(len(joints)):
                        found[j] = joints[j].q[0, k]
                    if lane(nearest, k) > 0.0:
                        return SOLVED
                    outcome = COLLIDING
            if refining:  # the pose may leave less room than the margin
                margin *= 0.85
            else:
                collision *= arrived
                for j in range(len(joints)):
                    put(joints[j].by_q, get(joints[j].by_q) * arrived)
        _step(joints, system, square, collision)
    return outcome


@kernel
def reach(
    t: Tables,
    effort: Effort,
    tools: Table,
    targets: Array,  # (B, tools, 12)
    box: Array,  # (2, n): where to draw further seeds
    system: Table,  # (n + 1, n) cells
    poses: Array,  # (B, n): in, the first seed, or NaN for none; out, the solution
    outcomes: Table,  # (B,), zero
) -> None:
    np.random.seed(effort.seed)
    joints = t.joints
    for row in range(len(targets)):
        for number in range(len(tools)):
            for entry in range(12):
                tools[number].target[entry] = targets[row, number, entry]
        for attempt in range(effort.rounds):
            for j in range(len(joints)):
                seeded = attempt == 0 and not np.isnan(poses[row, j])
                for k in range(LANES):
                    drawn = box[0, j] + (box[1, j] - box[0, j]) * np.random.random()
                    joints[j].q[0, k] = poses[row, j] if seeded else drawn
            outcome = _descend(t, tools, system, effort.tolerance_m, poses[row])
            outcomes[row] = max(outcomes[row], outcome)
            if outcome == SOLVED:
                break
