"""The least-squares problem of a body: points to put at goals, and links to keep apart."""

from armtrim.arrays import Array
from armtrim_motion.kernels.collision import (
    GRADIENT,
    MEASURE,
    bounds_overlap,
    check_link_pair,
    place_spheres,
)
from armtrim_motion.kernels.dynamics import cross, forward_kinematics, transform_point
from armtrim_motion.kernels.simd import (
    Lanes,
    Spatial,
    any_of,
    broadcast,
    dot,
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
ENTRY = declare_row("column", {}, {"value": 1})  # A nonzero entry in one row of [J r].
_WORLD = 0
_UNIT_AXES = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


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
    """Add a residual that changes by `wrench` with the motion of one body relative to another.

    Only the joints between the two have a part in it, so the work does not grow with the robot.
    """
    entries[0].column = len(system) - 1
    put(entries[0].value, residual)
    count = 1
    # A parent comes before its children, so the later body climbs until the two meet.
    while first != second:
        body = bodies[max(first, second)]
        if first > second:
            first = body.parent
            ratio = body.ratio
        else:
            second = body.parent
            ratio = -body.ratio
        if columns[body.driver] >= 0:
            entries[count].column = columns[body.driver]
            put(entries[count].value, dot(get(body.screw), wrench) * ratio)
            count += 1
    for i in range(count):
        row = entries[i].column
        value = get(entries[i].value)
        for j in range(count):
            cell = system[row, entries[j].column]
            put(cell.value, get(cell.value) + value * get(entries[j].value))


@kernel
def linearise(
    t: Tables,
    poses: Array,
    margins: Array,
    gaps: Array,
    stiffness: float,
    points: Table,
    goals: Array,
    columns: Table,
    entries: Table,
    system: Table,
    systems: Array,
) -> None:
    """Find the gaps between pairs of links, and the least-squares system, at each pose.

    Args:
        t: The robot, with the P pairs to check.
        poses: The joints' positions, (T, n).
        margins: How far apart each pair should be, (P,).
        gaps: Receives how far apart each pair is, up to its margin, (T, P).
        stiffness: The weight of a depth within the margin.
        points: The K points that have goals.
        goals: Each point's goal and weight, (T, K, 4).
        columns: Each joint's index among the m that may move, or -1.
        entries: Scratch space, with one more row than there are bodies.
        system: Scratch space of (m + 1, m + 1) cells. With none, only the gaps are found.
        systems: Receives [J r]^T [J r], (T, m + 1, m + 1).
    """
    bodies = t.bodies
    size = len(system)
    # Without `int`, these would be literals, and numba would compile each callee once more.
    mode = int(GRADIENT) if size else int(MEASURE)
    world = int(_WORLD)
    for first in range(0, len(poses), LANES):
        # Load one pose into each lane. Spare lanes repeat the last pose.
        used = min(LANES, len(poses) - first)
        for k in range(LANES):
            row = first + min(k, used - 1)
            for j in range(len(t.joints)):
                t.joints[j].q[0, k] = poses[row, j]
            for p in range(len(points)):
                points[p].weight[0, k] = goals[row, p, 3]
                for axis in range(3):
                    points[p].goal[axis, k] = goals[row, p, axis]
        forward_kinematics(bodies, t.joints)
        for i in range(size):
            for j in range(size):
                put(system[i, j].value, 0.0)

        # Each point has a residual along each axis.
        for p in range(len(points)):
            point = points[p]
            at = transform_point(get(bodies[point.body].frame), get(point.offset))
            for axis in range(3):
                force = join(_UNIT_AXES[axis]) * get(point.weight)
                wrench = join((cross(at, force), force))
                residual = dot(at - get(point.goal), force)
                _add_residual(bodies, columns, point.body, world, wrench, residual, entries, system)

        # Each pair within its margin has one residual, the root of its spheres' summed cost.
        if len(t.pairs):
            for number in range(len(t.links)):
                place_spheres(t, t.links[number])
        for pair in range(len(t.pairs)):
            link = t.links[t.pairs[pair, 0]]
            other = t.links[t.pairs[pair, 1]]
            gap = broadcast(margins[pair])
            cost = broadcast(0.0)
            if bounds_overlap(link, other, margins[pair]):
                gap, cost = check_link_pair(t, link, other, margins[pair], mode, gap, cost)
            for k in range(used):
                gaps[first + k, pair] = lane(gap, k)
            if mode == GRADIENT and any_of(cost > 0.0):
                depth = sqrt(cost + 1e-30)
                wrench = get(bodies[link.body].push) * (stiffness / 2 / depth)
                residual = depth * stiffness
                put(bodies[link.body].push, 0.0)
                put(bodies[other.body].push, 0.0)
                _add_residual(
                    bodies, columns, link.body, other.body, wrench, residual, entries, system
                )

        for i in range(size):
            for j in range(size):
                for k in range(used):
                    systems[first + k, i, j] = lane(get(system[i, j].value), k)
