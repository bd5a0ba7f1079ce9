"""Plans a motion for each goal, and sends it to the reference node. It does nothing unasked."""

import math
import time as wall
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from rcl_interfaces.msg import SetParametersResult
from rclpy.parameter import Parameter
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from armtrim._control.controller import Mode
from armtrim._errors import ArmtrimError, InputError, suggestion
from armtrim_motion import Planner, Scene, read_scene
from armtrim_motion._goals import Goal
from armtrim_motion._moveit import base_frames
from armtrim_motion._pilot import Pilot
from armtrim_motion._shapes import pose_from
from armtrim_ros import _topics as topics
from armtrim_ros._estimates import EstimateMessages
from armtrim_ros._messages import seconds, write_motion
from armtrim_ros._nodes.base import OK, WARN, ArmNode
from armtrim_ros._parameters import NODE_PARAMETERS

GOAL = topics.Topic("armtrim/goal", JointState, 1, internal=False)
POSE_GOAL = topics.Topic("armtrim/pose_goal", PoseStamped, 1, internal=False)
TIME_LIMIT_S = 2.0
STALE_S = 0.5
_SIGNATURE = "armtrim_planner"  # the frame_id of our own trajectories


class PlannerNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("planner")
        self._planner = self._new_planner({})
        self._planner._compile()  # before any goal can arrive, and grow stale
        self._pilot, self._goals = Pilot(self._planner), 0
        self._reference, self._heard_at = b"", -math.inf
        self._stated = self._estimated = self._planner._physics
        self._estimates = EstimateMessages(self.robot, self.load_version())
        self._trajectories = self.publisher(topics.TRAJECTORY)
        self.listen(topics.REFERENCE, self._on_reference, latest_only=True, raw=True)
        self.listen(topics.ESTIMATES, self._on_estimates)
        self.listen(topics.TRAJECTORY, self._on_trajectory, raw=True)
        self.listen(GOAL, partial(self._on_goal, self._joint_goal))
        self.listen(POSE_GOAL, partial(self._on_goal, self._pose_goal))
        self.add_on_set_parameters_callback(self._on_parameters)
        self.report(OK, "waiting for a goal", {"goals": 0})

    def _scene(self, path: str) -> Scene:
        return read_scene(path, self.robot) if path else Scene()

    def _new_planner(self, changes: dict[str, Any]) -> Planner:
        values = {name: self.value(name) for name in NODE_PARAMETERS["planner"]} | changes
        same = ("srdf", "model", "velocity_share", "torque_share", "clearance_m")
        return Planner(
            self.robot,
            self._scene(values["scene"]),
            payload_kg=values["carried_kg"],
            tool=values["tool"] or None,
            max_acceleration=values["acceleration"],
            **{name: values[name] for name in same},
        )

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        """A change counts from the next goal. It neither checks nor stops a motion under way."""
        changes = {parameter.name: parameter.value for parameter in parameters}
        try:
            if changes.keys() == {"carried_kg"}:
                self._planner.carry(changes["carried_kg"], self.value("tool") or None)
            elif changes.keys() == {"scene"}:
                self._planner.scene = self._scene(changes["scene"])
            else:
                self._planner = self._new_planner(changes)
                self._pilot = Pilot(self._planner)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _on_reference(self, content: bytes) -> None:
        self._reference, self._heard_at = content, wall.monotonic()

    def _on_estimates(self, message: JointState) -> None:
        # Their friction leaves out what the robot adds itself, which its motors still have to give.
        _, physics = self._estimates.read(message)
        self._estimated = replace(self._stated, inertias=physics.inertias, payload=physics.payload)

    def _on_trajectory(self, content: bytes) -> None:
        if _SIGNATURE.encode() not in content[:64]:
            self._pilot.forget()

    def _joint_goal(self, message: JointState) -> Goal:
        names = message.name
        if not len(names) == len(set(names)) == len(message.position) > 0:
            raise InputError("a goal needs one position for each name, and each name once")
        return dict(zip(names, message.position, strict=True))

    def _pose_goal(self, message: PoseStamped) -> Goal:
        frames, frame = base_frames(self.robot), message.header.frame_id.lstrip("/")
        if not self.value("tool"):
            raise InputError("a pose goal needs the 'tool' parameter")
        if frame not in frames:
            hint = suggestion(frame, filter(None, frames))
            raise InputError(f"the frame '{frame:.60}' is not fixed to the robot's base; {hint}")
        p, q = message.pose.position, message.pose.orientation
        pose = pose_from(np.array([p.x, p.y, p.z]), np.array([q.x, q.y, q.z, q.w]))
        return {self.value("tool"): frames[frame] @ pose}

    def _on_goal(self, read: Callable[[Any], Goal], message: Any) -> None:
        self._goals += 1
        try:
            trajectory, start_s, end_s = self._answer(read(message))
        except ArmtrimError as error:
            self.get_logger().error(text := f"goal refused: {error}")
            self.report(WARN, text, {"goals": self._goals})
            return
        self._trajectories.publish(trajectory)
        self.report(OK, "motion sent", {"goals": self._goals, "start_s": start_s, "end_s": end_s})

    def _answer(self, goal: Goal) -> tuple[JointTrajectory, float, float]:
        if not self._reference or (
            not self.lockstep and wall.monotonic() > self._heard_at + STALE_S
        ):
            raise ArmtrimError("the controller is silent")
        now = deserialize_message(self._reference, JointState)
        if now.header.frame_id != Mode.FOLLOWING.value:
            raise ArmtrimError("the controller is not enabled")
        carried_kg = self.value("carried_kg")
        self._planner._use(self._stated if carried_kg else self._estimated)
        self._planner.carry(carried_kg, self.value("tool") or None)
        position, velocity = (self.joints.read(now, field) for field in ("position", "velocity"))
        knots = self._pilot.answer(
            goal, seconds(now.header.stamp), position, velocity, TIME_LIMIT_S
        )
        trajectory = write_motion(self.joints, knots)
        trajectory.header.frame_id = _SIGNATURE
        return trajectory, knots.time[0], knots.time[-1]
