"""Takes trajectories, goals and streams, and sends the controller the reference in windows."""

import math
import sys
import time as wall
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any

from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from rclpy.subscription import Subscription
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64
from trajectory_msgs.msg import JointTrajectory

from armtrim.errors import InputError
from armtrim.files import MEGABYTE
from armtrim.reference.executor import TrajectoryExecutor, TrajectoryRequest
from armtrim.reference.generator import WindowRequest
from armtrim.reference.goals import Outcome, Progress, ResultCode, Tolerances, default_tolerances
from armtrim.signals import Motion
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, seconds
from armtrim_ros.conversions import (
    ACTIVE,
    CONTINUOUS_JOINTS,
    MAX_TRAJECTORY_BYTES,
    SUCCEEDED,
    goal_name,
    read_waypoints,
)
from armtrim_ros.nodes.base import OK, WARN, ArmNode
from armtrim_ros.parameters import TOLERANCES

if TYPE_CHECKING:
    from armtrim_ros.nodes.reference_action import GoalServer

# Unpacking a long trajectory takes longer than the windows that are in hand would last.
QUICK_BYTES = 8192
MAX_STREAM_BYTES = 256 * 1024  # a stream's message is unpacked at once, whatever its size
GOAL_TIMEOUT_S = 1.0  # for window requests and states; the controller protects the arm long before
POLL_S = 0.01
MAX_EXIT_S = 2.0
RESULT_DELIVERY_S = 0.2
RESULTS_KEPT = 3  # of goals on the topic


class ReferenceNode(ArmNode):
    """Connects a `TrajectoryExecutor` to the user's topics, the action and the controller."""

    def __init__(self) -> None:
        super().__init__("reference")
        # A window request waits this long for another thread each time it needs the interpreter.
        sys.setswitchinterval(0.0005)
        timeout_s = max(GOAL_TIMEOUT_S, self.drive.safety.state_timeout_s)
        if self.lockstep:
            timeout_s = math.inf
        worker = ThreadPoolExecutor(max_workers=1)
        self._trajectories = TrajectoryExecutor(
            self.robot, worker, self.now, timeout_s, reissues=not self.lockstep
        )
        self._topic_status = _TopicStatus(self)
        self._tolerances = self._read_tolerances({})
        self._states: Subscription | None = None
        self._state_order = NameOrder(self.robot.joints)
        self._stream_order = NameOrder(self.robot.joints)
        self._exit_asked_at: float | None = None
        self._goal_last_open_at: float | None = None

        self._publish_window = self.window_publisher(topics.REFERENCE_WINDOW)
        self._streamed_until = self.publisher(topics.STREAMED_UNTIL)
        self._streamed_until_s = -math.inf
        self.listen(topics.WINDOW_REQUEST, self._on_window_request)
        self.listen(topics.TRAJECTORY, self._on_trajectory, raw=True)
        self.listen(topics.STREAM, self._on_stream, raw=True)
        scaling_topic = self.drive.topics.speed_scaling
        if scaling_topic:
            latest = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
            self.create_subscription(Float64, scaling_topic, self._on_scaling, latest)
        self._goals = self._serve_goals()
        self.on_changes(self._on_changes)
        self.every(POLL_S, self._poll)

    def wind_down(self) -> bool:
        """Brake, and stay until the arm rests and any goal's client has its result."""
        now = wall.monotonic()
        if self._exit_asked_at is None:
            self._exit_asked_at = now
        self._trajectories.close()
        self._publish(self._trajectories.reference.reissue())
        if now > self._exit_asked_at + MAX_EXIT_S:
            return True
        open_at = self._goal_last_open_at
        if open_at is not None and now <= open_at + RESULT_DELIVERY_S:
            return False
        return self.lockstep or self._trajectories.resting

    def destroy_node(self) -> None:
        """End the action server's thread, and then the node."""
        if self._goals is not None:
            self._goals.close()
        super().destroy_node()

    def _serve_goals(self) -> "GoalServer | None":
        try:
            from armtrim_ros.nodes.reference_action import GoalServer
        except ModuleNotFoundError as error:
            self.get_logger().info(f"no FollowJointTrajectory server: it needs {error.name}")
            return None
        return GoalServer(self, self.robot, lambda: self._tolerances, self._poll_soon)

    def _poll_soon(self) -> None:
        """Any thread may call this. The events executor has no guard conditions, but has tasks."""
        executor = self.executor
        if executor is not None:
            executor.create_task(self._poll)

    def _read_tolerances(self, changes: dict[str, Any]) -> Tolerances:
        """Return the default tolerances as they will be once the parameters have changed."""
        values = [changes.get(name, self.value(name)) for name in TOLERANCES]
        path, goal, stopped_velocity, goal_time_s = values
        return default_tolerances(self.robot, path, goal, stopped_velocity, goal_time_s)

    def _on_changes(self, changes: dict[str, Any]) -> None:
        self._tolerances = self._read_tolerances(changes)

    def _on_window_request(self, message: JointState) -> None:
        rest_at = self.joints.read(message, "position") if message.position else None
        request = WindowRequest(seconds(message.header.stamp), rest_at, message.header.frame_id)
        self._publish(self._trajectories.answer(request))

    def _publish(self, windows: list[Motion]) -> None:
        for window in windows:
            self._publish_window(window.time, window.position, window.velocity, window.acceleration)
        until_s = self._trajectories.reference.streamed_until_s
        if until_s != self._streamed_until_s:
            self._streamed_until_s = until_s
            self._streamed_until.publish(Float64(data=until_s))

    def _on_scaling(self, message: Float64) -> None:
        self._trajectories.scale_speed(message.data / self.drive.topics.full_speed)
        self._poll()

    def _on_state(self, message: JointState) -> None:
        try:
            position = self._state_order.read(message, "position")
            velocity = self._state_order.read(message, "velocity")
        except InputError:
            return  # a gripper's own messages are normal
        self._trajectories.observe(seconds(message.header.stamp), position, velocity)
        self._publish(self._trajectories.reference.reissue())

    def _on_trajectory(self, content: bytes) -> None:
        goal = goal_name(content)
        sender = _TopicSender(self._topic_status, goal)
        unpack = partial(self._unpack, content, self._tolerances if goal else None)
        self._trajectories.submit_unread(sender, unpack, quick=len(content) <= QUICK_BYTES)
        self._poll()

    def _on_stream(self, content: bytes) -> None:
        if len(content) > MAX_STREAM_BYTES:
            raise InputError(f"is larger than the limit of {MAX_STREAM_BYTES // 1024} kB")
        message = deserialize_message(content, JointTrajectory)
        if not message.points:
            self._trajectories.submit(_TopicSender(self._topic_status, ""), TrajectoryRequest(None))
        else:
            points = read_waypoints(message, self._stream_order)
            self._trajectories.stream(points, seconds(message.header.stamp))
        self._poll()

    def _unpack(self, content: bytes, tolerances: Tolerances | None) -> TrajectoryRequest:
        if len(content) > MAX_TRAJECTORY_BYTES:
            raise InputError(f"is larger than the limit of {MAX_TRAJECTORY_BYTES // MEGABYTE} MB")
        message = deserialize_message(content, JointTrajectory)
        if not message.points:
            return TrajectoryRequest(None)
        points = read_waypoints(message, NameOrder(self.robot.joints))
        return TrajectoryRequest(points, seconds(message.header.stamp), tolerances)

    def _poll(self) -> None:
        if self._trajectories.has_goal:
            self._goal_last_open_at = wall.monotonic()
        if self._goals is not None and self._goals.unanswered > 0:
            self._goal_last_open_at = wall.monotonic()
            while self._goals.arrivals:
                sender, request = self._goals.arrivals.popleft()
                self._trajectories.submit(sender, request)
        self._trajectories.poll()
        self._publish(self._trajectories.reference.reissue())
        self._update_state_subscription()

    def _update_state_subscription(self) -> None:
        """Take joint states only during a goal: they cost more than all of the other work here."""
        if self._trajectories.has_goal and self._states is None:
            topic = topics.states(self.robot)
            quality = topic.receiving(self.lockstep, latest_only=True)
            self._states = self.create_subscription(topic.kind, topic.name, self._on_state, quality)
        elif not self._trajectories.has_goal and self._states is not None:
            self.destroy_subscription(self._states)
            self._states = None


class _TopicStatus:
    """Reports what became of the topic's trajectories, since a topic has no way to answer.

    The level and the message are those of the last one received. Each that is a goal also has a
    value of its own, so that its sender cannot mistake another's result for it.
    """

    def __init__(self, node: ArmNode) -> None:
        self._node = node
        self._received = 0
        self._level = OK
        self._message = "running"
        self._last_request: dict[str, object] = {}
        self._goals: dict[str, str] = {}
        continuous = " ".join(compress(node.joints.names, node.robot.limits.continuous))
        self._arm_values = {CONTINUOUS_JOINTS: continuous} if continuous else {}
        node.report(self._level, self._message, self._arm_values, at_once=False)

    def accept(self, goal: str, start_s: float) -> None:
        """Report that a trajectory will start at `start_s`."""
        self._received += 1
        self._level = OK
        self._message = "trajectory accepted"
        self._last_request = {"received": self._received, "start_s": start_s}
        self.update(goal, ACTIVE)

    def refuse(self, goal: str, cause: str) -> None:
        """Report that a trajectory will not be followed."""
        self._received += 1
        self._level = WARN
        self._message = f"trajectory refused: {cause}"
        self._last_request = {"received": self._received}
        self._node.get_logger().error(self._message)
        self.update(goal, f"refused: {cause}")

    def update(self, goal: str, state: str) -> None:
        """Publish the status, with the new state of `goal` unless that name is empty."""
        if goal:
            self._goals.pop(goal, None)
            self._goals[goal] = state
        ended = [name for name, value in self._goals.items() if value != ACTIVE]
        for name in ended[:-RESULTS_KEPT]:
            del self._goals[name]
        values = {**self._last_request, **self._goals, **self._arm_values}
        self._node.report(self._level, self._message, values)


class _TopicSender:
    """The `Sender` of one trajectory on the topic. `goal` is its name, or empty if it has none."""

    cancelled = False

    def __init__(self, status: _TopicStatus, goal: str) -> None:
        self._status = status
        self._goal = goal
        self._started = False

    def started(self, time: float) -> None:
        """Report that the trajectory was accepted."""
        self._started = True
        self._status.accept(self._goal, time)

    def progressed(self, progress: Progress) -> None:
        """Do nothing, since only the action gives feedback."""

    def ended(self, outcome: Outcome) -> None:
        """Report a refusal, or the result of a goal."""
        if not self._started:
            self._status.refuse(self._goal, outcome.text)
        elif outcome.code is ResultCode.SUCCESSFUL:
            self._status.update(self._goal, SUCCEEDED)
        else:
            self._status.update(self._goal, f"aborted: {outcome.text}")
