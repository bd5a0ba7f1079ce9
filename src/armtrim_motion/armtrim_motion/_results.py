"""What planning gives: a plan, or the reason that there is none."""

from dataclasses import dataclass, field

from armtrim._arrays import Array
from armtrim._errors import ArmtrimError
from armtrim_motion._spline import Spline

START_IN_COLLISION, GOAL_IN_COLLISION = "start in collision", "goal in collision"
OUT_OF_REACH, TOO_HEAVY, OUT_OF_TIME = "out of reach", "payload too heavy", "out of time"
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
        time: (T,), from zero.
        position, velocity, acceleration: (T, n).
        torque: (T, n), gravity, payload and any identified friction included.
    """

    time: Array
    position: Array
    velocity: Array
    acceleration: Array
    torque: Array
    _spline: Spline = field(repr=False, kw_only=True)
