"""Turns a user's waypoints into a trajectory that is safe to follow, or says why not."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.interpolate import PchipInterpolator

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError
from armtrim.limits import RATE_SLACK
from armtrim.reference.blending import (
    BLEND_S,
    blended,
    ramped_in,
    ramped_out,
    slowed_approach,
)
from armtrim.reference.smoothing import START_SPEED_RAD_S, can_smooth, smoothed, starts_abruptly
from armtrim.reference.stopping import braked
from armtrim.reference.trajectory import Trajectory, joined
from armtrim.reference.validation import (
    is_within_limits,
    require_within_limits,
    stretch_needed,
)
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S, WINDOW_S

MAX_POINTS = 4_000_000
START_TOLERANCE_RAD = 0.01  # MoveIt's allowed_start_tolerance
# A planner starts from the measured pose, which differs from the reference by the tracking error.
GOAL_START_TOLERANCE_RAD = 0.05
AT_REST_RAD_S = 1e-3
_SETTLE_S = 1e-3  # the least spacing of knots that are added after the end of a motion
_MAX_STRETCH = 1.5  # of a smoothed plan's duration, to keep the acceleration and jerk limits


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
        now = before.sample(np.array([start_s]))
        after = starting_from(now, before.knots.position[-1], points, robot, start_tolerance)
    else:
        after = _for_some_joints(before, start_s, points, points.left_out, robot, start_tolerance)
    return _branching(before, since_s, after)


def starting_from(
    now: Motion, heading_for: Array, points: Waypoints, robot: Robot, start_tolerance: float
) -> Trajectory:
    """Return a trajectory that leaves the one-sample state `now` smoothly, and ends at rest.

    A lone point becomes a quintic point-to-point move. A densely sampled plan is smoothed if it
    starts abruptly, or if it would pass a limit only between its points.

    Args:
        now: The reference at the moment from which the points' times count.
        heading_for: The pose at which that reference would have ended, (n,).
        points: The user's points.
        robot: The arm.
        start_tolerance: How far from `now` a first point may be if it is due at once.

    Raises:
        InputError: If the points are malformed, start too far away, or pass a limit.
    """
    points = validated(points, len(robot.joints))
    if points.time[0] < 0:
        raise InputError("point 0: its time is negative")
    _require_rest_at_end(points)
    start = _Start(now, heading_for, robot, start_tolerance, robot.drive.safety.max_error_rad)
    plan = _knots_from(start.now, points, robot)
    if points.time[0] >= TOLERANCE_S:
        return start.approach(plan.part(slice(1, None)))

    start.require_near(plan)
    if points.velocity is None or not can_smooth(plan, robot.limits, RATE_SLACK):
        return start.merge(plan)
    if points.acceleration is None or not starts_abruptly(plan, now):
        with suppress(InputError):  # it passes a limit between its points, which smoothing mends
            return start.merge(plan)
    knots = smoothed(plan, now.position[0], robot.limits, BLEND_S)
    stretch = stretch_needed(Trajectory(knots), robot.limits)
    if 1 < stretch <= _MAX_STRETCH:
        knots = Trajectory(knots).stretched(stretch).knots
    return start.merge(knots)


def validated_on_clock(points: Waypoints, robot: Robot) -> Motion:
    """Return complete points as knots, after the checks that need no state of the arm.

    Raises:
        InputError: If the points are malformed, end in motion, or pass a limit.
    """
    points = validated(points, len(robot.joints))
    _require_rest_at_end(points)
    assert points.velocity is not None
    assert points.acceleration is not None
    position = nearest_turn(points.position, points.position[0], robot)
    knots = Motion(points.time, position, points.velocity, points.acceleration)
    require_within_limits(Trajectory(knots).settled(), robot, start=position[0])
    return knots


def on_clock(before: Trajectory, time: float, knots: Motion, robot: Robot) -> Trajectory:
    """Return a trajectory that leaves `before` at `time`, and meets `knots` at their own times.

    Knots before `time` are left out. The motion is never smoothed, since that would delay it.

    Raises:
        InputError: If the knots have all passed, start too far away, or pass a limit.
    """
    late_s = time - knots.time[-1]
    if late_s > TOLERANCE_S:
        raise InputError(f"the points' times are past: the last was due {late_s:.3f} s ago")
    now = before.sample(np.array([time]))
    knots = replace(knots, time=knots.time - time)
    # A wider gap is closed if there is time for it, or if the points follow a moving target.
    tolerance = GOAL_START_TOLERANCE_RAD
    if knots.time[0] > -WINDOW_S and (knots.time[-1] >= BLEND_S or now.velocity.any()):
        tolerance = max(tolerance, robot.drive.safety.max_error_rad)
    start = _Start(now, before.knots.position[-1], robot, tolerance, tolerance)

    is_due = knots.time[0] < TOLERANCE_S
    if is_due:
        present = Trajectory(knots).settled().sample(np.zeros(1))
        # A knot that is hardly ahead would only turn rounding into acceleration.
        ahead = int(np.searchsorted(knots.time, _SETTLE_S / 2))
        knots = joined(present, knots.part(slice(ahead, None)))
    knots = replace(knots, position=nearest_turn(knots.position, now.position[0], robot))
    if is_due:
        start.require_near(knots)
        after = start.merge(ramped_in(knots, now.acceleration[0], robot.limits))
    else:
        after = start.approach(knots)
    return _branching(before, time - WINDOW_S, after)


def nearest_turn(position: Array, start: Array, robot: Robot) -> Array:
    """Shift continuous joints by whole turns, so that no step from `start` on goes the long way."""
    poses = np.vstack([start, position])
    return np.where(robot.limits.continuous, np.unwrap(poses, axis=0), poses)[1:]


class _Start:
    """Leads from the present reference into new knots, and refuses what then passes a limit.

    The knots' times count from zero, because Unix times would round their segments' speeds. The
    trajectories that it returns are in the time of `now`.

    Args:
        now: The present reference, as one sample.
        heading_for: The pose at which that reference would have ended, (n,).
        robot: The arm.
        tolerance: The largest gap that may be closed while the new motion runs.
        reach: How far from `now` or `heading_for` a first point may be, for the way to it to be
            slowed if it is too fast. A point beyond that is taken for a mistake.

    Attributes:
        now: The present reference, at time zero.
    """

    def __init__(
        self, now: Motion, heading_for: Array, robot: Robot, tolerance: float, reach: float
    ) -> None:
        self.now = replace(now, time=np.zeros(1))
        self._time = float(now.time[0])
        self._heading_for = heading_for
        self._robot = robot
        self._tolerance = tolerance
        self._reach = reach

    def require_near(self, knots: Motion) -> None:
        """Refuse knots that are due at once, and begin too far from the reference."""
        gap = np.abs(knots.position[0] - self.now.position[0])
        if gap.max() > self._tolerance:
            raise InputError(
                f"point 0 is due at once, but {self._robot.joints[gap.argmax()]} is "
                f"{gap.max():.3f} away from it (at most {self._tolerance})"
            )

    def merge(self, knots: Motion) -> Trajectory:
        """Return the trajectory that blends into knots which begin at time zero."""
        return self._checked(blended(self.now, knots), knots.position[0])

    def approach(self, knots: Motion) -> Trajectory:
        """Return the trajectory that goes to a first knot which is still ahead, and then on.

        If there is too little time to get there, a small gap is closed while the motion runs. A
        larger one delays the motion.
        """
        first = knots.part(slice(1))
        lead_s = float(first.time[0])
        way = Trajectory(joined(self.now, first))
        is_feasible = is_within_limits(way, self._robot, self.now.position)
        if len(knots.time) > 1 and (lead_s < WINDOW_S or not is_feasible):
            # The motion is traced back to the present, as if it had the present acceleration.
            acceleration = self.now.acceleration
            velocity = first.velocity - acceleration * lead_s
            position = first.position - (first.velocity + velocity) * lead_s / 2
            if np.abs(position - self.now.position).max() <= self._tolerance:
                present = Motion(self.now.time, position, velocity, acceleration)
                started = ramped_in(knots, acceleration[0], self._robot.limits)
                with suppress(InputError):
                    return self.merge(joined(present, started))
        slowed = None
        if not is_feasible and self._may_slow(first):
            slowed = slowed_approach(self.now, knots, self._robot)
        return self._checked(slowed or joined(self.now, knots), self.now.position[0])

    def _may_slow(self, first: Motion) -> bool:
        """Return whether a first knot is near, and needs no run-up."""
        known = np.vstack([self.now.position, self._heading_for])
        distance = np.abs(first.position - known).max(axis=1).min()
        return bool(distance <= self._reach and np.abs(first.velocity).max() <= START_SPEED_RAD_S)

    def _checked(self, knots: Motion, planned_start: Array) -> Trajectory:
        """Return the finished trajectory, if it keeps the limits.

        A plan may start from a measured pose that is just out of range, if it leads back inside.
        """
        limits = self._robot.limits
        trajectory = Trajectory(ramped_out(knots, limits))
        margin = START_TOLERANCE_RAD
        measured = np.clip(planned_start, limits.lower - margin, limits.upper + margin)
        now = self.now.position[0]
        end = knots.position[-1]
        lower = np.minimum(limits.lower, now)
        upper = np.maximum(limits.upper, now)
        ends_inside = (lower <= end) & (end <= upper)
        excused = np.vstack([now, np.where(ends_inside, measured, now)])
        require_within_limits(trajectory, self._robot, excused)
        return trajectory.shifted(self._time)


def _branching(before: Trajectory, since_s: float, after: Trajectory) -> Trajectory:
    """Return a trajectory that follows `before` from `since_s` until `after` begins."""
    # A last knot may have a little speed, which must not carry on into the wait that follows it.
    old_times = np.append(before.knots.time, before.end_s + _SETTLE_S)
    kept_times = np.append(since_s, old_times[(old_times > since_s) & (old_times < after.start_s)])
    kept_times = kept_times[np.diff(kept_times, append=after.start_s) > TOLERANCE_S]
    return Trajectory(joined(before.sample(kept_times), after.knots))


def _require_rest_at_end(points: Waypoints) -> None:
    if points.velocity is not None and np.abs(points.velocity[-1]).max() > AT_REST_RAD_S:
        raise InputError("the last point's velocity is not zero")


def _require_finite_table(name: str, values: Array | None, shape: tuple[int, int]) -> None:
    if values is None:
        return
    if values.shape != shape:
        raise InputError(f"{name} has shape {values.shape}; expected {shape}")
    finite_rows = np.isfinite(values).all(axis=1)
    if not finite_rows.all():
        raise InputError(f"point {finite_rows.argmin()}: {name} is not finite")


def _knots_from(now: Motion, points: Waypoints, robot: Robot) -> Motion:
    """Return the points as knots that begin at the time of `now`, with their derivatives filled in.

    If the first point is still ahead, `now` becomes the first knot.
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
    heading_for = np.where(left_out, now.position[0], before.knots.position[-1])
    named = starting_from(_mixed(left_out, resting, now), heading_for, held, robot, start_tolerance)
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
    trajectory = Trajectory(_mixed(left_out, stop.sample(times), named.sample(times)))
    require_within_limits(trajectory, robot, np.vstack([now.position, named.knots.position]))
    return trajectory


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
