"""Vectors, frames and spatial vectors, on lanes."""

import math

from armtrim_motion.kernels.simd import (
    Frame,
    Lanes,
    Spatial,
    Vector,
    absolute,
    any_of,
    dot,
    every,
    get,
    inlined,
    inner,
    join,
    lane,
    maximum,
    put,
    rounded,
    split,
    where,
)
from armtrim_motion.kernels.tables import Row, Table


@inlined
def total(x: Lanes) -> float:
    return (lane(x, 0) + lane(x, 1)) + (lane(x, 2) + lane(x, 3))


@inlined
def sine_and_cosine(angle: Lanes) -> tuple[Lanes, Lanes]:
    """Good to 1e-13: the series at an eighth of the angle, doubled three times."""
    x = (angle - rounded(angle * (0.5 / math.pi)) * (2 * math.pi)) * 0.125
    y = x * x
    s = x * (
        1.0 - y * (1 / 6 - y * (1 / 120 - y * (1 / 5040 - y * (1 / 362880 - y * (1 / 39916800)))))
    )
    c = 1.0 - y * (0.5 - y * (1 / 24 - y * (1 / 720 - y * (1 / 40320 - y * (1 / 3628800)))))
    for _ in range(3):
        s, c = 2.0 * s * c, 1.0 - 2.0 * s * s
    return s, c


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    ax, ay, az = split(a)
    bx, by, bz = split(b)
    return join((ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx))


@inlined
def turned(frame: Frame, v: Vector) -> Vector:
    x, y, z = split(v)
    axes = split(frame)
    return axes[0] * x + axes[1] * y + axes[2] * z


@inlined
def turned_back(frame: Frame, v: Vector) -> Vector:
    axes = split(frame)
    return join((dot(axes[0], v), dot(axes[1], v), dot(axes[2], v)))


@inlined
def moved(frame: Frame, point: Vector) -> Vector:
    return split(frame)[3] + turned(frame, point)


@inlined
def composed(outer: Frame, local: Frame) -> Frame:
    x, y, z, origin = split(local)
    return join((turned(outer, x), turned(outer, y), turned(outer, z), moved(outer, origin)))


@inlined
def cross_motion(a: Spatial, b: Spatial) -> Spatial:
    turn, slide = split(a)
    angular, linear = split(b)
    return join((cross(turn, angular), cross(turn, linear) + cross(slide, angular)))


@inlined
def cross_force(a: Spatial, wrench: Spatial) -> Spatial:
    turn, slide = split(a)
    moment, force = split(wrench)
    return join((cross(turn, moment) + cross(slide, force), cross(turn, force)))


# MERGED: Forward kinematics of a tree with mimic joints, and its transpose.


@inner
def place(bodies: Table, joints: Table) -> None:
    """From each joint's `q`: each body's `frame`, and the `screw` along which it moves."""
    for index in range(1, len(bodies)):
        body = bodies[index]
        position = get(joints[body.driver].q) * body.ratio + body.offset
        x, y, z, origin = split(composed(get(bodies[body.parent].frame), get(body.placement)))
        if body.prismatic:
            put(body.frame, join((x, y, z, origin + z * position)))
            put(body.screw, join((0.0, 0.0, 0.0, z)))
        else:
            s, c = sine_and_cosine(position)
            put(body.frame, join((x * c + y * s, y * c - x * s, z, origin)))
            put(body.screw, join((z, cross(origin, z))))


@inner
def pull_back(bodies: Table, joints: Table) -> None:
    """Adds to `by_q` the gradient that each body's `push` stands for, and clears the pushes."""
    for index in range(len(bodies) - 1, 0, -1):
        body = bodies[index]
        joint, parent, push = joints[body.driver], bodies[body.parent], get(body.push)
        put(joint.by_q, get(joint.by_q) + dot(get(body.screw), push) * body.ratio)
        put(parent.push, get(parent.push) + push)
        put(body.push, 0.0)
    put(bodies[0].push, 0.0)


# MERGED: Inverse dynamics and its adjoint, both in O(bodies), with spatial vectors in the base's frame.
#
# usage = (|rigid + rotor a + viscous v + bias| + load_friction |rigid| + reserve) / max_torque
#
# Dry friction always counts against the motor, so that a path on which the arm can stand can also be
# travelled slowly.


@inner
def _momentum(body: Row, motion: Spatial) -> Spatial:
    """The body's spatial inertia times a motion."""
    frame = get(body.frame)
    origin, moment = split(frame)[3], turned(frame, get(body.moment))
    turn, slide = split(motion)
    slide += cross(turn, origin)
    linear = slide * body.mass + cross(turn, moment)
    spin = turned(frame, turned(get(body.inertia), turned_back(frame, turn)))
    return join((spin + cross(moment, slide) + cross(origin, linear), linear))


@inlined
def _motor(joint: Row) -> Lanes:
    return get(joint.rigid) + get(joint.a) * joint.rotor + get(joint.v) * joint.viscous + joint.bias


@inner
def load(bodies: Table, joints: Table) -> Lanes:
    """After `place`, from each joint's `v` and `a`: its `rigid` and `usage`. Returns the most."""
    put(bodies[0].acceleration, join((0.0, 0.0, 0.0, get(bodies[0].gravity) * -1.0)))
    for index in range(len(joints)):
        put(joints[index].rigid, 0.0)
    for index in range(1, len(bodies)):
        body = bodies[index]
        joint, parent = joints[body.driver], bodies[body.parent]
        screw = get(body.screw) * body.ratio
        own = screw * get(joint.v)
        velocity = get(parent.velocity) + own
        acceleration = get(parent.acceleration) + screw * get(joint.a) + cross_motion(velocity, own)
        put(body.velocity, velocity)
        put(body.acceleration, acceleration)
        gyroscopic = cross_force(velocity, _momentum(body, velocity))
        put(body.force, _momentum(body, acceleration) + gyroscopic)
    for index in range(len(bodies) - 1, 0, -1):
        body = bodies[index]
        joint, parent, force = joints[body.driver], bodies[body.parent], get(body.force)
        put(joint.rigid, get(joint.rigid) + dot(get(body.screw), force) * body.ratio)
        if body.parent:
            put(parent.force, get(parent.force) + force)
    most = every(0.0)
    for index in range(len(joints)):
        joint = joints[index]
        friction = absolute(get(joint.rigid)) * joint.load_friction + joint.reserve
        usage = (absolute(_motor(joint)) + friction) * (1.0 / joint.max_torque)
        put(joint.usage, usage)
        most = maximum(most, usage)
    return most


@inner
def _adjoint(bodies: Table, joints: Table) -> None:
    """Adds the gradient of sum(by_rigid * rigid) to `by_q`, `by_v` and `by_a`.

    That sum is the power of the bodies' forces on the `virtual` motion with joint rates `by_rigid`.
    """
    for index in range(1, len(bodies)):
        body = bodies[index]
        rate = get(joints[body.driver].by_rigid) * body.ratio
        virtual, velocity = get(bodies[body.parent].virtual), get(body.velocity)
        virtual += get(body.screw) * rate
        put(body.virtual, virtual)
        put(body.by_acceleration, _momentum(body, virtual))
        gyroscopic = cross_force(virtual, _momentum(body, velocity))
        put(body.by_velocity, _momentum(body, cross_motion(virtual, velocity)) - gyroscopic)
    for index in range(len(bodies) - 1, 0, -1):
        body = bodies[index]
        joint, parent = joints[body.driver], bodies[body.parent]
        screw, by_acceleration = get(body.screw) * body.ratio, get(body.by_acceleration)
        by_velocity = get(body.by_velocity) + cross_force(screw * get(joint.v), by_acceleration)
        swing = cross_motion(get(parent.velocity), screw)
        by_q = dot(by_velocity, swing)
        by_q += dot(by_acceleration, cross_motion(get(parent.acceleration), screw))
        by_q += dot(get(body.force), cross_motion(get(parent.virtual), screw))
        put(joint.by_q, get(joint.by_q) + by_q)
        put(joint.by_v, get(joint.by_v) + dot(screw, by_velocity) + dot(by_acceleration, swing))
        put(joint.by_a, get(joint.by_a) + dot(screw, by_acceleration))
        if body.parent:
            put(parent.by_velocity, get(parent.by_velocity) + by_velocity)
            put(parent.by_acceleration, get(parent.by_acceleration) + by_acceleration)


@inner
def overload(bodies: Table, joints: Table, allowed: float) -> Lanes:
    """The sum of max(usage - allowed, 0)^2. Adds its gradient to `by_q`, `by_v` and `by_a`."""
    cost = every(0.0)
    if not any_of(load(bodies, joints) > allowed):
        return cost
    for index in range(len(joints)):
        joint = joints[index]
        excess = maximum(get(joint.usage) - allowed, 0.0)
        cost += excess * excess
        slope = excess * (2.0 / joint.max_torque)
        by_motor = where(_motor(joint) < 0.0, slope * -1.0, slope)
        by_friction = where(get(joint.rigid) < 0.0, slope * -1.0, slope) * joint.load_friction
        put(joint.by_rigid, by_motor + by_friction)
        put(joint.by_v, get(joint.by_v) + by_motor * joint.viscous)
        put(joint.by_a, get(joint.by_a) + by_motor * joint.rotor)
    _adjoint(bodies, joints)
    return cost
