"""The wrench on the tool: from a wrist sensor, or estimated from the joint torques."""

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
from armtrim.robot.robot import Robot

# With a sensor.
DISTURBED_N = 5.0  # a larger change during zeroing means that the tool was touched
FIRST_READING_S = 3.0  # a new subscription may take this long to be discovered

# Without a sensor.
MODEL_ERROR_FRACTION = 0.004  # of the torque limit: what an identified model leaves unexplained
STUCK_RAD_S = 0.004
FORCE_STD_N = 100.0
MOMENT_STD_NM = 10.0
# The moment is known to be small at a TCP that only presses, so the wrist joints measure force too.
POINT_MOMENT_STD_NM = 0.2


class WrenchSensor:
    """Turns a wrist sensor's readings into the contact wrench at the TCP.

    It takes out the sensor's bias and the weight beyond the sensor, and notices bad or missing
    readings.
    """

    def __init__(self, robot: Robot, tool: Tool) -> None:
        settings = robot.profile.force
        assert settings is not None
        self._placement = tool.sensor
        self._timeout_s = settings.sensor_timeout_s
        self._weight = settings.sensed_mass_kg * np.array(robot.profile.gravity)
        self._centre_of_mass = np.array(settings.sensed_centre_m)
        self._reading: Array | None = None
        self._stamp: float | None = None
        self._age_s = 0.0
        self._latched_problem = ""
        self._bias: Array = np.zeros(6)
        self._bias_samples = 0
        self._bias_is_fixed = False

    @property
    def has_reading(self) -> bool:
        """Whether a good reading has come."""
        return self._reading is not None

    @property
    def bias(self) -> Array | None:
        """The zero that was found or kept, (6,), or None if there is none to trust."""
        if self._bias_is_fixed or self._bias_samples > 0:
            return self._bias
        return None

    def keep_bias(self, bias: Array) -> None:
        """Use an earlier task's zero, and find no new one."""
        self._bias = bias
        self._bias_is_fixed = True

    def put(self, stamp: float, reading: Array) -> None:
        """Take a reading, (6,) in the sensor's frame, unless its stamp is not a new one."""
        if not (math.isfinite(stamp) and np.isfinite(reading).all()):
            self.reject_reading()
        elif self._stamp is None or stamp > self._stamp:
            self._stamp = stamp
            self._reading = reading
            self._age_s = 0.0

    def reject_reading(self) -> None:
        """Note that a reading was malformed. One is enough to end the task."""
        self._latched_problem = "the sensor's wrench is not a valid number"

    def check(self, elapsed_s: float) -> str:
        """Return why the sensor cannot be trusted, or an empty string.

        Call it once in each cycle, since it counts the reading's age on the joint states' clock.
        """
        age_s = self._age_s
        self._age_s += elapsed_s
        if self._latched_problem:
            return self._latched_problem
        if self._reading is None:
            return "no wrench came from the sensor" if age_s > FIRST_READING_S else ""
        return "the sensor's wrench stopped coming" if age_s > self._timeout_s else ""

    def zero(self, pose: Pose) -> None:
        """Average the present reading into the bias."""
        if self._bias_is_fixed:
            return
        change = self._contact_at_sensor(pose)
        if self._bias_samples > 0 and length(change[:3]) > DISTURBED_N:
            self._latched_problem = "the tool was touched while the sensor was being zeroed"
            self._bias_samples = 0  # so that no later task keeps this bias
        else:
            self._bias_samples += 1
            self._bias = self._bias + change / self._bias_samples

    def wrench(self, pose: Pose) -> Array:
        """Return the contact wrench on the tool, (6,), when the TCP is at `pose`."""
        at_tcp = self._placement.act(pin.Force(self._contact_at_sensor(pose)))
        return np.concatenate([pose.rotation @ at_tcp.linear, pose.rotation @ at_tcp.angular])

    def _contact_at_sensor(self, pose: Pose) -> Array:
        """Return the reading without the weight and the bias, in the sensor's frame."""
        assert self._reading is not None
        weight = self._weight @ pose.rotation @ self._placement.rotation
        load = np.concatenate([weight, pin.skew(self._centre_of_mass) @ weight])
        return self._reading - load - self._bias


class WrenchEstimator:
    """Estimates the wrench on the tool from the commanded torques, with a momentum observer.

    Friction is taken from the reference, because the measured velocity has no sign at a crawl.

    Args:
        robot: The arm.
        physics: Its identified model.
        expects_moments: Whether the tool may meet large moments, or only presses with a point.
    """

    def __init__(self, robot: Robot, physics: Physics, expects_moments: bool) -> None:
        self._observer = MomentumObserver(robot, physics)
        self._rigid_body = RigidBody(robot, physics.loaded(robot))
        self._actuators = physics.actuators
        delay_cycles = round(float(physics.actuators.delay_s.mean()) / robot.drive.period_s)
        self._delayed_torques: deque[Array] = deque(maxlen=delay_cycles + 1)
        moment_std = MOMENT_STD_NM if expects_moments else POINT_MOMENT_STD_NM
        self._wrench_std = np.repeat([FORCE_STD_N, moment_std], 3)
        self._moving_torque_std = MODEL_ERROR_FRACTION * torque_scale(robot)
        self._torque_std = self._moving_torque_std

    def put_command(self, command: Array, setpoint: Setpoint, torque_bias: Array) -> None:
        """Take the last command, and the setpoint that it was for.

        `torque_bias` is the part of that setpoint's torque which a policy gave at rest. Friction
        hides any torque there, so that part says nothing about the arm.
        """
        coefficients = self._actuators.coefficients
        coupling = self._actuators.coupling
        if coupling is None:
            coupling = np.eye(len(command))
        rotors = coupling.T @ (coefficients[:, ROTOR] * (coupling @ setpoint.acceleration))
        links = self._rigid_body.torque(
            setpoint.position[None], setpoint.velocity[None], setpoint.acceleration[None]
        )[0]
        friction = setpoint.torque - torque_bias - links - rotors
        self._delayed_torques.append(command - friction)
        # A joint that stands or reverses may hide any torque up to its friction.
        stuck = np.exp(-np.square(setpoint.velocity / STUCK_RAD_S))
        self._torque_std = self._moving_torque_std + stuck * np.abs(coefficients[:, COULOMB]) / 2

    def wrench(self, position: Array, velocity: Array, jacobian: Array, elapsed_s: float) -> Array:
        """Advance the observer by one joint state, and return the wrench on the tool, (6,)."""
        external = self._observer.update(position, velocity, self._delayed_torques[0], elapsed_s)
        return wrench_from(jacobian, external, self._torque_std, self._wrench_std)
