"""A controlled stop, and the setpoints that the controller works with."""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.model.dynamics import TorqueModel
from armtrim.model.friction import Actuators
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

# A setpoint is (4, n), with these rows; a run of them is (T, 4, n).
POSITION, VELOCITY, ACCELERATION, TORQUE = range(4)
OFFSET = 4  # one more row while a position arm follows its reference: the policy's residual
SHORTEST_STOP_S = 0.02
POINTS = 24
PEAK_OVER_MEAN = 1.5  # of the deceleration, when speed falls as 1 - 3 u^2 + 2 u^3


class Stop:
    """All joints come to rest together, along a straight line, within their deceleration."""

    def __init__(
        self,
        robot: Robot,
        model: tuple[TorqueModel, Actuators],
        time: float,
        position: Array,
        velocity: Array,
        points: int = POINTS,
    ) -> None:
        limits = robot.limits
        velocity = np.clip(velocity, -limits.velocity, limits.velocity)
        duration_s = PEAK_OVER_MEAN * float((np.abs(velocity) / limits.deceleration).max())
        duration_s = max(duration_s, SHORTEST_STOP_S)
        u = np.linspace(0.0, 1.0, points)[:, None]
        path = position + velocity * duration_s * (u - u**3 + u**4 / 2)
        inside = np.clip(
            path, np.minimum(limits.lower, position), np.maximum(limits.upper, position)
        )
        velocity = velocity * (inside == path)
        speed, braking = (
            velocity * (1 - 3 * u**2 + 2 * u**3),
            velocity * 6 * (u**2 - u) / duration_s,
        )
        self.time = time + duration_s * u[:, 0]
        torque = model[0].torque(Motion(self.time, inside, speed, braking), model[1])
        torque[-1] = model[0].holding(inside[-1])
        self.setpoints = np.stack([inside, speed, braking, torque], axis=1)

    @property
    def pose(self) -> Array:
        return self.setpoints[-1, POSITION]

    def at(self, time: float) -> Array:
        last = len(self.time) - 1
        place = max(last * (time - self.time[0]) / (self.time[-1] - self.time[0]), 0.0)
        if place >= last:
            return self.setpoints[last]
        row = math.floor(place)
        return self.setpoints[row] + (place - row) * (self.setpoints[row + 1] - self.setpoints[row])
