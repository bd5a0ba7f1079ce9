"""The kernel that computes frames, distances, collision costs and torques for a batch of states."""

from armtrim.arrays import Array
from armtrim_motion.kernels.collision import GRADIENT, ITEMISE, check_collisions
from armtrim_motion.kernels.dynamics import (
    apply_jacobian_transpose,
    forward_kinematics,
    inverse_dynamics,
)
from armtrim_motion.kernels.simd import inlined, kernel, lane, put
from armtrim_motion.kernels.tables import LANES, Table, Tables


@inlined
def _load_states(joints: Table, states: Array, first: int, used: int) -> None:
    """Copy `used` states into the lanes. Any further lanes repeat the last one."""
    moving = len(states) > 1
    for j in range(len(joints)):
        joint = joints[j]
        put(joint.grad_q, 0.0)
        for k in range(LANES):
            row = first + min(k, used - 1)
            joint.q[0, k] = states[0, row, j]
            joint.v[0, k] = states[1, row, j] if moving else 0.0
            joint.a[0, k] = states[2, row, j] if moving else 0.0


@kernel
def evaluate_batch(
    tables: Tables,
    states: Array,
    margin: float,
    query: int,
    frames: Array,
    collisions: Array,
    torques: Array,
) -> None:
    """Fill `frames`, `collisions` and `torques`. An output that has no rows is not computed.

    Args:
        tables: The arm and its scene.
        states: (1, T, n) positions, or (3, T, n) with velocities and accelerations.
        margin: The distance within which the collision cost applies, in metres.
        query: MEASURE, DETECT or GRADIENT.
        frames: (T, bodies, 12).
        collisions: (T, 2 + n): the least distance, the cost and, for PUSH, the cost's gradient.
        torques: (T, 2, n): the rigid-body torque, and the usage of the torque limit.
    """
    bodies = tables.bodies
    joints = tables.joints
    count = states.shape[1]
    for first in range(0, count, LANES):
        used = min(LANES, count - first)
        _load_states(joints, states, first, used)
        forward_kinematics(bodies, joints)
        if len(frames):
            for k in range(used):
                for index in range(len(bodies)):
                    for entry in range(12):
                        frames[first + k, index, entry] = bodies[index].frame[entry, k]
        if len(collisions):
            nearest, cost = check_collisions(tables, margin, margin, query)
            if query == GRADIENT:
                apply_jacobian_transpose(bodies, joints)
            for k in range(used):
                collisions[first + k, 0] = lane(nearest, k)
                collisions[first + k, 1] = lane(cost, k)
                for j in range(len(joints)):
                    collisions[first + k, 2 + j] = joints[j].grad_q[0, k]
        if len(torques):
            inverse_dynamics(bodies, joints)
            for k in range(used):
                for j in range(len(joints)):
                    torques[first + k, 0, j] = joints[j].rigid_torque[0, k]
                    torques[first + k, 1, j] = joints[j].usage[0, k]


@kernel
def itemise_batch(tables: Tables, states: Array, margin: float, gaps: Array) -> None:
    """Fill `gaps`, (T, links, links + owners), with each item's distance, up to `margin`.

    `states` holds positions, (1, T, n). An item that is not checked gets the margin.
    """
    items = tables.items
    links, columns = items.shape
    for first in range(0, len(gaps), LANES):
        used = min(LANES, len(gaps) - first)
        _load_states(tables.joints, states, first, used)
        forward_kinematics(tables.bodies, tables.joints)
        for link in range(links):
            for column in range(columns):
                put(items[link, column].gap, margin)
        # Without int(), numba would compile the function again for the literal.
        check_collisions(tables, margin, margin, int(ITEMISE))
        for k in range(used):
            for link in range(links):
                for column in range(columns):
                    gaps[first + k, link, column] = items[link, column].gap[0, k]
