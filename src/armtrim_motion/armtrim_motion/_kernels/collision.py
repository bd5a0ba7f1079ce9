"""How near the arm's spheres come to the scene and to each other, and what that costs.

cost = sum of max(margin - distance, 0)^2. A link's bounding sphere is tried before its own spheres.
"""

from armtrim_motion._kernels.algebra import cross, moved
from armtrim_motion._kernels.compiling import inlined, inner
from armtrim_motion._kernels.lanes import (
    Lanes,
    Vector,
    any_of,
    dot,
    every,
    get,
    join,
    maximum,
    minimum,
    put,
    sqrt,
)
from armtrim_motion._kernels.obstacles import gap, way_out
from armtrim_motion._kernels.tables import BOUNDS, Row, Tables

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
