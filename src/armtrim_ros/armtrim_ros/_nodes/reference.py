"""Takes trajectories and goals, and issues the reference in windows when the controller cues it."""

import math
import sys
import time as wall
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from rclpy.subscription import Subscription
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64
from trajectory_msgs.msg import JointTrajectory

from armtrim._control.dispatcher import Dispatcher, Order
from armtrim._control.goal import Outcome, Progress, Tolerances, default_tolerances
from armtrim._control.reference import Cue
from armtrim._errors import InputError
from armtrim._files import MEGABYTE
from armtrim_ros import _topics as topics
from armtrim_ros._messages import NameOrder, read_waypoints, seconds
from armtrim_ros._nodes.base import OK, WARN, ArmNode

if TYPE_CHECKING:
    from armtrim_ros._nodes.reference_action import GoalServer

MAX_TRAJECTORY_BYTES = 4 * MEGABYTE  # about 24,000 points of six joints
# Unpacking a long trajectory takes longer than the windows that are in hand would last.
QUICK_BYTES = 8192
PATIENCE_S = 1.0  # for cues and states; the controller protects the arm long before
MAX_EXIT_S = 2.0
RESULT_DELIVERY_S = 0.2
_TOLERANCES = (
    "path_tolerance",
    "goal_tolerance",
    "stopped_velocity_tolerance",
    "goal_time_tolerance",
)


class ReferenceNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("reference")
        # A cue waits this long for another thread each time that it needs the interpreter back.
        sys.setswitchinterval(0.0005)
        patience_s = max(PATIENCE_S, self.drive.safety.state_timeout_s)
        self._dispatcher = Dispatcher(
            self.robot,
            ThreadPoolExecutor(max_workers=1),
            wall.monotonic,
            math.inf if self.lockstep else patience_s,
        )
        self._topic_sender = _TopicSender(self)
        self._states: Subscription | None = None
        self._state_order = NameOrder(self.robot.joints)
        self._exit_asked_at, self._goal_open_at = math.inf, -math.inf
        self._publish = self.window_publisher(topics.REFERENCE_WINDOW)
        self.listen(topics.CUE, self._on_cue)
        self.listen(topics.TRAJECTORY, self._on_trajectory, raw=True)
        if scaling := self.drive.topics.speed_scaling:
            latest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
            self.create_subscription(Float64, scaling, self._on_scaling, latest)
        self._goals = self._serve_goals(self._tolerances({}))
        self.on_changes(self._on_changes)
        self.create_timer(0.01, self._poll)

    def wind_down(self) -> bool:
        """Brake, and stay until the arm rests and any goal's client has its result."""
        now = wall.monotonic()
        self._exit_asked_at = min(self._exit_asked_at, now)
        self._dispatcher.close()
        resting = self.lockstep or self._dispatcher.resting
        delivered = now > self._goal_open_at + RESULT_DELIVERY_S
        return (resting and delivered) or now > self._exit_asked_at + MAX_EXIT_S

    def destroy_node(self) -> None:
        if self._goals is not None:
            self._goals.close()
        super().destroy_node()

    def _serve_goals(self, tolerances: Tolerances) -> "GoalServer | None":
        try:
            from armtrim_ros._nodes.reference_action import GoalServer
        except ModuleNotFoundError as error:
            self.get_logger().info(f"no FollowJointTrajectory server: it needs {error.name}")
            return None
        return GoalServer(self, self.robot, tolerances)

    def _tolerances(self, changes: dict[str, Any]) -> Tolerances:
        values = [changes.get(name, self.value(name)) for name in _TOLERANCES]
        return default_tolerances(self.robot, *values)

    def _on_changes(self, changes: dict[str, Any]) -> None:
        tolerances = self._tolerances(changes)
        if self._goals is not None:
            self._goals.tolerances = tolerances

    def _on_cue(self, message: JointState) -> None:
        rest_at = self.joints.read(message, "position") if message.position else None
        for window in self._dispatcher.answer(Cue(seconds(message.header.stamp), rest_at)):
            self._publish(window.time, window.position, window.velocity, window.acceleration)

    def _on_scaling(self, message: Float64) -> None:
        self._dispatcher.reference.scale_speed(message.data / self.drive.topics.full_speed)

    def _on_state(self, message: JointState) -> None:
        try:
            state = [self._state_order.read(message, field) for field in ("position", "velocity")]
        except InputError:
            return  # a gripper's own messages are normal
        self._dispatcher.observe(seconds(message.header.stamp), *state)

    def _on_trajectory(self, content: bytes) -> None:
        quick = len(content) <= QUICK_BYTES
        self._dispatcher.submit_packed(self._topic_sender, partial(self._unpack, content), quick)

    def _unpack(self, content: bytes) -> Order:
        if len(content) > MAX_TRAJECTORY_BYTES:
            raise InputError(f"is larger than the limit of {MAX_TRAJECTORY_BYTES // MEGABYTE} MB")
        message = deserialize_message(content, JointTrajectory)
        if not message.points:
            return Order(None)
        points = read_waypoints(message, NameOrder(self.robot.joints))
        return Order(points, seconds(message.header.stamp))

    def _poll(self) -> None:
        if self._goals is not None and self._goals.unanswered:
            self._goal_open_at = wall.monotonic()
            while self._goals.arrivals:
                self._dispatcher.submit(*self._goals.arrivals.popleft())
        self._dispatcher.poll()
        # Taking every joint state would cost more than all of this node's other work.
        if self._dispatcher.judging and self._states is None:
            topic = topics.states(self.robot)
            quality = topic.receiving(self.lockstep, latest_only=True)
            self._states = self.create_subscription(topic.kind, topic.name, self._on_state, quality)
        elif not self._dispatcher.judging and self._states is not None:
            self.destroy_subscription(self._states)
            self._states = None


class _TopicSender:
    """A topic has no way to answer, so the verdicts go to the node's diagnostics."""

    cancelled = False

    def __init__(self, node: ArmNode) -> None:
        self._node, self._received = node, 0

    def started(self, time: float) -> None:
        self._received += 1
        self._node.report(OK, "trajectory accepted", {"received": self._received, "start_s": time})

    def progressed(self, progress: Progress) -> None:
        """Only goals are followed up."""

    def ended(self, outcome: Outcome) -> None:
        self._received += 1
        self._node.get_logger().error(text := f"trajectory refused: {outcome.text}")
        self._node.report(WARN, text, {"received": self._received})
