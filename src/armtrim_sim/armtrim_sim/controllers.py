"""ros2_control's stock controllers and their manager, as Jazzy's behave, quirks included."""

from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array
from armtrim.control.streaming import ShortTrajectory
from armtrim.errors import InputError
from armtrim.robot.profile import Gains
from armtrim.robot.robot import Robot
from armtrim_sim.arm import Reading, SimulatedArms

# During an e-stop a person moves the first joint. These give how far it has gone, over time.
ESTOP_TIME_S = (0.7, 1.5)
ESTOP_TRAVEL_RAD = (0.0, 0.4)


class ForwardController:
    """A forward command controller. It has no timeout, so the last command stays on."""

    def __init__(self, robot: Robot, interface: str) -> None:
        self.interface = interface
        self._joint_count = len(robot.joints)
        self._command: Array | None = None

    def activate(self, position: Array) -> None:
        """Drop whatever came while the controller was inactive.

        Until more comes, the hardware keeps what the trajectory controller left: its last
        `position`, or zero on any other interface.
        """
        self._command = position if self.interface == "position" else np.zeros_like(position)

    def receive(self, command: Array, time: float) -> None:
        """Take a command from the topic."""
        if len(command) != self._joint_count or not np.isfinite(command).all():
            raise InputError(f"expected {self._joint_count} finite values")
        self._command = command

    def update(
        self, time: float, period_s: float, position: Array, velocity: Array
    ) -> Array | None:
        """Return this cycle's command to the hardware, or None if none has come yet."""
        return self._command


@dataclass(frozen=True, eq=False)
class _Point:
    """One point of a trajectory. Each array is (n,)."""

    position: Array
    velocity: Array
    effort: Array


class TrajectoryController:
    """A joint_trajectory_controller, with `interpolate_from_desired_state` on.

    Attributes:
        commanded: The point of the trajectory that the last cycle commanded.
    """

    def __init__(self, robot: Robot, interface: str, gains: Gains) -> None:
        self.interface = interface
        self._limits = robot.limits
        self._kp = np.array(gains.kp)
        self._kd = np.array(gains.kd)
        self._ki = np.array(gains.ki)
        self.activate(robot.home)

    def activate(self, position: Array) -> None:
        """Hold `position`, with no feedforward."""
        zeros = np.zeros_like(position)
        self.commanded = _Point(position, zeros, zeros)
        self._integral = zeros
        self._updated_at: float | None = None
        self._time: Array = np.zeros(1)
        self._points = [self.commanded]

    def receive(self, trajectory: ShortTrajectory, time: float) -> None:
        """Replace the trajectory, unless the real controller would reject the new one."""
        if trajectory.effort is not None and self.interface != "effort":
            raise InputError("a trajectory holds effort, but the interface is not effort")
        if trajectory.velocity[-1].any():
            raise InputError("the last point's velocity is not zero")
        if trajectory.time[-1] < time:
            raise InputError("the trajectory ends in the past")
        effort = trajectory.effort
        if effort is None:
            effort = np.zeros_like(trajectory.position)
        self._time = trajectory.time
        self._points = list(map(_Point, trajectory.position, trajectory.velocity, effort))
        if self._time[0] > time:  # it starts from its last setpoint, dated a period too early
            since = time if self._updated_at is None else self._updated_at
            self._time = np.append(since, self._time)
            self._points.insert(0, self.commanded)

    def update(self, time: float, period_s: float, position: Array, velocity: Array) -> Array:
        """Return this cycle's command to the hardware."""
        self.commanded = self._sample(time + period_s)
        self._updated_at = time
        if self.interface == "position":
            return self.commanded.position
        wanted = self._sample(time)
        error = self._limits.difference(wanted.position, position)
        self._integral = self._integral + self._ki * error * period_s
        feedback = self._kp * error + self._kd * (wanted.velocity - velocity) + self._integral
        return self.commanded.effort + feedback  # the effort is a period ahead, unlike the error

    def _sample(self, time: float) -> _Point:
        """Interpolate position cubically and effort linearly. The last effort stays on."""
        later = int(self._time.searchsorted(time, side="right"))
        if later == 0:
            return self._points[0]
        if later == len(self._points):
            return self._points[-1]
        start = self._points[later - 1]
        end = self._points[later]
        span = self._time[later] - self._time[later - 1]
        u = (time - self._time[later - 1]) / span
        slope = self._limits.difference(end.position, start.position) / span
        square = 3 * slope - 2 * start.velocity - end.velocity
        cube = start.velocity + end.velocity - 2 * slope
        return _Point(
            position=start.position + span * u * (start.velocity + u * (square + u * cube)),
            velocity=start.velocity + u * (2 * square + 3 * u * cube),
            effort=start.effort + u * (end.effort - start.effort),
        )


StockController = ForwardController | TrajectoryController


def controller_for(robot: Robot) -> StockController:
    """Return a controller of the kind that listens on the profile's command topic."""
    drive = robot.drive
    if drive.streams:
        return TrajectoryController(robot, drive.interface, drive.gains)
    return ForwardController(robot, drive.interface)


class SimControllerManager:
    """One simulated arm with its ros2_control controllers, and the faults that a drill injects.

    Attributes:
        ours: The controller that listens on the profile's command topic.
        stock: The controller that armtrim hands the arm back to.
        active: Whichever of the two has the arm.
        fault: The name of the fault that is being injected, or an empty string.
    """

    def __init__(self, robot: Robot, arm: SimulatedArms, stock_first: bool = False) -> None:
        drive = robot.drive
        self.arm = arm
        self.fault = ""
        self.ours = controller_for(robot)
        stock_interface = drive.safety.stock_interface or "position"
        self.stock = TrajectoryController(robot, stock_interface, drive.gains)
        self.active = self.stock if stock_first else self.ours
        self._by_name = {drive.controller: self.ours, drive.safety.stock_controller: self.stock}
        self._stopped_for_s = 0.0
        self._command: Array | None = None

    def read(self) -> Reading | None:
        """Return what the driver publishes, with arrays of (n,), or None while it is silent."""
        batch = self.arm.read()
        reading = Reading(batch.position[0], batch.velocity[0], batch.effort[0])
        if self.fault == "silent":
            return None
        if self.fault == "nan":
            return replace(reading, position=np.append(np.nan, reading.position[1:]))
        return reading

    def switch(self, activate: list[str], deactivate: list[str]) -> None:
        """Make a strict switch from the active controller to the other.

        Raises:
            InputError: If the request is for anything else.
        """
        for name in (*activate, *deactivate):
            if name not in self._by_name:
                raise InputError(f"no controller is called '{name}'")
        starting = [self._by_name[name] for name in activate]
        stopping = [self._by_name[name] for name in deactivate]
        if starting == [self.active] and stopping != [self.active]:
            return  # the real manager refuses, but a listing then shows that the switch is done
        if stopping != [self.active] or len(starting) != 1 or starting == stopping:
            raise InputError("a switch must stop the active controller and start the other")
        position = self.arm.position[0]
        both_on_position = self.active.interface == starting[0].interface == "position"
        if both_on_position and self._command is not None:
            position = self._command  # it carries over, so the servos' deflection does not grow
        self.active = starting[0]
        self.active.activate(position)

    def advance(self, time: float) -> None:
        """Run the active controller and the arm for the control period that starts at `time`."""
        arm = self.arm
        self._command = self.active.update(time, arm.period_s, arm.position[0], arm.velocity[0])
        if self.fault == "estop":
            self._advance_in_estop()
        elif self._command is not None:  # until the first command, the brakes are on
            self._stopped_for_s = 0.0
            arm.advance(self._command, self.active.interface)

    def _advance_in_estop(self) -> None:
        before = np.interp(self._stopped_for_s, ESTOP_TIME_S, ESTOP_TRAVEL_RAD)
        self._stopped_for_s += self.arm.period_s
        after = np.interp(self._stopped_for_s, ESTOP_TIME_S, ESTOP_TRAVEL_RAD)
        moved_by = np.zeros(self.arm.position.shape[1])
        moved_by[0] = after - before
        self.arm.advance_braked(moved_by)
