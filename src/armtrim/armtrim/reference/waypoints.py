"""Turns a user's waypoints into a trajectory that is safe to follow, or says why not."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.interpolate import PchipInterpolator

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError
from armtrim.reference.smoothing import can_smooth, smoothed, starts_abruptly
from armtrim.reference.stopping import braked
from armtrim.reference.trajectory import Trajectory, joined
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S

MAX_POINTS = 4_000_000
START_TOLERANCE_RAD = 0.01  # MoveIt's allowed_start_tolerance
BLEND_S = 0.5
AT_REST_RAD_S = 1e-3
_SPEED_SLACK = 1.01  # a speed may be this many times its limit
_SETTLE_S = 1e-3  # the least spacing of knots that are added after the end of a motion
_CHECKS_PER_SEGMENT = 32
_CHECK_BATCH = 50_000


@dataclass(frozen=True, eq=False)
class Waypoints:
    """A user's points, which may come without velocities or accelerations.

    Attributes:
        time: (T,), in seconds.
        position: (T, n), like the next two.
        velocity: None if the user gave none.
        acceleration: None if the user gave none.
        left_out: The joints that the user did not name, (n,), or None if there are none. Their
            columns are zero, and mean nothing.
    """

    time: Array
    position: Array
    velocity: Array | None = None
    acceleration: Array | None = None
    left_out: Mask | None = field(default=None, kw_only=True)


def widened(points: Waypoints, names: Sequence[str], robot: Robot) -> Waypoints:
    """Return points for the joints `names`, with a column for each of the robot's joints."""
    columns = [robot.joints.index(name) for name in names]

    def wide(values: Array) -> Array:
        table = np.zeros((len(values), len(robot.joints)))
        table[:, columns] = values
        return table

    left_out = np.array([joint not in names for joint in robot.joints])
    return Waypoints(
        points.time,
        wide(points.position),
        None if points.velocity is None else wide(points.velocity),
        None if points.acceleration is None else wide(points.acceleration),
        left_out=left_out if left_out.any() else None,
    )


def validated(points: Waypoints, count: int) -> Waypoints:
    """Check points for `count` joints, and return them without any that repeat exactly.

    Raises:
        InputError: If a shape is wrong, a value is not finite, or the times do not increase.
    """
    time = points.time
    if time.ndim != 1 or not 0 < len(time) <= MAX_POINTS:
        raise InputError(f"times have shape {time.shape}; expected (T,), 1 <= T <= {MAX_POINTS}")
    shape = (len(time), count)
    _require_finite_table("position", points.position, shape)
    _require_finite_table("velocity", points.velocity, shape)
    _require_finite_table("acceleration", points.acceleration, shape)
    if not np.isfinite(time).all():
        raise InputError(f"point {np.argmin(np.isfinite(time))}: time is not finite")

    step_s = np.diff(time)
    unmoved = (np.abs(np.diff(points.position, axis=0)) < 1e-9).all(axis=1)
    repeats = (np.abs(step_s) < TOLERANCE_S) & unmoved
    too_early = (step_s < TOLERANCE_S) & ~repeats
    if too_early.any():
        index = too_early.argmax() + 1
        raise InputError(f"point {index}: its time is not after that of the point before")
    keep = np.append(~repeats, True)
    return Waypoints(
        time[keep],
        points.position[keep],
        None if points.velocity is None else points.velocity[keep],
        None if points.acceleration is None else points.acceleration[keep],
        left_out=points.left_out,
    )


def spliced(
    before: Trajectory,
    since_s: float,
    start_s: float,
    points: Waypoints,
    robot: Robot,
    start_tolerance: float,
) -> Trajectory:
    """Return a trajectory that follows `before` from `since_s` to `start_s`, and then `points`.

    Raises:
        InputError: As `starting_from` does.
    """
    if points.left_out is None:
        after = starting_from(before.sample(np.array([start_s])), points, robot, start_tolerance)
    else:
        after = _for_some_joints(before, start_s, points, points.left_out, robot, start_tolerance)
    # A last knot may have an acceleration, which must not carry on into the wait that follows it.
    old_times = np.append(before.knots.time, before.end_s + _SETTLE_S)
    kept_times = np.append(since_s, old_times[(old_times > since_s) & (old_times < start_s)])
    kept_times = kept_times[np.diff(kept_times, append=start_s) > TOLERANCE_S]
    return Trajectory(joined(before.sample(kept_times), after.knots))


def starting_from(
    now: Motion, points: Waypoints, robot: Robot, start_tolerance: float = START_TOLERANCE_RAD
) -> Trajectory:
    """Return a trajectory that leaves the one-sample state `now` smoothly, and ends at rest.

    The points' times count from `now`. A lone point becomes a quintic point-to-point move. A
    densely sampled plan is smoothed if it starts abruptly, or if it would pass a limit only between
    its points.

    Raises:
        InputError: If the points are malformed, start too far away, or pass a limit.
    """
    points = validated(points, len(robot.joints))
    if points.time[0] < 0:
        raise InputError("point 0: its time is negative")
    if points.velocity is not None and np.abs(points.velocity[-1]).max() > AT_REST_RAD_S:
        raise InputError("the last point's velocity is not zero")
    plan = _knots_from(now, points, robot, start_tolerance)

    is_sampled_plan = points.velocity is not None and points.time[0] < TOLERANCE_S
    if not (is_sampled_plan and can_smooth(plan, robot.limits, _SPEED_SLACK)):
        return _checked(_blended(now, plan), robot)
    if points.acceleration is None or not starts_abruptly(plan, now):
        with suppress(InputError):  # it passes a limit between its points, which smoothing mends
            return _checked(_blended(now, plan), robot)
    from_zero = replace(plan, time=points.time)  # Unix times would round the segments' speeds
    knots = smoothed(from_zero, now.position[0], robot.limits, BLEND_S)
    knots = replace(knots, time=knots.time + now.time[0])
    return _checked(_blended(now, knots), robot)


def nearest_turn(position: Array, start: Array, robot: Robot) -> Array:
    """Shift continuous joints by whole turns, so that no step from `start` on goes the long way."""
    poses = np.vstack([start, position])
    return np.where(robot.limits.continuous, np.unwrap(poses, axis=0), poses)[1:]


def require_within_limits(trajectory: Trajectory, robot: Robot, start: Array) -> None:
    """Refuse a trajectory that passes a position or velocity limit, at its knots or between them.

    A joint may be as far out of its range as it is at the pose `start`.

    Raises:
        InputError: With the joint, the limit and the time.
    """
    limits = robot.limits
    lower = np.minimum(limits.lower, start) - 1e-6
    upper = np.maximum(limits.upper, start) + 1e-6
    max_speed = _SPEED_SLACK * limits.velocity
    times = _times_to_check(trajectory.knots.time)
    for begin in range(0, len(times), _CHECK_BATCH):
        motion = trajectory.sample(times[begin : begin + _CHECK_BATCH])
        elapsed_s = motion.time - trajectory.start_s
        _require_between("position", motion.position, lower, upper, elapsed_s, robot)
        _require_between("velocity", motion.velocity, -max_speed, max_speed, elapsed_s, robot)


def _require_finite_table(name: str, values: Array | None, shape: tuple[int, int]) -> None:
    if values is None:
        return
    if values.shape != shape:
        raise InputError(f"{name} has shape {values.shape}; expected {shape}")
    finite_rows = np.isfinite(values).all(axis=1)
    if not finite_rows.all():
        raise InputError(f"point {finite_rows.argmin()}: {name} is not finite")


def _times_to_check(knot_times: Array) -> Array:
    """Return the knots' times, with the same number of evenly spaced times in each segment."""
    per_segment = int(np.clip(np.diff(knot_times).max() / 0.002, 2, _CHECKS_PER_SEGMENT))
    fractional_index = np.arange(per_segment * (len(knot_times) - 1) + 1) / per_segment
    return np.interp(fractional_index, np.arange(len(knot_times)), knot_times)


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


def _checked(trajectory: Trajectory, robot: Robot) -> Trajectory:
    require_within_limits(trajectory, robot, trajectory.knots.position[0])
    return trajectory


def _knots_from(now: Motion, points: Waypoints, robot: Robot, start_tolerance: float) -> Motion:
    """Return the points as knots that begin at the time of `now`, with their derivatives filled in.

    If the first point is still ahead, `now` becomes the first knot. Otherwise that point must be
    within `start_tolerance` of `now`.
    """
    time = points.time + now.time[0]
    position = nearest_turn(points.position, now.position[0], robot)
    velocity = points.velocity
    acceleration = points.acceleration
    if points.time[0] >= TOLERANCE_S:
        time = np.append(now.time, time)
        position = np.vstack([now.position, position])
        if velocity is not None:
            velocity = np.vstack([now.velocity, velocity])
        if acceleration is not None:
            acceleration = np.vstack([now.acceleration, acceleration])
    gap = np.abs(position[0] - now.position[0])
    if gap.max() > start_tolerance:
        raise InputError(
            f"point 0 is due at once, but {robot.joints[gap.argmax()]} is {gap.max():.3f} away "
            f"from it (at most {start_tolerance})"
        )
    if velocity is None:
        velocity = _monotone_velocities(time, position, now.velocity[0])
    if acceleration is None:
        acceleration = _cubic_accelerations(time, position, velocity)
    return Motion(time, position, velocity, acceleration)


def _for_some_joints(
    before: Trajectory,
    start_s: float,
    points: Waypoints,
    left_out: Mask,
    robot: Robot,
    start_tolerance: float,
) -> Trajectory:
    """Return a trajectory in which the joints that are `left_out` brake, and then hold."""
    now = before.sample(np.array([start_s]))
    resting = Trajectory.resting(now.position[0], start_s).sample(now.time)
    held = replace(points, position=np.where(left_out, now.position, points.position))
    named = starting_from(_mixed(left_out, resting, now), held, robot, start_tolerance)
    if not now.velocity[0, left_out].any():
        return named

    stop = braked(before, start_s, scale=1.0, scaling_rate=0.0, limits=robot.limits)
    stop = stop.shifted(start_s)
    # Each part keeps its shape when it is sampled at the other's knots as well as at its own.
    times = named.knots.time
    more_times = [named.end_s + 2 * _SETTLE_S, *stop.knots.time, stop.end_s + 4 * _SETTLE_S]
    for time in more_times:
        if np.abs(times - time).min() > _SETTLE_S:
            times = np.insert(times, np.searchsorted(times, time), time)
    knots = _mixed(left_out, stop.sample(times), named.sample(times))
    return _checked(Trajectory(knots), robot)


def _mixed(chosen: Mask, motion: Motion, otherwise: Motion) -> Motion:
    """Return the `chosen` joints of `motion`, and the rest of `otherwise`."""
    return Motion(
        motion.time,
        np.where(chosen, motion.position, otherwise.position),
        np.where(chosen, motion.velocity, otherwise.velocity),
        np.where(chosen, motion.acceleration, otherwise.acceleration),
    )


def _monotone_velocities(time: Array, position: Array, first: Array) -> Array:
    """Return velocities from `first` to zero, with which no waypoint is overshot."""
    velocity = np.zeros_like(position)
    if len(time) > 1:
        velocity[:-1] = PchipInterpolator(time - time[0], position)(time[:-1] - time[0], 1)
        velocity[0] = first
    return velocity


def _cubic_accelerations(time: Array, position: Array, velocity: Array) -> Array:
    """Return zero at the ends, and elsewhere the mean of what the cubics on either side give."""
    h = np.diff(time)[:, None]
    slope = np.diff(position, axis=0) / h
    leaving = (6 * slope - 4 * velocity[:-1] - 2 * velocity[1:]) / h
    arriving = (-6 * slope + 2 * velocity[:-1] + 4 * velocity[1:]) / h
    acceleration = np.zeros_like(position)
    acceleration[1:-1] = (leaving[1:] + arriving[:-1]) / 2
    return acceleration


def _blended(now: Motion, knots: Motion) -> Trajectory:
    """Return a trajectory that starts exactly at `now`, and merges into the knots.

    The difference fades out over BLEND_S, however dense the knots are.
    """
    if len(knots.time) == 1:
        goal = Trajectory.through(knots.time + BLEND_S, knots.position)
        return Trajectory(joined(now, goal.knots))
    last = min(int(np.searchsorted(knots.time, knots.time[0] + BLEND_S)), len(knots.time) - 1)
    zero = np.zeros_like(now.position)
    difference = Motion(
        knots.time[[0, last]],
        np.vstack([now.position - knots.position[0], zero]),
        np.vstack([now.velocity - knots.velocity[0], zero]),
        np.vstack([now.acceleration - knots.acceleration[0], zero]),
    )
    offset = Trajectory(difference).sample(knots.time)
    blended = Motion(
        knots.time,
        knots.position + offset.position,
        knots.velocity + offset.velocity,
        knots.acceleration + offset.acceleration,
    )
    return Trajectory(blended)
