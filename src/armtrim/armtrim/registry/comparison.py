"""Compares the tracking of two versions on like motion, though the arm never makes the same one.

Each moment of a joint under the new version is paired with the moments under the old one at which
that joint had the nearest angle, speed and acceleration. A moment that has none near is left out.
On a motion that does come again, this pairs each moment with itself.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import stdtrit

from armtrim.arrays import Array, Mask

NEIGHBOURS = 8
# Two moments are alike if their differences, each divided by its scale, have a norm below 1.
ANGLE_SCALE_RAD = 2.0
SPEED_SCALE = 0.5  # of the speed's logarithm
ARM_SPEED_SCALE = 1.0  # the same, for the speed of the whole arm
ACCELERATION_SCALE = 1.0
_CRAWL_RAD_S = 0.1  # below these, differences count as they are and not in proportion
_GENTLE_RAD_S2 = 1.0
_SAME = 0.02  # a neighbour this near outweighs the others


class Moment(NamedTuple):
    """The reference and the squared tracking error in one cycle, (n,), or in several, (T, n)."""

    position: Array
    velocity: Array
    acceleration: Array
    squared_error: Array


def stacked(moments: Sequence[Moment]) -> Moment:
    """Return several moments as one, whose fields are (T, n)."""
    return Moment._make(np.array(field) for field in zip(*moments, strict=True))


class Baseline:
    """How one version tracked, looked up by the motion."""

    def __init__(self, moments: Moment) -> None:
        self._squares = moments.squared_error
        self._trees = [KDTree(points) for points in _coordinates(moments)]

    def expected(self, moments: Moment) -> tuple[Array, Mask]:
        """Return its squared error in like moments, and where it has any. Both are (T, n)."""
        squares = np.zeros_like(moments.squared_error)
        alike = np.zeros(squares.shape, bool)
        ranks = np.arange(1, min(NEIGHBOURS, len(self._squares)) + 1)
        for joint, points in enumerate(_coordinates(moments)):
            distance, rows = self._trees[joint].query(points, ranks)
            weight = 1 / np.square(distance + _SAME)
            found = self._squares[rows, joint]
            squares[:, joint] = np.average(found, axis=1, weights=weight)
            alike[:, joint] = distance[:, 0] < 1
        return squares, alike


class Ratio(NamedTuple):
    """The RMS error under one version over that under another, from some windows of motion."""

    value: float
    log_deviation: float  # the standard error of its logarithm
    windows: int

    @staticmethod
    def of(new_squares: Array, old_squares: Array) -> "Ratio":
        """Return the ratio from both versions' positive sums of squares in two or more windows."""
        count = len(new_squares)
        mean_ratio = new_squares.sum() / old_squares.sum()
        scatter = np.linalg.norm(new_squares - mean_ratio * old_squares)
        deviation = scatter * math.sqrt(count / (count - 1)) / new_squares.sum()
        return Ratio(math.sqrt(mean_ratio), float(deviation) / 2, count)

    def bound(self, probability: float) -> float:
        """Return the value that the true ratio is below with this probability."""
        margin = stdtrit(self.windows - 1, probability) * self.log_deviation
        return self.value * math.exp(min(margin, 10.0))


def _coordinates(moments: Moment) -> Array:
    """Return each joint's points, (n, T, 4), between which distance means unlikeness."""
    arm_speed = np.linalg.norm(moments.velocity, axis=1, keepdims=True)
    columns = np.broadcast_arrays(
        moments.position / ANGLE_SCALE_RAD,
        np.arcsinh(moments.velocity / _CRAWL_RAD_S) / SPEED_SCALE,
        np.arcsinh(moments.acceleration / _GENTLE_RAD_S2) / ACCELERATION_SCALE,
        np.arcsinh(arm_speed / _CRAWL_RAD_S) / ARM_SPEED_SCALE,
    )
    return np.stack(columns, axis=-1).transpose(1, 0, 2)
