"""What an elastic arm's position servos must be sent on top of the path's own offset."""

import numpy as np

from armtrim._arrays import Array
from armtrim._model.physics import Physics
from armtrim._model.rigid import RigidBody
from armtrim._model.servo import LAG
from armtrim._model.springs import twist
from armtrim._motion import Motion
from armtrim._robot.robot import Robot, drive_of


class SpringLead:
    """The servos' compliance includes the springs', so the path already lifts the sag, also while
    it holds or brakes. But it bends them by the motor's whole torque, where only the link's acts
    on them, and it sends the twist one servo lag too late to cancel any ringing."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self._springs = physics.actuators.springs if physics.servos else None
        if self._springs is not None and drive_of(robot).interface != "position":
            self._springs = None
        if self._springs is not None and physics.servos:
            self._links = RigidBody(robot, physics.loaded(robot))
            self._lag_s = physics.servos.coefficients[:, LAG]

    def offset(self, motion: Motion, torque: Array) -> Array:
        """(T, n), given the model's torque for the motion."""
        if self._springs is None:
            return np.zeros_like(torque)
        load = self._links.torque(motion.position, motion.velocity, motion.acceleration)
        # A reference has no noise to smooth, and smoothing would leave seams between windows.
        angle, rate, _ = twist(load, motion.step_s, self._springs, span_s=0.0)
        return angle + self._lag_s * rate - self._springs[:, 0] * torque
