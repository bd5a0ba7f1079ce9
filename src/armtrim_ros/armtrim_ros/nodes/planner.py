"""Plans a motion for each goal, and sends it to the reference node. It starts nothing unasked."""

import math
import time as wall
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import UInt8MultiArray
from trajectory_msgs.msg import JointTrajectory

from armtrim.control.controller import Mode
from armtrim.errors import ArmtrimError, InputError, suggestion
from armtrim_motion import Planner, Scene, read_scene
from armtrim_motion.geometry.shapes import pose_from
from armtrim_motion.mapping.esdf import Field, unpacked
from armtrim_motion.planning.ik import Goal
from armtrim_motion.planning.moveit import base_frames
from armtrim_motion.planning.replanning import Proposal, ReferenceState, Replanner, obstruction_on
from armtrim_motion.planning.spline import PATH_BLOCKED
from armtrim_ros import topics
from armtrim_ros.cdr import seconds
from armtrim_ros.conversions import EstimateMessages, write_motion
from armtrim_ros.nodes.base import OK, WARN, ArmNode
from armtrim_ros.parameters import NODE_PARAMETERS

GOAL = topics.Topic("armtrim/goal", JointState, 1, internal=False)
POSE_GOAL = topics.Topic("armtrim/pose_goal", PoseStamped, 1, internal=False)
TIME_LIMIT_S, POLL_S, WATCH_S = 2.0, 0.01, 0.05
STALE_S, PAUSED_S = 0.5, 0.1  # with no reference: on wall time it is gone; in lockstep, paused
QUIET_S = 0.25  # a goal that is taken this soon after a stop may have been sent before it
_SIGNATURE = "armtrim_planner"  # the frame_id of our own trajectories
_HEADER_BYTES = 40


class PlannerNode(ArmNode):
    """Nothing is heard during a search, so its plan waits until all that came meanwhile is read."""

    def __init__(self) -> None:
        super().__init__("planner")
        self._mapped_s = -math.inf
        self._field: Field | None = None
        self._pilot = Replanner(self._new_planner({}))
        self._pilot.planner.compile()  # before any goal can arrive, and grow stale
        self._stated = self._estimated = self._pilot.planner.collision_model.physics
        self._estimates = EstimateMessages(self.robot, self.load_version())
        self._goal: Callable[[], Goal] | None = None
        self._proposal: Proposal | None = None
        self._reference, self._answered, self._verdicts = b"", 0, ""
        self._heard_at = self._interrupted_at = -math.inf
        self._interruption = ""
        self._due_s = 0.0  # the stamp that shows that we have caught up
        self._trajectories = self.publisher(topics.TRAJECTORY)
        self.listen(topics.REFERENCE, self._on_reference, raw=True)
        self.listen(topics.ESTIMATES, self._on_estimates)
        self.listen(topics.TRAJECTORY, self._on_trajectory, raw=True)
        self.listen(topics.DIAGNOSTICS, self._on_diagnostics)
        self.listen(GOAL, partial(self._on_goal, self._joint_goal))
        self.listen(POSE_GOAL, partial(self._on_goal, self._pose_goal))
        if self.value("cameras"):
            self.listen(topics.MAP, self._on_map)
            self.every(WATCH_S, self._watch_map)
        self.on_changes(self._take_changes)
        self.every(POLL_S, self._poll)
        for warning in self._pilot.planner.warnings:
            self.get_logger().warning(warning)
        self.report(OK, "waiting for a goal", {"answered": 0})

    def _scene(self, path: str) -> Scene:
        scene = read_scene(path, self.robot) if path else Scene()
        return scene.with_field(self._field) if self._field else scene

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

    def _take_changes(self, changes: dict[str, Any]) -> None:
        if changes.keys() == {"scene"}:
            self._pilot.planner.scene = self._scene(changes["scene"])
        else:
            self._pilot.planner = self._new_planner(changes)
        if self._proposal:
            self._refuse("the parameters changed while it was planned")
        self._stop_if_blocked()

    def _on_map(self, message: UInt8MultiArray) -> None:
        stamp, field = unpacked(message.data.tobytes())
        self._pilot.planner.scene = self._pilot.planner.scene.with_field(field)
        self._mapped_s, self._field = stamp, field
        self._stop_if_blocked()

    def _stop_if_blocked(self) -> None:
        if self._reference and (danger := self._pilot.danger(self._now())):
            self._stop(f"{PATH_BLOCKED}: {danger}")

    def _watch_map(self) -> None:
        if self._reference and self._pilot.under_way(now := self._now()):
            try:
                self._require_map(now)
            except ArmtrimError as error:
                self._stop(str(error))

    def _require_map(self, now: ReferenceState) -> None:
        age_s = now.stamp - self._mapped_s
        if self.value("cameras") and not abs(age_s) <= self.value("max_map_age_s"):
            state = f"the map is {age_s:.3g} s old" if self._field else "no map has come"
            raise ArmtrimError(f"{state}; see the mapper's status")

    def _stop(self, cause: str, verdict: str = "motion stopped") -> None:
        self._trajectories.publish(JointTrajectory())  # the reference brakes along its path
        self._pilot.forget()
        self._goal = None
        self._refuse(cause, verdict)

    def _on_reference(self, content: bytes) -> None:
        self._reference, self._heard_at = content, wall.monotonic()
        if not self._following():
            self._interrupt("the controller is not enabled")

    def _following(self) -> bool:
        return Mode.FOLLOWING.value.encode() in self._reference[:_HEADER_BYTES]

    def _on_trajectory(self, content: bytes) -> None:
        if _SIGNATURE.encode() not in content[:_HEADER_BYTES]:
            self._interrupt("a stop or another trajectory came first")

    def _interrupt(self, cause: str) -> None:
        self._pilot.give_way()
        self._interrupted_at, self._interruption = wall.monotonic(), cause
        if self._goal or self._proposal:
            self._goal = None
            self._refuse(cause)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        theirs = self.get_fully_qualified_name().replace("armtrim_planner", "armtrim_reference")
        for status in (status for status in message.status if status.name == theirs):
            count = next((pair.value for pair in status.values if pair.key == "received"), "")
            if count != self._verdicts and status.level != OK and self._pilot.leading:
                self._stop(status.message, "motion not followed")  # or the one before would go on
            self._verdicts = count

    def _on_estimates(self, message: JointState) -> None:
        # Their friction leaves out what the robot adds itself, which its motors still have to give.
        _, physics = self._estimates.read(message)
        self._estimated = replace(self._stated, inertias=physics.inertias, payload=physics.payload)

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
        if wall.monotonic() < self._interrupted_at + QUIET_S:
            self._refuse(self._interruption)
        else:
            self._goal = partial(read, message)

    def _now(self) -> ReferenceState:
        message = deserialize_message(self._reference, JointState)
        position, velocity = (self.joints.read(message, key) for key in ("position", "velocity"))
        return ReferenceState(seconds(message.header.stamp), position, velocity)

    def _poll(self) -> None:
        if not (self._goal or self._proposal):
            return
        silent_s = wall.monotonic() - self._heard_at
        if not self._reference or (silent_s > STALE_S and not self.lockstep):
            self._interrupt("the controller is silent")
            return
        if not self._following():
            self._interrupt("the controller is not enabled")
            return
        now = self._now()
        if now.stamp < self._due_s and not (self.lockstep and silent_s > PAUSED_S):
            return
        try:
            if self._proposal:
                self._send(self._proposal, now)
            elif self._goal:
                self._plan(self._goal, now)
        except ArmtrimError as error:
            self._refuse(str(error))

    def _plan(self, goal: Callable[[], Goal], now: ReferenceState) -> None:
        began, self._goal = wall.monotonic(), None
        self._require_map(now)
        physics = self._stated if self.value("carried_kg") else self._estimated
        self._pilot.planner.collision_model.set_physics(physics)
        try:
            self._proposal = self._pilot.propose(goal(), now, TIME_LIMIT_S)
        finally:
            self._heard_at = wall.monotonic()
            self._due_s = now.stamp + self._heard_at - began

    def _send(self, proposal: Proposal, now: ReferenceState) -> None:
        self._require_map(now)
        arm, spline = self._pilot.planner.collision_model, proposal.follower.spline
        if self._field and (
            danger := obstruction_on(arm, spline, 0.0)
        ):  # a newer map may have come
            raise ArmtrimError(f"{PATH_BLOCKED}: {danger}")
        knots, self._proposal = self._pilot.release(proposal, now), None
        trajectory = write_motion(self.joints, knots)
        trajectory.header.frame_id = _SIGNATURE
        self._trajectories.publish(trajectory)
        self._answered += 1
        times = {"start_s": knots.time[0], "end_s": knots.time[-1]}
        self.report(OK, "motion sent", {"answered": self._answered, **times})

    def _refuse(self, cause: str, verdict: str = "goal refused") -> None:
        self._proposal, self._answered = None, self._answered + 1
        self.get_logger().error(text := f"{verdict}: {cause}", throttle_duration_sec=1.0)
        self.report(WARN, text, {"answered": self._answered})
