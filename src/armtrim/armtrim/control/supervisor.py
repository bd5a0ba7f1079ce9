"""The state machine that says who commands the arm.

The controller node and the guard node each run one. It knows nothing of ROS or of control: its
owner reports events, and carries out the action that comes back. docs/architecture.md draws it.
"""

from dataclasses import dataclass
from enum import Enum, auto

from armtrim.control.faults import Fault
from armtrim.robot.robot import Drive

MAX_BRAKING_S = 2.0  # after a request to exit
LET_GO_S = 0.1  # how long the last command is repeated before the process exits


class State(Enum):
    """Where the supervisor is."""

    IDLE = "idle"  # another controller has the arm
    ACQUIRING = "acquiring"  # enabled, while ros2_control switches to our controller
    CANCELLING = "cancelling"  # the same, but the arm is to go back as soon as we have it
    FOLLOWING = "following"
    COMPLYING = "complying"  # a force task makes the setpoints
    FAULTED = "faulted"  # braking or holding after a fault
    STOPPING = "stopping"  # braking or holding, to release the arm at rest if that is possible
    RELEASING = "releasing"  # holding, while ros2_control switches to the stock controller
    STRANDED = "stranded"  # holding, because a switch failed
    LETTING_GO = "letting go"  # about to exit, with no controller to release the arm to
    EXITED = "exited"  # the last command stays on


class Mode(Enum):
    """What a control cycle does. It is published as the `frame_id` of the command."""

    IDLE = "idle"  # sends nothing
    FOLLOWING = "following"
    COMPLYING = "complying"
    HOLDING = "holding"  # brakes, then holds


class Event(Enum):
    """What can happen to the supervisor."""

    ENABLE = auto()
    ENABLE_BY_SWITCH = auto()  # where ros2_control must first activate our controller
    DISABLE = auto()  # also a request to exit
    FAULT = auto()
    START_TASK = auto()
    END_TASK = auto()
    ACQUIRED = auto()  # a switch ended, and we have the arm
    RELEASED = auto()  # a switch ended, and another controller has the arm
    SWITCH_FAILED = auto()  # a switch ended, and we may or may not have the arm
    RELEASE_DUE = auto()
    LET_GO_DUE = auto()
    EXIT_DUE = auto()
    TAKE_OVER = auto()  # for the guard: the controller node is lost
    STAND_DOWN = auto()  # the other of the two nodes has dealt with the arm


class Action(Enum):
    """What the owner must do on entering a state."""

    ACQUIRE = auto()  # switch to our controller, and report how that ended
    RELEASE = auto()  # switch to the stock controller, and report how that ended


_ENABLING = {Event.ENABLE: State.FOLLOWING, Event.ENABLE_BY_SWITCH: State.ACQUIRING}
_STOPPING = {Event.FAULT: State.FAULTED, Event.DISABLE: State.STOPPING}

# An event that a state does not list changes nothing.
TRANSITIONS: dict[State, dict[Event, State]] = {
    State.IDLE: {**_ENABLING, Event.TAKE_OVER: State.STOPPING},
    State.ACQUIRING: {
        Event.ACQUIRED: State.FOLLOWING,
        Event.RELEASED: State.IDLE,
        Event.SWITCH_FAILED: State.STRANDED,
        Event.FAULT: State.CANCELLING,
        Event.DISABLE: State.CANCELLING,
    },
    State.CANCELLING: {
        Event.ACQUIRED: State.STOPPING,
        Event.RELEASED: State.IDLE,
        Event.SWITCH_FAILED: State.STRANDED,
    },
    State.FOLLOWING: {**_STOPPING, Event.START_TASK: State.COMPLYING},
    State.COMPLYING: {**_STOPPING, Event.END_TASK: State.FOLLOWING},
    State.FAULTED: {
        **_ENABLING,
        Event.DISABLE: State.STOPPING,
        Event.RELEASE_DUE: State.RELEASING,
        Event.STAND_DOWN: State.IDLE,
    },
    State.STOPPING: {
        **_ENABLING,
        Event.RELEASE_DUE: State.RELEASING,
        Event.LET_GO_DUE: State.LETTING_GO,
        Event.STAND_DOWN: State.IDLE,
    },
    State.RELEASING: {Event.RELEASED: State.IDLE, Event.SWITCH_FAILED: State.STRANDED},
    State.STRANDED: {
        **_ENABLING,
        Event.DISABLE: State.STOPPING,
        Event.LET_GO_DUE: State.LETTING_GO,
        Event.STAND_DOWN: State.IDLE,
    },
    State.LETTING_GO: {Event.EXIT_DUE: State.EXITED},
    State.EXITED: {},
}
ENTRY_ACTIONS = {State.ACQUIRING: Action.ACQUIRE, State.RELEASING: Action.RELEASE}
MODES = {
    **dict.fromkeys(State, Mode.HOLDING),
    State.IDLE: Mode.IDLE,
    State.ACQUIRING: Mode.FOLLOWING,
    State.FOLLOWING: Mode.FOLLOWING,
    State.COMPLYING: Mode.COMPLYING,
}


class Release(Enum):
    """How armtrim can stop commanding an arm."""

    IMPOSSIBLE = auto()  # a forward controller, with no stock controller beside it
    BY_SWITCH = auto()  # a forward controller, with one
    BY_ENDING_THE_STREAM = auto()  # a trajectory controller holds the arm by itself
    # The same, on a robot that also holds itself once that controller is deactivated.
    BY_ENDING_OR_DEACTIVATING = auto()


def stops_itself(drive: Drive) -> bool:
    """Return whether an arm in doubt is better off with its trajectory controller deactivated.

    That controller's torque feedback may be acting on the same false readings.
    """
    return drive.streams and drive.interface == "effort" and drive.command.robot_stops_itself


def release_for(drive: Drive, can_switch: bool) -> Release:
    """Return how this arm can be released, given whether controllers can be switched."""
    if not drive.streams:
        return Release.BY_SWITCH if can_switch and drive.stock_controllers else Release.IMPOSSIBLE
    if can_switch and stops_itself(drive):
        return Release.BY_ENDING_OR_DEACTIVATING
    return Release.BY_ENDING_THE_STREAM


@dataclass(frozen=True)
class ArmStatus:
    """What the owner knows of the arm when it asks whether anything is due."""

    at_rest: bool
    states_lost: bool = False
    robot_running: bool = True
    controller_active: bool = True
    braking_open_loop: bool = False
    in_doubt: bool = False

    @property
    def needs_own_stop(self) -> bool:
        """Whether the arm cannot be seen or trusted, so that the robot had better hold it."""
        return self.states_lost or self.in_doubt


class Supervisor:
    """Holds the state, the latched fault and any request to exit.

    Attributes:
        state: The present state.
        mode: What a control cycle does in that state.
        has_let_go: Whether feedback is over, as the next command may be the one that stays on.
        fault: The first fault since the arm was last enabled.
    """

    def __init__(self, release: Release, release_after_fault: bool) -> None:
        self.state = State.IDLE
        self.mode = Mode.IDLE
        self.has_let_go = False
        self.fault: Fault | None = None
        self._release = release
        self._release_after_fault = release_after_fault
        self._exit_requested_at: float | None = None
        self._let_go_at: float | None = None

    @property
    def exiting(self) -> bool:
        """Whether the process has been asked to exit."""
        return self._exit_requested_at is not None

    @property
    def may_exit(self) -> bool:
        """Whether the arm no longer depends on this process."""
        return self.state in (State.IDLE, State.EXITED)

    @property
    def switching(self) -> bool:
        """Whether ros2_control is switching controllers for us."""
        return self.state in (State.ACQUIRING, State.CANCELLING, State.RELEASING)

    def update(self, event: Event, fault: Fault | None = None) -> Action | None:
        """Take an event, and return what the owner must now do.

        Args:
            event: What happened.
            fault: Its cause, if that is a fault. While the arm is not ours there are none, except
                the one that makes the guard take over.
        """
        if self.state is not State.IDLE or event is Event.TAKE_OVER:
            self.fault = self.fault or fault
        next_state = TRANSITIONS[self.state].get(event)
        if next_state is None:
            return None
        if event in _ENABLING:
            self.fault = None
        self.state = next_state
        self.mode = MODES[next_state]
        self.has_let_go = next_state in (State.LETTING_GO, State.EXITED)
        return ENTRY_ACTIONS.get(next_state)

    def request_exit(self, now: float) -> Event | None:
        """Note a request to exit, and return the event that the first such request stands for."""
        if self.exiting:
            return None
        self._exit_requested_at = now
        return Event.DISABLE

    def due_event(self, arm: ArmStatus, now: float) -> Event | None:
        """Return the event that waiting has brought about, if any. `now` is on a steady clock."""
        if self.state is State.LETTING_GO:
            if self._let_go_at is None:
                self._let_go_at = now
            done = now > self._let_go_at + LET_GO_S and not arm.braking_open_loop
            return Event.EXIT_DUE if done else None
        if self.state is State.STRANDED:
            return Event.LET_GO_DUE if self.exiting else None
        if self.state not in (State.FAULTED, State.STOPPING):
            return None

        requested_at = self._exit_requested_at
        overdue = requested_at is not None and now > requested_at + MAX_BRAKING_S
        wants_release = self.state is State.STOPPING or self._release_after_fault
        if arm.needs_own_stop and self._can_stop_itself(arm):
            return Event.RELEASE_DUE
        if not (arm.states_lost or overdue or (arm.at_rest and wants_release)):
            return None
        if self._can_release(arm):
            return Event.RELEASE_DUE
        return Event.LET_GO_DUE if self.exiting else None

    def _can_stop_itself(self, arm: ArmStatus) -> bool:
        ways = (Release.BY_SWITCH, Release.BY_ENDING_OR_DEACTIVATING)
        # While the program is stopped, the driver makes switches of its own, which ours would race.
        return self._release in ways and arm.controller_active and arm.robot_running

    def _can_release(self, arm: ArmStatus) -> bool:
        if not arm.controller_active:  # it will need our command when it is activated again
            return False
        if self._release in (Release.IMPOSSIBLE, Release.BY_SWITCH):
            return self._release is Release.BY_SWITCH
        # The arm may be moved by hand while we cannot see it or the robot is stopped. The last
        # trajectory would pull it back, so we stay to move the hold along with it.
        return not arm.states_lost and (arm.robot_running or self.state is State.STOPPING)
