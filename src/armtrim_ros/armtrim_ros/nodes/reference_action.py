"""The reference node's FollowJointTrajectory server. Importing this needs control_msgs."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from builtin_interfaces.msg import Duration
from control_msgs.action import FollowJointTrajectory
from rclpy.action import ActionServer, CancelResponse
from rclpy.action.server import ServerGoalHandle
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.task import Future
from trajectory_msgs.msg import JointTrajectoryPoint

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.reference.executor import TrajectoryRequest
from armtrim.reference.goals import (
    GoalError,
    Outcome,
    Progress,
    ResultCode,
    StatedTolerances,
    Tolerances,
)
from armtrim.reference.waypoints import widened
from armtrim.robot.robot import Robot
from armtrim.timing import TOLERANCE_S
from armtrim_ros.cdr import NameOrder, doubles, seconds, stamp_at
from armtrim_ros.conversions import read_waypoints

ACTION = "armtrim/follow_joint_trajectory"
MAX_GOAL_POINTS = 25_000
FEEDBACK_PERIOD_S = 0.05
RESULT_KEPT_S = 900


def read_goal(goal: Any, robot: Robot, defaults: Tolerances) -> TrajectoryRequest:
    """Convert a goal, whose own tolerances override `defaults`."""
    trajectory = goal.trajectory
    if goal.multi_dof_trajectory.points:
        raise InputError("multi_dof_trajectory is not supported")
    if not 0 < len(trajectory.points) <= MAX_GOAL_POINTS:
        raise InputError(f"has {len(trajectory.points)} points; expected 1 to {MAX_GOAL_POINTS}")
    _require_known_joints(trajectory.joint_names, robot)
    points = read_waypoints(trajectory, NameOrder(trajectory.joint_names))
    points = widened(points, trajectory.joint_names, robot)
    tolerances = defaults.overridden(
        robot,
        path=_stated(goal.path_tolerance),
        goal=_stated(goal.goal_tolerance),
        time_s=seconds(goal.goal_time_tolerance),
    )
    return TrajectoryRequest(points, seconds(trajectory.header.stamp), tolerances)


def _require_known_joints(names: list[str], robot: Robot) -> None:
    if not names:
        raise GoalError(ResultCode.INVALID_JOINTS, "names no joint")
    for name in names:
        if name not in robot.joints:
            cause = f"names the unknown joint '{name:.100}'; {suggestion(name, robot.joints)}"
            raise GoalError(ResultCode.INVALID_JOINTS, cause)
        if names.count(name) > 1:
            raise GoalError(ResultCode.INVALID_JOINTS, f"names '{name}' twice")


def _stated(tolerances: list[Any]) -> StatedTolerances:
    return [(each.name, each.position, each.velocity) for each in tolerances]


def _feedback_point(state: Array, elapsed_s: float) -> JointTrajectoryPoint:
    position, velocity = state
    return JointTrajectoryPoint(
        positions=doubles(position),
        velocities=doubles(velocity),
        time_from_start=stamp_at(elapsed_s, Duration),
    )


class GoalSender:
    """The `Sender` of one goal. The reference node calls it from its own thread.

    Attributes:
        outcome: Completes when the goal ends. The server's `executor` awaits it.
    """

    def __init__(self, handle: ServerGoalHandle, robot: Robot, executor: Executor) -> None:
        self.outcome = Future(executor=executor)
        self._handle = handle
        self._robot = robot
        self._executor = executor
        self._next_feedback_s: float | None = None

    @property
    def cancelled(self) -> bool:
        """Whether the client has asked to cancel the goal."""
        return self._handle.is_cancel_requested

    def started(self, time: float) -> None:
        """Do nothing, since the action has no message for this."""

    def progressed(self, progress: Progress) -> None:
        """Publish feedback, at most once in each FEEDBACK_PERIOD_S."""
        if self._next_feedback_s is not None and progress.time < self._next_feedback_s:
            return
        self._next_feedback_s = progress.time + FEEDBACK_PERIOD_S - TOLERANCE_S
        feedback = FollowJointTrajectory.Feedback(
            joint_names=self._robot.joints,
            desired=_feedback_point(progress.desired, progress.elapsed_s),
            actual=_feedback_point(progress.actual, progress.elapsed_s),
            error=_feedback_point(progress.error, progress.elapsed_s),
        )
        feedback.header.stamp = stamp_at(progress.time)
        self._handle.publish_feedback(feedback)

    def ended(self, outcome: Outcome) -> None:
        """Pass the outcome to the server's thread, which sends the result."""
        self.outcome.set_result(outcome)
        self._executor.wake()


class GoalServer:
    """Serves the action on a node and a thread of its own.

    rclpy unpacks a goal as it takes it. On the reference node's thread, a long goal would delay the
    answers to the controller's window requests.

    Args:
        owner: The reference node.
        robot: The arm.
        defaults: Returns the present tolerances for a goal that states none.
        wake: Has the reference node look at its goals at once. Any thread may call it.

    Attributes:
        arrivals: The goals that have been read, for the reference node to take.
        unanswered: How many goals still await their result.
    """

    def __init__(
        self,
        owner: Node,
        robot: Robot,
        defaults: Callable[[], Tolerances],
        wake: Callable[[], None],
    ) -> None:
        self.arrivals: deque[tuple[GoalSender, TrajectoryRequest]] = deque()
        self.unanswered = 0
        self._robot = robot
        self._defaults = defaults
        self._wake = wake
        self._closing = False
        # This node keeps no time, and taking every /clock message would only slow the process.
        wall_time = Parameter("use_sim_time", value=False)
        self._node = Node("armtrim_goals", context=owner.context, parameter_overrides=[wall_time])
        self._server = ActionServer(
            self._node,
            FollowJointTrajectory,
            ACTION,
            self._execute,
            cancel_callback=self._on_cancel,
            result_timeout=RESULT_KEPT_S,
        )
        self._executor = SingleThreadedExecutor(context=owner.context)
        self._executor.add_node(self._node)
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """End the thread, and destroy the server and its node."""
        self._closing = True
        self._executor.wake()
        self._thread.join()
        self._server.destroy()
        self._executor.shutdown()
        self._node.destroy_node()

    def _on_cancel(self, _: ServerGoalHandle) -> CancelResponse:
        # The goal shows the request only once this has returned.
        self._executor.create_task(self._wake)
        return CancelResponse.ACCEPT

    def _spin(self) -> None:
        while not self._closing:
            self._executor.spin_once(timeout_sec=0.25)

    async def _execute(self, handle: ServerGoalHandle) -> Any:
        """Hand a goal to the reference node, and return its result.

        Every goal is accepted and a bad one is then aborted, because a rejection gives no cause.
        """
        self.unanswered += 1
        try:
            request = read_goal(handle.request, self._robot, self._defaults())
        except InputError as error:
            outcome = Outcome.refusal(error)
        else:
            sender = GoalSender(handle, self._robot, self._executor)
            self.arrivals.append((sender, request))
            self._wake()
            outcome = await sender.outcome
        handle.request.trajectory.points = []  # the handle is kept as long as the result
        if outcome.cancelled:
            handle.canceled()
        elif outcome.code is ResultCode.SUCCESSFUL:
            handle.succeed()
        else:
            self._node.get_logger().warning(f"goal aborted: {outcome.text}")
            handle.abort()
        self.unanswered -= 1
        return FollowJointTrajectory.Result(error_code=int(outcome.code), error_string=outcome.text)
