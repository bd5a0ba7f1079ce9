"""The wrench on the tool, from the joint torques."""

from collections import deque

import numpy as np

from armtrim._arrays import Array
from armtrim._control.braking import ACCELERATION, POSITION, TORQUE, VELOCITY
from armtrim._force.tool import wrench_from
from armtrim._model.actuator import COULOMB, ROTOR
from armtrim._model.momentum import MomentumObserver
from armtrim._model.physics import Physics, torque_scale
from armtrim._model.rigid import RigidBody
from armtrim._robot.robot import Robot, drive_of

MOVING_DOUBT = 0.004  # of the torque limit: what an identified model leaves unexplained
STUCK_RAD_S = 0.004
FORCE_N = 100.0
# A moment is known to be small at a tip that only presses, so the wrist joints measure force too.
MOMENT_NM, POINT_MOMENT_NM = 10.0, 0.2


class Sensorless:
    """Friction is taken from the reference: measured velocity has no sign at a crawl."""

    def __init__(self, robot: Robot, physics: Physics, takes_moments: bool) -> None:
        self._observer = MomentumObserver(robot, physics)
        self._rigid = RigidBody(robot, physics.loaded(robot))
        self._actuators = actuators = physics.actuators
        late = round(float(actuators.delay_s.mean()) / drive_of(robot).period_s)
        self._in_transit: deque[Array] = deque(maxlen=late + 1)
        self._moving_doubt = MOVING_DOUBT * torque_scale(robot)
        self._size = np.repeat([FORCE_N, MOMENT_NM if takes_moments else POINT_MOMENT_NM], 3)
        self._doubt = self._moving_doubt

    def commanded(self, command: Array, setpoint: Array, bias: Array) -> None:
        """Note the last command, and the setpoint that it was for. That one's `bias` is what a
        policy gave at rest, where friction hides any torque, so it says nothing of the arm."""
        actuators, motion = self._actuators, setpoint[[POSITION, VELOCITY, ACCELERATION], None]
        gears = np.eye(len(command)) if actuators.coupling is None else actuators.coupling
        rotors = gears.T @ (actuators.coefficients[:, ROTOR] * (gears @ setpoint[ACCELERATION]))
        friction = setpoint[TORQUE] - bias - self._rigid.torque(*motion)[0] - rotors
        self._in_transit.append(command - friction)
        # A joint that stands or turns round may hide any torque up to its friction.
        stuck = np.exp(-np.square(setpoint[VELOCITY] / STUCK_RAD_S))
        self._doubt = self._moving_doubt + stuck * np.abs(actuators.coefficients[:, COULOMB]) / 2

    def wrench(self, position: Array, velocity: Array, jacobian: Array, elapsed_s: float) -> Array:
        external = self._observer.update(position, velocity, self._in_transit[0], elapsed_s)
        return wrench_from(jacobian, external, self._doubt, self._size)
