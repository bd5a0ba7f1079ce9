"""The distance from a point to one obstacle. A new kind needs a branch in `gap` and no more."""

from armtrim_motion._kernels.algebra import cross, turned_back
from armtrim_motion._kernels.compiling import inlined, inner
from armtrim_motion._kernels.lanes import (
    Lanes,
    Vector,
    absolute,
    dot,
    every,
    gather,
    get,
    join,
    maximum,
    minimum,
    rounded,
    split,
    sqrt,
    where,
)
from armtrim_motion._kernels.tables import CYLINDER, FIELD, TRIANGLE, Row, Table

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


@inner
def _in_field(obstacle: Row, cells: Table, point: Vector) -> Lanes:
    """Trilinear. A point beyond the field reads as at its border."""
    first, last, strides, per_m = split(get(obstacle.pose))
    place = minimum(maximum((point - first) * per_m, 0.0), last)
    low = minimum(maximum(rounded(place - 0.5), 0.0), last - 1.0)
    share, distance = place - low, every(0.0)
    for corner in range(8):
        step = join((corner >> 2, corner >> 1 & 1, corner & 1))
        x, y, z = split(absolute(1.0 - step - share))
        distance += x * y * z * gather(cells, dot(low + step, strides))
    return distance


@inlined
def gap(obstacle: Row, cells: Table, point: Vector) -> Lanes:
    """Negative inside a solid."""
    if obstacle.kind >= TRIANGLE:
        if obstacle.kind == FIELD:
            return _in_field(obstacle, cells, point) - obstacle.padding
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
def way_out(obstacle: Row, cells: Table, point: Vector, distance: Lanes) -> Vector:
    """The gradient of `gap`, which is `distance` there. Contacts are few, so differences do."""
    slope = point * 0.0
    for axis in range(3):
        unit = join((axis == 0, axis == 1, axis == 2))
        slope += unit * (gap(obstacle, cells, point + unit * _NUDGE_M) - distance)
    return slope * (1 / _NUDGE_M)
