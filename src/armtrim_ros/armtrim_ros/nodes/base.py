"""The base class of every node, which gives it parameters, the robot, topics and a status."""

import time as wall
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, overload

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import InvalidParameterTypeException
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.publisher import Publisher
from rclpy.subscription import Subscription
from rclpy.timer import Timer

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.model.version import Version, as_commanded
from armtrim.registry.store import load_version
from armtrim.robot.load import load_robot
from armtrim.robot.robot import sending_nothing
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, Windows
from armtrim_ros.parameters import (
    CHOICES,
    LISTS,
    NODE_PARAMETERS,
    PARAMETERS,
    BoolName,
    FloatName,
    TextName,
    require_choice,
)
from armtrim_ros.robot_description import as_described

OK = DiagnosticStatus.OK
WARN = DiagnosticStatus.WARN
ERROR = DiagnosticStatus.ERROR
STATUS_PERIOD_S = 1.0


class Report(NamedTuple):
    """What a node says of itself on /diagnostics."""

    level: bytes
    message: str
    values: Mapping[str, object]


class ArmNode(Node):
    """The node `armtrim_<name>` of one arm.

    Attributes:
        robot: The arm. On hardware it has the URDF that the driver publishes.
        drive: How the arm is commanded.
        joints: The arm's joints, for reading and writing messages.
        lockstep: Whether simulated time waits for every node.
        last_report: The status that is being published.
    """

    def __init__(self, name: str) -> None:
        super().__init__(f"armtrim_{name}")
        for parameter in NODE_PARAMETERS[name]:
            self._declare(parameter)
        if not self.value("robot"):
            raise InputError("the 'robot' parameter is not set: add --ros-args -p robot:=ur5e")
        self.lockstep = self.value("clock") == "lockstep"
        self.robot = load_robot(self.value("robot"))
        if self.value("mode") == "shadow":
            self.robot = sending_nothing(self.robot)
        self.drive = self.robot.drive
        has_no_driver = name == "sim" or self.value("simulated") or self.lockstep
        if not has_no_driver:
            self.robot = as_described(self, self.robot, live=self.value("mode") == "live")
        self.joints = NameOrder(self.robot.joints)
        self.last_report = Report(OK, "running", {})
        self._wall_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._diagnostics = self.publisher(topics.DIAGNOSTICS)
        self.every(STATUS_PERIOD_S, self._publish_status)

    @overload
    def value(self, parameter: TextName) -> str: ...
    @overload
    def value(self, parameter: BoolName) -> bool: ...
    @overload
    def value(self, parameter: FloatName) -> float: ...
    @overload
    def value(self, parameter: Literal["priority"]) -> int: ...
    @overload
    def value(self, parameter: str) -> Any: ...
    def value(self, parameter: str) -> Any:
        """Return a parameter's present value."""
        return self.get_parameter(parameter).value

    def on_changes(self, take: Callable[[dict[str, Any]], None]) -> None:
        """Give `take` parameters' new values before they are set. An InputError refuses them."""

        def answer(parameters: list[Parameter]) -> SetParametersResult:
            try:
                take({parameter.name: parameter.value for parameter in parameters})
            except InputError as error:
                return SetParametersResult(successful=False, reason=str(error))
            return SetParametersResult(successful=True)

        self.add_on_set_parameters_callback(answer)

    def load_version(self) -> Version:
        """Return the version that the `model` parameter names, ready to be fed forward."""
        return as_commanded(load_version(self.robot, self.value("model")), self.robot)

    @property
    def on_sim_time(self) -> bool:
        """Whether the arm's time is that of /clock. In lockstep nothing is timed at all."""
        return self.value("use_sim_time") and not self.lockstep

    def now(self) -> float:
        """Return the time in seconds by which to judge whether the arm has gone silent."""
        if self.on_sim_time:
            return self.get_clock().now().nanoseconds / 1e9
        return wall.monotonic()

    def every(self, period_s: float, callback: Callable[[], None]) -> Timer:
        """Start a timer on wall time, so that the node answers while a simulator is paused."""
        return self.create_timer(period_s, callback, clock=self._wall_clock)

    def publisher(self, topic: topics.Topic) -> Publisher:
        """Return a new publisher on one of the graph's topics."""
        return self.create_publisher(topic.kind, topic.name, topic.sending(self.lockstep))

    def listen(
        self,
        topic: topics.Topic,
        callback: Callable[[Any], None],
        latest_only: bool = False,
        raw: bool = False,
    ) -> Subscription:
        """Subscribe to one of the graph's topics.

        Args:
            topic: The topic.
            callback: Takes each message. If it raises an InputError, the node warns and goes on.
            latest_only: Whether to drop old messages rather than fall behind.
            raw: Whether the callback takes the serialised bytes.
        """
        quality = topic.receiving(self.lockstep, latest_only)
        guarded = self.guarded(topic.name, callback)
        return self.create_subscription(topic.kind, topic.name, guarded, quality, raw=raw)

    def guarded(self, topic: str, callback: Callable[[Any], None]) -> Callable[[Any], None]:
        """Wrap a callback, so that a message which it refuses is dropped with a warning."""

        def guarded(message: Any) -> None:
            try:
                callback(message)
            except InputError as error:
                self.get_logger().warning(f"{topic}: {error}", throttle_duration_sec=5.0)

        return guarded

    def window_publisher(self, topic: topics.Topic) -> Callable[..., None]:
        """Return a function that publishes a window, given its times and then each field."""
        publisher = self.publisher(topic)
        windows = self._windows_of(topic)

        def publish(time: Array, *values: Array) -> None:
            publisher.publish(windows.write(time, *values))

        return publish

    def listen_to_windows(
        self, topic: topics.Topic, callback: Callable[[Array, Array], None]
    ) -> None:
        """Give `callback` each window's times, (T,), and values, (fields, T, n)."""
        windows = self._windows_of(topic)

        def on_window(content: bytes) -> None:
            time, values = windows.read(content)
            callback(time, values)

        self.listen(topic, on_window, raw=True)

    def report(
        self, level: bytes, message: str, values: Mapping[str, object] = {}, at_once: bool = True
    ) -> None:
        """Set the status, which is published once a second, and now if `at_once`."""
        self.last_report = Report(level, message, values)
        if at_once:
            self._publish_status()

    def wind_down(self) -> bool:
        """Return whether the node may exit. After a signal, it is asked until it says so."""
        return True

    def _declare(self, name: str) -> None:
        parameter = PARAMETERS[name]
        descriptor = ParameterDescriptor(
            description=parameter.description,
            read_only=not parameter.writable,
            dynamic_typing=name in LISTS,
        )
        try:
            value = self.declare_parameter(name, parameter.default, descriptor).value
        except InvalidParameterTypeException as error:
            raise InputError(str(error)) from None
        if name in CHOICES:
            require_choice(name, value)

    def _windows_of(self, topic: topics.Topic) -> Windows:
        joints = self.joints.names
        more = [f"{joint}/{group}" for group in topic.more_per_joint for joint in joints]
        return Windows(NameOrder([*joints, *topic.more_names, *more]), topic.fields)

    def _publish_status(self) -> None:
        report = self.last_report
        status = DiagnosticStatus(
            name=self.get_fully_qualified_name(),
            hardware_id=self.robot.name,
            level=report.level,
            message=report.message,
            values=[KeyValue(key=key, value=str(value)) for key, value in report.values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(message)
