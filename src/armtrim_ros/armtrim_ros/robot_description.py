"""Replaces the profile's URDF file with the one that the arm's driver publishes."""

import functools
import time as wall

from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from std_msgs.msg import String

from armtrim.errors import ArmtrimError
from armtrim.robot.load import with_description
from armtrim.robot.robot import Robot
from armtrim_ros.runtime import hidden_name, quiet_node
from armtrim_ros.topics import LATCHED

PATIENCE_S = 10.0


def as_described(node: Node, robot: Robot, *, live: bool) -> Robot:
    """Return the robot with the URDF from its profile's description topic, if it names one.

    Raises:
        ArmtrimError: If no URDF comes in `live` mode. Otherwise the file is used, with a warning.
    """
    name = robot.profile.topics.description
    if name is None:
        return robot
    topic = node.resolve_topic_name(name)
    urdf = _receive(node.context, topic)
    if urdf is not None:
        return with_description(robot, urdf, topic)
    cause = f"no URDF came on {topic} in time"
    if live:
        raise ArmtrimError(
            f"{cause}, and live mode needs the arm's own: start the driver first, or remove "
            f"'topics.description' from {robot.source} to use its file"
        )
    node.get_logger().warning(f"{cause}: using {robot.profile.urdf}")
    return robot


@functools.cache  # nodes that share a process wait once, and get the same answer
def _receive(context: Context, topic: str) -> str | None:
    # This is a node of its own, so that no callback of the half-built caller runs meanwhile.
    node = quiet_node(hidden_name("description"), context)
    messages: list[String] = []
    node.create_subscription(String, topic, messages.append, LATCHED)
    executor = SingleThreadedExecutor(context=context)
    executor.add_node(node)
    started = wall.monotonic()
    patience_s = PATIENCE_S
    while not messages and wall.monotonic() < started + patience_s:
        if node.count_publishers(topic):  # on a busy computer its message may be slow to follow
            patience_s = 3 * PATIENCE_S
        executor.spin_once(0.1)
    executor.shutdown()
    node.destroy_node()
    return messages[-1].data if messages else None
