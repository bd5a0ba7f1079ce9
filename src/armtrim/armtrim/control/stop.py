"""The setpoints of a controlled stop."""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.control.setpoints import Setpoint
from armtrim.limits import JointLimits, clamp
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
        self._lead: Array = np.zeros(len(position))
        self._return_speed: Array = self._lead

    def start_with_lead(self, lead: Array, return_speed: Array) -> None:
        """Start this far from the planned motion, (n,), and close the gap at `return_speed`."""
        self._lead = lead
        self._return_speed = return_speed

    def lead_at(self, time: float) -> Array:
        """Return how much of that gap is left, (n,)."""
        closed = self._return_speed * max(time - self.time[0], 0.0)
        return self._lead - clamp(self._lead, -closed, closed)

    @property
    def end_position(self) -> Array:
        """Where the arm comes to rest, (n,)."""
        return self.rows[-1, 0]

    def at(self, time: float, with_lead: bool = True) -> Setpoint:
        """Return the setpoint at `time`. After the end it holds the arm."""
        setpoint = self._planned(time)
        if with_lead and self._lead.any():
            return setpoint._replace(position=setpoint.position + self.lead_at(time))
        return setpoint

    def _planned(self, time: float) -> Setpoint:
        last = len(self.time) - 1
        place = max(last * (time - self.time[0]) / (self.time[-1] - self.time[0]), 0.0)
        if place >= last:
            return Setpoint(*self.rows[last])
        index = math.floor(place)
        before, after = self.rows[index : index + 2]
        return Setpoint(*(before + (place - index) * (after - before)))
