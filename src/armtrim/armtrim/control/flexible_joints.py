"""The extra offset that position servos need when the joints behind them are flexible."""

from collections import deque

import numpy as np

from armtrim.arrays import Array
from armtrim.model.dynamics import Physics
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import LAG, integral_correction, twist
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S, WINDOWS_AHEAD

SAME_POSE_RAD = 1e-3


class SpringLead:
    """Corrects the servo model's offset for the joints' springs, so that the links do not ring.

    The servos' compliance includes that of the springs, so the position output already cancels the
    static deflection, even while it holds or brakes. Three things remain:

    - It bends the springs by the motor's whole torque, where only the link's torque acts on them.
    - It sends the twist one servo lag too late to cancel any ringing.
    - It has no memory with which to follow a servo's integral term, so the motor misses the twist.

    On an arm without springs, or one that does not take positions, the correction is zero.
    """

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self._springs: Array | None = None
        self._integrals = physics.servo_integrals
        # The state of the servos' integrals along each recent window. A new motion has the windows
        # ahead issued again, so all of those are kept.
        self._history: deque[tuple[Motion, Array]] = deque(maxlen=WINDOWS_AHEAD + 2)
        springs = physics.actuators.springs
        if springs is not None and physics.servos and robot.drive.interface == "position":
            self._springs = springs
            self._links = RigidBody(robot, physics.loaded(robot))
            self._urdf = RigidBody(robot)
            self._lag_s = physics.servos.coefficients[:, LAG]

    def offset(self, motion: Motion, torque: Array) -> Array:
        """Return the correction in rad, (T, n), given the model's torque. It dies away at rest."""
        if self._springs is None:
            return np.zeros_like(torque)
        load = self._links.torque(motion.position, motion.velocity, motion.acceleration)
        # A reference has no noise to smooth, and smoothing would leave seams between windows.
        angle, rate, _ = twist(load, motion.step_s, self._springs, span_s=0.0)
        lead = angle + self._lag_s * rate - self._springs[:, 0] * torque
        if self._integrals is None:
            return lead
        gravity = self._urdf.gravity(motion.position)
        start = self._integral_state_at_start(motion)
        correction, states = integral_correction(
            self._integrals, torque, gravity, motion.step_s, start
        )
        self._history.append((motion, states))
        return lead + correction

    def forget(self) -> None:
        """Note that the next motion does not go on from any before it."""
        self._history.clear()

    def _integral_state_at_start(self, motion: Motion) -> Array | None:
        """Return None unless the motion goes on from an earlier one, in time and in place."""
        start_s = motion.time[0]
        while self._history and self._history[-1][0].time[0] > start_s + TOLERANCE_S:
            self._history.pop()
        if not self._history:
            return None
        before, states = self._history[-1]
        if before.time[0] > start_s - TOLERANCE_S:  # this window takes that one's place
            self._history.pop()
        row = np.abs(before.time - start_s).argmin()
        same_place = np.abs(before.position[row] - motion.position[0]).max() < SAME_POSE_RAD
        same_time = abs(before.time[row] - start_s) < motion.step_s
        return states[row] if same_place and same_time else None
