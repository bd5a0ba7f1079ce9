"""On hardware, the URDF that the driver publishes replaces the profile's file."""

import functools
import time as wall

from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String

from armtrim._errors import ArmtrimError
from armtrim._robot.load import with_description
from armtrim._robot.robot import Robot
from armtrim_ros._onlooker import quiet_node

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
PATIENCE_S = 10.0


def as_described(node: Node, robot: Robot, *, live: bool) -> Robot:
    if (name := robot._profile.topics.description) is None:
        return robot
    topic = node.resolve_topic_name(name)
    if (urdf := _receive(node.context, topic)) is not None:
        return with_description(robot, urdf, topic)
    silence = f"no URDF came on {topic} in time"
    if live:
        raise ArmtrimError(
            f"{silence}, and live mode needs the arm's own: start the driver first, or remove "
            f"'topics.description' from {robot._source} to use its file"
        )
    node.get_logger().warning(f"{silence}: using {robot._profile.urdf}")
    return robot


@functools.cache  # nodes that share a process wait once, and get the same answer
def _receive(context: Context, topic: str) -> str | None:
    # A node of its own, so that no callback of the half-built caller runs meanwhile.
    node, executor = quiet_node("description", context), SingleThreadedExecutor(context=context)
    messages: list[String] = []
    node.create_subscription(String, topic, messages.append, LATCHED)
    executor.add_node(node)
    started, patience_s = wall.monotonic(), PATIENCE_S
    while not messages and wall.monotonic() < started + patience_s:
        if node.count_publishers(topic):  # on a busy computer its message may be slow to follow
            patience_s = 3 * PATIENCE_S
        executor.spin_once(0.1)
    executor.shutdown()
    node.destroy_node()
    return messages[-1].data if messages else None
