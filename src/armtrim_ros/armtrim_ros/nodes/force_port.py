"""The controller's force control, as ROS sees it."""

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

SHOW_PERIOD_S = 0.01


class ForcePort:
    """It hears the sensor only during a task: each reading costs about as much as a joint state."""

    def __init__(self, node: CommanderNode) -> None:
        on_hardware = node.live and not node.simulated
        self._node, self._control = node, ForceControl(node.robot, node.controller, on_hardware)
        self._settings, self._base = self._control.settings, self._control.tool.base
        self._frame = self._settings.sensor_link or self._settings.tool
        self._other_links = {link.name for link in node.robot.links} - {self._frame}
        self._sensor: Subscription | None = None
        self._shown_tick, self._refused = 0, ""
        about = ParameterDescriptor(description="Of the next force task, in N/m and N m/rad.")
        about.dynamic_typing = True
        node.declare_parameter("stiffness", list(self._settings.stiffness), about)
        self._wrenches, self._poses = map(node.publisher, (topics.WRENCH, topics.POSE))
        node.listen(topics.TARGET_WRENCH, partial(self._on_target, self._press))
        node.listen(topics.TARGET_POSE, partial(self._on_target, self._aim))
        node.create_service(Trigger, "armtrim/force/start", self._on_start)
        node.create_service(Trigger, "armtrim/force/stop", self._on_stop)

    def watch(self) -> dict[str, str]:
        """Returns values for the node's diagnostics."""
        if self._sensor is not None and self._node.controller.task is None:
            self._node.destroy_subscription(self._sensor)
            self._sensor = None
        return {"force": self._control.state, "force_target_refused": self._refused}

    def publish(self, time: float) -> None:
        due = tick(time, SHOW_PERIOD_S)
        if due != self._shown_tick and (wrench := self._control.wrench) is not None:
            self._shown_tick, stamp = due, stamp_at(time)
            self._wrenches.publish(topics.write_wrench(stamp, self._base, wrench))
            self._poses.publish(topics.write_pose(stamp, self._base, *self._control.pose))

    def _on_start(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        node, sensor = self._node, self._settings.sensor_topic
        try:
            if sensor and not node.count_publishers(name := node.resolve_topic_name(sensor)):
                raise ArmtrimError(f"nothing publishes the sensor's wrench on {name}")
            self._control.start(node.value("stiffness"))
        except ArmtrimError as error:
            return Trigger.Response(success=False, message=str(error))
        self._refused = ""
        if sensor and self._sensor is None:
            latest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
            self._sensor = node.create_subscription(WrenchStamped, sensor, self._on_sensor, latest)
        return Trigger.Response(success=True, message="zeroing; targets are taken from now on")

    def _on_stop(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        running = self._control.state != "off"
        self._control.stop()
        message = "letting go, then following again" if running else "no force task is running"
        return Trigger.Response(success=True, message=message)

    def _on_sensor(self, message: WrenchStamped) -> None:
        if (frame := message.header.frame_id) in self._other_links and self._node.controller.task:
            cause = f"the sensor reports in '{frame}', but 'force.sensor_link' is '{self._frame}'"
            self._node.controller.stop_at_measured_pose(Fault(FaultCode.FORCE_TASK, cause))
        self._control.sense(seconds(message.header.stamp), topics.read_wrench(message))

    def _on_target(self, take: Callable[[Any], None], message: Any) -> None:
        try:
            if (frame := message.header.frame_id) != self._base:
                raise InputError(f"its frame_id should be '{self._base}', not '{frame:.80}'")
            take(message)
        except ArmtrimError as error:
            self._refused = str(error)
            raise InputError(self._refused) from None

    def _press(self, message: WrenchStamped) -> None:
        if (wrench := topics.read_wrench(message))[3:].any():
            raise InputError("its torque should be zero: only a force can be held")
        self._control.press(wrench[:3])

    def _aim(self, message: PoseStamped) -> None:
        self._control.aim(*topics.read_pose(message))
