"""The setpoints with which an arm is braked and then held."""

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.control.setpoints import Setpoint
from armtrim.control.stop import Stop
from armtrim.limits import clamp

# A position command goes back to an arm that did not follow it no faster than the reference was
# going, or than this. If the reading is dead the arm did follow, and will move back at that speed.
GENTLE_RETURN_RAD_S = 0.25
RELIEF_RAD_S = 3.0  # where the effort shows that a joint is blocked, and so cannot move
RELIEF_FILTER_S = 0.1
RELIEF_ENDS_RAD = 0.005  # a joint that has moved this far is free again


class Relief:
    """Lets a blocked position servo stop pushing.

    Returning the command to the joint is not enough, because the servo's integral has wound up. It
    would go on pushing, and throw the joint when that is freed. So the command is taken behind the
    joint, in proportion to the excess effort, until the integral has unwound.

    Args:
        direction: The sign of each blocked joint's push, and zero for the others, (n,).
        position: Where the joints stand.
        most_rad: How far behind to go when the excess equals the torque limit.
    """

    def __init__(self, direction: Array, position: Array, most_rad: float) -> None:
        self.direction = direction
        self._position = position
        self._most_rad = most_rad
        self._excess: Array = np.zeros(len(direction))

    def lead(self, position: Array, excess: Array, elapsed_s: float) -> Array:
        """Return how far the command is to be from the joints, (n,).

        The `excess` is the effort beyond what holds the arm, as a fraction of the torque limit.
        """
        freed = np.abs(position - self._position) > RELIEF_ENDS_RAD
        self.direction = np.where(freed, 0.0, self.direction)
        excess = np.nan_to_num(self.direction * excess)
        self._excess += min(elapsed_s / RELIEF_FILTER_S, 1.0) * (excess - self._excess)
        return -self.direction * self._most_rad * np.clip(self._excess, 0.0, 1.0)


class Hold:
    """A stop, after which the arm is held, and the lead that a position command has over it.

    The lead lets a stop begin at the measured pose without a step in the command.

    Attributes:
        stop: The planned motion.
    """

    def __init__(self, stop: Stop) -> None:
        self.stop = stop
        self._since_s = float(stop.time[0])
        self._lead: Array = np.zeros(len(stop.end_position))
        self._goal: Array = self._lead
        self._speed: Array = self._lead

    def start_with_lead(self, lead: Array, reference_velocity: Array) -> None:
        """Start this far from the planned motion, (n,), and close the gap gently."""
        self._lead = lead
        self._speed = np.maximum(np.abs(reference_velocity), GENTLE_RETURN_RAD_S)

    def relieve(self, time: float, lead: Array, blocked: Mask) -> None:
        """From `time` on, go to another lead, quickly on the `blocked` joints."""
        self._lead = self._lead_at(time)
        self._since_s = time
        self._goal = lead
        self._speed = np.where(blocked, RELIEF_RAD_S, np.maximum(self._speed, GENTLE_RETURN_RAD_S))

    def is_returning(self, time: float) -> bool:
        """Return whether the command is still on its way back to the arm."""
        return bool((np.abs(self._lead_at(time)) > RELIEF_ENDS_RAD).any())

    def at(self, time: float) -> Setpoint:
        """Return the setpoint at `time`, with the lead."""
        setpoint = self.stop.at(time)
        if self._lead.any() or self._goal.any():
            return setpoint._replace(position=setpoint.position + self._lead_at(time))
        return setpoint

    def _lead_at(self, time: float) -> Array:
        way = self._speed * max(time - self._since_s, 0.0)
        return self._lead + clamp(self._goal - self._lead, -way, way)
