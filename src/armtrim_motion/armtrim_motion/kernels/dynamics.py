"""Rigid-body kinematics and dynamics of a tree with mimic joints, and their gradients.

Spatial vectors are expressed in the base's frame. Inverse dynamics and its adjoint both take
O(bodies) operations. A joint's usage is the fraction of its torque limit that it needs:

    usage = (|rigid + rotor a + viscous v + bias| + load_friction |rigid| + reserve) / max_torque

Dry friction always counts against the motor, so that a path on which the arm can stand can also
be travelled slowly.
"""

import math

from armtrim_motion.kernels.simd import (
    Frame,
    Lanes,
    Spatial,
    Vector,
    absolute,
    any_of,
    broadcast,
    dot,
    get,
    inlined,
    inner,
    join,
    maximum,
    put,
    rounded,
    split,
    where,
)
from armtrim_motion.kernels.tables import Row, Table


@inlined
def sine_and_cosine(angle: Lanes) -> tuple[Lanes, Lanes]:
    """Return the sine and cosine to within 1e-13.

    It sums the Taylor series at an eighth of the angle, and then doubles the angle three times.
    """
    x = (angle - rounded(angle * (0.5 / math.pi)) * (2 * math.pi)) * 0.125
    y = x * x
    sine = x * (
        1.0 - y * (1 / 6 - y * (1 / 120 - y * (1 / 5040 - y * (1 / 362880 - y * (1 / 39916800)))))
    )
    cosine = 1.0 - y * (0.5 - y * (1 / 24 - y * (1 / 720 - y * (1 / 40320 - y * (1 / 3628800)))))
    for _ in range(3):
        doubled_sine = 2.0 * sine * cosine
        cosine = 1.0 - 2.0 * sine * sine
        sine = doubled_sine
    return sine, cosine


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    """Return the cross product of two vectors."""
    ax, ay, az = split(a)
    bx, by, bz = split(b)
    return join((ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx))


@inlined
def rotate(frame: Frame, vector: Vector) -> Vector:
    """Return R v, where R is the frame's rotation."""
    x, y, z = split(vector)
    axes = split(frame)
    return axes[0] * x + axes[1] * y + axes[2] * z


@inlined
def rotate_inverse(frame: Frame, vector: Vector) -> Vector:
    """Return R^T v, where R is the frame's rotation."""
    axes = split(frame)
    return join((dot(axes[0], vector), dot(axes[1], vector), dot(axes[2], vector)))


@inlined
def origin_of(frame: Frame) -> Vector:
    """Return the frame's translation."""
    return split(frame)[3]


@inlined
def transform_point(frame: Frame, point: Vector) -> Vector:
    """Transform a point from the frame's coordinates to its parent's."""
    return origin_of(frame) + rotate(frame, point)


@inlined
def compose(outer: Frame, local: Frame) -> Frame:
    """Return the product of two transforms."""
    x, y, z, origin = split(local)
    return join(
        (rotate(outer, x), rotate(outer, y), rotate(outer, z), transform_point(outer, origin))
    )


@inlined
def cross_motion(twist: Spatial, motion: Spatial) -> Spatial:
    """Return the spatial cross product of two motion vectors."""
    omega, velocity = split(twist)
    angular, linear = split(motion)
    return join((cross(omega, angular), cross(omega, linear) + cross(velocity, angular)))


@inlined
def cross_force(twist: Spatial, wrench: Spatial) -> Spatial:
    """Return the spatial cross product of a motion vector and a force vector."""
    omega, velocity = split(twist)
    moment, force = split(wrench)
    return join((cross(omega, moment) + cross(velocity, force), cross(omega, force)))


@inner
def forward_kinematics(bodies: Table, joints: Table) -> None:
    """Compute forward kinematics: each body's `frame` and `screw`, from each joint's `q`."""
    for index in range(1, len(bodies)):
        body = bodies[index]
        position = get(joints[body.driver].q) * body.ratio + body.offset
        x, y, z, origin = split(compose(get(bodies[body.parent].frame), get(body.placement)))
        if body.prismatic:
            put(body.frame, join((x, y, z, origin + z * position)))
            put(body.screw, join((0.0, 0.0, 0.0, z)))
        else:
            sine, cosine = sine_and_cosine(position)
            put(body.frame, join((x * cosine + y * sine, y * cosine - x * sine, z, origin)))
            put(body.screw, join((z, cross(origin, z))))


@inner
def apply_jacobian_transpose(bodies: Table, joints: Table) -> None:
    """Add J^T times each body's `push` to the joints' `grad_q`, and clear those wrenches."""
    for index in range(len(bodies) - 1, 0, -1):
        body = bodies[index]
        joint = joints[body.driver]
        parent = bodies[body.parent]
        wrench = get(body.push)
        put(joint.grad_q, get(joint.grad_q) + dot(get(body.screw), wrench) * body.ratio)
        put(parent.push, get(parent.push) + wrench)
        put(body.push, 0.0)
    put(bodies[0].push, 0.0)


@inner
def _apply_inertia(body: Row, motion: Spatial) -> Spatial:
    """Return the body's spatial inertia times a motion vector."""
    frame = get(body.frame)
    origin = origin_of(frame)
    first_moment = rotate(frame, get(body.first_moment))
    omega, velocity = split(motion)
    velocity += cross(omega, origin)
    linear = velocity * body.mass + cross(omega, first_moment)
    spin = rotate(frame, rotate(get(body.inertia), rotate_inverse(frame, omega)))
    return join((spin + cross(first_moment, velocity) + cross(origin, linear), linear))


@inlined
def _motor_torque(joint: Row) -> Lanes:
    """Return the motor's torque without dry friction."""
    with_rotor = get(joint.rigid_torque) + get(joint.a) * joint.rotor
    return with_rotor + get(joint.v) * joint.viscous + joint.bias


@inner
def inverse_dynamics(bodies: Table, joints: Table) -> Lanes:
    """Compute each joint's `rigid_torque` and `usage`, and return the largest usage.

    This is the recursive Newton-Euler algorithm. It needs the bodies' frames, and each joint's `v`
    and `a`.
    """
    put(bodies[0].acceleration, join((0.0, 0.0, 0.0, get(bodies[0].gravity) * -1.0)))
    for index in range(len(joints)):
        put(joints[index].rigid_torque, 0.0)

    for index in range(1, len(bodies)):
        body = bodies[index]
        joint = joints[body.driver]
        parent = bodies[body.parent]
        screw = get(body.screw) * body.ratio
        relative_velocity = screw * get(joint.v)
        velocity = get(parent.velocity) + relative_velocity
        acceleration = get(parent.acceleration) + screw * get(joint.a)
        acceleration += cross_motion(velocity, relative_velocity)
        put(body.velocity, velocity)
        put(body.acceleration, acceleration)
        gyroscopic = cross_force(velocity, _apply_inertia(body, velocity))
        put(body.force, _apply_inertia(body, acceleration) + gyroscopic)

    for index in range(len(bodies) - 1, 0, -1):
        body = bodies[index]
        joint = joints[body.driver]
        parent = bodies[body.parent]
        force = get(body.force)
        put(joint.rigid_torque, get(joint.rigid_torque) + dot(get(body.screw), force) * body.ratio)
        if body.parent:
            put(parent.force, get(parent.force) + force)

    largest = broadcast(0.0)
    for index in range(len(joints)):
        joint = joints[index]
        friction = absolute(get(joint.rigid_torque)) * joint.load_friction + joint.reserve
        usage = (absolute(_motor_torque(joint)) + friction) * (1.0 / joint.max_torque)
        put(joint.usage, usage)
        largest = maximum(largest, usage)
    return largest


@inner
def _inverse_dynamics_adjoint(bodies: Table, joints: Table) -> None:
    """Add the gradient of sum(grad_rigid_torque * rigid_torque) to `grad_q`, `grad_v`, `grad_a`.

    That sum is the power of the bodies' forces along a virtual motion, whose joint rates are
    `grad_rigid_torque`.
    """
    for index in range(1, len(bodies)):
        body = bodies[index]
        rate = get(joints[body.driver].grad_rigid_torque) * body.ratio
        virtual = get(bodies[body.parent].virtual_velocity)
        velocity = get(body.velocity)
        virtual += get(body.screw) * rate
        put(body.virtual_velocity, virtual)
        put(body.grad_acceleration, _apply_inertia(body, virtual))
        gyroscopic = cross_force(virtual, _apply_inertia(body, velocity))
        put(body.grad_velocity, _apply_inertia(body, cross_motion(virtual, velocity)) - gyroscopic)

    for index in range(len(bodies) - 1, 0, -1):
        body = bodies[index]
        joint = joints[body.driver]
        parent = bodies[body.parent]
        screw = get(body.screw) * body.ratio
        grad_acceleration = get(body.grad_acceleration)
        grad_velocity = get(body.grad_velocity)
        grad_velocity += cross_force(screw * get(joint.v), grad_acceleration)
        screw_rate = cross_motion(get(parent.velocity), screw)
        grad_q = dot(grad_velocity, screw_rate)
        grad_q += dot(grad_acceleration, cross_motion(get(parent.acceleration), screw))
        grad_q += dot(get(body.force), cross_motion(get(parent.virtual_velocity), screw))
        put(joint.grad_q, get(joint.grad_q) + grad_q)
        grad_v = get(joint.grad_v) + dot(screw, grad_velocity) + dot(grad_acceleration, screw_rate)
        put(joint.grad_v, grad_v)
        put(joint.grad_a, get(joint.grad_a) + dot(screw, grad_acceleration))
        if body.parent:
            put(parent.grad_velocity, get(parent.grad_velocity) + grad_velocity)
            put(parent.grad_acceleration, get(parent.grad_acceleration) + grad_acceleration)


@inner
def torque_cost(bodies: Table, joints: Table, allowed: float) -> Lanes:
    """Return sum(max(usage - allowed, 0)^2), and add its gradient to the joints' gradients."""
    cost = broadcast(0.0)
    if not any_of(inverse_dynamics(bodies, joints) > allowed):
        return cost
    for index in range(len(joints)):
        joint = joints[index]
        excess = maximum(get(joint.usage) - allowed, 0.0)
        cost += excess * excess
        slope = excess * (2.0 / joint.max_torque)
        grad_motor = where(_motor_torque(joint) < 0.0, slope * -1.0, slope)
        grad_load = where(get(joint.rigid_torque) < 0.0, slope * -1.0, slope)
        put(joint.grad_rigid_torque, grad_motor + grad_load * joint.load_friction)
        put(joint.grad_v, get(joint.grad_v) + grad_motor * joint.viscous)
        put(joint.grad_a, get(joint.grad_a) + grad_motor * joint.rotor)
    _inverse_dynamics_adjoint(bodies, joints)
    return cost
