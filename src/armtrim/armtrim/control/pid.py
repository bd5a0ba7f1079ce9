"""The feedback law and the output limiter. Arrays are (n,), or (arms, n) for many at once."""

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import clamp
from armtrim.model.friction import COULOMB, STRIBECK, Actuators
from armtrim.robot.robot import Robot, drive_of

INTEGRAL_SHARE = 0.25  # of the torque limit
RESTING_RAD_S = 1e-3


class Pid:
    """command = limit(kp e + kd e' + ki integral(e) + feedforward)."""

    def __init__(self, robot: Robot, actuators: Actuators) -> None:
        gains = drive_of(robot).gains
        self._kp, self._kd, self._ki = (np.array(k) for k in (gains.kp, gains.kd, gains.ki))
        self._limit, self._rate = robot.limits.torque, robot.limits.torque_rate
        self._lowest = -self._limit
        self._integral_limit = INTEGRAL_SHARE * self._limit
        self.integral: Array = np.zeros(len(robot.joints))
        self.last_command: Array | None = None
        self._cycle: tuple = ()
        self._breakaway = np.abs(actuators.coefficients[:, [COULOMB, STRIBECK]]).sum(axis=1)
        self.gained_at_rest: Array = np.zeros(len(robot.joints))

    def torque(
        self,
        error: Array,
        target_velocity: Array,
        velocity: Array,
        forward: Array,
        elapsed_s: float,
    ) -> Array:
        damping = self._kd * (target_velocity - velocity)
        wanted = self._kp * error + damping + self.integral + forward
        self._cycle = (error, target_velocity, wanted, elapsed_s)
        return self.limit(wanted, elapsed_s)

    def integrate(self) -> None:
        """Take in the error of the last `torque`. Kept apart, so that the command need not wait."""
        error, target_velocity, wanted, elapsed_s = self._cycle
        # The integral stands still while it would push further into a limit.
        pushing = (wanted - self.last_command) * error > 0
        growth = np.where(pushing, 0.0, self._ki * error * elapsed_s)
        # At rest it winds up against static friction. Once the joint is to move, the feedforward
        # supplies friction, so that much is given back or it would count twice.
        resting = np.abs(target_velocity) < RESTING_RAD_S
        stiction = clamp(self.gained_at_rest, -self._breakaway, self._breakaway)
        integral = self.integral + growth - ~resting * stiction
        integral = clamp(integral, -self._integral_limit, self._integral_limit)
        self.gained_at_rest = resting * (self.gained_at_rest + integral - self.integral)
        self.integral = integral

    def forget(self) -> None:
        self.integral, self.gained_at_rest = 0 * self.integral, 0 * self.gained_at_rest

    def limit(self, wanted: Array, elapsed_s: float) -> Array:
        command = clamp(wanted, self._lowest, self._limit)
        if self.last_command is not None:
            step = self._rate * elapsed_s
            command = clamp(command, self.last_command - step, self.last_command + step)
        self.last_command = command
        return command


# MERGED: Tells the part of the feedback's integral that holds the arm up from the part that drives it.

MOVING_RAD_S = 0.02
MEMORY_S = 0.5
_WAYS = np.array([[1.0], [-1.0]])


class StandingLoad:
    """On the move the integral also supplies unmodelled friction. Left on without feedback, that
    would keep the arm going. It cancels in the mean over both directions; a payload does not."""

    def __init__(self, count: int) -> None:
        self._by_way = np.zeros((2, count))
        self._seen = np.zeros((2, count), dtype=bool)
        self._at_rest: Array = np.zeros(count)
        self._moving = np.zeros(count, dtype=bool)

    def observe(self, integral: Array, target_velocity: Array, elapsed_s: float) -> None:
        going = _WAYS * target_velocity > MOVING_RAD_S
        self._moving = going[0] | going[1]
        self._at_rest = np.where(self._moving, self._at_rest, integral)
        share = np.where(self._seen, elapsed_s / MEMORY_S, 1.0)
        self._by_way += going * share * (integral - self._by_way)
        self._seen |= going

    @property
    def torque(self) -> Array:
        return np.where(
            self._moving & self._seen.all(axis=0), self._by_way.mean(axis=0), self._at_rest
        )
