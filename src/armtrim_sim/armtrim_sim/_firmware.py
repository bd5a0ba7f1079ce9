"""What a robot's own electronics make of a command. Arrays are (arms, n)."""

import numpy as np

from armtrim._arrays import Array
from armtrim._robot.robot import Robot
from armtrim_sim._figures import Figures


class Firmware:
    def __init__(self, robot: Robot, figures: Figures, step_s: float) -> None:
        self._limits, self._figures, self._step_s = robot._limits, figures, step_s
        self._interface = ""
        self._goal: Array = robot._home
        self._integral: Array = np.zeros(len(robot.joints))
        self._torque: Array | None = None

    def torque(
        self, interface: str, command: Array, angle: Array, speed: Array, gravity: Array
    ) -> Array:
        """For one step. `angle` is what the servo senses, `gravity` what the robot knows."""
        f, limit, entering = self._figures, self._limits.torque, interface != self._interface
        self._interface = interface
        if interface == "effort" and not f.ignores_torque:
            torque = command + f.adds_gravity * gravity
            if self._torque is not None and f.max_torque_rate < np.inf:
                step = f.max_torque_rate * self._step_s
                torque = np.clip(torque, self._torque - step, self._torque + step)
        else:
            known = f.servo_knows_gravity * gravity
            if entering:  # the servo takes the load over as it is
                self._goal = angle
                carried = 0 * angle if self._torque is None else self._torque - known
                self._integral = carried * (f.servo_integral_per_s > 0)
            if interface == "position":
                self._goal = command
            elif interface == "velocity":
                self._goal = self._goal + command * self._step_s
            error = self._limits.difference(self._goal, angle)
            pull = f.servo_kp * error - f.servo_kd * speed
            growth = f.servo_integral_per_s * pull * self._step_s
            self._integral = np.clip(self._integral + growth, -limit, limit)
            torque = pull + self._integral + known
        self._torque = np.minimum(np.maximum(torque, -limit), limit)
        return self._torque
