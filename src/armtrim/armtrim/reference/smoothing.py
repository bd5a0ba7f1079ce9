"""Smooths a plan whose acceleration jumps, as MoveIt's do, without making it any faster.

Time-optimal and trapezoidal plans switch between full acceleration and cruising at a speed limit,
anywhere between two of their points. A quintic through those points overshoots at each switch.
So the plan is rebuilt from phases of constant acceleration, sampled on a fine grid, and filtered.
The samples become the control points of a uniform cubic B-spline. Its position, velocity and
acceleration are weighted means of theirs, so a bound that holds for them holds for all of it.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.interpolate import PPoly

from armtrim.arrays import Array, resample
from armtrim.limits import JointLimits
from armtrim.reference.trajectory import Trajectory
from armtrim.signals import Motion

STEP_S = 1 / 64  # a power of two, which a float adds to a Unix time without rounding
FILTER_STEPS = 3
EASING_PASSES = 12
MAX_SEGMENT_S = 0.5  # points that are further apart are waypoints, not samples of a plan
MAX_SAMPLE_PERIOD_S = 0.15  # MoveIt's planners sample every 0.1 s by default
SHORTEST_BLEND_S = 0.2  # MoveIt allows even the shortest plan only 0.5 s, with our latency
START_SPEED_RAD_S = 0.05  # TOTG's first point has the speed that it reaches after 1 ms
_MAX_REBUILT_SPEED = 1.25  # of the limit; more cannot come from sampling a plan that keeps it
_ACCELERATION_SLACK = 1.1  # for velocities that are not quite those at their points


def can_smooth(plan: Motion, limits: JointLimits, slack: float) -> bool:
    """Return whether `plan` is a dense motion from rest, with points that keep the limits.

    Its speeds may be `slack` times the limits.
    """
    if np.abs(plan.velocity[0]).max() > START_SPEED_RAD_S:
        return False
    rebuilt = _with_true_velocities(plan)
    if (np.diff(rebuilt.time) > MAX_SEGMENT_S).any():
        return False
    lower = np.minimum(limits.lower, plan.position[0]) - 1e-6
    upper = np.maximum(limits.upper, plan.position[0]) + 1e-6
    if ((plan.position < lower) | (plan.position > upper)).any():
        return False
    if not (_peak_speed(plan) <= slack * limits.velocity).all():
        return False
    if not (_least_acceleration(rebuilt) <= _ACCELERATION_SLACK * limits.acceleration).all():
        return False
    _, switch_velocity = _switches(rebuilt)
    return bool((np.abs(switch_velocity) <= _MAX_REBUILT_SPEED * limits.velocity).all())


def starts_abruptly(plan: Motion, now: Motion) -> bool:
    """Return whether the acceleration jumps where `plan` takes over from the state `now`."""
    at_rest = not now.velocity.any()
    if len(plan.time) <= 3 and np.ptp(plan.time) < SHORTEST_BLEND_S:
        return at_rest
    jump = np.abs(plan.acceleration[0] - now.acceleration[0]).max()
    if jump > 0.01 * np.abs(plan.acceleration).max() + 1e-6:
        return True
    # Pilz states no acceleration at its first point, so there the jump shows only in the distance
    # covered. That is half of speed times time after a jump, and a third after a ramp.
    if plan.time[1] - plan.time[0] > MAX_SAMPLE_PERIOD_S or not at_rest:
        return False
    speed = np.abs(plan.velocity[1]).max()
    return bool(speed > 1e-6 and np.abs(_mean_velocities(plan)[0]).max() > 0.499 * speed)


def smoothed(plan: Motion, start: Array, limits: JointLimits, blend_s: float) -> Motion:
    """Return the knots of a smooth motion along `plan`, from rest at `start` to rest at its end.

    The gap between `start` and the plan's first point is closed within `blend_s`. The knots'
    times count from zero.
    """
    rebuilt = _with_true_velocities(plan)
    duration_s = float(np.ptp(rebuilt.time))
    is_short = duration_s < blend_s
    blend_s = min(max(duration_s, SHORTEST_BLEND_S), blend_s)
    time = STEP_S * np.arange(math.ceil(max(duration_s, blend_s) / STEP_S) + 1)
    gap = np.array([start - plan.position[0], np.zeros_like(start)])
    blend = Trajectory.through(np.array([0.0, blend_s]), gap).sample(time)
    position = _positions(rebuilt, time) + blend.position
    position = np.clip(position, np.minimum(limits.lower, start), np.maximum(limits.upper, start))
    # The plan is slowed to make room for the blend, unless it is too short to have time to spare.
    plan_speed = _peak_speed(plan)
    blend_speed = np.abs(blend.velocity).max(axis=0)
    top_speed = plan_speed + blend_speed if is_short else np.maximum(plan_speed, blend_speed)
    top_speed = np.clip(top_speed, 1e-3, limits.velocity)
    control = _filtered(_slowed(position, top_speed))
    control = _eased(control, _peak_acceleration(plan))
    return _spline(control)


def _mean_velocities(plan: Motion) -> Array:
    """Return each segment's displacement over its duration."""
    return np.diff(plan.position, axis=0) / np.diff(plan.time)[:, None]


def _peak_speed(plan: Motion) -> Array:
    """Return the speed that each joint is sure to reach in the plan."""
    return np.abs(np.vstack([plan.velocity, _mean_velocities(plan)])).max(axis=0)


def _least_acceleration(plan: Motion) -> Array:
    """Return the acceleration that each joint needs in each segment, whatever its shape."""
    change = np.diff(plan.velocity, axis=0)
    bulge = _mean_velocities(plan) - (plan.velocity[:-1] + plan.velocity[1:]) / 2
    duration_s = np.maximum(np.diff(plan.time), STEP_S)[:, None]
    return np.maximum(np.abs(change), 4 * np.abs(bulge)) / duration_s


def _peak_acceleration(plan: Motion) -> float:
    """Return the largest acceleration that the plan states, or that its velocities imply."""
    implied = np.diff(plan.velocity[:-1], axis=0) / np.diff(plan.time[:-1])[:, None]
    return float(np.abs(np.vstack([plan.acceleration, implied])).max())


def _with_true_velocities(plan: Motion) -> Motion:
    """Return the plan, with its points moved to where their velocities hold.

    Pilz's Cartesian planners give each point the mean velocity of the segment before it. That
    velocity belongs to the middle of the segment.
    """
    mean = _mean_velocities(plan)
    trapezoid_mean = (plan.velocity[:-2] + plan.velocity[1:-1]) / 2
    error_as_means = np.abs(plan.velocity[1:-1] - mean[:-1]).max(axis=1)
    error_as_samples = np.abs(trapezoid_mean - mean[:-1]).max(axis=1)
    mostly_exact = 2 * np.count_nonzero(error_as_means < 1e-4) > len(error_as_means)
    if not (mostly_exact and error_as_means.sum() < 0.25 * error_as_samples.sum()):
        return _without_overshoot(plan)
    steps = np.diff(plan.time)
    steps[-1] = max(steps[-2:])  # the last is whatever remained of the plan
    steps = np.pad(steps, 1, mode="edge")
    position = np.pad(plan.position, ((1, 1), (0, 0)), mode="edge")
    velocity = np.diff(position, axis=0) / steps[:, None]
    middles = (position[:-1] + position[1:]) / 2
    return Motion(np.cumsum(steps) - steps / 2, middles, velocity, np.zeros_like(velocity))


def _without_overshoot(plan: Motion) -> Motion:
    """Return the plan, with its last segment no longer than braking over that distance takes.

    Ruckig smoothing lengthens that segment and keeps its two points. To fill the time, the joints
    would have to pass the goal and come back.
    """
    if len(plan.time) < 3:
        return plan
    velocity = plan.velocity[-2]
    distance = plan.position[-1] - plan.position[-2]
    shortest_s = max(np.abs(velocity).max() / (_peak_acceleration(plan) + 1e-9), 1e-3)
    braking_s = max(2 * distance @ velocity / (velocity @ velocity + 1e-9), shortest_s)
    end_s = plan.time[-2] + braking_s
    if end_s >= plan.time[-1] or np.abs(distance - velocity * braking_s / 2).max() > 1e-3:
        return plan
    # With equal accelerations at its two ends, the segment is not taken to hold a switch.
    acceleration = np.vstack([plan.acceleration[:-1], plan.acceleration[-2]])
    return replace(plan, time=np.append(plan.time[:-1], end_s), acceleration=acceleration)


def _switches(plan: Motion) -> tuple[Array, Array]:
    """Split each segment into two phases of constant acceleration.

    Returns the first phase's fraction of the segment, (T - 1, 1), and the velocity at the switch,
    (T - 1, n). The fraction is that with which the accelerations at the two ends best explain the
    change of velocity. The velocity then follows from the displacement.
    """
    step = np.diff(plan.time)[:, None]
    jump = plan.acceleration[:-1] - plan.acceleration[1:]
    excess = np.diff(plan.velocity, axis=0) / step - plan.acceleration[1:]
    # Where the acceleration hardly changes, this prior puts the switch in the middle.
    prior = 0.01 * np.square(plan.acceleration[:-1]).sum(axis=1) + 1e-12
    fraction = ((jump * excess).sum(axis=1) + prior / 2) / (np.square(jump).sum(axis=1) + prior)
    fraction = np.clip(fraction, 0.01, 0.99)[:, None]
    ends = fraction * plan.velocity[:-1] + (1 - fraction) * plan.velocity[1:]
    return fraction, 2 * _mean_velocities(plan) - ends


def _positions(plan: Motion, time: Array) -> Array:
    """Return the rebuilt plan's positions at `time`, which counts from its start."""
    if len(plan.time) == 1:
        return np.tile(plan.position, (len(time), 1))
    fraction, switch_velocity = _switches(plan)
    points = plan.time - plan.time[0]
    between = np.arange(1, len(points))
    breaks = np.insert(points, between, points[:-1] + fraction[:, 0] * np.diff(points))
    velocity = np.insert(plan.velocity, between, switch_velocity, axis=0)
    acceleration = np.diff(velocity, axis=0) / np.diff(breaks)[:, None]
    travel = PPoly(np.array([acceleration, velocity[:-1]]), breaks).antiderivative()
    position = plan.position[0] + travel(time)
    position[time >= points[-1]] = plan.position[-1]
    return position


def _slowed(position: Array, top_speed: Array) -> Array:
    """Resample the same path, giving more time to each step in which a joint is too fast."""
    needed = np.abs(np.diff(position, axis=0)) / (top_speed * STEP_S)
    reached = np.append(0.0, np.cumsum(np.maximum(needed.max(axis=1), 1.0)))
    return resample(np.arange(math.ceil(reached[-1]) + 1.0), reached, position)


def _filtered(position: Array) -> Array:
    """Return the moving average, which rests for three samples at each end."""
    padded = np.pad(position, ((FILTER_STEPS - 1, FILTER_STEPS - 1), (0, 0)), mode="edge")
    mean = np.lib.stride_tricks.sliding_window_view(padded, FILTER_STEPS, axis=0).mean(axis=-1)
    mean[[0, -1]] = position[[0, -1]]  # exactly, whatever the rounding
    return np.pad(mean, ((2, 2), (0, 0)), mode="edge")


def _eased(control: Array, top_acceleration: float) -> Array:
    """Spread out any acceleration above the top, which a segment with several switches leaves.

    Each pass moves a point toward the mean of its neighbours, so no position or speed grows.
    """
    control = control.copy()
    top_bend = top_acceleration * STEP_S**2
    for _ in range(EASING_PASSES):
        bend = np.diff(control[2:-2], 2, axis=0)
        largest = np.abs(bend).max(axis=1, keepdims=True)
        excess = np.maximum(largest - top_bend, 0.0) / np.maximum(largest, 1e-12)
        control[3:-3] += 0.4 * excess * bend  # the same for all joints, to keep a line straight
    return control


def _spline(control: Array) -> Motion:
    """Return the knots of the B-spline. A quintic through them reproduces it exactly."""
    bend = np.diff(control, 2, axis=0)
    time = STEP_S * np.arange(len(bend))
    velocity = (control[2:] - control[:-2]) / (2 * STEP_S)
    return Motion(time, control[1:-1] + bend / 6, velocity, bend / STEP_S**2)
