"""The least that an ordinary rclpy node can do: it answers each state with its positions."""

import contextlib

import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray


def main() -> None:
    """Run the node on rclpy's default executor until it is interrupted."""
    rclpy.init()
    node = rclpy.create_node("echo")
    commands = node.create_publisher(Float64MultiArray, "forward_effort_controller/commands", 100)

    def answer(state: JointState) -> None:
        commands.publish(Float64MultiArray(data=state.position))

    latest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
    node.create_subscription(JointState, "joint_states", answer, latest)
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)


if __name__ == "__main__":
    main()
