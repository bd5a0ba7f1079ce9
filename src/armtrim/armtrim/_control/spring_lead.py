"""What an elastic arm's position servos must be sent on top of the path's own offset."""

from collections import deque

import numpy as np

from armtrim._arrays import Array
from armtrim._control.timing import TOLERANCE_S, WINDOWS_AHEAD
from armtrim._model.physics import Physics
from armtrim._model.rigid import RigidBody
from armtrim._model.servo import LAG
from armtrim._model.servo_integral import giving_way
from armtrim._model.springs import twist
from armtrim._motion import Motion
from armtrim._robot.robot import Robot, drive_of

SAME_POSE_RAD = 1e-3


class SpringLead:
    """The servos' compliance includes the springs', so the path already lifts the sag, also while
    it holds or brakes. But it bends them by the motor's whole torque, where only the link's acts
    on them, and it sends the twist one servo lag too late to cancel any ringing. Nor has it the
    memory to follow a servo's integral, without which the motor misses the twist by as much."""

    def __init__(self, robot: Robot, physics: Physics) -> None:
        self._springs: Array | None = None
        springs = physics.actuators.springs
        if springs is not None and physics.servos and drive_of(robot).interface == "position":
            self._springs = springs
            self._links, self._urdf = RigidBody(robot, physics.loaded(robot)), RigidBody(robot)
            self._lag_s = physics.servos.coefficients[:, LAG]
        self._integrals = physics.servo_integrals
        # A new motion has the windows ahead issued again, so all of those are kept.
        self._held: deque[tuple[Motion, Array]] = deque(maxlen=WINDOWS_AHEAD + 2)

    def offset(self, motion: Motion, torque: Array) -> Array:
        """(T, n), given the model's torque for the motion. It dies away at rest."""
        if self._springs is None:
            return np.zeros_like(torque)
        load = self._links.torque(motion.position, motion.velocity, motion.acceleration)
        # A reference has no noise to smooth, and smoothing would leave seams between windows.
        angle, rate, _ = twist(load, motion.step_s, self._springs, span_s=0.0)
        lead = angle + self._lag_s * rate - self._springs[:, 0] * torque
        return lead + self._giving_way(motion, torque)

    def forget(self) -> None:
        """The next motion does not go on from any before it."""
        self._held.clear()

    def _giving_way(self, motion: Motion, torque: Array) -> Array | float:
        if (integrals := self._integrals) is None:
            return 0.0
        gravity, start = self._urdf.gravity(motion.position), self._held_before(motion)
        way, held = giving_way(integrals, torque, gravity, motion.step_s, start)
        self._held.append((motion, held))
        return way

    def _held_before(self, motion: Motion) -> Array | None:
        """None unless the motion goes on from an earlier one, in time and in place."""
        start = motion.time[0]
        while self._held and self._held[-1][0].time[0] > start + TOLERANCE_S:
            self._held.pop()
        if not self._held:
            return None
        before, held = self._held[-1]
        if before.time[0] > start - TOLERANCE_S:  # this one takes its place
            self._held.pop()
        row = np.abs(before.time - start).argmin()
        near = np.abs(before.position[row] - motion.position[0]).max() < SAME_POSE_RAD
        return held[row] if near and abs(before.time[row] - start) < motion.step_s else None
