"""What the stock trajectory controller is sending, so that our first command can equal it."""

from importlib.util import find_spec

import numpy as np
from rclpy.serialization import deserialize_message
from rclpy.subscription import Subscription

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
        # Of these, only the one that is active publishes its state.
        self._commands = list(topics.stock_commands(node.robot).values())
        if drive.streams:
            self._commands.append(topics.hardware_command(node.robot))
        self._subscriptions: list[Subscription] = []
        self._content, self._heard_at = b"", -np.inf

    def listen(self, wanted: bool) -> None:
        """It comes at the control rate, so it is dropped while we have the arm."""
        if wanted and self._available and not self._subscriptions:
            from control_msgs.msg import JointTrajectoryControllerState as Kind

            for command in self._commands:
                name = f"{command.name.rpartition('/')[0]}/controller_state"
                topic = topics.Topic(name, Kind, 1, internal=False)
                self._subscriptions.append(self._node.listen(topic, self._keep, raw=True))
        while self._subscriptions and not wanted:
            self._node.destroy_subscription(self._subscriptions.pop())

    def latest(self) -> Array | None:
        if not self._subscriptions or self._node.now() > self._heard_at + FRESH_S:
            return None
        message = deserialize_message(self._content, self._subscriptions[0].msg_type)
        values = np.array(getattr(message.output, self._field))
        try:
            index = NameOrder(self._node.robot.joints).index(message.joint_names)
        except InputError:
            return None
        return values[index] if len(values) == len(message.joint_names) else None

    def _keep(self, content: bytes) -> None:
        self._content, self._heard_at = content, self._node.now()
