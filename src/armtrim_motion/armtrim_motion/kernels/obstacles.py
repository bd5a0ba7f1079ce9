"""The signed distance from a point to one obstacle.

A new kind of obstacle needs a branch in `signed_distance`, and no other change to the kernels.
"""

from armtrim_motion.kernels.dynamics import cross, origin_of, rotate_inverse
from armtrim_motion.kernels.simd import (
    Lanes,
    Vector,
    absolute,
    any_of,
    broadcast,
    dot,
    gather,
    get,
    inlined,
    inner,
    join,
    maximum,
    minimum,
    rounded,
    split,
    sqrt,
    where,
)
from armtrim_motion.kernels.tables import BOUNDS, CYLINDER, FIELD, TRIANGLE, Row, Table

_DIFFERENCE_STEP_M = 1e-7


@inner
def _distance_to_triangle(obstacle: Row, point: Vector) -> Lanes:
    """Return the distance to the face if the point is above it, or else to the nearest edge."""
    a, b, c, normal = split(get(obstacle.pose))
    height = dot(point - a, normal)
    above_face = dot(normal, normal) > 0.5  # a degenerate triangle has no normal
    squared_to_edge = height * height + 1e30
    for _ in range(3):
        edge = b - a
        from_corner = point - a
        fraction = minimum(maximum(dot(from_corner, edge) / (dot(edge, edge) + 1e-30), 0.0), 1.0)
        from_edge = from_corner - edge * fraction
        squared_to_edge = minimum(squared_to_edge, dot(from_edge, from_edge))
        above_face *= dot(cross(edge, from_corner), normal) > 0.0
        a, b, c = b, c, a  # on to the next edge
    return where(above_face, absolute(height), sqrt(squared_to_edge))


@inner
def _distance_in_field(obstacle: Row, cells: Table, point: Vector) -> Lanes:
    """Interpolate a distance field trilinearly. A point beyond it gets the value at its border."""
    first_position, last_index, strides, cells_per_m = split(get(obstacle.pose))
    index = minimum(maximum((point - first_position) * cells_per_m, 0.0), last_index)
    low_index = minimum(maximum(rounded(index - 0.5), 0.0), last_index - 1.0)
    fraction = index - low_index
    distance = broadcast(0.0)
    for corner in range(8):
        step = join((corner >> 2, (corner >> 1) & 1, corner & 1))
        x, y, z = split(absolute(1.0 - step - fraction))
        distance += x * y * z * gather(cells, dot(low_index + step, strides))
    return distance


@inlined
def _beyond_sides(obstacle: Row, point: Vector) -> Vector:
    """Return how far a point is beyond each pair of sides of a box or a cylinder."""
    pose = get(obstacle.pose)
    local = point - origin_of(pose)
    if obstacle.kind != BOUNDS:  # those are never rotated
        local = rotate_inverse(pose, local)
    if obstacle.kind == CYLINDER:  # in the plane through its axis, a cylinder is a box
        x, y, z = split(local)
        local = join((sqrt(x * x + y * y), 0.0, z))
    return absolute(local) - get(obstacle.half_size)


@inlined
def may_be_within(obstacle: Row, cells: Table, point: Vector, distance: float) -> bool:
    """Return false if `signed_distance` is at least `distance` in every lane. It is quicker."""
    if obstacle.kind >= TRIANGLE:
        return any_of(signed_distance(obstacle, cells, point) < distance)
    outside = maximum(_beyond_sides(obstacle, point), 0.0)
    reach = distance + obstacle.padding
    return any_of(dot(outside, outside) < reach * reach + 1e-30)


@inlined
def signed_distance(obstacle: Row, cells: Table, point: Vector) -> Lanes:
    """Return the distance to an obstacle's padded surface, which is negative inside a solid."""
    if obstacle.kind >= TRIANGLE:  # so that boxes, the commonest kind, need only one comparison
        if obstacle.kind == FIELD:
            return _distance_in_field(obstacle, cells, point) - obstacle.padding
        return _distance_to_triangle(obstacle, point) - obstacle.padding
    beyond = _beyond_sides(obstacle, point)
    x, y, z = split(beyond)
    outside = maximum(beyond, 0.0)
    inside = minimum(maximum(maximum(x, y), z), 0.0)
    return sqrt(dot(outside, outside)) + inside - obstacle.padding


@inner
def distance_gradient(obstacle: Row, cells: Table, point: Vector, distance: Lanes) -> Vector:
    """Return the gradient of `signed_distance`, whose value at the point is `distance`.

    Contacts are few, so finite differences are fast enough.
    """
    differences = join((0.0, 0.0, 0.0))
    for axis in range(3):
        unit = join((axis == 0, axis == 1, axis == 2))
        nearby = signed_distance(obstacle, cells, point + unit * _DIFFERENCE_STEP_M)
        differences += unit * (nearby - distance)
    return differences * (1 / _DIFFERENCE_STEP_M)
