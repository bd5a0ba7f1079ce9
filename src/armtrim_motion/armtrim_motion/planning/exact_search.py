"""RRT-Connect in plain Python, for the edges that the compiled search cannot judge.

Those are edges between true shapes where the spheres overlap, and edges that keep to a constraint.
It is about a thousand times slower than `kernels.rrt_connect`.
"""

import time as wall
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array

# Short steps get out of tight places, and long ones cross open space.
_STEP_RANGE_RAD = (0.05, 1.5)
_SHORTCUTS = 30


@dataclass(frozen=True)
class Space:
    """The poses and edges that a path may use.

    Attributes:
        bounds: The range, (2, n), from which samples are drawn.
        settle: Returns the allowed pose that is near a given one, or None if it finds none.
        connects: Says whether the arm can go directly from one allowed pose to another.
    """

    bounds: Array
    settle: Callable[[Array], Array | None]
    connects: Callable[[Array, Array], bool]


class _Tree:
    """Poses that are each connected to one of the roots."""

    def __init__(self, roots: Array) -> None:
        self.nodes = roots.copy()
        self._parents: list[int | None] = [None] * len(roots)

    def grow(self, space: Space, target: Array, step_rad: float) -> float | None:
        """Add a node toward `target`, and return the distance that is left, or None if blocked."""
        distances = np.linalg.norm(self.nodes - target, axis=1)
        parent = int(distances.argmin())
        origin = self.nodes[parent]
        fraction = step_rad / max(distances[parent], step_rad)
        pose = space.settle(target if fraction == 1 else origin + fraction * (target - origin))
        if pose is None:
            return None
        left_rad = float(np.linalg.norm(target - pose))
        if left_rad > distances[parent] - 0.1 * min(step_rad, distances[parent]):
            return None
        if not space.connects(origin, pose):
            return None
        self.nodes = np.vstack([self.nodes, pose])
        self._parents.append(parent)
        return left_rad

    def branch(self) -> list[Array]:
        """Return the poses from the newest node back to its root."""
        poses = []
        node: int | None = len(self.nodes) - 1
        while node is not None:
            poses.append(self.nodes[node])
            node = self._parents[node]
        return poses


def find_exact_path(
    space: Space, start: Array, goals: Array, samples: int, seed: int, deadline: float
) -> Array | None:
    """Return waypoints, (M, n), from `start` to one of the goals, (G, n), or None.

    It gives up after `samples` random poses, or at `deadline` on the monotonic clock.
    """
    for goal in goals:
        if space.connects(start, goal):
            return np.array([start, goal])
    random = np.random.default_rng(seed % 2**32)
    lower, upper = space.bounds
    from_start = _Tree(start[None])
    from_goals = _Tree(goals)
    for _ in range(samples):
        if wall.monotonic() > deadline:
            break
        smaller, larger = sorted((from_start, from_goals), key=lambda tree: len(tree.nodes))
        step_rad = np.exp(random.uniform(*np.log(_STEP_RANGE_RAD)))
        if smaller.grow(space, random.uniform(lower, upper), step_rad) is None:
            continue
        left_rad = larger.grow(space, smaller.nodes[-1], _STEP_RANGE_RAD[1])
        while left_rad:
            left_rad = larger.grow(space, smaller.nodes[-1], _STEP_RANGE_RAD[1])
        if left_rad is not None:
            path = from_start.branch()[::-1] + from_goals.branch()[1:]
            return np.array(_shortened(space, path, random))
    return None


def _shortened(space: Space, path: list[Array], random: np.random.Generator) -> list[Array]:
    """Skip the waypoints that can be skipped, and pull the others toward their neighbours."""
    path = _without_detours(space, path)
    for _ in range(_SHORTCUTS if len(path) > 2 else 0):
        index = random.integers(1, len(path) - 1)
        before, corner, after = path[index - 1 : index + 2]
        on_chord = before + random.random() * (after - before)
        pose = space.settle(corner + random.random() * (on_chord - corner))
        if pose is not None and space.connects(before, pose) and space.connects(pose, after):
            path[index] = pose
    return _without_detours(space, path)


def _without_detours(space: Space, path: list[Array]) -> list[Array]:
    kept = [0]
    while kept[-1] < len(path) - 1:
        furthest = len(path) - 1
        while furthest > kept[-1] + 1 and not space.connects(path[kept[-1]], path[furthest]):
            furthest -= 1
        kept.append(furthest)
    return [path[index] for index in kept]
