"""Kinematics, distances, collision costs and torques for a batch of states."""

from armtrim._arrays import Array
from armtrim_motion._kernels.collision import PUSH, proximity
from armtrim_motion._kernels.compiling import kernel
from armtrim_motion._kernels.kinematics import place, pull_back
from armtrim_motion._kernels.lanes import lane, put
from armtrim_motion._kernels.tables import LANES, Tables
from armtrim_motion._kernels.torque import load


@kernel
def survey(
    t: Tables,
    states: Array,  # (1, T, n) positions, or (3, T, n) with velocities and accelerations
    margin: float,
    wanted: int,
    frames: Array,  # (T, bodies, 12)
    nearness: Array,  # (T, 2 + n): the least distance, the cost, and to PUSH its gradient
    torques: Array,  # (T, 2, n): rigid-body torque, and usage
) -> None:
    """Fills the last three. One that has no rows is not computed."""
    bodies, joints, count = t.bodies, t.joints, states.shape[1]
    for first in range(0, count, LANES):
        used = min(LANES, count - first)
        for j in range(len(joints)):
            joint = joints[j]
            put(joint.by_q, 0.0)
            for k in range(LANES):
                row, moving = first + min(k, used - 1), len(states) > 1
                joint.q[0, k] = states[0, row, j]
                joint.v[0, k] = states[1, row, j] if moving else 0.0
                joint.a[0, k] = states[2, row, j] if moving else 0.0
        place(bodies, joints)
        for k in range(used if len(frames) else 0):
            for b in range(len(bodies)):
                for entry in range(12):
                    frames[first + k, b, entry] = bodies[b].frame[entry, k]
        if len(nearness):
            nearest, cost = proximity(t, margin, margin, wanted)
            if wanted == PUSH:
                pull_back(bodies, joints)
            for k in range(used):
                nearness[first + k, 0], nearness[first + k, 1] = lane(nearest, k), lane(cost, k)
                for j in range(len(joints)):
                    nearness[first + k, 2 + j] = joints[j].by_q[0, k]
        if len(torques):
            load(bodies, joints)
            for k in range(used):
                for j in range(len(joints)):
                    torques[first + k, 0, j] = joints[j].rigid[0, k]
                    torques[first + k, 1, j] = joints[j].usage[0, k]
