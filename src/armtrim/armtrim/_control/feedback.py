"""The feedback law and the output limiter. Arrays are (n,), or (arms, n) for many at once."""

import numpy as np

from armtrim._arrays import Array
from armtrim._robot.robot import Robot, drive_of

INTEGRAL_SHARE = 0.25  # of the torque limit


class Feedback:
    """command = limit(kp e + kd e' + ki integral(e) + feedforward)."""

    def __init__(self, robot: Robot) -> None:
        gains = drive_of(robot).gains
        self._kp, self._kd, self._ki = (np.array(k) for k in (gains.kp, gains.kd, gains.ki))
        self._limit, self._rate = robot._limits.torque, robot._limits.torque_rate
        self._integral_limit = INTEGRAL_SHARE * self._limit
        self.integral: Array = np.zeros(len(robot.joints))
        self.last_command: Array | None = None

    def command(self, error: Array, error_rate: Array, forward: Array, elapsed_s: float) -> Array:
        wanted = self._kp * error + self._kd * error_rate + self.integral + forward
        command = self.limit(wanted, elapsed_s)
        # The integral stands still while it would push further into a limit.
        growth = np.where((wanted - command) * error > 0, 0.0, self._ki * error * elapsed_s)
        self.integral = _clamp(self.integral + growth, -self._integral_limit, self._integral_limit)
        return command

    def limit(self, wanted: Array, elapsed_s: float) -> Array:
        command = _clamp(wanted, -self._limit, self._limit)
        if self.last_command is not None:
            step = self._rate * elapsed_s
            command = _clamp(command, self.last_command - step, self.last_command + step)
        self.last_command = command
        return command


def _clamp(values: Array, low: Array, high: Array) -> Array:
    """np.clip costs several times as much on arrays this small."""
    return np.minimum(np.maximum(values, low), high)
