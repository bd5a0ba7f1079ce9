"""Notices other programs that command the arm's controllers, by topic or by action."""

import math
from functools import partial

from action_msgs.msg import GoalStatus, GoalStatusArray
from action_msgs.srv import CancelGoal
from rclpy.serialization import deserialize_message
from trajectory_msgs.msg import JointTrajectory

from armtrim.control.driver_status import OtherCommanders
from armtrim.control.faults import Fault, FaultCode
from armtrim.control.supervisor import Event, Mode
from armtrim_ros import topics
from armtrim_ros.cdr import seconds
from armtrim_ros.nodes.commander import CommanderNode
from armtrim_ros.nodes.controller_switch import GUARD_SIGNATURE

_ACTION = "follow_joint_trajectory/_action"
PERSISTS_WITHIN_S = 2.0  # a program that sends again this soon will not stop
_OPEN = (GoalStatus.STATUS_ACCEPTED, GoalStatus.STATUS_EXECUTING)


class SecondCommanderWatch:
    """Overhears the controllers' command topics and goals, and stops an arm that two command.

    Attributes:
        others: What the other programs have sent.
    """

    def __init__(self, node: CommanderNode) -> None:
        self.others = OtherCommanders(node.driver.status)
        self._node = node
        self._ours = node.drive.controller
        self._overruled_at = -math.inf
        for name, command in topics.controller_commands(node.robot).items():
            node.overhear(command, partial(self._on_command, name, command))
            if command.kind is JointTrajectory:
                status = topics.beside(command, f"{_ACTION}/status")
                goals = topics.Topic(status, GoalStatusArray, latched=True)
                node.listen(goals, partial(self._on_goals, name))
        cancel = topics.beside(topics.hardware_command(node.robot), f"{_ACTION}/cancel_goal")
        self._cancel_client = node.create_client(CancelGoal, cancel) if node.drive.streams else None

    def watch(self) -> None:
        """Cancel a goal that our commands have replaced, and go on asking until it has ended."""
        node = self._node
        if self.others.goal_overridden(self._ours, node.last_command_s):
            self.cancel_goals()
        if node.states_lost and node.controller.states.position is not None:
            self.others.forget_goals()

    def cancel_goals(self) -> None:
        """Cancel any goal of the trajectory controller that we stream to."""
        client = self._cancel_client
        if client is not None and client.service_is_ready():
            # A request that names no goal is for all of them. The goals' status shows the outcome.
            client.remove_pending_request(client.call_async(CancelGoal.Request()))

    def _on_command(self, controller: str, topic: topics.Topic, content: bytes) -> None:
        node = self._node
        if node.controller.mode is Mode.IDLE:
            self.others.note_command(controller, node.now(), self._duration_s(topic, content))
            return
        self.others.note_command(controller, node.now())
        if controller != self._ours:
            return
        persists = node.now() < self._overruled_at + PERSISTS_WITHIN_S
        self._overruled_at = node.now()
        if persists and node.controller.mode is Mode.HOLDING:
            self._withdraw()
        else:
            self._stop(f"another program sent a command to {controller}", topic)

    def _withdraw(self) -> None:
        """Stop taking turns with another program, which would shake the arm."""
        node = self._node
        if node.switch is not None and not node.drive.streams:
            node.controller.in_doubt = True  # the hand-back shuts both of us out
        elif node.drive.streams or node.drive.interface == "position":
            node.controller.handle(Event.STAND_DOWN)
        else:  # its last torque or velocity would stay on for ever, with nothing to hold the arm
            node.insist()

    def _on_goals(self, controller: str, message: GoalStatusArray) -> None:
        goals = [goal.goal_info for goal in message.status_list if goal.status in _OPEN]
        accepted_s = max((seconds(goal.stamp) for goal in goals), default=None)
        self.others.note_goal(controller, accepted_s)
        if controller != self._ours or self._node.controller.mode is Mode.IDLE:
            return
        self._node.insist()  # the controller drops our trajectory for a goal, and for its end
        if goals:
            self.cancel_goals()
            self._stop(f"another program sent a goal to {controller}, and armtrim cancelled it")

    def _stop(self, cause: str, topic: topics.Topic | None = None) -> None:
        node = self._node
        node.insist()
        if node.controller.fault is not None:
            return
        if topic is not None:
            ends = node.get_publishers_info_by_topic(node.resolve_topic_name(topic.name))
            names = {end.node_name for end in ends} - {node.get_name(), GUARD_SIGNATURE}
            if names:
                cause += f" (its other publishers: {', '.join(sorted(names))})"
        node.controller.hold(Fault(FaultCode.SECOND_COMMANDER, cause))

    def _duration_s(self, topic: topics.Topic, content: bytes) -> float:
        """Return how long a controller will take over a message."""
        if topic.kind is not JointTrajectory:
            return 0.0
        trajectory = deserialize_message(content, JointTrajectory)
        if not trajectory.points:
            return 0.0
        duration_s = seconds(trajectory.points[-1].time_from_start)
        start_s = seconds(trajectory.header.stamp)
        states = self._node.controller.states
        if start_s == 0 or states.position is None:
            return duration_s
        return start_s + duration_s - states.time
