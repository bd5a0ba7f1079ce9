"""Turns a user's waypoints into a trajectory that is safe to follow, or says why not."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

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
_SPEED_SLACK = 1.01
_SETTLE_S = 1e-3
_CHECKS_PER_SEGMENT = 32
_CHECK_BATCH = 50_000


@dataclass(frozen=True, eq=False)
class Waypoints:
    """A user's points. The columns of joints that are `left_out` are zero, and mean nothing."""

    time: Array  # (T,)
    position: Array  # (T, n)
    velocity: Array | None = None
    acceleration: Array | None = None
    _: KW_ONLY
    left_out: Mask | None = None  # (n,)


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
    """Finite points in order of time, without exact repeats."""
    time = points.time
    if time.ndim != 1 or not 0 < len(time) <= MAX_POINTS:
        raise InputError(f"times have shape {time.shape}; expected (T,), 1 <= T <= {MAX_POINTS}")
    shape = (len(time), count)
    fields = (points.position, points.velocity, points.acceleration)
    for name, values in zip(("position", "velocity", "acceleration"), fields, strict=True):
        if values is not None and values.shape != shape:
            raise InputError(f"{name} has shape {values.shape}; expected {shape}")
        if values is not None and not np.isfinite(values).all():
            raise InputError(
                f"point {np.argwhere(~np.isfinite(values))[0, 0]}: {name} is not finite"
            )
    if not np.isfinite(time).all():
        raise InputError(f"point {np.argmin(np.isfinite(time))}: time is not finite")
    step = np.diff(time)
    repeat = (np.abs(step) < TOLERANCE_S) & (np.abs(np.diff(points.position, axis=0)) < 1e-9).all(1)
    for index in np.flatnonzero((step < TOLERANCE_S) & ~repeat):
        raise InputError(f"point {index + 1}: its time is not after that of the point before")
    keep = np.append(~repeat, True)
    velocity, acceleration = (None if values is None else values[keep] for values in fields[1:])
    return Waypoints(
        time[keep], points.position[keep], velocity, acceleration, left_out=points.left_out
    )


def spliced(
    before: Trajectory,
    since_s: float,
    start_s: float,
    points: Waypoints,
    robot: Robot,
    start_tolerance: float,
) -> Trajectory:
    """`before` from `since_s` to `start_s`, and then `points`, checked against the limits."""
    if points.left_out is None:
        after = starting_from(before.sample(np.array([start_s])), points, robot, start_tolerance)
    else:
        after = _for_some_joints(before, start_s, points, points.left_out, robot, start_tolerance)
    # A last knot may have an acceleration, which must not carry on into the wait that follows it.
    knots = np.append(before.knots.time, before.end_s + _SETTLE_S)
    meantime = np.append(since_s, knots[(knots > since_s) & (knots < start_s)])
    meantime = meantime[np.diff(meantime, append=start_s) > TOLERANCE_S]
    return Trajectory(joined(before.sample(meantime), after.knots))


def starting_from(
    now: Motion, points: Waypoints, robot: Robot, start_tolerance: float = START_TOLERANCE_RAD
) -> Trajectory:
    """A trajectory that leaves the one-sample state `now` smoothly and ends at rest.

    Times count from `now`. A lone goal becomes a quintic point-to-point move. A densely sampled
    plan is smoothed if it starts abruptly, or if it would pass a limit only between its points.

    Raises:
        InputError: If the points are malformed, start too far away, or pass a limit.
    """
    points = validated(points, len(robot.joints))
    if points.time[0] < 0:
        raise InputError("point 0: its time is negative")
    if points.velocity is not None and np.abs(points.velocity[-1]).max() > AT_REST_RAD_S:
        raise InputError("the last point's velocity is not zero")
    position = nearest_turn(points.position, now.position[0], robot)
    time, velocity, acceleration = points.time + now.time[0], points.velocity, points.acceleration
    if points.time[0] >= TOLERANCE_S:
        time, position = np.append(now.time, time), np.vstack([now.position, position])
        velocity = None if velocity is None else np.vstack([now.velocity, velocity])
        acceleration = None if acceleration is None else np.vstack([now.acceleration, acceleration])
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
    plan = Motion(time, position, velocity, acceleration)
    sampled = points.velocity is not None and points.time[0] < TOLERANCE_S
    smoothable = sampled and can_smooth(plan, robot.limits, _SPEED_SLACK)
    abrupt = sampled and points.acceleration is not None and starts_abruptly(plan, now)
    if not (smoothable and abrupt):
        try:
            return _checked(_blended(now, plan), robot)
        except InputError:
            if not smoothable:
                raise
    exact = replace(plan, time=points.time)  # Unix times would round the segments' speeds
    knots = smoothed(exact, now.position[0], robot.limits, BLEND_S)
    return _checked(_blended(now, replace(knots, time=knots.time + now.time[0])), robot)


def nearest_turn(position: Array, start: Array, robot: Robot) -> Array:
    """Shift continuous joints by whole turns, so that no step from `start` on goes the long way."""
    path = np.vstack([start, position])
    return np.where(robot.limits.continuous, np.unwrap(path, axis=0), path)[1:]


def require_within_limits(trajectory: Trajectory, robot: Robot, start: Array) -> None:
    """Check between the knots too. A joint may be as far out of range as it is at `start`."""
    limits, knots = robot.limits, trajectory.knots
    lower = np.minimum(limits.lower, start) - 1e-6
    upper = np.maximum(limits.upper, start) + 1e-6
    speed = _SPEED_SLACK * limits.velocity
    checks = int(np.clip(np.diff(knots.time).max() / 0.002, 2, _CHECKS_PER_SEGMENT))
    index = np.arange(checks * (len(knots.time) - 1) + 1) / checks
    times = np.interp(index, np.arange(len(knots.time)), knots.time)
    for begin in range(0, len(times), _CHECK_BATCH):
        motion = trajectory.sample(times[begin : begin + _CHECK_BATCH])
        for name, values, low, high in (
            ("position", motion.position, lower, upper),
            ("velocity", motion.velocity, -speed, speed),
        ):
            excess = np.maximum(low - values, values - high)
            row, joint = np.unravel_index(np.argmax(excess), excess.shape)
            if not excess[row, joint] <= 0:
                raise InputError(
                    f"{robot.joints[joint]} would pass its {name} limit: {values[row, joint]:.3g} "
                    f"at {motion.time[row] - trajectory.start_s:.3f} s"
                )


def _checked(trajectory: Trajectory, robot: Robot) -> Trajectory:
    require_within_limits(trajectory, robot, trajectory.knots.position[0])
    return trajectory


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
    others = braked(before, start_s, 1.0, 0.0, robot.limits).shifted(start_s)
    # Each part keeps its shape when it is sampled at the other's knots as well as at its own.
    times = named.knots.time
    for extra in (named.end_s + 2 * _SETTLE_S, *others.knots.time, others.end_s + 4 * _SETTLE_S):
        if np.abs(times - extra).min() > _SETTLE_S:
            times = np.insert(times, np.searchsorted(times, extra), extra)
    return _checked(Trajectory(_mixed(left_out, others.sample(times), named.sample(times))), robot)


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
    """At each inner knot, the mean of what the cubics on its two sides give."""
    h = np.diff(time)[:, None]
    slope = np.diff(position, axis=0) / h
    leaving = (6 * slope - 4 * velocity[:-1] - 2 * velocity[1:]) / h
    arriving = (-6 * slope + 2 * velocity[:-1] + 4 * velocity[1:]) / h
    acceleration = np.zeros_like(position)
    acceleration[1:-1] = (leaving[1:] + arriving[:-1]) / 2
    return acceleration


def _blended(now: Motion, knots: Motion) -> Trajectory:
    """Start exactly at `now`, and spread the difference over BLEND_S, however dense the knots."""
    if len(knots.time) == 1:
        goal = Trajectory.through(knots.time + BLEND_S, knots.position)
        return Trajectory(joined(now, goal.knots))
    last = min(int(np.searchsorted(knots.time, knots.time[0] + BLEND_S)), len(knots.time) - 1)
    own = (knots.position, knots.velocity, knots.acceleration)
    pairs = zip((now.position, now.velocity, now.acceleration), own, strict=True)
    difference = [np.vstack([start - values[:1], 0 * start]) for start, values in pairs]
    offset = Trajectory(Motion(knots.time[[0, last]], *difference)).sample(knots.time)
    added = (offset.position, offset.velocity, offset.acceleration)
    return Trajectory(Motion(knots.time, *(a + b for a, b in zip(own, added, strict=True))))
