"""The stock ros2_control controllers, as Jazzy's behave, faults and all."""

from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array
from armtrim._control.stream import Stream
from armtrim._errors import InputError
from armtrim._robot.profile import Gains
from armtrim._robot.robot import Robot


class ForwardController:
    """It has no timeout: the last command stays on."""

    def __init__(self, robot: Robot, interface: str) -> None:
        self.interface, self._count = interface, len(robot.joints)
        self._command: Array | None = None

    def activate(self, position: Array) -> None:
        """Whatever came while it was inactive is dropped. Until more comes, the hardware keeps
        what the trajectory controller left: its last `position`, or zero."""
        self._command = position if self.interface == "position" else 0 * position

    def receive(self, command: Array, time: float) -> None:
        if len(command) != self._count or not np.isfinite(command).all():
            raise InputError(f"expected {self._count} finite values")
        self._command = command

    def update(
        self, time: float, period_s: float, position: Array, velocity: Array
    ) -> Array | None:
        return self._command


@dataclass(frozen=True, eq=False)
class _Point:
    position: Array
    velocity: Array
    effort: Array


class TrajectoryController:
    """joint_trajectory_controller, with `interpolate_from_desired_state` on."""

    def __init__(self, robot: Robot, interface: str, gains: Gains) -> None:
        self.interface, self._limits = interface, robot._limits
        self._kp, self._kd, self._ki = (np.array(k) for k in (gains.kp, gains.kd, gains.ki))
        self.activate(robot._home)

    def activate(self, position: Array) -> None:
        """It holds `position`, with no feedforward."""
        self._zero = self._integral = 0 * position
        self.commanded = _Point(position, self._zero, self._zero)
        self._updated_at: float | None = None
        self._time: Array = np.zeros(1)
        self._points = [self.commanded]

    def receive(self, trajectory: Stream, time: float) -> None:
        if trajectory.effort is not None and self.interface != "effort":
            raise InputError("a trajectory holds effort, but the interface is not effort")
        if trajectory.velocity[-1].any():
            raise InputError("the last point's velocity is not zero")
        if trajectory.time[-1] < time:
            raise InputError("the trajectory ends in the past")
        effort = 0 * trajectory.position if trajectory.effort is None else trajectory.effort
        self._time = trajectory.time
        self._points = list(map(_Point, trajectory.position, trajectory.velocity, effort))
        if self._time[0] > time:  # it starts from its last setpoint, dated a period too early
            since = time if self._updated_at is None else self._updated_at
            self._time, self._points = np.append(since, self._time), [self.commanded, *self._points]

    def update(self, time: float, period_s: float, position: Array, velocity: Array) -> Array:
        self.commanded, self._updated_at = self._sample(time + period_s), time
        if self.interface == "position":
            return self.commanded.position
        wanted = self._sample(time)
        error = self._limits.difference(wanted.position, position)
        self._integral = self._integral + self._ki * error * period_s
        feedback = self._kp * error + self._kd * (wanted.velocity - velocity) + self._integral
        return self.commanded.effort + feedback  # a period ahead, unlike the error

    def _sample(self, time: float) -> _Point:
        """Cubic in position and linear in effort. Past the end, the last effort stays on."""
        later = int(self._time.searchsorted(time, side="right"))
        if later in (0, len(self._points)):
            return self._points[min(later, len(self._points) - 1)]
        a, b = self._points[later - 1], self._points[later]
        span = self._time[later] - self._time[later - 1]
        u = (time - self._time[later - 1]) / span
        slope = self._limits.difference(b.position, a.position) / span
        square, cube = 3 * slope - 2 * a.velocity - b.velocity, a.velocity + b.velocity - 2 * slope
        return _Point(
            a.position + span * u * (a.velocity + u * (square + u * cube)),
            a.velocity + u * (2 * square + 3 * u * cube),
            a.effort + u * (b.effort - a.effort),
        )
