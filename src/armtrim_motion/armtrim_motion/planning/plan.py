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
SINGULARITY = "singularity"
CONSTRAINT_BROKEN = "constraint broken"


class PlanningError(ArmtrimError):
    """No motion was found.

    Attributes:
        cause: "start in collision", "goal in collision", "out of reach", "payload too heavy",
            "out of time", "path blocked", "singularity" or "constraint broken". The message has
            the details.
        place: Where the link is, (3,), when a line or a constraint fails. Otherwise it is None.
    """

    def __init__(self, cause: str, detail: str, place: Array | None = None) -> None:
        super().__init__(cause, detail)
        self.cause = cause
        self.place = place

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
        warnings: What could not be checked along this motion, as sentences.
    """

    time: Array
    position: Array
    velocity: Array
    acceleration: Array
    torque: Array
    spline: Spline = field(repr=False, kw_only=True)
    warnings: tuple[str, ...] = field(default=(), kw_only=True)
