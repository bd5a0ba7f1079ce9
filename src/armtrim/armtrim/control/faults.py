"""Why the controller stops following: a code for programs, and a text for people."""

from dataclasses import dataclass
from enum import Enum


class FaultCode(str, Enum):
    """The kinds of fault. The values appear in diagnostics, and do not change between releases."""

    STATE_TIMEOUT = "state_timeout"
    STATE_INVALID = "state_invalid"
    STATE_JUMP = "state_jump"
    STATE_FROZEN = "state_frozen"
    STATE_VELOCITY = "state_velocity"
    CLOCK = "clock"
    FOLLOWING_ERROR = "following_error"
    STALLED = "stalled"
    REFERENCE_TIMEOUT = "reference_timeout"
    REFERENCE_INVALID = "reference_invalid"
    COLLISION = "collision"
    ESTIMATOR_TIMEOUT = "estimator_timeout"
    FORCE_TASK = "force_task"
    ROBOT_STOPPED = "robot_stopped"
    CONTROLLER_INACTIVE = "controller_inactive"
    SECOND_COMMANDER = "second_commander"
    SWITCH_FAILED = "switch_failed"
    GUARD_TIMEOUT = "guard_timeout"
    CONTROLLER_LOST = "controller_lost"


@dataclass(frozen=True)
class Fault:
    """One fault. Logic reads only its `code`."""

    code: FaultCode
    text: str

    def __str__(self) -> str:
        return self.text


COLLIDED = Fault(FaultCode.COLLISION, "the arm collided with something")
