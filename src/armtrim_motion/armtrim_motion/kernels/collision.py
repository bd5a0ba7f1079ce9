"""How near the arm's spheres come to the scene and to each other, and what that costs.

cost = sum of max(margin - distance, 0)^2. A link's bounding sphere is tried before its own spheres.
"""

from armtrim.arrays import Array
from armtrim_motion.kernels.dynamics import cross, load, moved, place, pull_back, turned_back
from armtrim_motion.kernels.simd import (
    Lanes,
    Vector,
    absolute,
    any_of,
    dot,
    every,
    gather,
    get,
    inlined,
    inner,
    join,
    kernel,
    lane,
    maximum,
    minimum,
    put,
    rounded,
    split,
    sqrt,
    where,
)
from armtrim_motion.kernels.tables import (
    BOUNDS,
    CYLINDER,
    FIELD,
    LANES,
    TRIANGLE,
    Row,
    Table,
    Tables,
)

# MERGED: The distance from a point to one obstacle. A new kind needs a branch in `gap` and no more.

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


# What a caller wants: the least distance; only whether any lane is inside the margin; or the cost,
# with its gradient as each body's `push`.
MEASURE, DETECT, PUSH = range(3)


@inlined
def _apply(body: Row, point: Vector, force: Vector) -> None:
    put(body.push, get(body.push) + join((cross(point, force), force)))


@inlined
def _shorter(between: Vector, reach: float) -> bool:
    return any_of(dot(between, between) < reach * reach)


@inlined
def place_spheres(t: Tables, link: Row) -> Vector:
    """After `place`: the centres of a link's spheres. Returns that of their bound."""
    frame = get(t.bodies[link.body].frame)
    middle = moved(frame, get(link.offset))
    put(link.centre, middle)
    for index in range(link.first, link.stop):
        put(t.spheres[index].centre, moved(frame, get(t.spheres[index].offset)))
    return middle


@inlined
def bounds_meet(link: Row, other: Row, margin: float) -> bool:
    return _shorter(get(link.centre) - get(other.centre), link.radius + other.radius + margin)


@inlined
def between_links(
    t: Tables, link: Row, other: Row, margin: float, wanted: int, nearest: Lanes, cost: Lanes
) -> tuple[Lanes, Lanes]:
    """`nearest` and `cost`, with two links' spheres counted in."""
    spheres = t.spheres
    for index in range(link.first, link.stop):
        centre, radius = get(spheres[index].centre), spheres[index].radius
        if not _shorter(centre - get(other.centre), radius + other.radius + margin):
            continue
        for second in range(other.first, other.stop):
            between, radii = centre - get(spheres[second].centre), radius + spheres[second].radius
            if not _shorter(between, radii + margin):
                continue
            length = sqrt(dot(between, between) + 1e-30)
            distance = length - radii
            depth = maximum(margin - distance, 0.0)
            nearest, cost = minimum(nearest, distance), cost + depth * depth
            if wanted == DETECT:
                return nearest, cost
            if wanted == PUSH:
                force = between * (depth * 2.0 / length)
                _apply(t.bodies[other.body], centre, force)
                _apply(t.bodies[link.body], centre, force * -1.0)
    return nearest, cost


@inner
def proximity(t: Tables, margin: float, own_margin: float, wanted: int) -> tuple[Lanes, Lanes]:
    """After `place`: the least distance, up to `margin`, and the cost.

    `own_margin` holds between the arm's own links. To DETECT, only a cost above zero has meaning.
    """
    bodies, spheres, links, obstacles = t.bodies, t.spheres, t.links, t.obstacles
    nearest, cost = every(margin), every(0.0)
    for number in range(len(links) - 1, -1, -1):  # the far end hits most
        link = links[number]
        middle, row = place_spheres(t, link), 0
        while row < len(obstacles):
            obstacle = obstacles[row]
            near = any_of(gap(obstacle, t.cells, middle) < link.radius + margin + obstacle.slack)
            row = row + 1 if near else obstacle.after
            if not near or obstacle.kind == BOUNDS or t.exempt[number, obstacle.owner]:
                continue
            for index in range(link.first, link.stop):
                centre, radius = get(spheres[index].centre), spheres[index].radius
                distance = gap(obstacle, t.cells, centre) - radius
                if not any_of(distance < margin):
                    continue
                depth = maximum(margin - distance, 0.0)
                nearest, cost = minimum(nearest, distance), cost + depth * depth
                if wanted == DETECT:
                    link.touching = obstacle.owner
                    return nearest, cost
                if wanted == PUSH:
                    force = way_out(obstacle, t.cells, centre, distance + radius) * (depth * -2.0)
                    _apply(bodies[link.body], centre, force)
    for pair in range(len(t.pairs)):
        link, other = links[t.pairs[pair, 0]], links[t.pairs[pair, 1]]
        if bounds_meet(link, other, own_margin):
            nearest, cost = between_links(t, link, other, own_margin, wanted, nearest, cost)
            if wanted == DETECT and any_of(cost > 0.0):
                link.touching = ~t.pairs[pair, 1]
                break
    return nearest, cost


# MERGED: Kinematics, distances, collision costs and torques for a batch of states.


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
