"""The reference node's FollowJointTrajectory server. Importing this needs control_msgs."""

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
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
    for name in trajectory.joint_names:
        if name not in robot.joints:
            hint = suggestion(name, robot.joints)
            raise GoalError(
                ResultCode.INVALID_JOINTS, f"names the unknown joint '{name:.100}'; {hint}"
            )
        if trajectory.joint_names.count(name) > 1:
            raise GoalError(ResultCode.INVALID_JOINTS, f"names '{name}' twice")
    if not trajectory.joint_names:
        raise GoalError(ResultCode.INVALID_JOINTS, "names no joint")
    points = read_waypoints(trajectory, NameOrder(trajectory.joint_names))
    points = widened(points, trajectory.joint_names, robot)
    path, end = _stated(goal.path_tolerance), _stated(goal.goal_tolerance)
    tolerances = defaults.overridden(robot, path, end, seconds(goal.goal_time_tolerance))
    return TrajectoryRequest(points, seconds(trajectory.header.stamp), tolerances)


def _stated(tolerances: list[Any]) -> StatedTolerances:
    return [(each.name, each.position, each.velocity) for each in tolerances]


@dataclass(eq=False)
class GoalSender:
    """One goal, as the dispatcher sees it from the node's own thread."""

    handle: ServerGoalHandle
    robot: Robot
    executor: Executor
    outcome: Future
    reported_s: float = -math.inf

    @property
    def cancelled(self) -> bool:
        return self.handle.is_cancel_requested

    def started(self, time: float) -> None:
        """The action has no message for this."""

    def progressed(self, progress: Progress) -> None:
        if progress.time < self.reported_s + FEEDBACK_PERIOD_S - TOLERANCE_S:
            return
        self.reported_s = progress.time
        feedback = FollowJointTrajectory.Feedback(joint_names=self.robot.joints)
        feedback.header.stamp = stamp_at(progress.time)
        for field in ("desired", "actual", "error"):
            position, velocity = getattr(progress, field)
            point = JointTrajectoryPoint(positions=doubles(position), velocities=doubles(velocity))
            point.time_from_start = stamp_at(progress.elapsed_s, Duration)
            setattr(feedback, field, point)
        self.handle.publish_feedback(feedback)

    def ended(self, outcome: Outcome) -> None:
        self.outcome.set_result(outcome)
        self.executor.wake()


class GoalServer:
    """Has a node and a thread of its own: rclpy unpacks a goal as it takes it, and a long one
    would keep the reference node from its cues."""

    def __init__(self, owner: Node, robot: Robot, defaults: Callable[[], Tolerances]) -> None:
        self._defaults = defaults
        self.arrivals: deque[tuple[GoalSender, TrajectoryRequest]] = deque()
        self.unanswered = 0
        self._robot, self._closing = robot, False
        # This node keeps no time, and taking every /clock message would only slow the process.
        wall_time = Parameter("use_sim_time", value=False)
        self._node = Node("armtrim_goals", context=owner.context, parameter_overrides=[wall_time])
        self._server = ActionServer(
            self._node,
            FollowJointTrajectory,
            ACTION,
            self._execute,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
            result_timeout=RESULT_KEPT_S,
        )
        self._executor = SingleThreadedExecutor(context=owner.context)
        self._executor.add_node(self._node)
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._executor.wake()
        self._thread.join()
        self._server.destroy()
        self._executor.shutdown()
        self._node.destroy_node()

    def _spin(self) -> None:
        while not self._closing:
            self._executor.spin_once(timeout_sec=0.25)

    async def _execute(self, handle: ServerGoalHandle) -> Any:
        """Every goal is accepted and a bad one then aborted, because a rejection gives no cause."""
        self.unanswered += 1
        try:
            order = read_goal(handle.request, self._robot, self._defaults())
        except InputError as error:
            outcome = Outcome.refusal(error)
        else:
            sender = GoalSender(
                handle, self._robot, self._executor, Future(executor=self._executor)
            )
            self.arrivals.append((sender, order))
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
