"""Whether the arm obeys armtrim's commands, and nobody else's, as far as its driver tells."""

from collections.abc import Mapping
from dataclasses import dataclass

from armtrim.control.faults import Fault, FaultCode
from armtrim.robot.robot import Drive

ACTIVE = "active"
QUIET_S = 1.0  # a program that has sent nothing for this long has stopped commanding
IN_FLIGHT_S = 0.05  # how long after its joint state a command may reach the controller
ROBOT_STOPPED = Fault(FaultCode.ROBOT_STOPPED, "the robot is not running its program")


class DriverStatus:
    """Holds what the driver has said of the robot and of its controllers.

    What the driver has not said is taken to be well, since many drivers say none of it.

    Attributes:
        robot_running: Whether the robot runs the program that takes external commands.
        speed_scaling: The robot's speed scaling, in any unit. It is 0 while the robot is paused.
        left_to_robot: Whether armtrim deactivated its controller, and will activate it again.
        changes: Counts the news of the controllers, so that an overtaken listing can be dropped.
    """

    def __init__(self, drive: Drive) -> None:
        self.robot_running = True
        self.speed_scaling: float | None = None
        self.left_to_robot = False
        self.changes = 0
        self._ours = drive.controller
        stock = (*drive.command.replaces, *drive.stock_controllers)
        self._stock = [name.rpartition("/")[2] for name in stock]
        self._states: dict[str, str] = {}

    def note_transition(self, controller: str, state: str) -> None:
        """Take the lifecycle state that a controller has entered, which may be a passing one."""
        self.changes += 1
        if state != "activating":  # its outcome follows
            self._states[controller] = state

    def note_listing(self, states: Mapping[str, str]) -> None:
        """Take the state of every controller that the manager has."""
        self._states = {self._ours: "not loaded", **states}

    def forget_controllers(self) -> None:
        """Drop the controllers' states, because a switch is about to change them."""
        self.changes += 1
        self._states = {}

    def is_active(self, controller: str) -> bool:
        """Return False if the controller is known to ignore its commands."""
        return self._states.get(controller, ACTIVE) == ACTIVE

    @property
    def controller_active(self) -> bool:
        """Whether the controller that armtrim commands is active."""
        return self.is_active(self._ours)

    @property
    def stock_active(self) -> bool:
        """Whether a controller that armtrim takes the arm from is known to be active."""
        return any(self._states.get(name) == ACTIVE for name in self._stock)

    def deactivation(self) -> Fault:
        """Return the fault for an arm that was enabled when our controller stopped being active."""
        return Fault(FaultCode.CONTROLLER_INACTIVE, f"{self._ours} was deactivated")

    def refusal(self) -> str | None:
        """Return why commands would not be obeyed if the arm were enabled now, or None."""
        if not self.robot_running:
            return ROBOT_STOPPED.text
        if not (self.controller_active or self.stock_active or self.left_to_robot):
            names = [name for name in (self._ours, *self._stock) if name in self._states]
            states = " and ".join(f"{name} is {self._states[name]}" for name in names)
            return f"{states}: start the robot's program, or activate the controller"
        if self.speed_scaling is not None and self.speed_scaling <= 0:
            return "the speed scaling is 0: the robot is paused, or its speed slider is at zero"
        return None


@dataclass(frozen=True)
class _Command:
    """When another program's message came, and when the motion in it ends."""

    heard_at: float
    ends_at: float


class OtherCommanders:
    """Keeps track of what other programs send to the arm's controllers.

    Only messages and goals count. A publisher or an action client that sends nothing does not.
    """

    def __init__(self, driver: DriverStatus) -> None:
        self._driver = driver
        self._commands: dict[str, _Command] = {}
        self._goals: dict[str, float] = {}  # when each controller accepted its open goal

    def note_command(self, controller: str, now: float, duration_s: float = 0.0) -> None:
        """Take a message on a controller's topic. It replaces the one before."""
        if not self._driver.is_active(controller):
            duration_s = 0.0
        self._commands[controller] = _Command(now, now + duration_s)

    def note_goal(self, controller: str, accepted_s: float | None) -> None:
        """Take the stamp at which a controller accepted its open goal, or None if it has none."""
        if accepted_s is None:
            self._goals.pop(controller, None)
            return
        self._goals[controller] = accepted_s
        self._commands.pop(controller, None)

    def forget_goals(self) -> None:
        """Drop the open goals, because a driver that has gone will never report their end."""
        self._goals.clear()

    def goal_overridden(self, controller: str, last_command_s: float) -> bool:
        """Return whether our command for the state at `last_command_s` replaced an open goal.

        The controller does not notice that. It keeps the goal open while our commands come, and
        then reports success, wherever the arm is. So such a goal must be cancelled.
        """
        accepted_s = self._goals.get(controller)
        return accepted_s is not None and accepted_s <= last_command_s + IN_FLIGHT_S

    def activity(self, now: float) -> str | None:
        """Return what another program is doing with the arm's controllers, or None."""
        for controller in self._goals:
            if self._driver.is_active(controller):
                return f"{controller} is executing another program's goal"
        for controller, command in self._commands.items():
            if now < command.ends_at and self._driver.is_active(controller):
                return f"{controller} is executing another program's trajectory"
            if now < command.heard_at + QUIET_S:
                return f"another program is sending commands to {controller}"
        return None
