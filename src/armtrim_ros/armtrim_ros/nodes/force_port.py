"""The controller node's topics, services and parameter for force control."""

from collections.abc import Callable
from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped, WrenchStamped
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription
from std_srvs.srv import Trigger

from armtrim.control.faults import Fault, FaultCode
from armtrim.errors import ArmtrimError, InputError
from armtrim.force.control import ForceControl
from armtrim.timing import tick
from armtrim_ros import topics
from armtrim_ros.cdr import seconds, stamp_at
from armtrim_ros.nodes.commander import CommanderNode

PUBLISH_PERIOD_S = 0.01


class ForcePort:
    """Connects a `ForceControl` to ROS, on the controller's node.

    It subscribes to the sensor only during a task, because each reading costs about as much as a
    joint state. Targets expire, because their sender is another process, which may die.
    """

    def __init__(self, node: CommanderNode) -> None:
        self._node = node
        on_hardware = node.live and not node.simulated
        self._control = ForceControl(node.robot, node.controller, on_hardware)
        settings = self._control.settings
        self._base_frame = self._control.tool.base
        self._sensor_topic = settings.sensor_topic
        self._sensor_frame = settings.sensor_link or settings.tool
        self._other_links = {link.name for link in node.robot.links} - {self._sensor_frame}
        self._sensor: Subscription | None = None
        self._published_tick: int | None = None
        self._last_refusal = ""
        self._logged_expiry = ""

        descriptor = ParameterDescriptor(
            description="Of the next force task, in N/m and N m/rad.", dynamic_typing=True
        )
        node.declare_parameter("stiffness", list(settings.stiffness), descriptor)
        self._wrenches = node.publisher(topics.WRENCH)
        self._poses = node.publisher(topics.POSE)
        node.listen(topics.TARGET_WRENCH, partial(self._on_target, self._press))
        node.listen(topics.TARGET_POSE, partial(self._on_target, self._aim))
        node.create_service(Trigger, "armtrim/force/start", self._on_start)
        node.create_service(Trigger, "armtrim/force/stop", self._on_stop)

    def watch(self) -> dict[str, str]:
        """Drop the sensor's subscription after a task, and return values for the diagnostics."""
        if self._sensor is not None and self._control.task is None:
            self._node.destroy_subscription(self._sensor)
            self._sensor = None
        expiry = self._control.expiry
        if expiry and expiry != self._logged_expiry:
            self._node.get_logger().warning(f"{expiry}; see 'force.target_timeout_s'")
        self._logged_expiry = expiry
        return {
            "force": self._control.state,
            "force_target_refused": self._last_refusal,
            "force_target_expired": expiry,
        }

    def publish(self, time: float) -> None:
        """Publish the tool's wrench and pose, once in each PUBLISH_PERIOD_S of a task."""
        now_tick = tick(time, PUBLISH_PERIOD_S)
        if now_tick == self._published_tick:
            return
        wrench = self._control.wrench
        if wrench is None:
            return
        self._published_tick = now_tick
        stamp = stamp_at(time)
        position, orientation = self._control.pose
        self._wrenches.publish(topics.write_wrench(stamp, self._base_frame, wrench))
        self._poses.publish(topics.write_pose(stamp, self._base_frame, position, orientation))

    def _on_start(self, _request: Trigger.Request, _response: Trigger.Response) -> Trigger.Response:
        try:
            self._require_sensor_publisher()
            timeout_s = self._control.settings.target_timeout_s
            self._control.start(self._node.value("stiffness"), timeout_s=timeout_s)
        except ArmtrimError as error:
            return Trigger.Response(success=False, message=str(error))
        self._last_refusal = ""
        if self._sensor_topic and self._sensor is None:
            latest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
            self._sensor = self._node.create_subscription(
                WrenchStamped, self._sensor_topic, self._on_sensor, latest
            )
        return Trigger.Response(success=True, message="zeroing; targets are taken from now on")

    def _require_sensor_publisher(self) -> None:
        if not self._sensor_topic:
            return
        topic = self._node.resolve_topic_name(self._sensor_topic)
        if self._node.count_publishers(topic) == 0:
            raise ArmtrimError(f"nothing publishes the sensor's wrench on {topic}")

    def _on_stop(self, _request: Trigger.Request, _response: Trigger.Response) -> Trigger.Response:
        if self._control.task is None:
            return Trigger.Response(success=True, message="no force task is running")
        self._control.stop()
        return Trigger.Response(success=True, message="letting go, then following again")

    def _on_sensor(self, message: WrenchStamped) -> None:
        frame = message.header.frame_id
        if frame in self._other_links and self._control.task is not None:
            expected = self._sensor_frame
            cause = f"the sensor reports in '{frame}', but 'force.sensor_link' is '{expected}'"
            self._node.controller.stop_at_measured_pose(Fault(FaultCode.FORCE_TASK, cause))
        self._control.sense(seconds(message.header.stamp), topics.read_wrench(message))

    def _on_target(self, take: Callable[[Any], None], message: Any) -> None:
        """Give a target to `take`. A refusal is kept for the diagnostics, and the node logs it."""
        frame = message.header.frame_id
        try:
            if frame != self._base_frame:
                raise InputError(f"its frame_id should be '{self._base_frame}', not '{frame:.80}'")
            take(message)
        except ArmtrimError as error:
            self._last_refusal = str(error)
            raise InputError(self._last_refusal) from None

    def _press(self, message: WrenchStamped) -> None:
        wrench = topics.read_wrench(message)
        if wrench[3:].any():
            raise InputError("its torque should be zero: only a force can be held")
        self._control.press(wrench[:3])

    def _aim(self, message: PoseStamped) -> None:
        position, orientation = topics.read_pose(message)
        self._control.aim(position, orientation)
