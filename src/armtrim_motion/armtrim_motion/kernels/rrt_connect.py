"""RRT-Connect with balanced trees and dynamic domains, and shortcuts through what it finds."""

import math
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.kernels.collision import DETECT, proximity
from armtrim_motion.kernels.dynamics import load, place
from armtrim_motion.kernels.simd import any_of, inlined, inner, kernel, put
from armtrim_motion.kernels.tables import LANES, Table, Tables

_ROOT = -1
_DOMAIN_RAD = 4.0  # a node that failed to grow answers only to samples this near


class Search(NamedTuple):
    stride_m: float  # the most that any sphere may move between two checks
    max_usage: float  # of the torque limits, standing still; infinite: not checked
    reach_rad: float  # of one extension
    draws: int
    shortcuts: int
    seed: int


@inner
def _passable(t: Tables, search: Search, a: Array, b: Array) -> bool:
    """The lanes comb the line from a to b, so that an obstacle anywhere on it is met early."""
    joints, travel = t.joints, 0.0
    for j in range(len(joints)):
        travel += abs(b[j] - a[j]) * joints[j].lever
    passes = int(travel / (LANES * search.stride_m)) + 1
    for index in range(passes):
        for j in range(len(joints)):
            for k in range(LANES):
                joints[j].q[0, k] = a[j] + (b[j] - a[j]) * (k + 1 - index / passes) / LANES
            put(joints[j].v, 0.0)
            put(joints[j].a, 0.0)
        place(t.bodies, joints)
        if any_of(proximity(t, 0.0, 0.0, int(DETECT))[1] > 0.0):
            return False
        if search.max_usage < math.inf and any_of(load(t.bodies, joints) > search.max_usage):
            return False
    return True


@inlined
def _blend(out: Array, a: Array, b: Array, share: float) -> None:
    for j in range(len(out)):
        out[j] = a[j] + (b[j] - a[j]) * share


@inlined
def _copy(out: Array, a: Array) -> None:
    for j in range(len(out)):
        out[j] = a[j]


@inner
def _nearest(nodes: Array, count: int, point: Array) -> tuple[int, float]:
    best, least = 0, math.inf
    for index in range(count):
        square = 0.0
        for j in range(len(point)):
            square += (nodes[index, j] - point[j]) * (nodes[index, j] - point[j])
        if square < least:
            best, least = index, square
    return best, math.sqrt(least)


@inner
def _joined(nodes: Array, parents: Table, ours: int, theirs: int, path: Array) -> int:
    """From the first tree's root to its node `ours`, which is the second's `theirs`, and on."""
    count, node = 0, ours
    while node != _ROOT:
        count, node = count + 1, parents[0, node]
    for index in range(count - 1, -1, -1):
        _copy(path[index], nodes[0, ours])
        ours = parents[0, ours]
    while parents[1, theirs] != _ROOT:
        theirs = parents[1, theirs]
        _copy(path[count], nodes[1, theirs])
        count += 1
    return count


@inner
def _connect(
    t: Tables, search: Search, ends: Array, box: Array, nodes: Array, marks: Table, path: Array
) -> int:
    parents, blocked, counts, sample = marks[0], marks[1], marks[2, :, 0], path[0]
    counts[0], counts[1] = 0, 0
    for index in range(len(ends)):
        side = min(index, 1)
        _copy(nodes[side, counts[side]], ends[index])
        parents[side, counts[side]], blocked[side, counts[side]] = _ROOT, 0
        counts[side] += 1
    for _ in range(search.draws):
        side = int(counts[1] < counts[0])
        if counts[side] == nodes.shape[1]:  # both trees are full
            break
        for j in range(len(sample)):
            sample[j] = box[0, j] + (box[1, j] - box[0, j]) * np.random.random()
        tip, distance = _nearest(nodes[side], counts[side], sample)
        if blocked[side, tip] and distance > _DOMAIN_RAD:
            continue
        _blend(sample, nodes[side, tip], sample, min(search.reach_rad / distance, 1.0))
        extended, steps = _ROOT, 1
        # One step of this tree to the sample, then as many as the other needs to meet it.
        while steps > 0 and counts[side] < nodes.shape[1]:
            new = counts[side]
            _blend(nodes[side, new], nodes[side, tip], sample, 1.0 / steps)
            if not _passable(t, search, nodes[side, tip], nodes[side, new]):
                blocked[side, tip] |= extended == _ROOT
                break
            parents[side, new], blocked[side, new] = tip, 0
            counts[side] += 1
            tip, steps = new, steps - 1
            if extended == _ROOT:
                extended, side = new, 1 - side
                tip, distance = _nearest(nodes[side], counts[side], sample)
                steps = int(distance / search.reach_rad) + 1
        if steps == 0:
            ours, theirs = (extended, tip) if side else (tip, extended)
            return _joined(nodes, parents, ours, theirs, path)
    return 0


@inner
def _replace(path: Array, count: int, first: int, stop: int, room: int) -> int:
    """Make `room` rows of the rows from `first` to `stop`, and return the new count."""
    shift = room - (stop - first)
    for step in range(count - stop):
        row = count - 1 - step if shift > 0 else stop + step
        _copy(path[row + shift], path[row])
    return count + shift


@inner
def _shorten(t: Tables, search: Search, path: Array, count: int, spare: Array) -> int:
    for attempt in range(search.shortcuts + 1):
        if attempt == 0 or attempt == search.shortcuts:  # drop the corners that can be skipped
            first = 0
            while first < count - 2:
                for last in range(count - 1, first + 1, -1):
                    if _passable(t, search, path[first], path[last]):
                        count = _replace(path, count, first + 1, last, 0)
                        break
                first += 1
            continue
        one, two = (count - 1) * np.random.random(), (count - 1) * np.random.random()
        one, two = min(one, two), max(one, two)
        first, last = int(one), int(two)
        _blend(spare[0], path[first], path[first + 1], one - first)
        _blend(spare[1], path[last], path[last + 1], two - last)
        if first < last and count < len(path) and _passable(t, search, spare[0], spare[1]):
            count = _replace(path, count, first + 1, last + 1, 2)
            _copy(path[first + 1], spare[0])
            _copy(path[first + 2], spare[1])
    return count


@kernel
def find_path(
    t: Tables,
    search: Search,
    ends: Array,  # (1 + goals, n): the start, then the goals, best first
    box: Array,  # (2, n): where to sample
    nodes: Array,  # (2, capacity, n)
    marks: Table,  # (3, 2, capacity), integers
    path: Array,  # (2 capacity, n)
) -> int:
    """The number of rows of `path` that lead from the start to a goal; 0 if none was found."""
    np.random.seed(search.seed)
    if _passable(t, search, ends[0], ends[1]):
        _copy(path[0], ends[0])
        _copy(path[1], ends[1])
        return 2
    count = _connect(t, search, ends, box, nodes, marks, path)
    return _shorten(t, search, path, count, nodes[0]) if count else 0
