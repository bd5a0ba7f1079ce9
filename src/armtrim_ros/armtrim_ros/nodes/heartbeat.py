"""What the controller and the guard tell each other, 50 times a second."""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from sensor_msgs.msg import JointState

from armtrim.control.controller import Checkpoint, Controller
from armtrim.control.faults import Fault, FaultCode
from armtrim.control.supervisor import State, Supervisor
from armtrim.errors import InputError
from armtrim_ros.cdr import NameOrder, seconds, stamp_at

GUARD_PATIENCE = 2.5  # in state timeouts: a late guard harms less than a late controller


class GuardStatus(str, Enum):
    """The guard's answer to a heartbeat, sent as the `name` of a DiagnosticStatus."""

    WATCHING = "watching"
    HOLDING = "holding"
    HANDED_BACK = "handed back"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise InputError(f"{value!r:.60} is not a guard's answer")

    @staticmethod
    def of(supervisor: Supervisor) -> "GuardStatus":
        """Return the status of a guard with this supervisor. It has a fault once it took over."""
        if supervisor.fault is None:
            return GuardStatus.WATCHING
        if supervisor.state is State.IDLE:
            return GuardStatus.HANDED_BACK
        return GuardStatus.HOLDING


@dataclass(frozen=True, eq=False)
class Heartbeat:
    """The controller's state, and all that the guard needs to go on from there."""

    state: State = State.IDLE
    fault: Fault | None = None
    checkpoint: Checkpoint | None = None

    @property
    def commanding(self) -> bool:
        """Whether the arm depends on the controller's next command."""
        return self.state not in (State.IDLE, State.EXITED)


def write_heartbeat(joints: NameOrder, controller: Controller) -> JointState:
    """Return the controller's heartbeat.

    Its `frame_id` is the state, then any fault's code and text, with colons between. Its position,
    velocity and effort are the checkpoint's position, authority and holding feedforward. Each joint
    then comes again, as `<joint>/command`, with the last command for its position.
    """
    label = controller.supervisor.state.value
    if controller.fault is not None:
        label += f":{controller.fault.code.value}:{controller.fault.text}"
    checkpoint = controller.checkpoint()
    if checkpoint is None:
        return joints.write(stamp_at(0.0), label)
    unused = np.zeros_like(checkpoint.command)
    return _with_commands(joints).write(
        stamp_at(checkpoint.time),
        label,
        position=np.append(checkpoint.position, checkpoint.command),
        velocity=np.append(checkpoint.authority, unused),
        effort=np.append(checkpoint.holding_feedforward, unused),
    )


def read_heartbeat(joints: NameOrder, message: JointState) -> Heartbeat:
    """Return what `write_heartbeat` put into a message, or raise an InputError for any other."""
    state_label, _, fault_label = message.header.frame_id.partition(":")
    code, _, text = fault_label.partition(":")
    try:
        state = State(state_label)
        fault = Fault(FaultCode(code), text) if code else None
    except ValueError as error:
        raise InputError(f"is not a heartbeat: {error}") from None
    if not message.position:
        return Heartbeat(state, fault)
    position, command = np.split(_with_commands(joints).read(message, "position"), 2)
    checkpoint = Checkpoint(
        time=seconds(message.header.stamp),
        position=position,
        authority=joints.read(message, "velocity"),
        holding_feedforward=joints.read(message, "effort"),
        command=command,
    )
    return Heartbeat(state, fault, checkpoint)


def _with_commands(joints: NameOrder) -> NameOrder:
    return NameOrder((*joints.names, *(f"{name}/command" for name in joints.names)))
