"""Brings a trajectory to rest early.

The stop keeps to the trajectory's own path if it can, because a planner has checked that path.
Otherwise it is a straight line, which the controller also uses after a fault.
"""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import RATE_SLACK, JointLimits
from armtrim.reference.blending import ramped_in
from armtrim.reference.speed_scaling import time_scaled
from armtrim.reference.trajectory import Trajectory, joined
from armtrim.reference.validation import peak_rates
from armtrim.signals import Motion

MIN_BRAKING_S = 0.05
_PEAK_OVER_MEAN = 1.5  # of the deceleration in `straight_stop`
# The durations to try for a stop along the path, as multiples of that of a straight stop.
_DURATION_FACTORS = np.geomspace(1.01, 2.5, 10)
_HARD_DURATION_FACTORS = np.geomspace(0.25, 16, 13)
_RAMP_STEP_S = 1 / 128  # a power of two, which a float adds to a Unix time without rounding
_KNOT_STEP_S = 0.025  # closer knots turn the rounding of Unix times into acceleration
_MAX_KNOTS = 40


def braking_time_s(velocity: Array, limits: JointLimits) -> float:
    """Return the least duration of a `straight_stop` within the deceleration and jerk limits."""
    speed = np.abs(velocity)
    for_deceleration_s = _PEAK_OVER_MEAN * speed / limits.deceleration
    for_jerk_s = np.sqrt(6 * speed / limits.jerk)
    return float(np.max([for_deceleration_s, for_jerk_s]))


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
    trajectory: Trajectory, from_s: float, scale: float, scaling_rate: float, limits: JointLimits
) -> Trajectory:
    """Return the motion that brings `trajectory` to rest, in clock time from zero.

    Args:
        trajectory: What is being followed.
        from_s: The trajectory time at which braking begins.
        scale: The speed scale at that moment.
        scaling_rate: The slope of that scale, in 1/s.
        limits: The limits that the stop is to keep.
    """
    unscaled = trajectory.sample(np.array([from_s]))
    now = time_scaled(unscaled, np.zeros(1), np.array([scale]), np.array([scaling_rate]))
    if not now.velocity.any():
        return Trajectory.resting(now.position[0], 0.0)

    straight_s = max(braking_time_s(now.velocity, limits), MIN_BRAKING_S)

    def along_path(factors: Array, top_acceleration: Array) -> Trajectory | None:
        for duration_s in straight_s * factors:
            knots = _stop_along_path(trajectory, from_s, scale, scaling_rate, duration_s).knots
            stop = Trajectory(ramped_in(knots, now.acceleration[0], limits))
            acceleration, jerk = peak_rates(stop)
            if (acceleration <= top_acceleration).all() and (jerk <= limits.jerk).all():
                return stop
        return None

    stop = along_path(_DURATION_FACTORS, 0.995 * limits.deceleration)
    if stop is not None:
        return stop

    # The trajectory's own accelerations leave no room for braking along it.
    if trajectory.end_s - from_s <= scale * straight_s:  # anything gentler would overshoot its end
        knots = _remainder(trajectory, from_s, scale).knots
        return Trajectory(ramped_in(knots, now.acceleration[0], limits))
    stop = _straight_stop_in_range(now, limits)
    acceleration, jerk = peak_rates(stop)
    top_acceleration = RATE_SLACK * limits.acceleration
    if (acceleration <= top_acceleration).all() and (jerk <= RATE_SLACK * limits.jerk).all():
        return stop
    # A straight line runs into a position limit, from which the path is known to turn away.
    return along_path(_HARD_DURATION_FACTORS, top_acceleration) or stop


def _stop_along_path(
    trajectory: Trajectory, from_s: float, scale: float, scaling_rate: float, duration_s: float
) -> Trajectory:
    """Return a stop in which the scale falls to zero as a cubic in u, and never below zero."""
    segments = min(math.ceil(duration_s / _KNOT_STEP_S), _MAX_KNOTS)
    u = np.linspace(0, 1, segments + 1)
    c1 = max(scaling_rate * duration_s, -3 * scale)
    c2 = -3 * scale - 2 * c1
    c3 = 2 * scale + c1
    elapsed = duration_s * u * (scale + u * (c1 / 2 + u * (c2 / 3 + u * c3 / 4)))
    scales = scale + u * (c1 + u * (c2 + u * c3))
    scaling_rates = (c1 + u * (2 * c2 + u * 3 * c3)) / duration_s
    scales[-1] = 0.0  # exactly, whatever the rounding
    scaling_rates[-1] = 0.0
    unscaled = trajectory.sample(from_s + elapsed)
    return Trajectory(time_scaled(unscaled, u * duration_s, scales, scaling_rates))


def _remainder(trajectory: Trajectory, from_s: float, scale: float) -> Trajectory:
    """Return the rest of the trajectory at a constant scale."""
    knot_times = trajectory.knots.time
    times = np.append(from_s, knot_times[knot_times > from_s + 1e-4])
    clock_times = (times - from_s) / scale
    scales = np.full(len(times), scale)
    knots = time_scaled(trajectory.sample(times), clock_times, scales, np.zeros_like(scales))
    return Trajectory(knots).settled()


def _straight_stop_in_range(now: Motion, limits: JointLimits) -> Trajectory:
    """Return a ramp to zero acceleration, and then a straight stop.

    A position limit matters more than the deceleration limit, so the stop is shortened if it would
    pass one. Each joint travels half of its speed times the duration.
    """
    acceleration = now.acceleration[0]
    steps = math.floor(np.max(np.abs(acceleration) / limits.jerk) / _RAMP_STEP_S) + 1
    ramp_s = steps * _RAMP_STEP_S
    position = now.position[0] + now.velocity[0] * ramp_s + acceleration * ramp_s**2 / 3
    velocity = now.velocity[0] + acceleration * ramp_s / 2

    room = np.where(velocity > 0, limits.upper - position, position - limits.lower)
    moving = velocity != 0
    allowed_s = float(np.min(2 * room[moving] / np.abs(velocity[moving]), initial=math.inf))
    duration_s = max(braking_time_s(velocity, limits), MIN_BRAKING_S)
    duration_s = max(min(duration_s, allowed_s), 1e-3)
    stop = Trajectory(straight_stop(position, velocity, duration_s, points=2)).shifted(ramp_s)
    return Trajectory(joined(now, stop.knots))
