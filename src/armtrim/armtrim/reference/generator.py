"""The reference stage: holds the motion to follow, and issues it in windows ahead of time."""

import math
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.model.friction import MAX_DELAY_S
from armtrim.reference.speed_scaling import TimeScaling, at_rate
from armtrim.reference.stopping import braked
from armtrim.reference.trajectory import Trajectory, joined
from armtrim.reference.waypoints import (
    START_TOLERANCE_RAD,
    Waypoints,
    nearest_turn,
    require_within_limits,
    spliced,
)
from armtrim.robot.robot import Robot, drive_of
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, Timeline, tick

MAX_SAMPLE_STEP_S = 0.005
MAX_START_DELAY_S = 60.0


@dataclass(frozen=True, eq=False)
class WindowRequest:
    """The controller's request for windows."""

    time: float
    rest_at: Array | None  # if set: forget any motion, and rest at this pose


@dataclass(frozen=True, eq=False)
class ReferenceSample:
    position: Array
    velocity: Array
    remaining_s: float  # of the motion, in its own time; at or below zero once it has ended


@dataclass(frozen=True, eq=False)
class SplicePoint:
    """Where a new motion can branch off. It is a value, so another thread can plan from it."""

    robot: Robot
    current: Trajectory
    paused: bool
    free_s: float  # these two are in the trajectory's own time
    start_s: float

    def plan(self, points: Waypoints, start_tolerance: float = START_TOLERANCE_RAD) -> Trajectory:
        before = self.current
        if self.paused:  # the arm is at rest, and must not set off the old way first
            before = Trajectory.resting(before.sample(np.array([self.free_s])).position[0], 0.0)
        since_s = self.free_s - WINDOW_S
        return spliced(before, since_s, self.start_s, points, self.robot, start_tolerance)


class ReferenceGenerator:
    def __init__(self, robot: Robot) -> None:
        self._robot, self._max_error_rad = robot, drive_of(robot).safety.max_error_rad
        step_s = min(drive_of(robot).period_s, MAX_SAMPLE_STEP_S)
        step_s = WINDOW_S / round(WINDOW_S / step_s)
        # Each window runs past its end, so that the dynamics stage can read one delay ahead.
        self._offsets = step_s * np.arange(math.ceil((WINDOW_S + MAX_DELAY_S) / step_s) + 2)
        self._trajectory: Trajectory | None = None
        self._followed = False
        self._next_window = 0
        self._warp, self._scale = TimeScaling(robot.limits), 1.0
        self._braking = False  # in clock time, whatever the scale
        self._issued = Timeline()

    @property
    def started(self) -> bool:
        return self._trajectory is not None

    def answer(self, cue: WindowRequest) -> list[Motion]:
        """The windows that have come due since the last cue."""
        self._followed = cue.rest_at is None
        if self._trajectory is None and cue.rest_at is None:
            return []
        current = tick(cue.time, WINDOW_S)
        end = current + WINDOWS_AHEAD + 1
        if not current <= self._next_window <= end:
            self._warp.skip((current - self._next_window) * WINDOW_S)
            self._next_window = current
        if cue.rest_at is not None:
            self._trajectory = Trajectory.resting(cue.rest_at, cue.time)
            self._warp.restart(self._scale)
        return [self._issue() for _ in range(self._next_window, end)]

    def setpoint(self, time: float) -> ReferenceSample | None:
        """What was issued for `time`, if that is recent. Ask in order of time."""
        if (row := self._issued.at(time)) is None:
            return None
        count = len(self._robot.joints)
        return ReferenceSample(row[:count], row[count:-1], float(row[-1]))

    def scale_speed(self, scale: float) -> None:
        """Slew toward this share of the trajectory's speed, within 0..1. NaN is ignored."""
        if not math.isnan(scale):
            self._scale = min(max(scale, 0.0), 1.0)

    def opening(self, stamp: float, notice_s: float = 0.0) -> SplicePoint:
        """Where a new trajectory could begin, for a plan that may take `notice_s` to make."""
        if self._trajectory is None or not self._followed:
            raise InputError("the controller is not enabled")
        free = self._free_s
        if stamp > free + MAX_START_DELAY_S:
            raise InputError(f"its stamp is {stamp - free:.0f} s ahead of the joint states")
        own_s = self._own_time(self._trajectory)
        start_s = max(stamp, free + notice_s) - self._warp.lag_s
        return SplicePoint(self._robot, self._trajectory, self._warp.rate == 0, own_s, start_s)

    def adopt(self, opening: SplicePoint, plan: Trajectory) -> float | None:
        """The second half. None if the reference has moved on meanwhile: plan again."""
        if opening.current is not self._trajectory:
            return None
        late_s = self._own_time(opening.current) - opening.start_s
        late_s = late_s if late_s > TOLERANCE_S else 0.0
        moving = opening.free_s < opening.current.end_s  # from rest, any start is as good
        if moving and (late_s or (opening.paused and self._warp.rate > 0)):
            return None
        self._trajectory, self._braking = plan.shifted(late_s), False
        return opening.start_s + late_s + self._warp.lag_s

    def stop(self) -> float:
        """Brake from the first window not yet issued, and hold. Returns that window's time."""
        if self._trajectory is not None and not self._braking:
            own_s, warp = self._own_time(self._trajectory), self._warp
            stop = braked(self._trajectory, own_s, warp.rate, warp.slew, self._robot.limits)
            self._trajectory, self._braking = stop.shifted(self._free_s), True
            warp.restart(1.0)
        return self._free_s

    def replace(self, knots: Motion, time: float) -> None:
        """Follow `knots` as they are, and issue again the windows from `time` on.

        Their times are the clock's, so this is for callers that do not scale speed.

        Raises:
            InputError: If the first is far away, and the way there would pass a limit.
        """
        assert self._trajectory is not None
        if knots.time[0] > time + TOLERANCE_S:
            now = self._trajectory.sample(np.array([time]))
            position = nearest_turn(knots.position, now.position[0], self._robot)
            knots = self._led_in(now, replace(knots, position=position))
        self._trajectory, self._braking = Trajectory(knots).settled(), False
        self._next_window = tick(time, WINDOW_S)

    def _led_in(self, now: Motion, knots: Motion) -> Motion:
        first = knots.part(slice(1))
        try:
            require_within_limits(Trajectory(joined(now, first)), self._robot, now.position[0])
        except InputError:
            # Rather than feed a race forward, leave a small gap to feedback.
            position = first.position - first.velocity * (first.time - now.time)
            if np.abs(position - now.position).max() > self._max_error_rad:
                raise
            now = Motion(now.time, position, first.velocity, 0 * position)
        return joined(now, knots)

    @property
    def _free_s(self) -> float:
        return self._next_window * WINDOW_S

    def _own_time(self, trajectory: Trajectory) -> float:
        """At the next window. Once a motion is over, the warp can jump to the scale unnoticed."""
        if self._free_s - self._warp.lag_s >= trajectory.end_s:
            self._braking = False
            self._warp.restart(self._scale)
        return self._free_s - self._warp.lag_s

    def _issue(self) -> Motion:
        assert self._trajectory is not None
        self._own_time(self._trajectory)
        own = time = self._free_s + self._offsets
        target = 1.0 if self._braking else self._scale
        if self._warp.idle(target):
            window = self._trajectory.sample(time)
        else:
            lag, rate, slew = self._warp.advance(target, self._offsets)
            own = time - lag
            window = at_rate(self._trajectory.sample(own), time, rate, slew)
        remaining = self._trajectory.end_s - own
        self._issued.add(time, np.column_stack([window.position, window.velocity, remaining]))
        self._next_window += 1
        return window
