"""The least-squares problem of a body: points to put at goals, and links to keep apart."""

from armtrim.arrays import Array
from armtrim_motion.kernels.collision import (
    MEASURE,
    PUSH,
    between_links,
    bounds_meet,
    place_spheres,
)
from armtrim_motion.kernels.dynamics import cross, moved, place
from armtrim_motion.kernels.simd import (
    Lanes,
    Spatial,
    any_of,
    dot,
    every,
    get,
    inner,
    join,
    kernel,
    lane,
    put,
    sqrt,
)
from armtrim_motion.kernels.tables import LANES, Table, Tables, declare_row

POINT = declare_row("body", {"offset": 3}, {"goal": 3, "weight": 1})
ENTRY = declare_row("column", {}, {"value": 1})  # of one row of the Jacobian
_WORLD = 0


@inner
def _add_residual(
    bodies: Table,
    columns: Table,
    first: int,
    second: int,
    wrench: Spatial,
    residual: Lanes,
    entries: Table,
    system: Table,
) -> None:
    """A residual that changes by `wrench` with the motion of one body relative to another.

    Only the joints between the two have a part in it, so the work does not grow with the robot.
    """
    entries[0].column, count = len(system) - 1, 1
    put(entries[0].value, residual)
    while first != second:
        body = bodies[max(first, second)]
        if first > second:
            first, ratio = body.parent, body.ratio
        else:
            second, ratio = body.parent, -body.ratio
        if columns[body.driver] >= 0:
            entries[count].column = columns[body.driver]
            put(entries[count].value, dot(get(body.screw), wrench) * ratio)
            count += 1
    for i in range(count):
        row, value = entries[i].column, get(entries[i].value)
        for j in range(count):
            cell = system[row, entries[j].column]
            put(cell.value, get(cell.value) + value * get(entries[j].value))


@kernel
def linearise(
    t: Tables,
    poses: Array,  # (T, n)
    margins: Array,  # (P,): how far apart each of t.pairs should be
    gaps: Array,  # (T, P), out: how far apart they are, up to the margin
    stiffness: float,  # the weight of a depth within the margin
    points: Table,
    goals: Array,  # (T, K, 4): each point's goal, and its weight
    columns: Table,  # (n,): each joint's place among the m that may move, or -1
    entries: Table,  # one more than there are bodies
    system: Table,  # (m + 1, m + 1) cells, or none to find only gaps
    systems: Array,  # (T, m + 1, m + 1), out: [J r]^T [J r]
) -> None:
    bodies, size = t.bodies, len(system)
    # For a literal argument, numba would compile what it is passed to once more.
    wanted, world = int(PUSH) if size else int(MEASURE), int(_WORLD)
    for first in range(0, len(poses), LANES):
        used = min(LANES, len(poses) - first)
        for k in range(LANES):
            row = first + min(k, used - 1)
            for j in range(len(t.joints)):
                t.joints[j].q[0, k] = poses[row, j]
            for p in range(len(points)):
                points[p].weight[0, k] = goals[row, p, 3]
                for axis in range(3):
                    points[p].goal[axis, k] = goals[row, p, axis]
        place(bodies, t.joints)
        for i in range(size):
            for j in range(size):
                put(system[i, j].value, 0.0)
        for p in range(len(points)):
            point = points[p]
            at = moved(get(bodies[point.body].frame), get(point.offset))
            for axis in range(3):
                along = join((1.0 * (axis == 0), 1.0 * (axis == 1), 1.0 * (axis == 2)))
                force = along * get(point.weight)
                wrench, miss = join((cross(at, force), force)), dot(at - get(point.goal), force)
                _add_residual(bodies, columns, point.body, world, wrench, miss, entries, system)
        for number in range(len(t.links) if len(t.pairs) else 0):
            place_spheres(t, t.links[number])
        for pair in range(len(t.pairs)):
            link, other = t.links[t.pairs[pair, 0]], t.links[t.pairs[pair, 1]]
            gap, cost = every(margins[pair]), every(0.0)
            if bounds_meet(link, other, margins[pair]):
                gap, cost = between_links(t, link, other, margins[pair], wanted, gap, cost)
            for k in range(used):
                gaps[first + k, pair] = lane(gap, k)
            if wanted == PUSH and any_of(cost > 0.0):
                depth = sqrt(cost + 1e-30)
                wrench, miss = (
                    get(bodies[link.body].push) * (stiffness / 2 / depth),
                    depth * stiffness,
                )
                put(bodies[link.body].push, 0.0)
                put(bodies[other.body].push, 0.0)
                _add_residual(bodies, columns, link.body, other.body, wrench, miss, entries, system)
        for i in range(size):
            for j in range(size):
                for k in range(used):
                    systems[first + k, i, j] = lane(get(system[i, j].value), k)
