"""The stock ros2_control controllers, as Jazzy's behave, faults and all."""

from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array
from armtrim.control.streaming import ShortTrajectory
from armtrim.errors import InputError
from armtrim.robot.profile import Gains
from armtrim.robot.robot import Robot, drive_of
from armtrim_sim.arm import Reading, SimulatedArms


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
        self.interface, self._limits = interface, robot.limits
        self._kp, self._kd, self._ki = (np.array(k) for k in (gains.kp, gains.kd, gains.ki))
        self.activate(robot.home)

    def activate(self, position: Array) -> None:
        """It holds `position`, with no feedforward."""
        self._zero = self._integral = 0 * position
        self.commanded = _Point(position, self._zero, self._zero)
        self._updated_at: float | None = None
        self._time: Array = np.zeros(1)
        self._points = [self.commanded]

    def receive(self, trajectory: ShortTrajectory, time: float) -> None:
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


# MERGED: A simulated arm with its ros2_control controllers, and the faults that a drill injects.

# During an e-stop a person moves the first joint: how far it has gone, over time.
ESTOP_TIME_S, ESTOP_TRAVEL_RAD = (0.7, 1.5), (0.0, 0.4)


class SimControllerManager:
    """`ours` listens on the profile's command topic; `stock` is the one to hand back to."""

    def __init__(self, robot: Robot, arm: SimulatedArms, stock_first: bool = False) -> None:
        drive = drive_of(robot)
        self.arm, self.fault = arm, ""
        self.ours: ForwardController | TrajectoryController = (
            TrajectoryController(robot, drive.interface, drive.gains)
            if drive.streams
            else ForwardController(robot, drive.interface)
        )
        self.stock = TrajectoryController(
            robot, drive.safety.stock_interface or "position", drive.gains
        )
        self._named = {drive.controller: self.ours, drive.safety.stock_controller: self.stock}
        self.active = self.stock if stock_first else self.ours
        self._stopped_s = 0.0
        self._command: Array | None = None

    def read(self) -> Reading | None:
        """What the driver publishes, (n,) each; None while it is silent."""
        full = self.arm.read()
        reading = Reading(full.position[0], full.velocity[0], full.effort[0])
        if self.fault == "nan":
            return replace(reading, position=np.append(np.nan, reading.position[1:]))
        return None if self.fault == "silent" else reading

    def switch(self, activate: list[str], deactivate: list[str]) -> None:
        """A strict switch from the active controller to the other."""
        for name in (*activate, *deactivate):
            if name not in self._named:
                raise InputError(f"no controller is called '{name}'")
        stopped, started = (
            [self._named[name] for name in names] for names in (deactivate, activate)
        )
        if started == [self.active] != stopped:  # where the real one refuses, a listing shows this
            return
        if stopped != [self.active] or len(started) != 1 or started == stopped:
            raise InputError("a switch must stop the active controller and start the other")
        # On a position interface the last command carries over, so the servos' sag does not grow.
        carried = self.active.interface == started[0].interface == "position"
        left = self._command if carried else None
        self.active = started[0]
        self.active.activate(self.arm.position[0] if left is None else left)

    def advance(self, time: float) -> None:
        arm = self.arm
        command = self.active.update(time, arm.period_s, arm.position[0], arm.velocity[0])
        self._command = command
        if self.fault == "estop":
            times = self._stopped_s + np.array([0.0, arm.period_s])
            self._stopped_s, step = (
                times[1],
                np.diff(np.interp(times, ESTOP_TIME_S, ESTOP_TRAVEL_RAD)),
            )
            arm.stand(moved_by=step * np.eye(arm.position.shape[1])[0])
        elif command is not None:  # until the first, the brakes are on
            self._stopped_s = 0.0
            arm.advance(command, self.active.interface)
