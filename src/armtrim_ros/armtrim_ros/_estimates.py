"""The message that carries what the estimator has learned."""

from collections.abc import Mapping

import numpy as np
from sensor_msgs.msg import JointState

from armtrim._model.compensation import commanded
from armtrim._model.physics import Physics
from armtrim._model.version import Version
from armtrim._online.estimates import names_of, values_of, with_values
from armtrim._robot.robot import Robot
from armtrim_ros._messages import NameOrder, seconds, stamp_at

CONTACT = "contact"  # the frame_id of armtrim/external during a collision


class EstimateMessages:
    """The whole physical model as named numbers. The stamp says from when they count.

    `position` holds the values as stored, and `velocity` the standard deviation of each that is
    being estimated. A reader that feeds them forward asks for them `as_commanded`.
    """

    def __init__(self, robot: Robot, version: Version, as_commanded: bool = False) -> None:
        self._robot, self._as_commanded = robot, as_commanded
        self._names, self._physics = NameOrder(names_of(robot)), version.physics
        self._values = values_of(version.physics)

    def write(
        self, effective_s: float, physics: Physics, deviations: Mapping[str, float] = {}
    ) -> JointState:
        sizes = np.array([deviations.get(name, 0.0) for name in self._names.names])
        return self._names.write(stamp_at(effective_s), position=values_of(physics), velocity=sizes)

    def read(self, message: JointState) -> tuple[float, Physics]:
        """Unchanged estimates come back as the same object, so that nothing cross-fades."""
        values = self._names.read(message, "position")
        if not np.array_equal(values, self._values):
            self._physics, self._values = with_values(self._physics, values), values
            if self._as_commanded:
                self._physics = commanded(self._physics, self._robot)
        return seconds(message.header.stamp), self._physics
