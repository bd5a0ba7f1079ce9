"""The wrench on the tool, from a wrist sensor."""

import math

import numpy as np
import pinocchio as pin

from armtrim._arrays import Array
from armtrim._force.tool import Pose, Tool, length
from armtrim._robot.robot import Robot

DISTURBED_N = 5.0
FIRST_READING_S = 3.0  # a new subscription may take this long to be discovered


class Sensor:
    """Takes out the weight beyond the sensor, and moves the wrench to the tip."""

    def __init__(self, robot: Robot, tool: Tool) -> None:
        settings = robot._profile.force
        assert settings is not None
        self._placement, self._timeout_s = tool.sensor, settings.sensor_timeout_s
        self._weight = settings.sensed_mass_kg * np.array(robot._profile.gravity)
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
