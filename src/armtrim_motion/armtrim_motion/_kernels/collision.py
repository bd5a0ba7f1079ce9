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


@inner
def proximity(t: Tables, margin: float, own_margin: float, wanted: int) -> tuple[Lanes, Lanes]:
    """After `place`: the least distance, up to `margin`, and the cost.

    `own_margin` holds between the arm's own links. To DETECT, only a cost above zero has meaning.
    """
    bodies, spheres, links, obstacles = t.bodies, t.spheres, t.links, t.obstacles
    nearest, cost = every(margin), every(0.0)
    for number in range(len(links) - 1, -1, -1):  # the far end hits most
        link = links[number]
        frame = get(bodies[link.body].frame)
        middle = moved(frame, get(link.offset))
        put(link.centre, middle)
        for index in range(link.first, link.stop):
            put(spheres[index].centre, moved(frame, get(spheres[index].offset)))
        row = 0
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
        if not _shorter(
            get(link.centre) - get(other.centre), link.radius + other.radius + own_margin
        ):
            continue
        for index in range(link.first, link.stop):
            centre, radius = get(spheres[index].centre), spheres[index].radius
            if not _shorter(centre - get(other.centre), radius + other.radius + own_margin):
                continue
            for second in range(other.first, other.stop):
                between, radii = (
                    centre - get(spheres[second].centre),
                    radius + spheres[second].radius,
                )
                if not _shorter(between, radii + own_margin):
                    continue
                length = sqrt(dot(between, between) + 1e-30)
                distance = length - radii
                depth = maximum(own_margin - distance, 0.0)
                nearest, cost = minimum(nearest, distance), cost + depth * depth
                if wanted == DETECT:
                    link.touching = ~t.pairs[pair, 1]
                    return nearest, cost
                if wanted == PUSH:
                    force = between * (depth * 2.0 / length)
                    _apply(bodies[other.body], centre, force)
                    _apply(bodies[link.body], centre, force * -1.0)
    return nearest, cost
