"""The setpoints of a controlled stop."""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.control.setpoints import Setpoint
from armtrim.limits import JointLimits
from armtrim.model.dynamics import TorqueModel
from armtrim.model.friction import Actuators
from armtrim.reference.stopping import braking_time_s, straight_stop
from armtrim.signals import Motion

SHORTEST_STOP_S = 0.02
POINTS = 24


class Stop:
    """Brings all joints to rest together, in a straight line and within their deceleration.

    A joint that would pass a position limit stops there.

    Attributes:
        time: The times of the points, (T,).
        rows: The position, velocity, acceleration and torque at each point, (T, 4, n).
    """

    def __init__(
        self,
        limits: JointLimits,
        model: TorqueModel,
        actuators: Actuators,
        time: float,
        position: Array,
        velocity: Array,
        points: int = POINTS,
    ) -> None:
        velocity = np.clip(velocity, -limits.velocity, limits.velocity)
        duration_s = max(braking_time_s(velocity, limits), SHORTEST_STOP_S)
        free = straight_stop(position, velocity, duration_s, points)
        lower = np.minimum(limits.lower, position)
        upper = np.maximum(limits.upper, position)
        limited = np.clip(free.position, lower, upper)
        moving = limited == free.position
        self.time = time + free.time
        motion = Motion(self.time, limited, moving * free.velocity, moving * free.acceleration)
        torque = model.torque(motion, actuators)
        torque[-1] = model.holding(limited[-1])
        self.rows = np.stack([limited, motion.velocity, motion.acceleration, torque], axis=1)

    @property
    def end_position(self) -> Array:
        """Where the arm comes to rest, (n,)."""
        return self.rows[-1, 0]

    def at(self, time: float) -> Setpoint:
        """Return the setpoint at `time`. After the end it holds the arm."""
        last = len(self.time) - 1
        place = max(last * (time - self.time[0]) / (self.time[-1] - self.time[0]), 0.0)
        if place >= last:
            return Setpoint(*self.rows[last])
        index = math.floor(place)
        before, after = self.rows[index : index + 2]
        return Setpoint(*(before + (place - index) * (after - before)))
