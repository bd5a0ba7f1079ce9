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
        self._arm, count = arm, len(arm.joints)
        self._nodes, self._path = np.empty((2, _CAPACITY, count)), np.empty((2 * _CAPACITY, count))
        self._marks = np.empty((3, 2, _CAPACITY), np.int64)

    def path(self, start: Array, goals: Array, attempt: int, seed: int) -> Array | None:
        """Corners, (M, n). Later attempts look closer, and keep to where the arm can stand."""
        search = Search(
            STRIDE_M / 2 ** min(attempt, 4),
            MAX_STANDING_USAGE - 0.02 / attempt if attempt else math.inf,
            REACH_RAD / (1 + attempt % 3),
            DRAWS * min(1 + attempt, 5),
            SHORTCUTS,
            (seed + 7919 * attempt) % 2**32,
        )
        ends = np.vstack([start, goals])
        if attempt:
            search = search._replace(
                max_usage=max(search.max_usage, 1e-9 + self._arm.torques(ends[None])[1].max())
            )
        scratch = (self._nodes, self._marks, self._path)
        count = find_path(self._arm.tables, search, ends, self._arm.box(ends), *scratch)
        return self._path[:count].copy() if count else None


def resting_place(arm: Arm, start: Array) -> Array:
    """Roughly where the arm would stop, if it braked from the state `start`."""
    braking_s = (np.abs(start[1]) / arm.joints["max_rates"][:, 1]).max()
    return np.clip(start[0] + start[1] * braking_s / 2, arm.joints["lower"], arm.joints["upper"])


def along(arm: Arm, start: Array, path: Array, spans: int, min_duration_s: float) -> Spline:
    """Speeds up, runs along the path at the limit, and slows down. It cuts the corners."""
    speed, acceleration, jerk = arm.joints["max_rates"].T
    steps = np.abs(np.diff(path, axis=0))
    marks = np.append(0, np.cumsum((steps / speed).max(axis=1) + 1e-12))  # at full speed, in s
    travel = steps.sum(axis=0)
    spurt_s = math.sqrt((travel / acceleration).max())
    ramp_s = min(spurt_s**2 / marks[-1], spurt_s)
    duration_s = max(marks[-1] + ramp_s, 2 * ramp_s, np.cbrt(32 * travel / jerk).max())
    duration_s += (np.abs(start[1]) / acceleration).max()
    middles = (np.arange(spans - 2) + 0.5) / (spans - 2)
    pace = np.minimum(np.minimum(middles, 1 - middles), ramp_s / (duration_s + 1e-9) + 1e-9)
    progress = np.concatenate([[0, 0, 0], np.cumsum(pace) / pace.sum(), [1, 1]])
    points = resample(progress * marks[-1], marks, path)
    interval_s = max(duration_s / (spans - 2), min_duration_s / spans)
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
