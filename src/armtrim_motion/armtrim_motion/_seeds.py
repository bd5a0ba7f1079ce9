"""First guesses for the optimiser: a free path by sampling, and splines along it."""

import math
from itertools import pairwise

import numpy as np

from armtrim._arrays import Array, resample
from armtrim_motion._arm import Arm
from armtrim_motion._goals import MAX_STANDING_USAGE
from armtrim_motion._kernels.sampling import Search, find_path
from armtrim_motion._spline import Spline, ghosts

_CAPACITY = 8192
STRIDE_M, REACH_RAD, SHORTCUTS, DRAWS = 0.08, 1.0, 30, 20_000


class Sampler:
    def __init__(self, arm: Arm) -> None:
        self.arm, count = arm, len(arm.joints)
        self._nodes, self._path = np.empty((2, _CAPACITY, count)), np.empty((2 * _CAPACITY, count))
        self._marks = np.empty((3, 2, _CAPACITY), np.int64)

    def path(self, start: Array, goals: Array, attempt: int, seed: int) -> Array | None:
        """Corners, (M, n). Later attempts look closer, and keep to where the arm can stand."""
        ends, max_usage = np.vstack([start, goals]), math.inf
        if attempt:  # with some torque to spare, if the ends have any
            at_ends = self.arm.torques(ends[None])[1].max() + 1e-9
            max_usage = max(MAX_STANDING_USAGE - 0.02 / attempt, at_ends)
        search = Search(
            STRIDE_M / 2 ** min(attempt, 4),
            max_usage,
            REACH_RAD / (1 + attempt % 3),
            DRAWS * min(1 + attempt, 5),
            SHORTCUTS,
            (seed + 7919 * attempt) % 2**32,
        )
        scratch = (self._nodes, self._marks, self._path)
        count = find_path(self.arm.tables, search, ends, self.arm.box(ends), *scratch)
        return self._path[:count].copy() if count else None


def resting_place(arm: Arm, start: Array) -> Array:
    """Roughly where the arm would stop, if it braked from the state `start`."""
    place = start[0] + start[1] * _braking_s(arm, start) / 2
    return np.clip(place, arm.joints["lower"], arm.joints["upper"])


def _braking_s(arm: Arm, start: Array) -> float:
    _, acceleration, jerk = arm.joints["max_rates"].T
    return float((1.3 * np.abs(start[1]) / acceleration + 2 * np.abs(start[2]) / jerk).max())


def along(arm: Arm, start: Array, path: Array, spans: int, min_duration_s: float) -> Spline:
    """Speeds up, runs along the path at the limit, and slows down. It cuts the corners."""
    speed, acceleration, jerk = arm.joints["max_rates"].T
    steps = np.abs(np.diff(path, axis=0))
    marks = np.append(0, np.cumsum((steps / speed).max(axis=1) + 1e-12))  # at full speed, in s
    travel = steps.sum(axis=0)
    spurt_s = math.sqrt((travel / acceleration).max())
    ramp_s = min(spurt_s**2 / marks[-1], spurt_s)
    duration_s = max(marks[-1] + ramp_s, 2 * ramp_s, np.cbrt(32 * travel / jerk).max())
    duration_s += (braking_s := _braking_s(arm, start))
    middles = (np.arange(spans - 2) + 0.5) / (spans - 2)
    pace = np.minimum(np.minimum(middles, 1 - middles), ramp_s / (duration_s + 1e-9) + 1e-9)
    progress = np.concatenate([[0, 0, 0], np.cumsum(pace) / pace.sum(), [1, 1]])
    points = resample(progress * marks[-1], marks, path)
    interval_s = max(duration_s / (spans - 2), min_duration_s / spans)
    if braking_s:  # on top, a cubic from the start's state to the path's first corner
        u = np.minimum((np.arange(spans + 3) - 1)[:, None] * interval_s / braking_s, 1)
        points += (1 - u) ** 2 * ((1 + 2 * u) * (start[0] - path[0]) + u * braking_s * start[1])
    points[:3], points[-3:] = ghosts(start, interval_s), path[-1]
    return Spline(points, interval_s)


def stopping_at_corners(path: Array, points_each: int = 12) -> Spline:
    """Follows the path exactly, so it is free if the path is. Its timing is still to be set."""
    share = (1 - np.cos(np.linspace(0, np.pi, points_each)))[1:-1, None] / 2
    parts = [np.vstack([a, a, a, a + share * (b - a)]) for a, b in pairwise(path)]
    return Spline(np.vstack([*parts, path[[-1, -1, -1]]]), 1.0)


def continuing(
    previous: Spline, since_s: float, goal: Array, spans: int, min_duration_s: float
) -> Spline:
    """What is left of a motion after `since_s`, bent toward a new goal."""
    interval_s = max(previous.duration_s - since_s, min_duration_s) / spans
    position, _, acceleration = previous.states(since_s + interval_s * np.arange(-1, spans + 2))
    points = position - acceleration * interval_s**2 / 6
    share = np.clip((np.arange(spans + 3) - 2) / (spans - 2), 0, 1)[:, None]
    points += share**2 * (3 - 2 * share) * (goal - previous.points[-1])
    points[-3:] = goal
    return Spline(points, interval_s)
