"""The simulated wrist sensor's topic."""

import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import WrenchStamped

from armtrim._arrays import Array
from armtrim._force.requirements import require_force
from armtrim_ros import _force_topics as topics
from armtrim_ros._nodes.base import ArmNode


class SimSensor:
    def __init__(self, node: ArmNode) -> None:
        settings = require_force(node.robot).settings
        self._frame, self._base = settings.sensor_link or settings.tool, node.robot._links[0].name
        name = settings.sensor_topic
        self._readings = node.create_publisher(WrenchStamped, name, 1) if name else None
        self._contacts = node.publisher(topics.CONTACT)

    def publish(self, stamp: Time, reading: Array, contact_force: Array, fault: str) -> None:
        if self._readings is not None and fault != "no_wrench":
            self._readings.publish(topics.write_wrench(stamp, self._frame, reading))
        if self._contacts.get_subscription_count():
            exerted = np.append(-contact_force, np.zeros(3))
            self._contacts.publish(topics.write_wrench(stamp, self._base, exerted))
