"""The distance from a point to one obstacle. A new kind needs a branch in `gap` and no more."""

from armtrim_motion._kernels.algebra import cross, turned_back
from armtrim_motion._kernels.compiling import inlined, inner
from armtrim_motion._kernels.lanes import (
    Lanes,
    Vector,
    absolute,
    dot,
    get,
    join,
    maximum,
    minimum,
    split,
    sqrt,
    where,
)
from armtrim_motion._kernels.tables import CYLINDER, TRIANGLE, Row

_NUDGE_M = 1e-7


@inner
def _to_triangle(obstacle: Row, point: Vector) -> Lanes:
    a, b, c, normal = split(get(obstacle.pose))
    height = dot(point - a, normal)
    above, to_edge = dot(normal, normal) > 0.5, height * height + 1e30
    for _ in range(3):
        edge, arm = b - a, point - a
        along = minimum(maximum(dot(arm, edge) / (dot(edge, edge) + 1e-30), 0.0), 1.0)
        away = arm - edge * along
        to_edge = minimum(to_edge, dot(away, away))
        above *= dot(cross(edge, arm), normal) > 0.0
        a, b, c = b, c, a
    return where(above, absolute(height), sqrt(to_edge))


@inlined
def gap(obstacle: Row, point: Vector) -> Lanes:
    """Negative inside a solid."""
    if obstacle.kind == TRIANGLE:
        return _to_triangle(obstacle, point) - obstacle.padding
    pose = get(obstacle.pose)
    local = turned_back(pose, point - split(pose)[3])
    if obstacle.kind == CYLINDER:
        x, y, z = split(local)
        local = join((sqrt(x * x + y * y), 0.0, z))
    beyond = absolute(local) - get(obstacle.half)
    x, y, z = split(beyond)
    outside, inside = maximum(beyond, 0.0), minimum(maximum(maximum(x, y), z), 0.0)
    return sqrt(dot(outside, outside)) + inside - obstacle.padding


@inner
def way_out(obstacle: Row, point: Vector, distance: Lanes) -> Vector:
    """The gradient of `gap`, which is `distance` there. Contacts are few, so differences do."""
    slope = point * 0.0
    for axis in range(3):
        unit = join((axis == 0, axis == 1, axis == 2))
        slope += unit * (gap(obstacle, point + unit * _NUDGE_M) - distance)
    return slope * (1 / _NUDGE_M)
