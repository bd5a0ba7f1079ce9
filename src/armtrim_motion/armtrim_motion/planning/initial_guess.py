"""The splines from which trajectory optimisation starts."""

import math
from itertools import pairwise

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.spline import Spline, ghost_points

_POINTS_PER_SEGMENT = 12


def stopping_pose(arm: CollisionModel, start: Array) -> Array:
    """Estimate where the arm would come to rest, if it braked from this state, (3, n)."""
    pose = start[0] + start[1] * _braking_time_s(arm, start) / 2
    return np.clip(pose, arm.joints["lower"], arm.joints["upper"])


def along_path(
    arm: CollisionModel, start: Array, path: Array, spans: int, min_duration_s: float
) -> Spline:
    """Return a spline along a path, (M, n), with a trapezoidal speed profile and cut corners."""
    max_speed, max_acceleration, max_jerk = arm.joints["max_rates"].T
    steps = path[1:] - path[:-1]
    segments = np.abs(steps)
    # When each waypoint would be reached at full speed.
    waypoint_times = np.append(0, np.cumsum((segments / max_speed).max(axis=1) + 1e-12))
    cruise_s = waypoint_times[-1]
    travel = segments.sum(axis=0)
    longest_ramp_s = math.sqrt((travel / max_acceleration).max())
    ramp_s = min(longest_ramp_s**2 / cruise_s, longest_ramp_s)
    jerk_limited_s = np.cbrt(32 * travel / max_jerk).max()
    braking_s = _braking_time_s(arm, start)
    duration_s = max(cruise_s + ramp_s, 2 * ramp_s, jerk_limited_s) + braking_s

    midpoints = (np.arange(spans - 2) + 0.5) / (spans - 2)
    ramp_fraction = ramp_s / (duration_s + 1e-9) + 1e-9
    speed = np.minimum(np.minimum(midpoints, 1 - midpoints), ramp_fraction)
    progress = np.concatenate([[0, 0, 0], np.cumsum(speed) / speed.sum(), [1, 1]])
    waypoint = np.interp(progress * cruise_s, waypoint_times, np.arange(len(path)))
    segment = np.minimum(waypoint.astype(int), len(path) - 2)
    points = path[segment] + (waypoint - segment)[:, None] * steps[segment]
    interval_s = max(duration_s / (spans - 2), min_duration_s / spans)
    if braking_s:
        # Add a cubic that leads from the moving start to the path's first waypoint.
        u = np.minimum((np.arange(spans + 3) - 1)[:, None] * interval_s / braking_s, 1)
        points += (1 - u) ** 2 * ((1 + 2 * u) * (start[0] - path[0]) + u * braking_s * start[1])
    points[:3] = ghost_points(start, interval_s)
    points[-3:] = path[-1]
    return Spline(points, interval_s)


def stopping_at_waypoints(path: Array) -> Spline:
    """Return a spline that follows a path exactly, and so is free if the path is.

    Its timing is still to be set.
    """
    progress = (1 - np.cos(np.linspace(0, np.pi, _POINTS_PER_SEGMENT)))[1:-1, None] / 2
    blocks = []
    for a, b in pairwise(path):
        blocks += [a, a, a, a + progress * (b - a)]
    blocks += [path[-1], path[-1], path[-1]]
    return Spline(np.vstack(blocks), 1.0)


def warm_start(
    previous: Spline, elapsed_s: float, goal: Array, spans: int, min_duration_s: float
) -> Spline:
    """Return what is left of a motion after `elapsed_s`, bent toward a new goal."""
    interval_s = max(previous.duration_s - elapsed_s, min_duration_s) / spans
    position, _, acceleration = previous.states(elapsed_s + interval_s * np.arange(-1, spans + 2))
    points = position - acceleration * interval_s**2 / 6
    progress = np.clip((np.arange(spans + 3) - 2) / (spans - 2), 0, 1)[:, None]
    smoothstep = progress**2 * (3 - 2 * progress)
    points += smoothstep * (goal - previous.points[-1])
    points[-3:] = goal
    return Spline(points, interval_s)


def _braking_time_s(arm: CollisionModel, start: Array) -> float:
    """Estimate how long the slowest joint takes to stop, with some margin."""
    if not start[1:].any():
        return 0.0
    _, max_acceleration, max_jerk = arm.joints["max_rates"].T
    times_s = 1.3 * np.abs(start[1]) / max_acceleration + 2 * np.abs(start[2]) / max_jerk
    return float(times_s.max())
