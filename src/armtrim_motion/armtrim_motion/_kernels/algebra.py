"""Vectors, frames and spatial vectors, on lanes."""

import math

from armtrim_motion._kernels.compiling import inlined
from armtrim_motion._kernels.lanes import (
    Frame,
    Lanes,
    Spatial,
    Vector,
    dot,
    join,
    lane,
    rounded,
    split,
)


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
