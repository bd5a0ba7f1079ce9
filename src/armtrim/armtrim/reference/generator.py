"""Holds the trajectory to follow, and issues it in windows ahead of time.

Two times appear here. Windows and stamps are in the clock's time. Knots are in trajectory time,
which falls behind the clock while the speed is scaled down (`speed_scaling.py`).

A change of motion need not wait behind the windows that are already out. Those are issued again,
with their rows up to the change as they were.
"""

import math
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.model.friction import MAX_DELAY_S
from armtrim.reference.speed_scaling import Scaling, TimeScaling, time_scaled
from armtrim.reference.stopping import braked
from armtrim.reference.streams import StreamPlanner, StreamTarget
from armtrim.reference.trajectory import Trajectory
from armtrim.reference.waypoints import START_TOLERANCE_RAD, Waypoints, on_clock, spliced
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, WINDOWS_IN_FLIGHT, Timeline, tick

MAX_SAMPLE_STEP_S = 0.005
MAX_START_DELAY_S = 60.0


@dataclass(frozen=True, eq=False)
class WindowRequest:
    """The controller's request for windows.

    Attributes:
        time: The stamp of the controller's latest joint state.
        rest_at: None while the controller follows the reference. Otherwise, the pose at which the
            reference is to rest, forgetting any motion.
        fault: The controller's fault in words, for whoever sends a motion, or an empty string.
    """

    time: float
    rest_at: Array | None
    fault: str = ""


@dataclass(frozen=True, eq=False)
class ReferenceSample:
    """The reference at one moment.

    Attributes:
        position: (n,).
        velocity: (n,).
        remaining_s: The trajectory time that is left. It is zero or less once the motion has ended.
    """

    position: Array
    velocity: Array
    remaining_s: float


@dataclass(frozen=True, eq=False)
class SplicePoint:
    """Where a new trajectory can branch off the current one.

    It never changes, so another thread can plan from it.

    Attributes:
        robot: The arm.
        current: The trajectory that is being followed.
        paused: Whether the speed is scaled to zero.
        earliest_s: The trajectory time from which the reference can still be changed.
        start_s: The trajectory time at which the new trajectory is to begin.
    """

    robot: Robot
    current: Trajectory
    paused: bool
    earliest_s: float
    start_s: float

    def plan(self, points: Waypoints, start_tolerance: float = START_TOLERANCE_RAD) -> Trajectory:
        """Return a trajectory that follows the current one until `start_s`, and then `points`.

        Raises:
            InputError: If the points are malformed, start too far away, or pass a limit.
        """
        before = self.current
        if self.paused:
            # The arm is at rest, and must not first set off along the old trajectory.
            position = before.sample(np.array([self.earliest_s])).position[0]
            before = Trajectory.resting(position, 0.0)
        since_s = self.earliest_s - WINDOW_S
        return spliced(before, since_s, self.start_s, points, self.robot, start_tolerance)


class ReferenceGenerator:
    """Answers the controller's requests with windows of the current trajectory.

    A new trajectory takes three steps, so that the slow one can run on another thread:

        splice_point = generator.splice_point(stamp)
        plan = splice_point.plan(points)
        start_s = generator.adopt(splice_point, plan)

    A change begins after the last window that was issued, unless `allow_changes_from` has named an
    earlier time. The windows that it alters then come from `reissue`, or with the next answer.

    Attributes:
        streamed_until_s: Up to when the windows issued so far come from a stream.
    """

    def __init__(self, robot: Robot) -> None:
        self.streamed_until_s = -math.inf
        self._robot = robot
        longest_step_s = min(robot.drive.period_s, MAX_SAMPLE_STEP_S)
        step_s = WINDOW_S / round(WINDOW_S / longest_step_s)
        # Each window runs past its end, so that the dynamics stage can read one delay ahead.
        self._offsets = step_s * np.arange(math.ceil((WINDOW_S + MAX_DELAY_S) / step_s) + 2)
        self._trajectory: Trajectory | None = None
        self._controller_follows = False
        self._controller_fault = ""
        self._next_window = 0
        self._scaling = TimeScaling(robot.limits)
        self._target_scale = 1.0
        # A stop and a stream run in the clock's time, whatever the scale.
        self._braking = False
        self._streaming = False
        self._stream = StreamPlanner(robot)
        self._issued = Timeline()
        self._in_flight: dict[int, Array] = {}  # the rows of the latest windows, by their number
        self._allowed_s = math.inf
        self._changed_s = -math.inf  # when the last change began
        self._outdated_s: float | None = None  # from when the issued windows no longer hold

    @property
    def started(self) -> bool:
        """Whether a request has said where the arm is, so that there is a reference."""
        return self._trajectory is not None

    @property
    def earliest_s(self) -> float:
        """The clock's time from which a change would take effect."""
        oldest_s = min(self._in_flight, default=self._next_window) * WINDOW_S
        return min(max(self._allowed_s, self._changed_s, oldest_s), self._next_window_s)

    def allow_changes_from(self, time: float) -> None:
        """Let changes begin at `time`, because new windows would reach the controller by then."""
        self._allowed_s = time

    def answer(self, request: WindowRequest) -> list[Motion]:
        """Return the windows that have changed or come due since the last request."""
        self._controller_follows = request.rest_at is None
        self._controller_fault = request.fault
        if self._trajectory is None and request.rest_at is None:
            return []
        current = tick(request.time, WINDOW_S)
        end = current + WINDOWS_AHEAD + 1
        if not current <= self._next_window <= end:  # requests were missed, or the clock jumped
            self._skip_to(current)
        windows = self.reissue()
        if request.rest_at is not None:
            self._end_stream(self._next_window_s)
            self._trajectory = Trajectory.resting(request.rest_at, request.time)
            self._braking = False
            self._scaling.restart(self._target_scale, self._next_window_s)
            self._changed_s = self._next_window_s
        while self._next_window < end:
            windows.append(self._window(self._next_window))
            self._in_flight.pop(self._next_window - WINDOWS_IN_FLIGHT, None)
            self._next_window += 1
        return windows

    def reissue(self) -> list[Motion]:
        """Return the windows that were issued and have changed since."""
        if self._outdated_s is None:
            return []
        numbers = range(tick(self._outdated_s, WINDOW_S), self._next_window)
        windows = [self._window(number, kept_until_s=self._outdated_s) for number in numbers]
        self._outdated_s = None
        return windows

    def setpoint(self, time: float) -> ReferenceSample | None:
        """Return what was issued for `time`, or None if that is not at hand.

        Older windows are forgotten, so ask in order of time.
        """
        row = self._issued.at(time)
        if row is None:
            return None
        position, velocity, _ = np.split(row[:-1], 3)
        return ReferenceSample(position, velocity, float(row[-1]))

    def scale_speed(self, scale: float) -> None:
        """Move smoothly toward this fraction of full speed, clipped to 0..1. NaN is ignored.

        A stream keeps its timing, and has its speed limits scaled instead.
        """
        scale = min(max(scale, 0.0), 1.0)
        if math.isnan(scale) or scale == self._target_scale:
            return
        was_paused = self._target_scale == 0
        self._target_scale = scale
        if self._trajectory is None or self._restart_scaling_after(self._trajectory):
            return
        if self._streaming and was_paused and self.earliest_s > self._stream.target.expires_s:
            self.stop()  # nobody is sending any more, so the arm must not set off on resuming
        elif self._streaming:
            self._follow_stream(self._state_now(self._trajectory))
        elif not self._braking:
            self._scaling.replan_from(self.earliest_s, scale, self._trajectory)
            self._note_change(self.earliest_s)

    def splice_point(self, stamp: float, planning_s: float = 0.0) -> SplicePoint:
        """Return the earliest point at which a new trajectory could begin.

        Args:
            stamp: The trajectory is not to begin before this time.
            planning_s: The time to allow for planning it. None is needed from rest.

        Raises:
            InputError: If the controller is not following, or the stamp is too far ahead.
        """
        trajectory = self._followed()
        if stamp > self._next_window_s + MAX_START_DELAY_S:
            ahead_s = stamp - self._next_window_s
            raise InputError(f"its stamp is {ahead_s:.0f} s ahead of the joint states")
        if self._restart_scaling_after(trajectory):
            planning_s = 0.0
        scaling = self._scaling_now(trajectory)
        lag_s = float(scaling.lag_s[0])
        return SplicePoint(
            self._robot,
            trajectory,
            paused=bool(scaling.scale[0] == 0),
            earliest_s=self.earliest_s - lag_s,
            start_s=max(stamp, self.earliest_s + planning_s) - lag_s,
        )

    def adopt(self, splice_point: SplicePoint, plan: Trajectory) -> float | None:
        """Follow a plan that was made from `splice_point`, and return the time at which it starts.

        If the reference has moved on meanwhile, return None: the caller must plan again.
        """
        if splice_point.current is not self._trajectory:
            return None
        self._restart_scaling_after(splice_point.current)
        scaling = self._scaling_now(splice_point.current)
        lag_s = float(scaling.lag_s[0])
        late_s = self.earliest_s - lag_s - splice_point.start_s
        if late_s <= TOLERANCE_S:
            late_s = 0.0
        # A plan from rest is just as good if it starts later.
        from_rest = splice_point.earliest_s >= splice_point.current.end_s
        resumed = splice_point.paused and scaling.scale[0] > 0
        if not from_rest and (late_s > 0 or resumed):
            return None
        self._trajectory = plan.shifted(late_s)
        self._braking = False
        self._end_stream(self.earliest_s)
        self._scaling.replan_from(self.earliest_s, self._target_scale, self._trajectory)
        self._note_change(self.earliest_s)
        return splice_point.start_s + late_s + lag_s

    def stop(self) -> float:
        """Brake as soon as possible, and return the time at which that begins."""
        trajectory = self._trajectory
        time = self.earliest_s
        self._stream.target.forget()
        if trajectory is None or self._braking:
            return time
        if self._streaming:
            self._trajectory = self._stream.stop(self._state_now(trajectory))
            self._end_stream(time)
        else:
            self._restart_scaling_after(trajectory)
            lag_s, scale, rate = (float(values[0]) for values in self._scaling_now(trajectory))
            stop = braked(trajectory, time - lag_s, scale, rate, self._robot.limits)
            self._trajectory = stop.shifted(time)
        self._braking = True
        self._scaling.restart(1.0, time)
        self._note_change(time)
        return time

    def replace(self, knots: Motion, time: float) -> None:
        """Branch off to `knots` at `time`, even if changes are not allowed from then.

        The knots' times are the clock's, so this is for callers that do not scale speed.

        Raises:
            InputError: If the knots have passed, start too far away, or pass a limit. The present
                trajectory then stays.
        """
        assert self._trajectory is not None
        self._trajectory = on_clock(self._trajectory, time, knots, self._robot)
        self._braking = False
        self._end_stream(time)
        self._note_change(time)

    def add_to_stream(self, points: Waypoints, now: float) -> bool:
        """Take one message of a stream, which `follow_stream` then puts into effect.

        Args:
            points: From `validated_stream`, with times on the clock.
            now: When the message came.

        Returns:
            False for a message that is a repeat or was overtaken, and so changes nothing.

        Raises:
            InputError: If the controller is not following, or the times are too far from `now`.
        """
        return self._stream.target.add(points, now, self._state_now(self._followed()).position[0])

    def follow_stream(self) -> bool:
        """Pursue the set-points in place of any other motion, unless that began after they came."""
        if self._trajectory is None or not self._stream.target.has_points:
            return False
        self._follow_stream(self._state_now(self._trajectory))
        return True

    @property
    def _next_window_s(self) -> float:
        """The clock's time at the start of the first window that has not been issued."""
        return self._next_window * WINDOW_S

    def _followed(self) -> Trajectory:
        """Return the present trajectory, or raise an InputError if the arm is not following it."""
        if self._trajectory is None or not self._controller_follows:
            cause = f", after a fault: {self._controller_fault}" if self._controller_fault else ""
            raise InputError(f"the controller is not enabled{cause}")
        return self._trajectory

    def _scaling_now(self, trajectory: Trajectory) -> Scaling:
        return self._scaling.at(np.array([self.earliest_s]), trajectory)

    def _state_now(self, trajectory: Trajectory) -> Motion:
        """Return the reference at the earliest time that can change, as one sample."""
        time = np.array([self.earliest_s])
        scaling = self._scaling.at(time, trajectory)
        unscaled = trajectory.sample(time - scaling.lag_s)
        return time_scaled(unscaled, time, scaling.scale, scaling.rate)

    def _note_change(self, time: float) -> None:
        self._changed_s = time
        if time < self._next_window_s - TOLERANCE_S:
            self._outdated_s = time if self._outdated_s is None else min(self._outdated_s, time)

    def _follow_stream(self, now: Motion) -> None:
        until_s = self._next_window_s + self._offsets[-1]
        self._trajectory = self._stream.plan(now, until_s, self._target_scale)
        self._streaming = True
        self._braking = False
        self._scaling.restart(1.0, float(now.time[0]))
        self._note_change(float(now.time[0]))

    def _end_stream(self, time: float) -> None:
        self._streaming = False
        self._stream.target.forget()
        self.streamed_until_s = min(self.streamed_until_s, time)

    def _skip_to(self, window: int) -> None:
        if self._trajectory is not None:
            if self._streaming:  # its plan does not reach that far, and ends with a stop
                self._end_stream(window * WINDOW_S)
            self._scaling.skip(self._next_window_s, window * WINDOW_S, self._trajectory)
        if window < self._next_window:  # the order of earlier messages means nothing any more
            self._stream.target = StreamTarget(self._robot)
            self.streamed_until_s = -math.inf
        self._next_window = window
        self._in_flight.clear()
        self._changed_s = -math.inf
        self._outdated_s = None

    def _restart_scaling_after(self, trajectory: Trajectory) -> bool:
        """Return whether the trajectory has ended, and if so jump to the target scale.

        A resting arm cannot feel that.
        """
        if self.earliest_s - self._scaling_now(trajectory).lag_s[0] < trajectory.end_s:
            return False
        self._braking = False
        self._streaming = False
        self._scaling.restart(self._target_scale, self.earliest_s)
        self._changed_s = self.earliest_s
        return True

    def _window(self, number: int, kept_until_s: float = -math.inf) -> Motion:
        """Return a window, with its rows before `kept_until_s` as they were last issued."""
        time = number * WINDOW_S + self._offsets
        if self._streaming and not self._stream.covers(time[-1]):
            self._trajectory = self._stream.extended(time[-1] + WINDOW_S)
        assert self._trajectory is not None
        if self._streaming and time[0] < self._trajectory.end_s:
            self.streamed_until_s = float(time[0]) + WINDOW_S
        scaling = self._scaling.at(time, self._trajectory)
        trajectory_time = time - scaling.lag_s
        unscaled = self._trajectory.sample(trajectory_time)
        window = time_scaled(unscaled, time, scaling.scale, scaling.rate)
        remaining = self._trajectory.end_s - trajectory_time
        rows = np.column_stack([window.position, window.velocity, window.acceleration, remaining])
        if number in self._in_flight:
            kept = time < kept_until_s - TOLERANCE_S
            rows[kept] = self._in_flight[number][kept]
        self._in_flight[number] = rows
        self._issued.add(time, rows)
        return Motion(time, *np.split(rows[:, :-1], 3, axis=1))
