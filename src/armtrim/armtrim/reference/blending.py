"""Joins a motion to the state before it and to the rest after it, with no step in acceleration."""

from dataclasses import replace

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import JointLimits
from armtrim.reference.trajectory import Trajectory, joined
from armtrim.reference.validation import is_within_limits
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

BLEND_S = 0.5
SHORTEST_RAMP_S = 0.05
_RAMP_JERK = 10  # bounds a ramp's jerk, in units of its step in acceleration over its duration
_NO_STEP_RAD_S2 = 1e-3
_SLOWER_BY = 1.15 ** np.arange(25)


def blended(now: Motion, knots: Motion) -> Motion:
    """Return knots that start exactly at the one-sample state `now`, and merge into `knots`.

    The difference fades out over BLEND_S, however dense or sparse the knots are.
    """
    if len(knots.time) == 1:
        return joined(now, Trajectory.through(knots.time + BLEND_S, knots.position).knots)
    knots, last = _with_knot_after(knots, BLEND_S)
    zero = np.zeros_like(now.position)
    difference = Motion(
        knots.time[[0, last]],
        np.vstack([now.position - knots.position[0], zero]),
        np.vstack([now.velocity - knots.velocity[0], zero]),
        np.vstack([now.acceleration - knots.acceleration[0], zero]),
    )
    return _added(knots, difference)


def ramped_in(knots: Motion, acceleration: Array, limits: JointLimits) -> Motion:
    """Return the same motion, but for a short ramp that starts it at `acceleration`, (n,)."""
    step = acceleration - knots.acceleration[0]
    if len(knots.time) == 1 or np.abs(step).max() < _NO_STEP_RAD_S2:
        return knots
    ramp_s = max(SHORTEST_RAMP_S, _RAMP_JERK * float(np.max(np.abs(step) / limits.jerk)))
    knots, last = _with_knot_after(knots, ramp_s)
    zero = np.zeros((2, len(step)))
    return _added(knots, Motion(knots.time[[0, last]], zero, zero, np.array([step, zero[1]])))


def ramped_out(knots: Motion, limits: JointLimits) -> Motion:
    """Return the same motion, but for a short ramp that ends it with no acceleration."""
    rest = np.zeros_like(knots.acceleration[-1])
    return _reversed(ramped_in(_reversed(knots), rest, limits))


def slowed_approach(now: Motion, knots: Motion, robot: Robot) -> Motion | None:
    """Return `now` and then `knots`, delayed until the way to the first of them keeps the limits.

    Nobody has asked for this way's timing, so it is as gentle as a stop where that is possible.
    Return None if no duration will do.
    """
    limits = robot.limits
    first = knots.part(slice(1))
    asked_s = first.time[0] - now.time[0]
    at_full_speed_s = np.max(np.abs(first.position - now.position) / limits.velocity)
    shortest_s = max(asked_s, at_full_speed_s, SHORTEST_RAMP_S)
    gentle = np.maximum(limits.deceleration, np.abs(now.acceleration[0]))
    for acceleration in (gentle, limits.acceleration):
        limited = replace(robot, limits=replace(limits, acceleration=acceleration))
        for duration_s in shortest_s * _SLOWER_BY:
            way = Trajectory(joined(now, replace(first, time=now.time + duration_s)))
            if is_within_limits(way, limited, now.position):
                return joined(now, replace(knots, time=knots.time + duration_s - asked_s))
    return None


def _with_knot_after(knots: Motion, duration_s: float) -> tuple[Motion, int]:
    """Return the same motion with a knot about `duration_s` after its start, and its index."""
    end_s = knots.time[0] + duration_s
    index = min(int(np.searchsorted(knots.time, end_s)), len(knots.time) - 1)
    if knots.time[index] > end_s + duration_s:
        more = Trajectory(knots).sample(np.array([end_s]))
        knots = joined(knots.part(slice(index)), more, knots.part(slice(index, None)))
    return knots, index


def _added(knots: Motion, difference: Motion) -> Motion:
    """Return the knots plus a quintic, which starts at the first and has faded out at another."""
    offset = Trajectory(difference).sample(knots.time)
    return Motion(
        knots.time,
        knots.position + offset.position,
        knots.velocity + offset.velocity,
        knots.acceleration + offset.acceleration,
    )


def _reversed(knots: Motion) -> Motion:
    """Return the motion with time running backward."""
    backward = knots.part(slice(None, None, -1))
    return Motion(-backward.time, backward.position, -backward.velocity, backward.acceleration)
