"""What the controller and the guard tell each other."""

from dataclasses import dataclass
from enum import Enum

from sensor_msgs.msg import JointState

from armtrim.arrays import Array
from armtrim.control.controller import Controller, Mode
from armtrim_ros.cdr import NameOrder, seconds, stamp_at

EXITED = "exited"  # on request, but with nothing to hand the arm back to
GUARD_PATIENCE = 2.5  # in state timeouts: a late guard harms less than a late controller


class GuardState(str, Enum):
    """The `name` of the guard's DiagnosticStatus."""

    WATCHING = "watching"
    HOLDING = "holding"
    HANDED_BACK = "handed back"


@dataclass(frozen=True, eq=False)
class Heartbeat:
    """All that the guard needs to go on from where the controller was."""

    state: str = Mode.IDLE.value  # or EXITED
    fault: str = ""
    last_seen: tuple[float, Array, Array] | None = None  # the time, the pose, and what was carried

    @property
    def commanding(self) -> bool:
        return self.state in (Mode.FOLLOWING.value, Mode.COMPLYING.value, Mode.HOLDING.value)


def write_heartbeat(joints: NameOrder, state: str, core: Controller) -> JointState:
    label, pose = f"{state}:{core.fault or ''}", core.states.position
    if pose is None:
        return joints.write(stamp_at(0.0), label)
    return joints.write(stamp_at(core.states.time), label, position=pose, effort=core.carried)


def read_heartbeat(joints: NameOrder, message: JointState) -> Heartbeat:
    state, _, fault = message.header.frame_id.partition(":")
    if not message.position:
        return Heartbeat(state, fault)
    pose, carried = (joints.read(message, field) for field in ("position", "effort"))
    return Heartbeat(state, fault, (seconds(message.header.stamp), pose, carried))
