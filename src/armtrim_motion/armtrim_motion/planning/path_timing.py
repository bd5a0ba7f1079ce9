"""Times a given path in joint space, from rest to rest, without leaving it.

The quickest profile within the limits on speed, acceleration and torque comes from a backward and
a forward pass, as in TOPP-RA (Pham and Pham). A moving average of that profile then bounds the
jerk. Where the result still passes a limit, the profile is lowered there and found again.
"""

import math

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.plan import Plan
from armtrim_motion.planning.retiming import MAX_DURATION_S, STEP_S, checked_plan
from armtrim_motion.planning.spline import Spline

_SHARE = 0.99  # of each limit, so that the steps of the grid seldom take the motion past it
_JERK_SHARE_OF_RAMPS = 0.8
_JERK_SHARE_OF_BENDS = 0.5
_MAX_ROUNDS = 8
_TINY = 1e-12


def timed_points(arm: CollisionModel, path: CubicSpline, max_speed: Array) -> Array:
    """Return the control points, (K, n), of a spline along the path with knots STEP_S apart.

    Args:
        arm: It must be able to stand at each of the path's poses.
        path: The joint positions as a function of a distance. Its own knots are the grid.
        max_speed: The limit on the rate of that distance, at each of the grid's points.
    """
    grid = path.x
    rates = arm.joints["max_rates"].T
    tangent = path(grid, 1)
    third = np.abs(path(grid, 3))
    joint_limited = _SHARE * (rates[0] / (np.abs(tangent) + _TINY)).min(axis=1)
    jerk_limited = np.cbrt(_JERK_SHARE_OF_BENDS * rates[2] / (third + _TINY)).min(axis=1)
    ceiling = np.minimum(
        _slow_early(grid, max_speed, rates), np.minimum(joint_limited, jerk_limited)
    )
    slopes, lowest, highest = _acceleration_bounds(arm, path)
    share = np.full((len(grid), 1), _SHARE)
    for _ in range(_MAX_ROUNDS):
        speed = _quickest_profile(grid, ceiling, slopes, share * lowest, share * highest)
        window = _averaging_window(grid, speed, tangent, rates[2])
        along = _sampled(grid, speed, window)
        # A spline cuts inside its control points, by a sixth of their second difference.
        advance = np.gradient(along)[:, None]
        points = path(along) - path(along, 2) * advance**2 / 6
        overrun = _overrun(arm, points)
        too_fast = advance[:, 0] / STEP_S / np.interp(along, grid, max_speed)
        overrun = np.maximum(overrun, np.where(too_fast > 1 + 1e-6, too_fast + 0.002, 0.0))
        if overrun.max() <= 1.001:
            break
        nearby = np.interp(grid, along, maximum_filter1d(overrun, window + 4))
        slower = nearby > 1.001
        ceiling = np.where(slower, np.minimum(ceiling, speed / nearby + _TINY), ceiling)
        share[slower] /= nearby[slower, None] ** 2
    return points


def joined_plan(arm: CollisionModel, pieces: list[Array]) -> Plan | None:
    """Return the plan through consecutive sets of `timed_points`, or None if it fails the check."""
    points = np.vstack([pieces[0], *(piece[3:] for piece in pieces[1:])])
    spline = Spline(points, STEP_S)
    start = np.zeros((3, points.shape[1]))
    start[0] = points[0]
    with arm.allowing(points[:1]):
        return checked_plan(arm, spline, start, points[-1], spline.duration_s - 1e-9)


def _slow_early(grid: Array, max_speed: Array, rates: Array) -> Array:
    """Widen each slow stretch, so that the moving average carries no faster speed into it."""
    window_s = (2 * rates[1] / (_JERK_SHARE_OF_RAMPS * rates[2])).max()
    ceiling = max_speed.copy()
    for row in np.flatnonzero(max_speed[1:] != max_speed[:-1]):
        slower = min(max_speed[row], max_speed[row + 1])
        first, last = np.searchsorted(grid, grid[row] + slower * window_s * np.array([-0.6, 0.6]))
        nearby = slice(max(first - 1, 0), last + 2)
        ceiling[nearby] = np.minimum(ceiling[nearby], slower)
    return ceiling


def _acceleration_bounds(arm: CollisionModel, path: CubicSpline) -> tuple[Array, Array, Array]:
    """Return the limits on acceleration and torque as bounds on the path's own acceleration.

    With x its squared speed, that lies between `lowest - slopes x` and `highest - slopes x`. The
    three arrays are (grid, 2 n).
    """
    joints = arm.joints
    pose = path(path.x)
    tangent = path(path.x, 1)
    bend = path(path.x, 2)
    still = np.zeros_like(pose)
    gravity, _ = arm.torques(pose[None])
    by_acceleration = arm.torques(np.array([pose, still, tangent]))[0] - gravity
    by_squared_speed = arm.torques(np.array([pose, tangent, bend]))[0] - gravity
    friction = joints["reserve"] + joints["load_friction"] * np.abs(gravity)
    max_torque = np.minimum(joints["max_torque"], 1e12) - friction
    static = gravity + joints["bias"]
    max_acceleration = still + joints["max_rates"][:, 1]

    gains = np.hstack([tangent, by_acceleration + joints["rotor"] * tangent])
    gains = np.where(np.abs(gains) < 1e-9, 1e-9, gains)
    slopes = np.hstack([bend, by_squared_speed + joints["rotor"] * bend]) / gains
    below = np.hstack([-max_acceleration, -max_torque - static]) / gains
    above = np.hstack([max_acceleration, max_torque - static]) / gains
    return slopes, np.minimum(below, above), np.maximum(below, above)


def _quickest_profile(
    grid: Array, ceiling: Array, slopes: Array, lowest: Array, highest: Array
) -> Array:
    """Return the highest speed at each of the grid's points from which the arm can still stop."""
    squared = ceiling**2
    # No lower bound on the acceleration may rise above an upper one.
    for column in range(slopes.shape[1]):
        closing = np.maximum(slopes - slopes[:, column, None], 1e-200)
        squared = np.minimum(squared, ((highest - lowest[:, column, None]) / closing).min(axis=1))
    twice_steps = 2 * np.diff(grid)[:, None]
    growth = 1 - twice_steps * slopes[:-1]
    most_lost = twice_steps * lowest[:-1]
    most_gained = twice_steps * highest[:-1]
    # Nor may a bound force the arm to a stop within one step.
    squared[:-1] = np.minimum(squared[:-1], (most_gained / np.maximum(-2 * growth, 1e-200)).min(1))
    squared[[0, -1]] = 0.0

    positive_growth = np.maximum(growth, 1e-200)
    for row in range(len(grid) - 2, 0, -1):
        can_brake = ((squared[row + 1] - most_lost[row]) / positive_growth[row]).min()
        squared[row] = min(squared[row], can_brake)
    for row in range(len(grid) - 2):
        can_reach = (squared[row] * growth[row] + most_gained[row]).min()
        squared[row + 1] = max(min(squared[row + 1], can_reach), _TINY)
    return np.sqrt(squared)


def _averaging_window(grid: Array, speed: Array, tangent: Array, max_jerk: Array) -> int:
    """Return over how many samples a switch from speeding up to braking must be spread."""
    acceleration = np.abs(np.diff(speed**2) / (2 * np.diff(grid)))[:, None] * np.abs(tangent[:-1])
    jerk = _JERK_SHARE_OF_RAMPS * max_jerk
    travel = np.diff(grid) @ np.abs(tangent[:-1])
    # A short move is over before its acceleration has built up.
    window_s = np.minimum(2 * acceleration.max(axis=0) / jerk, np.cbrt(16 * travel / jerk)).max()
    return math.ceil(window_s / STEP_S) | 1


def _sampled(grid: Array, speed: Array, window: int) -> Array:
    """Return the distance at every STEP_S, averaged over the window, with a rest at both ends."""
    durations_s = 2 * np.diff(grid) / (speed[1:] + speed[:-1])
    grid_times = np.append(0.0, np.cumsum(durations_s))
    if not grid_times[-1] + window * STEP_S <= MAX_DURATION_S:
        raise InputError(f"at these speed limits the motion would pass {MAX_DURATION_S:g} s")
    rest = window // 2 + 3
    steps = np.arange(-rest, math.ceil(grid_times[-1] / STEP_S) + rest + 1)
    time = np.clip(steps * STEP_S, 0.0, grid_times[-1])
    row = np.minimum(np.searchsorted(grid_times, time, "right"), len(durations_s)) - 1
    elapsed_s = time - grid_times[row]
    mean_speed = speed[row] + np.diff(speed)[row] * elapsed_s / durations_s[row] / 2
    along = uniform_filter1d(grid[row] + elapsed_s * mean_speed, window, mode="nearest")
    along[:4] = grid[0]
    along[-4:] = grid[-1]
    return np.maximum.accumulate(along)


def _overrun(arm: CollisionModel, points: Array) -> Array:
    """Return for each control point, (K,), by what factor time would have to be stretched."""
    padded = np.pad(points, ((1, 2), (0, 0)), "edge")
    velocity = (padded[2:-1] - padded[:-3]) / (2 * STEP_S)
    acceleration = np.diff(padded[:-1], 2, axis=0) / STEP_S**2
    jerk = np.diff(padded, 3, axis=0) / STEP_S**3
    _, usage = arm.torques(np.array([points, velocity, acceleration]))
    static = arm.static_usage(points)
    max_speed, max_acceleration, max_jerk = arm.joints["max_rates"].T
    factors = [
        np.abs(velocity) / max_speed,
        np.sqrt(np.abs(acceleration) / max_acceleration),
        np.cbrt(np.abs(jerk) / max_jerk),
        np.sqrt(np.maximum(usage - static, 0.0) / np.maximum(1 - static, 1e-6)),
    ]
    return np.max(factors, axis=(0, 2))
