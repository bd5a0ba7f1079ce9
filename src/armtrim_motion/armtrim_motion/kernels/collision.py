"""The distances from the arm's spheres to the scene and to each other, and the collision cost.

    cost = sum of max(margin - distance, 0)^2

A link's bounding sphere is tested before its own spheres. The `query` argument says how much the
caller needs:

- MEASURE: the least distance, and the cost.
- DETECT: only whether any lane is inside the margin. It stops at the first contact.
- GRADIENT: also the cost's gradient, which is added to each body's `push`.
- ITEMISE: each item's least distance, which lowers its `gap`. The allowances do not count.
- SWEEP: like MEASURE, but the distance between two links is multiplied by their `slowness`.
"""

import math

from armtrim_motion.kernels.dynamics import cross, transform_point
from armtrim_motion.kernels.obstacles import distance_gradient, may_be_within, signed_distance
from armtrim_motion.kernels.simd import (
    Lanes,
    Vector,
    any_of,
    broadcast,
    dot,
    get,
    inlined,
    inner,
    join,
    maximum,
    minimum,
    put,
    sqrt,
)
from armtrim_motion.kernels.tables import BOUNDS, TRIANGLE, Row, Tables

MEASURE, DETECT, GRADIENT, ITEMISE, SWEEP = range(5)


@inlined
def _add_force(body: Row, point: Vector, force: Vector) -> None:
    put(body.push, get(body.push) + join((cross(point, force), force)))


@inlined
def _any_shorter(vector: Vector, length: float) -> bool:
    return any_of(dot(vector, vector) < length * length)


@inlined
def place_spheres(tables: Tables, link: Row) -> Vector:
    """Compute a link's sphere centres from its body's frame, and return its bounding centre."""
    frame = get(tables.bodies[link.body].frame)
    bounding_centre = transform_point(frame, get(link.offset))
    put(link.centre, bounding_centre)
    for index in range(link.first, link.stop):
        sphere = tables.spheres[index]
        put(sphere.centre, transform_point(frame, get(sphere.offset)))
    return bounding_centre


@inlined
def bounds_overlap(link: Row, other: Row, margin: float) -> bool:
    """Return whether two links' bounding spheres are within the margin in any lane."""
    return _any_shorter(get(link.centre) - get(other.centre), link.radius + other.radius + margin)


@inlined
def check_link_pair(
    tables: Tables, link: Row, other: Row, margin: float, query: int, nearest: Lanes, cost: Lanes
) -> tuple[Lanes, Lanes]:
    """Return the least distance and the cost so far, updated with two links' spheres."""
    spheres = tables.spheres
    for index in range(link.first, link.stop):
        centre = get(spheres[index].centre)
        radius = spheres[index].radius
        if not _any_shorter(centre - get(other.centre), radius + other.radius + margin):
            continue
        for other_index in range(other.first, other.stop):
            separation = centre - get(spheres[other_index].centre)
            radii = radius + spheres[other_index].radius
            if not _any_shorter(separation, radii + margin):
                continue
            length = sqrt(dot(separation, separation) + 1e-30)
            distance = length - radii
            depth = maximum(margin - distance, 0.0)
            nearest = minimum(nearest, distance)
            cost += depth * depth
            if query == DETECT:
                return nearest, cost
            if query == GRADIENT:
                force = separation * (depth * 2.0 / length)
                _add_force(tables.bodies[other.body], centre, force)
                _add_force(tables.bodies[link.body], centre, force * -1.0)
    return nearest, cost


@inner
def check_collisions(
    tables: Tables, margin: float, self_margin: float, query: int
) -> tuple[Lanes, Lanes]:
    """Return the least distance, up to `margin`, and the cost. It needs the bodies' frames.

    `margin` applies to the scene, and `self_margin` between the arm's own links. For DETECT, the
    only meaningful results are whether the cost is above zero, and the link's `touching`.
    """
    spheres = tables.spheres
    links = tables.links
    obstacles = tables.obstacles
    nearest = broadcast(margin)
    cost = broadcast(0.0)

    # The links at the far end collide most often, so they go first.
    for link_index in range(len(links) - 1, -1, -1):
        link = links[link_index]
        bounding_centre = place_spheres(tables, link)
        row = 0
        while row < len(obstacles):
            obstacle = obstacles[row]
            reach = link.radius + margin + obstacle.slack
            if not may_be_within(obstacle, tables.cells, bounding_centre, reach):
                row = obstacle.subtree_end
                continue
            row += 1
            if obstacle.kind == BOUNDS or tables.exempt[link_index, obstacle.owner]:
                continue
            item = tables.items[link_index, len(links) + obstacle.owner]
            allowance = 0.0 if query == ITEMISE else item.allowance
            for index in range(link.first, link.stop):
                centre = get(spheres[index].centre)
                radius = spheres[index].radius - allowance
                is_solid = obstacle.kind < TRIANGLE
                if is_solid and not may_be_within(obstacle, tables.cells, centre, radius + margin):
                    continue
                distance = signed_distance(obstacle, tables.cells, centre) - radius
                if not any_of(distance < margin):
                    continue
                depth = maximum(margin - distance, 0.0)
                nearest = minimum(nearest, distance)
                cost += depth * depth
                if query == DETECT:
                    link.touching = obstacle.owner
                    return nearest, cost
                if query == ITEMISE:
                    put(item.gap, minimum(get(item.gap), distance))
                if query == GRADIENT:
                    normal = distance_gradient(obstacle, tables.cells, centre, distance + radius)
                    _add_force(tables.bodies[link.body], centre, normal * (depth * -2.0))

    for pair in range(len(tables.pairs)):
        link = links[tables.pairs[pair, 0]]
        other = links[tables.pairs[pair, 1]]
        if not bounds_overlap(link, other, self_margin):
            continue
        item = tables.items[tables.pairs[pair, 0], tables.pairs[pair, 1]]
        allowance = 0.0 if query == ITEMISE else item.allowance
        if allowance == math.inf:
            continue
        slowness = max(item.slowness, 1.0) if query == SWEEP else 1.0
        pair_margin = self_margin / slowness - allowance
        gap = broadcast(math.inf)
        gap, cost = check_link_pair(tables, link, other, pair_margin, query, gap, cost)
        nearest = minimum(nearest, (gap + allowance) * slowness)
        if query == ITEMISE:
            put(item.gap, minimum(gap, margin))
        if query == DETECT and any_of(cost > 0.0):
            link.touching = ~tables.pairs[pair, 1]
            break
    return nearest, cost
