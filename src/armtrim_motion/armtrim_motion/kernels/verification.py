"""The kernels that check a finished motion: its limits at every sample, and its whole sweep."""

import math

from armtrim.arrays import Array
from armtrim_motion.kernels.collision import SWEEP, check_collisions
from armtrim_motion.kernels.dynamics import forward_kinematics, inverse_dynamics
from armtrim_motion.kernels.simd import inlined, kernel, lane
from armtrim_motion.kernels.tables import LANES, Table, Tables


@kernel
def rate_ratios(joints: Table, points: Array, interval: float) -> tuple[float, float, float]:
    """Return bounds on a spline's speed, acceleration and jerk, as fractions of their limits."""
    speed = 0.0
    acceleration = 0.0
    jerk = 0.0
    for j in range(len(joints)):
        limits = joints[j].max_rates
        first = 0.0
        second = 0.0
        for row in range(1, len(points)):
            previous_first = first
            previous_second = second
            first = points[row, j] - points[row - 1, j]
            second = first - previous_first
            speed = max(speed, abs(first) / limits[0])
            if row > 1:
                acceleration = max(acceleration, abs(second) / limits[1])
            if row > 2:
                jerk = max(jerk, abs(second - previous_second) / limits[2])
    return speed / interval, acceleration / interval**2, jerk / interval**3


@inlined
def _load_sample(joints: Table, points: Array, interval: float, time: float, k: int) -> None:
    """Set lane k of each joint's `q`, `v` and `a` to a spline's state at one time."""
    spans = len(points) - 3
    rate = 1 / interval
    phase = min(time * rate, spans)
    span = min(int(phase), spans - 1)
    u = phase - span
    for j in range(len(joints)):
        # Differences keep a joint that stands still exactly constant.
        before = points[span + 1, j] - points[span, j]
        within = points[span + 2, j] - points[span + 1, j]
        after = points[span + 3, j] - points[span + 2, j]
        slope = (before + within) / 2
        bend = within - before
        jerk = after - within - bend
        joints[j].q[0, k] = points[span + 1, j] + (
            bend / 6 + u * (slope + u * (bend / 2 + u * jerk / 6))
        )
        joints[j].v[0, k] = (slope + u * (bend + u * jerk / 2)) * rate
        joints[j].a[0, k] = (bend + u * jerk) * rate * rate


@kernel
def sample_motion(
    tables: Tables, points: Array, interval: float, times: Array, results: Array
) -> tuple[float, float, float]:
    """Sample a spline, and return how near it comes to the limits.

    Args:
        tables: The arm.
        points: The spline's control points, (spans + 3, n).
        interval: The time between its knots.
        times: (T,), none of them negative.
        results: (5, T, n). It receives the position, velocity, acceleration, rigid-body torque and
            usage of the torque limit.

    Returns:
        The largest usage of a torque limit, the largest of a speed or acceleration limit, and the
        furthest that a joint goes beyond its range.
    """
    joints = tables.joints
    torque_usage = 0.0
    rate_usage = 0.0
    beyond_range = 0.0
    for first in range(0, len(times), LANES):
        used = min(LANES, len(times) - first)
        for k in range(LANES):
            _load_sample(joints, points, interval, times[first + min(k, used - 1)], k)
        forward_kinematics(tables.bodies, joints)
        inverse_dynamics(tables.bodies, joints)
        for j in range(len(joints)):
            joint = joints[j]
            per_speed = 1 / joint.max_rates[0]
            per_acceleration = 1 / joint.max_rates[1]
            for k in range(used):
                q = joint.q[0, k]
                v = joint.v[0, k]
                a = joint.a[0, k]
                results[0, first + k, j] = q
                results[1, first + k, j] = v
                results[2, first + k, j] = a
                results[3, first + k, j] = joint.rigid_torque[0, k]
                results[4, first + k, j] = joint.usage[0, k]
                torque_usage = max(torque_usage, joint.usage[0, k])
                rate_usage = max(rate_usage, max(abs(v) * per_speed, abs(a) * per_acceleration))
                beyond_range = max(beyond_range, max(joint.lower - q, q - joint.upper))
    return torque_usage, rate_usage, beyond_range


@inlined
def _segment_at(along: Array, row: int, distance: float) -> int:
    """Return the first segment from `row` on that ends beyond a distance, or else the last."""
    while row < len(along) - 2 and along[row + 1] <= distance:
        row += 1
    return row


@kernel
def sweep(
    tables: Tables, position: Array, reach: float, tolerance: float, along: Array, contact: Array
) -> int:
    """Look for a contact of the spheres along the straight segments between poses.

    Progress is measured by the most that any sphere can travel. A stretch is free when the
    clearances at its ends add up to more than its length. The stretches lengthen in the open, and
    shrink near an obstacle until they are twice the tolerance. Those never skip one of the poses.

    Args:
        tables: The arm and its scene.
        position: The poses, (T, n), of which there are at least two.
        reach: The distance up to which clearances are measured.
        tolerance: The deepest contact that may hide between two poses.
        along: (T,) of scratch space.
        contact: (n,). It receives a pose in contact.

    Returns:
        The row at which the segment with the contact starts, or -1 if all are free.
    """
    joints = tables.joints
    along[0] = 0.0
    for row in range(1, len(position)):
        travel = 0.0
        for j in range(len(joints)):
            travel += abs(position[row, j] - position[row - 1, j]) * joints[j].lever
        along[row] = along[row - 1] + travel

    shortest = 2 * tolerance
    free_until = 0.0
    row = 0
    clearance = 0.0
    stride = 0.0  # the first pass checks the first pose alone
    while True:
        row = _segment_at(along, row, free_until)
        stop = along[row + 1] if stride <= shortest else along[-1]
        segment = row
        for k in range(LANES):
            distance = min(free_until + (k + 1) * stride, stop)
            segment = _segment_at(along, segment, distance)
            fraction = (distance - along[segment]) / max(
                along[segment + 1] - along[segment], 1e-300
            )
            for j in range(len(joints)):
                begin = position[segment, j]
                joints[j].q[0, k] = begin + (position[segment + 1, j] - begin) * fraction
        forward_kinematics(tables.bodies, joints)
        # Without int(), numba would compile the function again for the literal.
        nearest, _ = check_collisions(tables, reach, reach, int(SWEEP))

        origin = free_until
        next_stride = 0.0
        for k in range(LANES):
            distance = min(origin + (k + 1) * stride, stop)
            found = lane(nearest, k)
            if found < 0:
                for j in range(len(joints)):
                    contact[j] = joints[j].q[0, k]
                return _segment_at(along, row, distance)
            if stride > shortest and clearance + found < distance - free_until:
                next_stride = min(clearance + min(clearance, found) / 2, 0.9 * stride)
                break
            next_stride = 1.99 * found if found >= clearance else 1.6 * found
            free_until = distance
            clearance = found
        if not free_until < along[-1]:
            return -1 if math.isfinite(along[-1]) else 0
        stride = max(next_stride, shortest)
