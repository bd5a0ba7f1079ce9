"""Holds the trajectory to follow, and issues it in windows ahead of time.

Two times appear here. Windows and stamps are in the clock's time. Knots are in trajectory time,
which falls behind the clock while the speed is scaled down (`speed_scaling.py`).
"""

import math
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.model.friction import MAX_DELAY_S
from armtrim.reference.speed_scaling import LOOK_AHEAD_S, TimeScaling, time_scaled
from armtrim.reference.stopping import braked
from armtrim.reference.trajectory import Trajectory
from armtrim.reference.waypoints import START_TOLERANCE_RAD, Waypoints, on_clock, spliced
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, Timeline, tick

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
        unissued_s: The trajectory time of the first window that has not been issued.
        start_s: The trajectory time at which the new trajectory is to begin.
    """

    robot: Robot
    current: Trajectory
    paused: bool
    unissued_s: float
    start_s: float

    def plan(self, points: Waypoints, start_tolerance: float = START_TOLERANCE_RAD) -> Trajectory:
        """Return a trajectory that follows the current one until `start_s`, and then `points`.

        Raises:
            InputError: If the points are malformed, start too far away, or pass a limit.
        """
        before = self.current
        if self.paused:
            # The arm is at rest, and must not first set off along the old trajectory.
            position = before.sample(np.array([self.unissued_s])).position[0]
            before = Trajectory.resting(position, 0.0)
        since_s = self.unissued_s - WINDOW_S
        return spliced(before, since_s, self.start_s, points, self.robot, start_tolerance)


class ReferenceGenerator:
    """Answers the controller's requests with windows of the current trajectory.

    A new trajectory takes three steps, so that the slow one can run on another thread:

        splice_point = generator.splice_point(stamp)
        plan = splice_point.plan(points)
        start_s = generator.adopt(splice_point, plan)
    """

    def __init__(self, robot: Robot) -> None:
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
        self._braking = False  # a stop runs in the clock's time, whatever the scale
        self._issued = Timeline()

    @property
    def started(self) -> bool:
        """Whether a request has said where the arm is, so that there is a reference."""
        return self._trajectory is not None

    def answer(self, request: WindowRequest) -> list[Motion]:
        """Return the windows that have come due since the last request."""
        self._controller_follows = request.rest_at is None
        self._controller_fault = request.fault
        if self._trajectory is None and request.rest_at is None:
            return []
        current = tick(request.time, WINDOW_S)
        end = current + WINDOWS_AHEAD + 1
        if not current <= self._next_window <= end:  # requests were missed, or the clock jumped
            self._scaling.skip((current - self._next_window) * WINDOW_S)
            self._next_window = current
        if request.rest_at is not None:
            self._trajectory = Trajectory.resting(request.rest_at, request.time)
            self._scaling.restart(self._target_scale)
        return [self._issue_window() for _ in range(self._next_window, end)]

    def setpoint(self, time: float) -> ReferenceSample | None:
        """Return what was issued for `time`, or None if that is not at hand.

        Older windows are forgotten, so ask in order of time.
        """
        row = self._issued.at(time)
        if row is None:
            return None
        count = len(self._robot.joints)
        return ReferenceSample(row[:count], row[count:-1], float(row[-1]))

    def scale_speed(self, scale: float) -> None:
        """Move smoothly toward this fraction of full speed, clipped to 0..1. NaN is ignored."""
        if not math.isnan(scale):
            self._target_scale = min(max(scale, 0.0), 1.0)

    def splice_point(self, stamp: float, planning_s: float = 0.0) -> SplicePoint:
        """Return the earliest point at which a new trajectory could begin.

        Args:
            stamp: The trajectory is not to begin before this time.
            planning_s: The time to allow for planning it.

        Raises:
            InputError: If the controller is not following, or the stamp is too far ahead.
        """
        if self._trajectory is None or not self._controller_follows:
            cause = f", after a fault: {self._controller_fault}" if self._controller_fault else ""
            raise InputError(f"the controller is not enabled{cause}")
        if stamp > self._next_window_s + MAX_START_DELAY_S:
            ahead_s = stamp - self._next_window_s
            raise InputError(f"its stamp is {ahead_s:.0f} s ahead of the joint states")
        self._restart_scaling_after(self._trajectory)
        return SplicePoint(
            self._robot,
            self._trajectory,
            paused=self._scaling.scale == 0,
            unissued_s=self._trajectory_time_s,
            start_s=max(stamp, self._next_window_s + planning_s) - self._scaling.lag_s,
        )

    def adopt(self, splice_point: SplicePoint, plan: Trajectory) -> float | None:
        """Follow a plan that was made from `splice_point`, and return the time at which it starts.

        If the reference has moved on meanwhile, return None: the caller must plan again.
        """
        if splice_point.current is not self._trajectory:
            return None
        self._restart_scaling_after(splice_point.current)
        late_s = self._trajectory_time_s - splice_point.start_s
        if late_s <= TOLERANCE_S:
            late_s = 0.0
        # A plan from rest is just as good if it starts later.
        from_rest = splice_point.unissued_s >= splice_point.current.end_s
        resumed = splice_point.paused and self._scaling.scale > 0
        if not from_rest and (late_s > 0 or resumed):
            return None
        self._trajectory = plan.shifted(late_s)
        self._braking = False
        return splice_point.start_s + late_s + self._scaling.lag_s

    def stop(self) -> float:
        """Brake from the first window that has not been issued, and return that window's time."""
        if self._trajectory is not None and not self._braking:
            self._restart_scaling_after(self._trajectory)
            stop = braked(
                self._trajectory,
                self._trajectory_time_s,
                self._scaling.scale,
                self._scaling.scaling_rate,
                self._robot.limits,
            )
            self._trajectory = stop.shifted(self._next_window_s)
            self._braking = True
            self._scaling.restart(1.0)
        return self._next_window_s

    def replace(self, knots: Motion, time: float) -> None:
        """Branch off to `knots` at `time`, and issue the windows from then on again.

        The knots' times are the clock's, so this is for callers that do not scale speed.

        Raises:
            InputError: If the knots have passed, start too far away, or pass a limit. The present
                trajectory then stays.
        """
        assert self._trajectory is not None
        self._trajectory = on_clock(self._trajectory, time, knots, self._robot)
        self._braking = False
        self._next_window = tick(time, WINDOW_S)

    @property
    def _next_window_s(self) -> float:
        """The clock's time at the start of the first window that has not been issued."""
        return self._next_window * WINDOW_S

    @property
    def _trajectory_time_s(self) -> float:
        """The trajectory time at that moment."""
        return self._next_window_s - self._scaling.lag_s

    def _restart_scaling_after(self, trajectory: Trajectory) -> None:
        """Once the trajectory has ended, jump to the target scale. A resting arm cannot feel it."""
        if self._trajectory_time_s >= trajectory.end_s:
            self._braking = False
            self._scaling.restart(self._target_scale)

    def _issue_window(self) -> Motion:
        assert self._trajectory is not None
        self._restart_scaling_after(self._trajectory)
        time = self._next_window_s + self._offsets
        target = 1.0 if self._braking else self._target_scale
        if self._scaling.is_identity(target):
            trajectory_time = time
            window = self._trajectory.sample(time)
        else:
            ahead = self._trajectory.sample(self._trajectory_time_s + LOOK_AHEAD_S)
            lag, scale, scaling_rate = self._scaling.advance(target, self._offsets, ahead)
            trajectory_time = time - lag
            unscaled = self._trajectory.sample(trajectory_time)
            window = time_scaled(unscaled, time, scale, scaling_rate)
        remaining = self._trajectory.end_s - trajectory_time
        self._issued.add(time, np.column_stack([window.position, window.velocity, remaining]))
        self._next_window += 1
        return window
