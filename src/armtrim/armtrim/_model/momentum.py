"""The torque that the world puts on the joints, from the arm's momentum. No acceleration is needed.

    p = (M + rotors) v        p' = torque + C^T v - g + external
    estimate = bandwidth (p - integral(torque + C^T v - g + estimate))

so that the estimate is the external torque behind a first-order lag (De Luca and Mattone, 2003).
"""

import math

import numpy as np

from armtrim._arrays import Array
from armtrim._model.actuator import ROTOR
from armtrim._model.physics import Physics
from armtrim._model.rigid import RigidBody
from armtrim._robot.robot import Robot

BANDWIDTH_RAD_S = 30.0


class MomentumObserver:
    """Knows links, payload and rotors. Friction counts as external unless the caller takes it off
    the torque."""

    def __init__(
        self, robot: Robot, physics: Physics, bandwidth_rad_s: float = BANDWIDTH_RAD_S
    ) -> None:
        self._robot, self._bandwidth = robot, bandwidth_rad_s
        self.use(physics)
        self.restart()

    def use(self, physics: Physics) -> None:
        """Go on with other parameters, without a jump in the estimate."""
        actuators = physics.actuators
        self._rigid = RigidBody(self._robot, physics.loaded(self._robot))
        rotors = np.diag(actuators.coefficients[:, ROTOR])
        gears = actuators.coupling
        self._rotors = rotors if gears is None else gears.T @ rotors @ gears
        self._before: tuple[Array, Array] | None = None

    def restart(self) -> None:
        self.external: Array = np.zeros(len(self._robot.joints))
        self._before = None

    def update(self, position: Array, velocity: Array, torque: Array, elapsed_s: float) -> Array:
        """The external torque, (n,): positive where it helps the joint forward.

        `torque` is the mean that the motors gave over the last `elapsed_s`, gravity included.
        """
        momentum, own_rate = self._rigid.momentum(position, velocity)
        momentum = momentum + self._rotors @ velocity
        if self._before is not None and elapsed_s > 0:
            before, rate_before = self._before
            mean = (momentum - before) / elapsed_s - torque - (own_rate + rate_before) / 2
            # The lag's exact step, which stays stable at any rate.
            share = -math.expm1(-self._bandwidth * elapsed_s)
            self.external = self.external + share * (mean - self.external)
        self._before = (momentum, own_rate)
        return self.external
