"""What every node has: parameters, the robot, topics and a status."""

import functools
import time as wall
from collections.abc import Callable, Mapping
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.context import Context
from rclpy.exceptions import InvalidParameterTypeException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.subscription import Subscription
from rclpy.timer import Timer
from std_msgs.msg import String

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError, InputError
from armtrim.model.version import Version, as_commanded
from armtrim.registry.store import load_version
from armtrim.robot.load import load_robot, with_description
from armtrim.robot.robot import Robot, drive_of
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, Windows
from armtrim_ros.parameters import CHOICES, LISTS, NODE_PARAMETERS, PARAMETERS, require_choice
from armtrim_ros.read_only_client import quiet_node

# MERGED: On hardware, the URDF that the driver publishes replaces the profile's file.

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
PATIENCE_S = 10.0


def as_described(node: Node, robot: Robot, *, live: bool) -> Robot:
    if (name := robot.profile.topics.description) is None:
        return robot
    topic = node.resolve_topic_name(name)
    if (urdf := _receive(node.context, topic)) is not None:
        return with_description(robot, urdf, topic)
    silence = f"no URDF came on {topic} in time"
    if live:
        raise ArmtrimError(
            f"{silence}, and live mode needs the arm's own: start the driver first, or remove "
            f"'topics.description' from {robot.source} to use its file"
        )
    node.get_logger().warning(f"{silence}: using {robot.profile.urdf}")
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


OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
STATUS_PERIOD_S = 1.0


class ArmNode(Node):
    def __init__(self, name: str) -> None:
        super().__init__(f"armtrim_{name}")
        for key in NODE_PARAMETERS[name]:
            self._declare(key)
        if not self.value("robot"):
            raise InputError("the 'robot' parameter is not set: add --ros-args -p robot:=ur5e")
        self.robot = load_robot(self.value("robot"))
        self.drive = drive_of(self.robot)
        if not (name == "sim" or self.value("simulated") or self.value("clock") == "lockstep"):
            self.robot = as_described(self, self.robot, live=self.value("mode") == "live")
        self.joints = NameOrder(self.robot.joints)
        self.lockstep = self.value("clock") == "lockstep"
        self._wall_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._report: tuple[bytes, str, Mapping[str, object]] = (OK, "running", {})
        self._diagnostics = self.publisher(topics.DIAGNOSTICS)
        self.every(STATUS_PERIOD_S, self._publish_status)

    def value(self, parameter: str) -> Any:
        return self.get_parameter(parameter).value

    def every(self, period_s: float, callback: Callable[[], None]) -> Timer:
        """Start a timer on wall time, so that the node answers while a simulator is paused."""
        return self.create_timer(period_s, callback, clock=self._wall_clock)

    @property
    def on_sim_time(self) -> bool:
        """Whether the arm's time is that of /clock. In lockstep nothing is timed at all."""
        return self.value("use_sim_time") and not self.lockstep

    def now(self) -> float:
        """Return the time in seconds by which to judge whether the arm has gone silent."""
        return self.get_clock().now().nanoseconds / 1e9 if self.on_sim_time else wall.monotonic()

    def on_changes(self, take: Callable[[dict[str, Any]], None]) -> None:
        """`take` gets parameters' new values before they are set, and may refuse them."""

        def answer(parameters: list[Parameter]) -> SetParametersResult:
            try:
                take({parameter.name: parameter.value for parameter in parameters})
            except InputError as error:
                return SetParametersResult(successful=False, reason=str(error))
            return SetParametersResult(successful=True)

        self.add_on_set_parameters_callback(answer)

    def load_version(self) -> Version:
        return as_commanded(load_version(self.robot, self.value("model")), self.robot)

    def publisher(self, topic: topics.Topic) -> Publisher:
        return self.create_publisher(topic.kind, topic.name, topic.sending(self.lockstep))

    def listen(
        self,
        topic: topics.Topic,
        callback: Callable[[Any], None],
        latest_only: bool = False,
        raw: bool = False,
    ) -> Subscription:
        quality = topic.receiving(self.lockstep, latest_only)
        guarded = self.guarded(topic.name, callback)
        return self.create_subscription(topic.kind, topic.name, guarded, quality, raw=raw)

    def guarded(self, topic: str, callback: Callable[[Any], None]) -> Callable[[Any], None]:
        """A message that `callback` refuses is dropped, with a warning."""

        def guarded(message: Any) -> None:
            try:
                callback(message)
            except InputError as error:
                self.get_logger().warning(f"{topic}: {error}", throttle_duration_sec=5.0)

        return guarded

    def window_publisher(self, topic: topics.Topic) -> Callable[..., None]:
        """It takes the times, then an array for each of the topic's fields."""
        publisher, windows = self.publisher(topic), self._windows_of(topic)
        return lambda time, *values: publisher.publish(windows.write(time, *values))

    def listen_to_windows(
        self, topic: topics.Topic, callback: Callable[[Array, Array], None]
    ) -> None:
        windows = self._windows_of(topic)
        self.listen(topic, lambda content: callback(*windows.read(content)), raw=True)

    def _windows_of(self, topic: topics.Topic) -> Windows:
        return Windows(NameOrder([*self.joints.names, *topic.more_names]), topic.fields)

    def report(
        self, level: bytes, message: str, values: Mapping[str, object] = {}, at_once: bool = True
    ) -> None:
        """Set the status, which is published once a second."""
        self._report = (level, message, values)
        if at_once:
            self._publish_status()

    def wind_down(self) -> bool:
        """Called over and over after a request to exit, until it returns True."""
        return True

    def _declare(self, name: str) -> None:
        parameter = PARAMETERS[name]
        descriptor = ParameterDescriptor(
            description=parameter.description, read_only=not parameter.writable
        )
        descriptor.dynamic_typing = name in LISTS
        try:
            value = self.declare_parameter(name, parameter.default, descriptor).value
        except InvalidParameterTypeException as error:
            raise InputError(str(error)) from None
        if name in CHOICES:
            require_choice(name, value)

    def _publish_status(self) -> None:
        status = DiagnosticStatus(name=self.get_fully_qualified_name(), hardware_id=self.robot.name)
        status.level, status.message, values = self._report
        status.values = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
        message = DiagnosticArray(status=[status])
        message.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(message)
