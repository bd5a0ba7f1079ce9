"""RRT-Connect with balanced trees and dynamic domains, and shortcutting of the path that it finds.

Tree 0 grows from the start, and tree 1 from the goals.
"""

import math
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.kernels.collision import DETECT, check_collisions
from armtrim_motion.kernels.dynamics import forward_kinematics, inverse_dynamics
from armtrim_motion.kernels.simd import any_of, inlined, inner, kernel, put
from armtrim_motion.kernels.tables import LANES, Table, Tables

_NO_NODE = -1  # the parent of a root
_DOMAIN_RAD = 4.0  # a node that has failed to grow is only extended toward samples this near


class RrtSettings(NamedTuple):
    """The settings of one search.

    Attributes:
        stride_m: The most that any sphere may move between two collision checks.
        max_usage: The fraction of the torque limits that the arm may need to stand still. If it
            is infinite, torque is not checked.
        extension_rad: The longest edge that one extension adds.
        samples: The most random samples to draw.
        shortcuts: The number of attempts to shorten the path.
        seed: The seed of the random generator.
    """

    stride_m: float
    max_usage: float
    extension_rad: float
    samples: int
    shortcuts: int
    seed: int


@inner
def _edge_is_valid(tables: Tables, settings: RrtSettings, a: Array, b: Array) -> bool:
    """Check the straight line from a to b.

    In each pass the lanes are spread over the whole line, so an obstacle anywhere is found early.
    """
    joints = tables.joints
    travel_m = 0.0
    for j in range(len(joints)):
        travel_m += abs(b[j] - a[j]) * joints[j].lever
    passes = int(travel_m / (LANES * settings.stride_m)) + 1
    for index in range(passes):
        for j in range(len(joints)):
            for k in range(LANES):
                joints[j].q[0, k] = a[j] + (b[j] - a[j]) * (k + 1 - index / passes) / LANES
            put(joints[j].v, 0.0)
            put(joints[j].a, 0.0)
        forward_kinematics(tables.bodies, joints)
        # Without int(), numba would compile the function again for the literal.
        _, cost = check_collisions(tables, 0.0, 0.0, int(DETECT))
        if any_of(cost > 0.0):
            return False
        if settings.max_usage < math.inf:
            usage = inverse_dynamics(tables.bodies, joints)
            if any_of(usage > settings.max_usage):
                return False
    return True


@inlined
def _interpolate(out: Array, a: Array, b: Array, fraction: float) -> None:
    for j in range(len(out)):
        out[j] = a[j] + (b[j] - a[j]) * fraction


@inlined
def _copy(out: Array, source: Array) -> None:
    for j in range(len(out)):
        out[j] = source[j]


@inner
def _nearest(nodes: Array, count: int, point: Array) -> tuple[int, float]:
    """Return which of the first `count` nodes is nearest to a point, and its distance."""
    best = 0
    least_squared = math.inf
    for index in range(count):
        squared = 0.0
        for j in range(len(point)):
            squared += (nodes[index, j] - point[j]) * (nodes[index, j] - point[j])
        if squared < least_squared:
            best = index
            least_squared = squared
    return best, math.sqrt(least_squared)


@inner
def _extract_path(nodes: Array, parents: Table, in_start: int, in_goal: int, path: Array) -> int:
    """Write the path through the point where the trees meet, and return its number of rows.

    That point is the node `in_start` of the start's tree, and the node `in_goal` of the goals'.
    """
    count = 0
    node = in_start
    while node != _NO_NODE:
        count += 1
        node = parents[0, node]
    node = in_start
    for index in range(count - 1, -1, -1):
        _copy(path[index], nodes[0, node])
        node = parents[0, node]
    node = parents[1, in_goal]
    while node != _NO_NODE:
        _copy(path[count], nodes[1, node])
        count += 1
        node = parents[1, node]
    return count


@inner
def _grow_trees(
    tables: Tables,
    settings: RrtSettings,
    ends: Array,
    bounds: Array,
    nodes: Array,
    bookkeeping: Table,
    path: Array,
) -> int:
    """Grow both trees until they meet, and return the path's number of rows, or 0."""
    parents = bookkeeping[0]
    blocked = bookkeeping[1]
    sizes = bookkeeping[2, :, 0]
    sample = path[0]  # scratch space, until there is a path
    capacity = nodes.shape[1]
    sizes[0] = 0
    sizes[1] = 0
    for index in range(len(ends)):
        tree = 0 if index == 0 else 1
        _copy(nodes[tree, sizes[tree]], ends[index])
        parents[tree, sizes[tree]] = _NO_NODE
        blocked[tree, sizes[tree]] = 0
        sizes[tree] += 1

    for _ in range(settings.samples):
        tree = 1 if sizes[1] < sizes[0] else 0
        if sizes[tree] == capacity:  # the smaller tree is full, so both are
            break
        for j in range(len(sample)):
            sample[j] = bounds[0, j] + (bounds[1, j] - bounds[0, j]) * np.random.random()
        node, distance = _nearest(nodes[tree], sizes[tree], sample)
        if blocked[tree, node] and distance > _DOMAIN_RAD:
            continue
        _interpolate(sample, nodes[tree, node], sample, min(settings.extension_rad / distance, 1.0))

        # This tree takes one step to the sample. The other then takes as many as it needs to meet
        # it there.
        extension = _NO_NODE
        steps_left = 1
        while steps_left > 0 and sizes[tree] < capacity:
            new = sizes[tree]
            _interpolate(nodes[tree, new], nodes[tree, node], sample, 1.0 / steps_left)
            if not _edge_is_valid(tables, settings, nodes[tree, node], nodes[tree, new]):
                if extension == _NO_NODE:
                    blocked[tree, node] = 1
                break
            parents[tree, new] = node
            blocked[tree, new] = 0
            sizes[tree] += 1
            node = new
            steps_left -= 1
            if extension == _NO_NODE:
                extension = new
                tree = 1 - tree
                node, distance = _nearest(nodes[tree], sizes[tree], sample)
                steps_left = int(distance / settings.extension_rad) + 1
        if steps_left == 0:
            in_start = extension if tree == 1 else node
            in_goal = node if tree == 1 else extension
            return _extract_path(nodes, parents, in_start, in_goal, path)
    return 0


@inner
def _resize_section(path: Array, count: int, first: int, stop: int, new_length: int) -> int:
    """Shift the path's tail so that the rows from `first` to `stop` become `new_length` rows.

    Returns the path's new number of rows.
    """
    shift = new_length - (stop - first)
    for step in range(count - stop):
        row = count - 1 - step if shift > 0 else stop + step
        _copy(path[row + shift], path[row])
    return count + shift


@inlined
def _skip_waypoints(tables: Tables, settings: RrtSettings, path: Array, count: int) -> int:
    """Drop every waypoint that a straight line can skip, and return the new number of rows."""
    first = 0
    while first < count - 2:
        for last in range(count - 1, first + 1, -1):
            if _edge_is_valid(tables, settings, path[first], path[last]):
                count = _resize_section(path, count, first + 1, last, 0)
                break
        first += 1
    return count


@inner
def _shorten(tables: Tables, settings: RrtSettings, path: Array, count: int, scratch: Array) -> int:
    """Join random points of the path by straight lines, and return its new number of rows."""
    entry = scratch[0]
    leave = scratch[1]
    for attempt in range(settings.shortcuts + 1):
        if attempt == 0 or attempt == settings.shortcuts:
            count = _skip_waypoints(tables, settings, path, count)
            continue
        one = (count - 1) * np.random.random()
        another = (count - 1) * np.random.random()
        earlier = min(one, another)
        later = max(one, another)
        first = int(earlier)
        last = int(later)
        _interpolate(entry, path[first], path[first + 1], earlier - first)
        _interpolate(leave, path[last], path[last + 1], later - last)
        if first < last and count < len(path) and _edge_is_valid(tables, settings, entry, leave):
            count = _resize_section(path, count, first + 1, last + 1, 2)
            _copy(path[first + 1], entry)
            _copy(path[first + 2], leave)
    return count


@kernel
def find_path(
    tables: Tables,
    settings: RrtSettings,
    ends: Array,
    bounds: Array,
    nodes: Array,
    bookkeeping: Table,
    path: Array,
) -> int:
    """Search for a collision-free path from the start to any goal.

    Args:
        tables: The arm and its scene.
        settings: The settings of the search.
        ends: (1 + goals, n): the start, then the goals, with the best one first.
        bounds: (2, n), the range from which samples are drawn.
        nodes: (2, capacity, n) of scratch space.
        bookkeeping: (3, 2, capacity) integers of scratch space.
        path: (2 capacity, n), which receives the waypoints.

    Returns:
        The number of waypoints, or 0 if no path was found.
    """
    np.random.seed(settings.seed)
    if _edge_is_valid(tables, settings, ends[0], ends[1]):
        _copy(path[0], ends[0])
        _copy(path[1], ends[1])
        return 2
    count = _grow_trees(tables, settings, ends, bounds, nodes, bookkeeping, path)
    if count == 0:
        return 0
    return _shorten(tables, settings, path, count, nodes[0])
