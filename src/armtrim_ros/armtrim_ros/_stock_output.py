"""What the stock trajectory controller is sending, so that our first command can equal it."""

import time as wall
from importlib.util import find_spec
from typing import Any

import numpy as np
from rclpy.serialization import deserialize_message

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim_ros import _topics as topics
from armtrim_ros._messages import NameOrder
from armtrim_ros._nodes.base import ArmNode

FRESH_S = 0.2


class StockOutput:
    """Needs control_msgs, and a stock controller on the same interface as ours."""

    def __init__(self, node: ArmNode) -> None:
        drive, self._node = node.drive, node
        same = drive.streams or drive.safety.stock_interface == drive.interface
        self._available = same and not node.lockstep and find_spec("control_msgs") is not None
        self._field = "effort" if drive.interface == "effort" else "positions"
        self._subscription: Any = None
        self._content, self._heard_at = b"", -np.inf

    def listen(self, wanted: bool) -> None:
        """It comes at the control rate, so it is dropped while we have the arm."""
        if wanted and self._available and self._subscription is None:
            from control_msgs.msg import JointTrajectoryControllerState as Kind

            name = topics.stock_command(self._node.robot).name.rpartition("/")[0]
            topic = topics.Topic(f"{name}/controller_state", Kind, 1, internal=False)
            self._subscription = self._node.listen(topic, self._keep, raw=True)
        elif not wanted and self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def latest(self) -> Array | None:
        if self._subscription is None or wall.monotonic() > self._heard_at + FRESH_S:
            return None
        message = deserialize_message(self._content, self._subscription.msg_type)
        values = np.array(getattr(message.output, self._field))
        try:
            index = NameOrder(self._node.robot.joints).index(message.joint_names)
        except InputError:
            return None
        return values[index] if len(values) == len(message.joint_names) else None

    def _keep(self, content: bytes) -> None:
        self._content, self._heard_at = content, wall.monotonic()
