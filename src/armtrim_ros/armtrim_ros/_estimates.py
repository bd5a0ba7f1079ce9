"""The message that carries what the estimator has learned."""

import numpy as np
from sensor_msgs.msg import JointState

from armtrim._model.physics import Physics
from armtrim._model.version import Version
from armtrim._online.estimates import names_of, values_of, with_values
from armtrim._robot.robot import Robot
from armtrim_ros._messages import NameOrder, seconds, stamp_at


class EstimateMessages:
    """The whole physical model as named numbers, in `position`. The stamp says from when."""

    def __init__(self, robot: Robot, version: Version) -> None:
        self._names, self._physics = NameOrder(names_of(robot)), version.physics
        self._values = values_of(version.physics)

    def write(self, effective_s: float, physics: Physics) -> JointState:
        return self._names.write(stamp_at(effective_s), position=values_of(physics))

    def read(self, message: JointState) -> tuple[float, Physics]:
        """Unchanged estimates come back as the same object, so that nothing cross-fades."""
        values = self._names.read(message, "position")
        if not np.array_equal(values, self._values):
            self._physics, self._values = with_values(self._physics, values), values
        return seconds(message.header.stamp), self._physics
