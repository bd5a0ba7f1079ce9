"""Checks that a trajectory keeps the position, velocity, acceleration and jerk limits.

Every motion that a user gives passes this check, whether it comes from `Loop.follow`, the topic or
the action.
"""

from collections.abc import Iterator

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.limits import RATE_SLACK, JointLimits
from armtrim.reference.trajectory import Trajectory, joined
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

# Between close knots, rounding alone makes a large jerk, so there it is averaged over more time.
_CLOSE_KNOTS_S = 0.02
_JERK_SPAN_S = 0.001
_CLOSE_JERK_SPAN_S = 0.01
_CHECKS_PER_SEGMENT = 32
_CHECK_BATCH = 50_000


def require_within_limits(trajectory: Trajectory, robot: Robot, start: Array) -> None:
    """Refuse a trajectory that passes a limit, at its knots or between them.

    A joint may be as far out of its range as it is at `start`, which is one pose or several.

    Raises:
        InputError: With the joint, the limit and the time.
    """
    limits = robot.limits
    lower = np.vstack([limits.lower, start]).min(axis=0) - 1e-6
    upper = np.vstack([limits.upper, start]).max(axis=0) + 1e-6
    for motion, jerk in _samples(trajectory):
        poses = joined(motion, trajectory.sample(_turning_times(motion)))
        elapsed_s = poses.time - trajectory.start_s
        _require_between("position", poses.position, lower, upper, elapsed_s, robot)
        for name, values, limit in (
            ("velocity", motion.velocity, limits.velocity),
            ("acceleration", motion.acceleration, limits.acceleration),
            ("jerk", jerk, limits.jerk),
        ):
            bound = RATE_SLACK * limit
            _require_between(name, values, -bound, bound, elapsed_s, robot)


def is_within_limits(trajectory: Trajectory, robot: Robot, start: Array) -> bool:
    """Return whether `require_within_limits` would accept the trajectory."""
    try:
        require_within_limits(trajectory, robot, start)
    except InputError:
        return False
    return True


def peak_rates(trajectory: Trajectory) -> tuple[Array, Array]:
    """Return each joint's largest acceleration and largest jerk, both (n,)."""
    accelerations = []
    jerks = []
    for motion, jerk in _samples(trajectory):
        accelerations.append(np.abs(motion.acceleration).max(axis=0))
        jerks.append(np.abs(jerk).max(axis=0))
    return np.max(accelerations, axis=0), np.max(jerks, axis=0)


def stretch_needed(trajectory: Trajectory, limits: JointLimits) -> float:
    """Return the factor on its duration with which a motion just keeps acceleration and jerk."""
    acceleration, jerk = peak_rates(trajectory)
    factors = [np.sqrt(acceleration / limits.acceleration), np.cbrt(jerk / limits.jerk)]
    return float(np.max(factors))


def _samples(trajectory: Trajectory) -> Iterator[tuple[Motion, Array]]:
    """Yield batches of samples and their jerks, evenly spaced within each segment."""
    knot_times = trajectory.knots.time
    durations = np.diff(knot_times)
    per_segment = int(np.clip(durations.max() / 0.002, 4, _CHECKS_PER_SEGMENT))
    count = per_segment * len(durations) + 1
    knot_index = np.arange(len(knot_times))
    for begin in range(0, count, _CHECK_BATCH):
        index = np.arange(begin, min(begin + _CHECK_BATCH, count)) / per_segment
        motion = trajectory.sample(np.interp(index, knot_index, knot_times))
        segment = np.minimum(index.astype(int), len(durations) - 1)
        span_s = np.where(durations[segment] < _CLOSE_KNOTS_S, _CLOSE_JERK_SPAN_S, _JERK_SPAN_S)
        span_s = np.minimum(span_s, trajectory.end_s - trajectory.start_s)
        from_s = np.clip(motion.time - span_s / 2, trajectory.start_s, trajectory.end_s - span_s)
        before = trajectory.sample(from_s)
        after = trajectory.sample(np.minimum(from_s + span_s, trajectory.end_s))
        yield motion, (after.acceleration - before.acceleration) / span_s[:, None]


def _turning_times(motion: Motion) -> Array:
    """Return the times between samples at which a joint reverses, and so is farthest out."""
    row, joint = np.nonzero(motion.velocity[:-1] * motion.velocity[1:] < 0)
    before = motion.velocity[row, joint]
    share = before / (before - motion.velocity[row + 1, joint])
    return motion.time[row] + share * np.diff(motion.time)[row]


def _require_between(
    name: str, values: Array, low: Array, high: Array, elapsed_s: Array, robot: Robot
) -> None:
    """Refuse values, (T, n), that are out of bounds or NaN, and name the worst."""
    excess = np.maximum(low - values, values - high)
    row, joint = np.unravel_index(np.argmax(excess), excess.shape)
    if not excess[row, joint] <= 0:
        raise InputError(
            f"{robot.joints[joint]} would pass its {name} limit: {values[row, joint]:.3g} "
            f"at {elapsed_s[row]:.3f} s"
        )
