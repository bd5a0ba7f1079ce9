"""Brings a trajectory to rest early: along its own path, which a planner has checked, if it can."""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import JointLimits
from armtrim.reference.speed_scaling import at_rate
from armtrim.reference.trajectory import Trajectory
from armtrim.signals import Motion

MIN_BRAKING_S = 0.05
_PEAK_OVER_MEAN = 1.5  # of the deceleration in `straight_stop`
_STRETCHES = np.geomspace(1.01, 2.5, 10)  # of the time that braking in a straight line takes
_KNOT_STEP_S = 0.025  # closer knots turn the rounding of Unix times into acceleration
_MAX_KNOTS = 40


def braking_time_s(velocity: Array, limits: JointLimits) -> float:
    """Return the shortest duration of a `straight_stop` within the deceleration limits."""
    return _PEAK_OVER_MEAN * float(np.max(np.abs(velocity) / limits.deceleration))


def straight_stop(position: Array, velocity: Array, duration_s: float, points: int) -> Motion:
    """Return evenly spaced points of a stop along a straight line, from time zero.

    With u from 0 to 1, the speed falls as 1 - 3 u^2 + 2 u^3, so the deceleration has no step.
    """
    u = np.linspace(0.0, 1.0, points)[:, None]
    return Motion(
        duration_s * u[:, 0],
        position + velocity * duration_s * (u - u**3 + u**4 / 2),
        velocity * (1 - 3 * u**2 + 2 * u**3),
        velocity * 6 * (u**2 - u) / duration_s,
    )


def braked(
    trajectory: Trajectory, own_s: float, rate: float, slew: float, limits: JointLimits
) -> Trajectory:
    """The way to rest, in clock time from zero.

    At that moment the trajectory's own time is `own_s`; `rate` and `slew` are its derivatives.
    """
    own = trajectory.sample(np.array([own_s]))
    now = at_rate(own, np.zeros(1), np.array([rate]), np.array([slew]))
    if not now.velocity.any():
        return Trajectory.resting(now.position[0], 0.0)
    straight_s = braking_time_s(now.velocity, limits)
    straight_s = max(straight_s, MIN_BRAKING_S)
    for duration_s in straight_s * _STRETCHES:
        stop = _along_path(trajectory, own_s, rate, slew, duration_s)
        checked = stop.sample(np.linspace(0, duration_s, 8 * len(stop.knots.time)))
        if (np.abs(checked.acceleration) <= 0.995 * limits.deceleration).all():
            return stop
    # The trajectory's own accelerations leave no room for braking.
    if trajectory.end_s - own_s <= rate * straight_s:
        return _remainder(trajectory, own_s, rate)  # anything gentler would overshoot its end
    return _straight(now, straight_s, limits)


def _along_path(
    trajectory: Trajectory, own_s: float, rate: float, slew: float, duration_s: float
) -> Trajectory:
    """The rate falls to zero as a cubic, and never below."""
    u = np.linspace(0, 1, min(math.ceil(duration_s / _KNOT_STEP_S), _MAX_KNOTS) + 1)
    slope = max(slew * duration_s, -3 * rate)
    c2, c3 = -3 * rate - 2 * slope, 2 * rate + slope
    elapsed = duration_s * u * (rate + u * (slope / 2 + u * (c2 / 3 + u * c3 / 4)))
    rates = rate + u * (slope + u * (c2 + u * c3))
    slews = (slope + u * (2 * c2 + u * 3 * c3)) / duration_s
    rates[-1] = slews[-1] = 0.0
    return Trajectory(at_rate(trajectory.sample(own_s + elapsed), u * duration_s, rates, slews))


def _remainder(trajectory: Trajectory, own_s: float, rate: float) -> Trajectory:
    knots = trajectory.knots.time
    times = np.append(own_s, knots[knots > own_s + 1e-4])
    rates = np.full(len(times), rate)
    rest = at_rate(trajectory.sample(times), (times - own_s) / rate, rates, 0 * rates)
    return Trajectory(rest).settled()


def _straight(now: Motion, duration_s: float, limits: JointLimits) -> Trajectory:
    """Each joint covers half of speed times duration. An end stop outranks the deceleration."""
    position, velocity = now.position[0], now.velocity[0]
    room = np.where(velocity > 0, limits.upper - position, position - limits.lower)
    moving = velocity != 0
    allowed_s = float(np.min(2 * room[moving] / np.abs(velocity[moving])))
    duration_s = max(min(duration_s, allowed_s), 1e-3)
    return Trajectory(straight_stop(position, velocity, duration_s, points=2))
