"""Paths of straight segments with rounded corners.

Along such a path, one segment's progress fades out while the next one's fades in. The fade is a
polynomial, so the curvature and its rate of change are continuous, and the jerk stays finite.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from armtrim.arrays import Array

_PARTS_OF_A_BLEND = 8


@dataclass(frozen=True, eq=False)
class BlendedPath:
    """The progress along M segments, as a function of the distance from the first waypoint.

    Attributes:
        lengths: Each segment's length, (M,), which is above zero.
        radii: The distance from each waypoint, (M + 1,), within which its corner is rounded. It is
            zero at both ends, and at most half of either segment.
    """

    lengths: Array
    radii: Array

    @property
    def distances(self) -> Array:
        """The distance of each waypoint along the path, (M + 1,)."""
        return np.append(0.0, np.cumsum(self.lengths))

    def grid(self, spacing: float) -> Array:
        """Return distances at most `spacing` apart, with the ends of each blend among them."""
        sections = []
        for index, (begin, end) in enumerate(pairwise(self.distances)):
            radius = self.radii[index + 1]
            sections.append((begin + self.radii[index], end - radius, 1))
            sections.append((end - radius, end + radius, _PARTS_OF_A_BLEND))
        blocks = []
        for begin, end, least_parts in sections:
            if end - begin > 1e-7:
                parts = max(int(np.ceil((end - begin) / spacing)), least_parts)
                blocks.append(np.linspace(begin, end, parts, endpoint=False))
        return np.append(np.concatenate(blocks), self.distances[-1])

    def offsets(self, steps: Array, along: Array) -> tuple[np.ndarray, Array]:
        """Return the nearest waypoint to each distance, (T,), and the offset from it, (T, k).

        `steps`, (M, k), leads from each waypoint to the next.
        """
        distances = self.distances
        waypoint = np.searchsorted(distances[:-1] + self.lengths / 2, along)
        past = along - distances[waypoint]
        radius = self.radii[waypoint]
        x = np.clip(past / np.maximum(radius, 1e-300), -1, 1)
        faded = radius * (5 + 16 * x + 15 * x**2 - 5 * x**4 + x**6) / 32
        outgoing = np.where(np.abs(past) < radius, faded, np.maximum(past, 0.0))
        directions = steps / self.lengths[:, None]
        before = directions[np.maximum(waypoint - 1, 0)]
        after = directions[np.minimum(waypoint, len(steps) - 1)]
        return waypoint, (past - outgoing)[:, None] * before + outgoing[:, None] * after

    def interpolate(self, waypoints: Array, along: Array) -> Array:
        """Return the points, (T, k), at distances along the path through waypoints, (M + 1, k)."""
        nearest, offsets = self.offsets(np.diff(waypoints, axis=0), along)
        return waypoints[nearest] + offsets


def between_stops(lengths: Array, radii: Array) -> list[tuple[int, BlendedPath]]:
    """Split a path at the corners that are not rounded, since the arm must stop there.

    `radii`, (M - 1,), are those wanted at the corners. Each piece comes with the index of its first
    waypoint.
    """
    radii = np.minimum(radii, np.minimum(lengths[:-1], lengths[1:]) / 2)
    radii = np.concatenate([[0.0], np.where(radii > 1e-6, radii, 0.0), [0.0]])
    stops = np.flatnonzero(radii == 0).tolist()
    return [
        (first, BlendedPath(lengths[first:last], radii[first : last + 1]))
        for first, last in pairwise(stops)
    ]
