"""The outcomes of planning: a plan, or the reason that there is none."""

from dataclasses import dataclass, field

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError
from armtrim_motion.planning.spline import Spline

START_IN_COLLISION = "start in collision"
GOAL_IN_COLLISION = "goal in collision"
OUT_OF_REACH = "out of reach"
TOO_HEAVY = "payload too heavy"
OUT_OF_TIME = "out of time"
PATH_BLOCKED = "path blocked"


class PlanningError(ArmtrimError):
    """No motion was found.

    Attributes:
        cause: "start in collision", "goal in collision", "out of reach", "payload too heavy" or
            "out of time"; from a `Follower`, also "path blocked". The message has the details.
    """

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(cause, detail)
        self.cause = cause

    def __str__(self) -> str:
        return ": ".join(self.args)


@dataclass(frozen=True, eq=False)
class Plan:
    """A checked motion, evenly sampled, which ends at rest.

    Attributes:
        time: (T,), in seconds from zero.
        position, velocity, acceleration: (T, n).
        torque: (T, n), with gravity, the payload and any identified friction included.
        spline: The motion that was sampled.
    """

    time: Array
    position: Array
    velocity: Array
    acceleration: Array
    torque: Array
    spline: Spline = field(repr=False, kw_only=True)
