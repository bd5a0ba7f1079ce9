"""Turns a stream of set-points into a trajectory.

`StreamTarget` joins the messages up, and gives the best estimate of the set-point at any time.
`StreamPlanner` makes the reference pursue that target. The feedforward leads by the servos' lag
from the reference's velocity and acceleration, as it does on any trajectory.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.interpolate import PchipInterpolator

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.limits import clamp
from armtrim.reference.prediction import HISTORY, MAX_STEPS, predicted, without_jumps
from armtrim.reference.pursuit import PREVIEW_STEPS, STEP_S, Pursuit, jerk_to_meet
from armtrim.reference.trajectory import Trajectory, joined
from armtrim.reference.waypoints import Waypoints, nearest_turn, validated
from armtrim.robot.robot import UNLIMITED_SPEED, Robot
from armtrim.signals import Motion
from armtrim.timing import PAUSE_S, TOLERANCE_S

MAX_STREAM_POINTS = 2000  # in one message
MAX_LATE_S = 0.5
MAX_AHEAD_S = 60.0
MAX_PERIOD_S = 0.25  # set-points that are further apart are not predicted from
MAX_PREDICTION_S = 0.45
_JITTER_S = 0.05  # with one and a half periods, how long the next message is waited for
_SAME_TIME_S = 0.0005
_SHORTEST_SPACING_S = 0.025  # a faster stream is predicted from every few of its set-points
_SMOOTHING_S = 0.075


def _smoothing_kernel() -> Array:
    """Return a zero-phase filter that leaves a cubic as it is."""
    reach = math.ceil(4 * _SMOOTHING_S / STEP_S)
    offsets = np.arange(-reach, reach + 1) * STEP_S / _SMOOTHING_S
    weights = np.exp(-(offsets**2) / 4)
    return np.linalg.pinv(weights[:, None] * np.vander(offsets, 3))[-1] * weights


_KERNEL = _smoothing_kernel()


def validated_stream(points: Waypoints, robot: Robot) -> Waypoints:
    """Return one message's points, after the checks that need no state of the arm.

    Raises:
        InputError: If there are too many, or they are malformed.
    """
    if points.time.size > MAX_STREAM_POINTS:
        raise InputError(f"has {points.time.size} points; the limit is {MAX_STREAM_POINTS}")
    return validated(points, len(robot.joints))


class StreamTarget:
    """The set-points that have come, and the smooth target that they make.

    The target passes through the set-points, and goes on by prediction until the next is overdue.
    From then on it is the last set-point.

    Attributes:
        expires_s: When the next set-point is overdue.
    """

    def __init__(self, robot: Robot) -> None:
        self.expires_s = -math.inf
        self._robot = robot
        self._time: Array = np.zeros(0)
        self._position: Array = np.zeros((0, len(robot.joints)))
        self._newest: Waypoints | None = None
        self._heard_s = -math.inf
        self._departure: tuple[float, Array] | None = None
        self._curve: PchipInterpolator | None = None

    @property
    def has_points(self) -> bool:
        """Whether any set-point has come since `forget`."""
        return len(self._time) > 0

    @property
    def last(self) -> Array:
        """The last set-point, (n,)."""
        return self._position[-1]

    def add(self, points: Waypoints, now: float, reference: Array) -> bool:
        """Take a message in place of what was to come from its first time on.

        Args:
            points: From `validated_stream`, with times on the clock.
            now: When the message came.
            reference: Where the reference is, (n,).

        Returns:
            False for a message that is a repeat or was overtaken, and so changes nothing.

        Raises:
            InputError: If the times are too far from `now`.
        """
        if self._is_outdated(points, now):
            return False
        _require_timely(points, now)
        self._newest = points
        if now > self._heard_s + MAX_PERIOD_S + _JITTER_S:
            self.forget()
        kept = self._time < points.time[0] - _SAME_TIME_S
        kept &= self._time > now - HISTORY * MAX_PERIOD_S
        if not kept.any():
            is_ahead = points.time[0] > now + _SAME_TIME_S
            self._departure = (now, reference) if is_ahead else None

        limits = self._robot.limits
        before = self._position[kept][-1] if kept.any() else reference
        position = nearest_turn(points.position, before, self._robot)
        position = clamp(position, limits.lower, limits.upper)
        self._time = np.append(self._time[kept], points.time)
        self._position = np.vstack([self._position[kept], position])
        self._heard_s = max(now, float(points.time[-1]))
        self._curve = None
        period_s = self._period_s()
        self.expires_s = float(points.time[-1])
        if period_s is not None:
            overdue_s = self._heard_s + 1.5 * period_s + _JITTER_S
            self.expires_s = min(overdue_s, self.expires_s + MAX_PREDICTION_S)
        return True

    def forget(self) -> None:
        """Let the next message begin a new stream. One that was overtaken still counts as such."""
        self._time = self._time[:0]
        self._position = self._position[:0]

    def sample(self, start_s: float, steps: int) -> tuple[Motion, Array]:
        """Return the target at so many steps of STEP_S from `start_s`, and its `jerk_to_meet`."""
        time = start_s + STEP_S * np.arange(steps + PREVIEW_STEPS)
        margin = len(_KERNEL) // 2 + 1
        rough = np.zeros((len(time) + 2 * margin, len(self.last)))
        if start_s < self.expires_s and (len(self._time) > 1 or self._departure is not None):
            if self._curve is None:
                self._curve = self._fitted_curve(start_s)
            padded = start_s - self._time[-1] + STEP_S * np.arange(-margin, len(time) + margin)
            rough = self._curve(clamp(padded, self._curve.x[0], self._curve.x[-1]))
        smooth = sliding_window_view(rough, len(_KERNEL), axis=0) @ _KERNEL
        velocity = (smooth[2:] - smooth[:-2]) / (2 * STEP_S)
        offset = Motion(time, smooth[1:-1], velocity, np.diff(smooth, 2, axis=0) / STEP_S**2)
        now = offset.part(slice(steps))
        jerk = jerk_to_meet(now, offset.part(slice(PREVIEW_STEPS, None)))
        for signal in (now.position, now.velocity, now.acceleration, jerk):
            signal[now.time >= self.expires_s] = 0.0
        return replace(now, position=self.last + now.position), jerk

    def _is_outdated(self, points: Waypoints, now: float) -> bool:
        newest = self._newest
        # One message with a stamp that is far ahead must not shut out those that follow it.
        if newest is None or newest.time[0] > now + MAX_LATE_S:
            return False
        if abs(points.time[0] - newest.time[0]) > TOLERANCE_S:
            return bool(points.time[0] < newest.time[0])
        if points.time[-1] < newest.time[-1] - TOLERANCE_S:
            return True
        return np.array_equal(points.position, newest.position)

    def _period_s(self) -> float | None:
        """Return the usual time between the last set-points, or None if they are no stream."""
        if len(self._time) < 2:
            return None
        period_s = float(np.median(np.diff(self._time[-HISTORY:])))
        return period_s if period_s <= MAX_PERIOD_S + TOLERANCE_S else None

    def _fitted_curve(self, now: float) -> PchipInterpolator:
        """Return the curve through the set-points and those predicted, counted from the last."""
        limits = self._robot.limits
        time: Array = self._time - self._time[-1]
        position: Array = self._position - self.last
        future_time: Array = np.zeros(0)
        future: Array = position[:0]
        period_s = self._period_s()
        if period_s is not None:
            spacing_s = period_s * math.ceil(_SHORTEST_SPACING_S / period_s)
            continuous = without_jumps(time, position, limits.acceleration)
            history_time = np.maximum(spacing_s * np.arange(1 - HISTORY, 1), time[0])
            future = predicted(PchipInterpolator(time, continuous)(history_time))
            future = clamp(future, limits.lower - self.last, limits.upper - self.last)
            future_time = spacing_s * np.arange(1, MAX_STEPS + 1)
            if self._time[-1] < now + spacing_s:  # any jump is past, and must not be smoothed over
                position = continuous
        if self._departure is not None and self._departure[0] > now - PAUSE_S:
            time = np.append(self._departure[0] - self._time[-1], time)
            position = np.vstack([self._departure[1] - self.last, position])
        return PchipInterpolator(np.append(time, future_time), np.vstack([position, future]))


class StreamPlanner:
    """Plans the reference of a stream a little way ahead at a time. Each plan ends with a stop.

    Attributes:
        target: What the reference pursues.
    """

    def __init__(self, robot: Robot) -> None:
        self.target = StreamTarget(robot)
        self._pursuit = Pursuit(robot.limits, takes_torque=robot.drive.interface == "effort")
        self._limits = robot.limits
        self._pursued: Motion | None = None  # the last plan without its stop
        self._speed = robot.limits.velocity

    def covers(self, time: float) -> bool:
        """Return whether the last plan is good until `time`, as it is for ever once it lands."""
        pursued = self._pursued
        assert pursued is not None
        if pursued.time[-1] >= time:
            return True
        is_there = np.array_equal(pursued.position[-1], self.target.last)
        return is_there and bool(pursued.time[-1] >= self.target.expires_s)

    def plan(self, now: Motion, until_s: float, scale: float) -> Trajectory:
        """Return a trajectory from the one-sample state `now`, at `scale` of the speed limits."""
        self._pursued = now
        self._speed = self._limits.velocity
        if scale < 1:
            self._speed = scale * np.where(np.isinf(self._speed), UNLIMITED_SPEED, self._speed)
        return self.extended(until_s)

    def extended(self, until_s: float) -> Trajectory:
        """Return the last plan with its stop put off until `until_s`."""
        before = self._pursued
        assert before is not None
        start_s = float(before.time[-1])
        steps = max(math.ceil((until_s - start_s) / STEP_S), 1)
        target, jerk = self.target.sample(start_s, steps)
        more = self._pursuit.toward(before, target, jerk, self._speed)
        first = int(np.searchsorted(before.time, start_s - 2 * PAUSE_S))
        self._pursued = joined(before.part(slice(first, -1)), more)
        return Trajectory(joined(self._pursued.part(slice(-1)), self._pursuit.to_rest(more)))

    def stop(self, now: Motion) -> Trajectory:
        """Return a stop from the one-sample state `now`."""
        return Trajectory(self._pursuit.to_rest(now))


def _require_timely(points: Waypoints, now: float) -> None:
    late_s = now - points.time[-1]
    if late_s > MAX_LATE_S:
        raise InputError(f"its last point was due {late_s:.3f} s ago (at most {MAX_LATE_S:g} s)")
    ahead_s = points.time[-1] - now
    if ahead_s > MAX_AHEAD_S:
        raise InputError(f"its last point is {ahead_s:.0f} s ahead (at most {MAX_AHEAD_S:g} s)")
