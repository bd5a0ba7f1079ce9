"""Inverse kinematics by Levenberg-Marquardt, with one seed in each lane.

A seed first converges to the target pose. If it arrives in collision, the collision cost is added
as one more residual, which moves the arm through its null space.

The linear system is an (n + 1, n) table of cells. Its first n rows hold the lower triangle of
J^T J, and its last row holds the right-hand side, J^T error.
"""

from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.kernels.collision import GRADIENT, check_collisions
from armtrim_motion.kernels.dynamics import (
    apply_jacobian_transpose,
    compose,
    cross,
    forward_kinematics,
)
from armtrim_motion.kernels.simd import (
    Lanes,
    Vector,
    any_of,
    broadcast,
    dot,
    get,
    inlined,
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
from armtrim_motion.kernels.tables import LANES, Row, Table, Tables

OUT_OF_REACH, COLLIDING, SOLVED = range(3)  # the outcomes, from worst to best

_REACHING_ITERATIONS = 25
_REFINING_ITERATIONS = 40
_MARGIN_M = 0.004
_DAMPING_PER_SQUARED_ERROR = 0.1
_MIN_DAMPING = 1e-7


class IkSettings(NamedTuple):
    """How hard the solver tries.

    Attributes:
        rounds: The most rounds for each target, of LANES seeds each.
        tolerance_m: The error at which a target is met. An orientation error counts by its tool's
            `turn_weight`, in m/rad.
        seed: The seed of the random generator.
    """

    rounds: int
    tolerance_m: float
    seed: int


@inlined
def _tool_jacobian(bodies: Table, joints: Table, tool: Row, origin: Vector) -> None:
    """Set each joint's `jacobian` for a tool at `origin`, with the angular part weighted."""
    weight = tool.turn_weight
    for j in range(len(joints)):
        put(joints[j].jacobian, 0.0)
    index = tool.body
    while index:
        body = bodies[index]
        joint = joints[body.driver]
        angular, linear = split(get(body.screw) * body.ratio)
        column = join((angular * weight, linear + cross(angular, origin)))
        put(joint.jacobian, get(joint.jacobian) + column)
        index = body.parent


@inner
def _normal_equations(bodies: Table, joints: Table, tools: Table, system: Table) -> Lanes:
    """Fill the linear system for the tools' pose errors, and return the squared error."""
    n = len(joints)
    squared_error = broadcast(0.0)
    for i in range(n + 1):
        for j in range(n):
            put(system[i, j].value, 0.0)
    for index in range(len(tools)):
        tool = tools[index]
        x, y, z, origin = split(compose(get(bodies[tool.body].frame), get(tool.placement)))
        target_x, target_y, target_z, target_origin = split(get(tool.target))
        trace = dot(x, target_x) + dot(y, target_y) + dot(z, target_z)
        # The rotation error is 2 sin(angle / 2) about the axis. Unlike sin(angle), that grows all
        # the way to a half turn.
        skew = cross(x, target_x) + cross(y, target_y) + cross(z, target_z)
        rotation_error = skew / sqrt(maximum(trace + 1.0, 1e-9))
        position_error = target_origin - origin
        weight = tool.turn_weight
        error = join((rotation_error * weight, position_error))
        squared_error += dot(position_error, position_error) + (3.0 - trace) * (weight * weight)
        _tool_jacobian(bodies, joints, tool, origin)
        for i in range(n):
            column = get(joints[i].jacobian)
            put(system[n, i].value, get(system[n, i].value) + dot(column, error))
            for j in range(i + 1):
                cell = system[i, j]
                put(cell.value, get(cell.value) + dot(column, get(joints[j].jacobian)))
    return squared_error


@inlined
def _cholesky_solve(system: Table, n: int) -> None:
    """Solve the system in place, and leave the solution in its last row."""
    # The factor's diagonal is stored inverted. Factoring the last row with the others performs the
    # forward substitution.
    for j in range(n):
        for i in range(j, n + 1):
            remainder = get(system[i, j].value)
            for k in range(j):
                remainder -= get(system[i, k].value) * get(system[j, k].value)
            if i == j:
                put(system[i, j].value, 1.0 / sqrt(remainder))
            else:
                put(system[i, j].value, remainder * get(system[j, j].value))
    for j in range(n - 1, -1, -1):
        remainder = get(system[n, j].value)
        for i in range(j + 1, n):
            remainder -= get(system[i, j].value) * get(system[n, i].value)
        put(system[n, j].value, remainder * get(system[j, j].value))


@inner
def _step(joints: Table, system: Table, squared_error: Lanes, collision_cost: Lanes) -> None:
    """Take one damped step within the joint limits.

    The square root of the collision cost, whose own gradient is in `grad_q`, is one more residual.
    """
    n = len(joints)
    for i in range(n):
        joint = joints[i]
        q = get(joint.q)
        gradient = get(joint.grad_q)
        descent = get(system[n, i].value) - gradient * 0.5
        put(system[n, i].value, descent)
        scaled_gradient = gradient * (0.25 / (collision_cost + 1e-30))
        for j in range(i + 1):
            cell = system[i, j]
            put(cell.value, get(cell.value) + scaled_gradient * get(joints[j].grad_q))
        # Heavy damping holds a joint that presses against its limit, so that the others take over.
        against_lower = (q < joint.lower + 1e-9) * (descent < 0.0)
        against_upper = (q > joint.upper - 1e-9) * (descent > 0.0)
        damping = (squared_error + collision_cost) * _DAMPING_PER_SQUARED_ERROR + _MIN_DAMPING
        damping += (against_lower + against_upper) * 1e6
        put(system[i, i].value, get(system[i, i].value) + damping)
    _cholesky_solve(system, n)
    for j in range(n):
        joint = joints[j]
        q = get(joint.q) + get(system[n, j].value)
        put(joint.q, minimum(maximum(q, joint.lower), joint.upper))


@inner
def _solve_from_seeds(
    tables: Tables, tools: Table, system: Table, tolerance_m: float, solution: Array
) -> int:
    """Iterate from the seeds in the joints' `q`, and return the outcome.

    A configuration that meets the target is written to `solution`, even if it collides.
    """
    bodies = tables.bodies
    joints = tables.joints
    outcome = OUT_OF_REACH
    margin = _MARGIN_M
    for iteration in range(_REACHING_ITERATIONS + _REFINING_ITERATIONS):
        forward_kinematics(bodies, joints)
        squared_error = _normal_equations(bodies, joints, tools, system)
        collision_cost = broadcast(0.0)
        for j in range(len(joints)):
            put(joints[j].grad_q, 0.0)
        arrived = squared_error < tolerance_m * tolerance_m
        refining = iteration >= _REACHING_ITERATIONS
        if refining and outcome == OUT_OF_REACH:
            break
        if refining or any_of(arrived):
            # Without int(), numba would compile the function again for the literal.
            nearest, collision_cost = check_collisions(tables, margin, margin, int(GRADIENT))
            apply_jacobian_transpose(bodies, joints)
            for k in range(LANES):
                if lane(arrived, k):
                    for j in range(len(joints)):
                        solution[j] = joints[j].q[0, k]
                    if lane(nearest, k) > 0.0:
                        return SOLVED
                    outcome = COLLIDING
            if refining:
                margin *= 0.85  # the target may leave less room than the margin
            else:
                # Lanes that have not yet arrived ignore collisions.
                collision_cost *= arrived
                for j in range(len(joints)):
                    put(joints[j].grad_q, get(joints[j].grad_q) * arrived)
        _step(joints, system, squared_error, collision_cost)
    return outcome


@kernel
def solve_ik(
    tables: Tables,
    settings: IkSettings,
    tools: Table,
    targets: Array,
    bounds: Array,
    system: Table,
    poses: Array,
    outcomes: Table,
) -> None:
    """Solve a batch of B targets, with random restarts.

    Args:
        tables: The arm and its scene.
        settings: How hard to try.
        tools: The frames that have targets.
        targets: (B, tools, 12).
        bounds: (2, n), the range from which further seeds are drawn.
        system: (n + 1, n) cells of scratch space.
        poses: (B, n). It holds the first seed, or NaN for none, and receives the solution.
        outcomes: (B,) zeros. It receives the best outcome for each target.
    """
    np.random.seed(settings.seed)
    joints = tables.joints
    for row in range(len(targets)):
        for index in range(len(tools)):
            for entry in range(12):
                tools[index].target[entry] = targets[row, index, entry]
        for attempt in range(settings.rounds):
            for j in range(len(joints)):
                seeded = attempt == 0 and not np.isnan(poses[row, j])
                for k in range(LANES):
                    drawn = bounds[0, j] + (bounds[1, j] - bounds[0, j]) * np.random.random()
                    joints[j].q[0, k] = poses[row, j] if seeded else drawn
            outcome = _solve_from_seeds(tables, tools, system, settings.tolerance_m, poses[row])
            outcomes[row] = max(outcomes[row], outcome)
            if outcome == SOLVED:
                break
