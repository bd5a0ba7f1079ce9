"""The wrench on the tool, from a wrist sensor."""

import math
from collections import deque

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim.control.setpoints import Setpoint
from armtrim.estimation.collision import MomentumObserver
from armtrim.force.tool import Pose, Tool, length, wrench_from
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.friction import COULOMB, ROTOR
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot, drive_of

DISTURBED_N = 5.0
FIRST_READING_S = 3.0  # a new subscription may take this long to be discovered


class Sensor:
    """Takes out the weight beyond the sensor, and moves the wrench to the tip."""

    def __init__(self, robot: Robot, tool: Tool) -> None:
        settings = robot.profile.force
        assert settings is not None
        self._placement, self._timeout_s = tool.sensor, settings.sensor_timeout_s
        self._weight = settings.sensed_mass_kg * np.array(robot.profile.gravity)
        self._centre = np.array(settings.sensed_centre_m)
        self._reading: Array | None = None
        self._stamp, self._age_s, self._spoilt = -math.inf, 0.0, ""
        self._bias: Array = np.zeros(6)
        self._zeroed, self._keeps_zero = 0, False

    def keep_zero_of(self, earlier: "Sensor") -> None:
        if earlier._zeroed:
            self._bias, self._zeroed, self._keeps_zero = earlier._bias, earlier._zeroed, True

    def put(self, stamp: float, reading: Array) -> None:
        """A repeated stamp is no new reading. One bad reading spoils the task."""
        if not (math.isfinite(stamp) and np.isfinite(reading).all()):
            self._spoilt = "the sensor's wrench is not a valid number"
        elif stamp > self._stamp:
            self._stamp, self._reading, self._age_s = stamp, reading, 0.0

    def problem(self, elapsed_s: float) -> str:
        """Call once in each cycle. Age counts on the joint states' clock."""
        age_s, self._age_s = self._age_s, self._age_s + elapsed_s
        if self._spoilt:
            return self._spoilt
        if self._reading is None:
            return "no wrench came from the sensor" if age_s > FIRST_READING_S else ""
        return "the sensor's wrench stopped coming" if age_s > self._timeout_s else ""

    def zero(self, pose: Pose) -> bool:
        """Take the present reading into the bias, if there is one."""
        if self._reading is not None and not self._keeps_zero:
            change = self._contact(pose)
            if self._zeroed and length(change[:3]) > DISTURBED_N:
                self._spoilt = "the tool was touched while the sensor was being zeroed"
                self._zeroed = 0  # nothing for a later task to keep
            else:
                self._zeroed += 1
                self._bias = self._bias + change / self._zeroed
        return self._reading is not None

    def wrench(self, pose: Pose) -> Array:
        at_tip = self._placement.act(pin.Force(self._contact(pose)))
        return np.concatenate([pose.rotation @ at_tip.linear, pose.rotation @ at_tip.angular])

    def _contact(self, pose: Pose) -> Array:
        assert self._reading is not None
        weight = self._weight @ pose.rotation @ self._placement.rotation
        load = np.concatenate([weight, pin.skew(self._centre) @ weight])
        return self._reading - load - self._bias


# MERGED: The wrench on the tool, from the joint torques.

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

    def commanded(self, command: Array, setpoint: Setpoint, bias: Array) -> None:
        """Note the last command, and the setpoint that it was for. That one's `bias` is what a
        policy gave at rest, where friction hides any torque, so it says nothing of the arm."""
        actuators, motion = self._actuators, np.array([setpoint.position, setpoint.velocity, setpoint.acceleration])[:, None]
        gears = np.eye(len(command)) if actuators.coupling is None else actuators.coupling
        rotors = gears.T @ (actuators.coefficients[:, ROTOR] * (gears @ setpoint.acceleration))
        friction = setpoint.torque - bias - self._rigid.torque(*motion)[0] - rotors
        self._in_transit.append(command - friction)
        # A joint that stands or turns round may hide any torque up to its friction.
        stuck = np.exp(-np.square(setpoint.velocity / STUCK_RAD_S))
        self._doubt = self._moving_doubt + stuck * np.abs(actuators.coefficients[:, COULOMB]) / 2

    def wrench(self, position: Array, velocity: Array, jacobian: Array, elapsed_s: float) -> Array:
        external = self._observer.update(position, velocity, self._in_transit[0], elapsed_s)
        return wrench_from(jacobian, external, self._doubt, self._size)
