"""ros2_control's stock controllers and their manager, as Jazzy's behave, quirks included."""

from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array
from armtrim.control.streaming import ShortTrajectory
from armtrim.errors import InputError
from armtrim.robot.profile import Gains
from armtrim.robot.robot import Robot
from armtrim_sim.arm import OWN_STOP, OWN_STOP_S, Reading, SimulatedArms
from armtrim_sim.faults import JITTER_S, UR_PROGRAM, Injection

# During an e-stop a person moves one joint. These give how far it has gone, over time.
ESTOP_TIME_S = (0.7, 1.5)
ESTOP_TRAVEL_RAD = (0.0, 0.4)
RESUME_STEP = 0.01  # after a pause, a UR's driver raises the speed scaling by this in each cycle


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
        speed_scaling: How fast its own clock runs. That clock restarts at each message.
    """

    def __init__(self, robot: Robot, interface: str, gains: Gains) -> None:
        self.interface = interface
        self.speed_scaling = 1.0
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
        self._behind_s: float | None = None  # its own clock's lag, from the first sample on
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
        self._behind_s = None
        self._time = trajectory.time
        self._points = list(map(_Point, trajectory.position, trajectory.velocity, effort))
        if self._time[0] > time:  # it starts from its last setpoint, dated a period too early
            since = time if self._updated_at is None else self._updated_at
            self._time = np.append(since, self._time)
            # This is the only place where it takes a continuous joint the short way round.
            first = self._points[0].position
            start = first - self._limits.difference(first, self.commanded.position)
            self._points.insert(0, replace(self.commanded, position=start))

    def update(self, time: float, period_s: float, position: Array, velocity: Array) -> Array:
        """Return this cycle's command to the hardware."""
        if self._behind_s is None:
            self._behind_s = 0.0
        else:
            self._behind_s += (1 - self.speed_scaling) * period_s
        own_time = time - self._behind_s
        self.commanded = self._sample(own_time + period_s)
        self._updated_at = time
        if self.interface == "position":
            return self.commanded.position
        wanted = self._sample(own_time)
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
        slope = (end.position - start.position) / span  # never the short way round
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
        active: Whichever of the two has the arm. With neither, the robot brakes and holds itself.
        slider: The speed slider on a UR's pendant, from 0 to 1.
    """

    def __init__(self, robot: Robot, arm: SimulatedArms, stock_first: bool = False) -> None:
        drive = robot.drive
        self.arm = arm
        self.slider = 1.0
        self.ours = controller_for(robot)
        stock_interface = drive.safety.stock_interface or "position"
        self.stock = TrajectoryController(robot, stock_interface, drive.gains)
        self.active: StockController | None = self.stock if stock_first else self.ours
        self._by_name: dict[str, StockController] = {drive.controller: self.ours}
        self._by_name.update(dict.fromkeys(drive.stock_controllers, self.stock))
        self._stopped_for_s = 0.0
        self._command: Array | None = None
        self._injected: dict[Injection, Reading] = {}  # each with the reading at its onset
        self._random = np.random.default_rng(0)
        self._program_speed = 1.0  # falls to zero in a pause
        self._scaled: list[StockController] = []
        if drive.controller.startswith("scaled_"):
            self._scaled.append(self.ours)
        if any(name.startswith("scaled_") for name in drive.stock_controllers[:1]):
            self._scaled.append(self.stock)

    @property
    def fault(self) -> str:
        """The name of the first fault that is being injected, or an empty string.

        Setting it ends every other fault. A fault of one joint strikes the first.
        """
        return next((injection.kind for injection in self._injected), "")

    @fault.setter
    def fault(self, kind: str) -> None:
        for injection in list(self._injected):
            self.end(injection)
        if kind:
            self.inject(Injection(kind))

    @property
    def running(self) -> bool:
        """Whether the robot says that its program runs. It still does in a pause."""
        return not self._suffers("estop", "program_stop")

    @property
    def program_stopped(self) -> bool:
        """Whether the robot's program is stopped, and with it the active controller."""
        return self._suffers("program_stop")

    @property
    def braked(self) -> bool:
        """Whether an e-stop has the brakes on."""
        return self._suffers("estop")

    @property
    def speed_scaling(self) -> float:
        """The fraction of full speed that the robot reports."""
        return min(self._program_speed, self.slider)

    def inject(self, injection: Injection) -> None:
        """Begin a fault, beside any others."""
        at_onset = self._true_reading()
        if injection.kind != "frozen_driver":  # which lies upstream of the other faults
            at_onset = self._corrupted(at_onset)
        self._injected[injection] = at_onset
        self._place_obstacles()

    def end(self, injection: Injection) -> None:
        """End a fault. When a stopped program plays again, its controller is activated anew."""
        del self._injected[injection]
        self._place_obstacles()
        if injection.kind == "program_stop" and self.active is not None:
            self.active.activate(self._hardware_state()[0])

    def stamp(self, time: float) -> float:
        """Return the stamp of the state that is read at `time`."""
        if self._suffers("jitter"):
            return time + self._random.uniform(-JITTER_S, JITTER_S)
        return time

    def read(self) -> Reading | None:
        """Return what the driver publishes, with arrays of (n,), or None while it is silent."""
        reading = self._corrupted(self._true_reading())
        return None if self._suffers("silent") else reading

    def switch(self, activate: list[str], deactivate: list[str]) -> None:
        """Make a strict switch from the active controller to the other, or to or from none.

        Raises:
            InputError: If the request is for anything else.
        """
        for name in (*activate, *deactivate):
            if name not in self._by_name:
                raise InputError(f"no controller is called '{name}'")
        if self.program_stopped:
            raise InputError("no controller is active while the robot's program is stopped")
        starting = [self._by_name[name] for name in activate]
        stopping = [self._by_name[name] for name in deactivate]
        active = [] if self.active is None else [self.active]
        if starting == active and stopping != active:
            return  # the real manager refuses, but a listing then shows that the switch is done
        if stopping != active or len(starting) > 1 or starting == stopping:
            raise InputError("a switch must stop the active controller, and start at most one")
        position = self._hardware_state()[0]
        interfaces = [controller.interface for controller in (*stopping, *starting)]
        if interfaces == ["position", "position"] and self._command is not None:
            position = self._command  # it carries over, so the servos' deflection does not grow
        self.active = starting[0] if starting else None
        if self.active is not None:
            self.active.activate(position)

    def advance(self, time: float) -> None:
        """Run the active controller and the arm for the control period that starts at `time`."""
        arm = self.arm
        halted = self._suffers(*UR_PROGRAM)
        self._update_speed_scaling(halted)
        if self.active is not None:
            self._command = self.active.update(time, arm.period_s, *self._hardware_state())
        if self.braked:
            self._advance_in_estop()
        elif self._command is not None:  # until the first command, the brakes are on
            self._stopped_for_s = 0.0
            arm.advance(
                self._command, OWN_STOP if halted or self.active is None else self.active.interface
            )

    def _suffers(self, *kinds: str) -> bool:
        return any(injection.kind in kinds for injection in self._injected)

    def _true_reading(self) -> Reading:
        batch = self.arm.read()
        return Reading(batch.position[0], batch.velocity[0], batch.effort[0])

    def _corrupted(self, reading: Reading) -> Reading:
        for injection, at_onset in self._injected.items():
            reading = injection.corrupt(reading, at_onset, self._random)
        return reading

    def _hardware_state(self) -> tuple[Array, Array]:
        """Return the position and velocity that the driver gives to the controllers."""
        for injection, at_onset in self._injected.items():
            if injection.kind == "frozen_driver":
                frozen = injection.corrupt(at_onset, at_onset, self._random)
                return frozen.position, frozen.velocity
        return self.arm.position[0], self.arm.velocity[0]

    def _place_obstacles(self) -> None:
        joints = [injection.joint for injection in self._injected if injection.kind == "blocked"]
        self.arm.blocked[:] = False
        self.arm.blocked[joints] = True

    def _update_speed_scaling(self, halted: bool) -> None:
        if halted:
            self._program_speed = max(self._program_speed - self.arm.period_s / OWN_STOP_S, 0.0)
        else:
            self._program_speed = min(self._program_speed + RESUME_STEP, 1.0)
        for controller in self._scaled:
            if isinstance(controller, TrajectoryController):
                controller.speed_scaling = self.speed_scaling

    def _advance_in_estop(self) -> None:
        before = np.interp(self._stopped_for_s, ESTOP_TIME_S, ESTOP_TRAVEL_RAD)
        self._stopped_for_s += self.arm.period_s
        after = np.interp(self._stopped_for_s, ESTOP_TIME_S, ESTOP_TRAVEL_RAD)
        moved_by = np.zeros(self.arm.position.shape[1])
        joint = next(injection.joint for injection in self._injected if injection.kind == "estop")
        moved_by[joint] = after - before
        self.arm.advance_braked(moved_by)
