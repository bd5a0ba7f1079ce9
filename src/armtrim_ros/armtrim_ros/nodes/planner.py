"""Plans a motion for each goal, and sends it to the reference node. It starts nothing unasked."""

import math
import time as wall
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Pose, PoseArray, PoseStamped
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import Header, UInt8MultiArray
from trajectory_msgs.msg import JointTrajectory

from armtrim.arrays import Array
from armtrim.control.supervisor import Mode
from armtrim.errors import ArmtrimError, InputError, suggestion
from armtrim.model.payload import StatedLoad, carrying
from armtrim_motion import Plan, Planner, Scene, read_scene
from armtrim_motion.geometry.field import DistanceField
from armtrim_motion.mapping.esdf import unpack_field
from armtrim_motion.mapping.messages import read_pose
from armtrim_motion.planning.constraints import HOLDS, Constraint
from armtrim_motion.planning.follower import obstruction_on
from armtrim_motion.planning.goals import Goal
from armtrim_motion.planning.live_scene import LiveScene
from armtrim_motion.planning.moveit_parts import fixed_frames
from armtrim_motion.planning.plan import PATH_BLOCKED
from armtrim_motion.planning.replanning import Proposal, ReferenceState, Replanner
from armtrim_motion.planning.yaml_value import Value, message_value
from armtrim_ros import topics
from armtrim_ros.cdr import frame_id_of, seconds
from armtrim_ros.conversions import EstimateMessages, write_motion
from armtrim_ros.nodes.base import OK, WARN, ArmNode
from armtrim_ros.nodes.load_topic import listen_to_loads
from armtrim_ros.parameters import NODE_PARAMETERS

GOAL = topics.Topic("armtrim/goal", JointState, 1, internal=False)
POSE_GOAL = topics.Topic("armtrim/pose_goal", PoseStamped, 1, internal=False)
LINE_GOAL = topics.Topic("armtrim/line_goal", PoseArray, 1, internal=False)
SCENE_BACKLOG = 1000  # a cell's objects come in one burst, and none may be lost

TIME_LIMIT_S = 2.0  # of a search from rest
POLL_PERIOD_S = 0.01
MAP_WATCHDOG_PERIOD_S = 0.05
REFERENCE_TIMEOUT_S = 0.5  # on wall time, a longer silence means that the controller is gone
LOCKSTEP_PAUSE_S = 0.1  # in lockstep, a longer silence means that the simulation is paused
QUIET_S = 0.25  # a goal that arrives this soon after a stop may have been sent before it

_OWN_FRAME_ID = "armtrim_planner"  # marks the trajectories that this node sends
_NOT_ENABLED = "the controller is not enabled"


class PlannerNode(ArmNode):
    """Turns goals into trajectories, and stops its own motion if that becomes unsafe.

    No callback runs during a search. So a plan is sent only after the messages that arrived
    meanwhile have been read, since one of them may be a stop.
    """

    def __init__(self) -> None:
        super().__init__("planner")
        self._field: DistanceField | None = None
        self._map_stamp_s: float | None = None
        self._live = LiveScene(self.robot)
        self._scene_fault: str | None = None  # why the planner lacks one of the live objects
        self._file_scene = self._read_scene(self.value("scene"))
        self._replanner = Replanner(self._new_planner({}, self._file_scene))
        self._replanner.planner.compile()  # before any goal can arrive and grow stale
        self._model_physics = self._replanner.planner.collision_model.physics
        self._estimated_physics = self._model_physics
        self._stated = StatedLoad()
        self._estimates = EstimateMessages(self.robot, self.load_version())

        # A goal is kept as a function that plans for it, so that any error becomes its answer.
        self._goal: Callable[[ReferenceState], Proposal] | None = None
        self._proposal: Proposal | None = None
        self._answered = 0
        self._caught_up_s = 0.0  # the stamp by which the backlog of the last search has been read
        self._interrupted_at: float | None = None
        self._interruption = ""

        self._reference: bytes | None = None  # it is deserialised only when it is needed
        self._reference_heard_at: float | None = None
        self._reference_node = f"{self.get_namespace().rstrip('/')}/armtrim_reference"
        self._received_count = ""  # of trajectories, in the reference node's last status

        self._trajectories = self.publisher(topics.TRAJECTORY)
        self.listen(topics.REFERENCE, self._on_reference, raw=True)
        self.listen(topics.ESTIMATES, self._on_estimates)
        listen_to_loads(self, self._stated.put)
        self.listen(topics.TRAJECTORY, self._on_trajectory, raw=True)
        self.listen(topics.STREAM, self._on_stream, raw=True)
        self.listen(topics.DIAGNOSTICS, self._on_diagnostics)
        self.listen(GOAL, partial(self._on_goal, self._to_joints))
        self.listen(POSE_GOAL, partial(self._on_goal, self._to_pose))
        self.listen(LINE_GOAL, partial(self._on_goal, self._along_line))
        self._listen_to_moveit()
        if self.value("cameras"):
            self.listen(topics.MAP, self._on_map)
            self.every(MAP_WATCHDOG_PERIOD_S, self._watch_map)
        self.on_changes(self._on_parameters)
        self.every(POLL_PERIOD_S, self._poll)
        for warning in self._replanner.planner.warnings:
            self.get_logger().warning(warning)
        self.report(OK, "waiting for a goal", {"answered": 0})

    def _listen_to_moveit(self) -> None:
        """Take obstacles from the topics on which MoveIt does, if its messages are installed."""
        if not find_spec("moveit_msgs"):
            return
        from moveit_msgs.msg import AttachedCollisionObject, CollisionObject, PlanningScene

        for name, kind, apply in (
            ("collision_object", CollisionObject, self._live.apply_object),
            ("attached_collision_object", AttachedCollisionObject, self._live.apply_attached),
            ("planning_scene", PlanningScene, self._live.apply_scene),
            ("monitored_planning_scene", PlanningScene, self._live.apply_scene),
        ):
            topic = topics.Topic(name, kind, SCENE_BACKLOG, internal=False)
            self.listen(topic, partial(self._on_scene_message, name, apply))

    def _on_scene_message(
        self, topic: str, apply: Callable[[Value, Array | None], None], message: Any
    ) -> None:
        now = None if self._reference is None else self._read_reference(self._reference)
        revision = self._live.revision
        apply(message_value(message, topic), None if now is None else now.position)
        if self._live.revision == revision:  # MoveIt also publishes its scene as the arm moves
            return
        self._scene_fault = self._live.fault
        try:
            self._replanner.planner.scene = self._whole_scene(self._file_scene)
        except InputError as error:  # such as an arm that has no shapes with which to avoid it
            self._scene_fault = str(error)
        if self._scene_fault and now is not None and self._replanner.under_way(now):
            self._stop(self._scene_fault)
        elif self._scene_fault:
            self.report(WARN, self._scene_fault, {"answered": self._answered})
        self._stop_if_blocked()

    def _read_scene(self, path: str) -> Scene:
        return read_scene(path, self.robot) if path else Scene()

    def _whole_scene(self, file_scene: Scene) -> Scene:
        """Return a file's scene with the live objects and the latest map added."""
        scene = self._live.added_to(file_scene)
        if self._field is None:
            return scene
        return scene.with_field(self._field)

    def _new_planner(self, changes: dict[str, Any], file_scene: Scene) -> Planner:
        """Return a planner for the node's parameters, with `changes` applied to them."""
        values = {name: self.value(name) for name in NODE_PARAMETERS["planner"]}
        values.update(changes)
        if values["hold"] not in ("", *HOLDS):
            raise InputError(
                f"'hold' is '{values['hold']:.60}'; {suggestion(values['hold'], HOLDS)}"
            )
        return Planner(
            self.robot,
            self._whole_scene(file_scene),
            srdf=values["srdf"],
            model=values["model"],
            payload_kg=values["carried_kg"],
            tool=values["tool"] or None,
            joint_limits=values["joint_limits"],
            max_acceleration=values["acceleration"],
            velocity_share=values["velocity_share"],
            torque_share=values["torque_share"],
            clearance_m=values["clearance_m"],
        )

    def _on_parameters(self, changes: dict[str, Any]) -> None:
        file_scene = self._read_scene(changes.get("scene", self.value("scene")))
        if changes.keys() == {"scene"}:
            self._replanner.planner.scene = self._whole_scene(file_scene)
        else:
            self._replanner.planner = self._new_planner(changes, file_scene)
            self._set_physics(changes.get("carried_kg", self.value("carried_kg")))
        self._file_scene = file_scene
        if self._proposal is not None:
            self._refuse("the parameters changed while it was planned")
        self._stop_if_blocked()

    def _set_physics(self, carried_kg: float) -> None:
        """Give the planner the estimated masses and the stated load, unless `carried_kg` is set."""
        now_s = 0.0 if self._reference is None else self._read_reference(self._reference).stamp
        # A part may be picked up or put down during the motion, so the heaviest to come counts.
        loads = [statement.load for statement in self._stated.during(now_s, math.inf)]
        loaded = carrying(self._estimated_physics, max(loads, key=lambda load: load[0]))
        physics = self._model_physics if carried_kg else loaded
        self._replanner.planner.collision_model.set_physics(physics)

    def _on_map(self, message: UInt8MultiArray) -> None:
        stamp_s, field = unpack_field(message.data.tobytes())
        planner = self._replanner.planner
        planner.scene = planner.scene.with_field(field)
        self._field = field
        self._map_stamp_s = stamp_s
        self._stop_if_blocked()

    def _on_reference(self, content: bytes) -> None:
        self._reference = content
        self._reference_heard_at = wall.monotonic()
        if not _is_enabled(content):
            self._interrupt(_NOT_ENABLED)

    def _on_trajectory(self, content: bytes) -> None:
        if frame_id_of(content) != _OWN_FRAME_ID:
            self._interrupt("a stop or another trajectory came first")

    def _on_stream(self, _: bytes) -> None:
        self._interrupt("a stream has the arm")

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        """Stop if the reference node refuses a plan, or the previous one would go on unwatched."""
        for status in message.status:
            if status.name != self._reference_node:
                continue
            values = {pair.key: pair.value for pair in status.values}
            received_count = values.get("received", "")
            is_new = received_count != self._received_count
            if is_new and status.level != OK and self._replanner.sent_last:
                self._stop(status.message, "motion not followed")
            self._received_count = received_count

    def _on_estimates(self, message: JointState) -> None:
        # The estimated friction leaves out what the robot compensates itself, which its motors
        # still have to supply. So only the masses are taken.
        _, physics = self._estimates.read(message)
        self._estimated_physics = replace(
            self._model_physics, inertias=physics.inertias, payload=physics.payload
        )

    def _on_goal(self, propose: Callable[[Any, ReferenceState], Proposal], message: Any) -> None:
        if self._interrupted_at is not None and wall.monotonic() < self._interrupted_at + QUIET_S:
            self._refuse(self._interruption)
        else:
            self._goal = partial(propose, message)

    def _to_joints(self, message: JointState, now: ReferenceState) -> Proposal:
        names = message.name
        if not names or len(set(names)) != len(names) or len(message.position) != len(names):
            raise InputError("a goal needs one position for each name, and each name once")
        return self._to_goal(dict(zip(names, message.position, strict=True)), 0.0, now)

    def _to_pose(self, message: PoseStamped, now: ReferenceState) -> Proposal:
        goal = {self._tool("a pose goal"): self._read_pose(message.header, message.pose)}
        return self._to_goal(goal, self.value("approach_m"), now)

    def _to_goal(self, goal: Goal, approach_m: float, now: ReferenceState) -> Proposal:
        constraints = self._constraints()
        if not (constraints or approach_m):
            return self._replanner.propose(goal, now, TIME_LIMIT_S)

        def plan_from(start: Array) -> Plan:
            return self._replanner.planner.plan(
                start,
                goal,
                constraints=constraints,
                approach_m=approach_m,
                approach_speed_m_s=self.value("tool_speed"),
                time_limit_s=TIME_LIMIT_S,
            )

        return self._replanner.propose_from_rest(plan_from, now)

    def _along_line(self, message: PoseArray, now: ReferenceState) -> Proposal:
        if not message.poses:
            raise InputError("a line needs at least one pose")
        plan_from = partial(
            self._replanner.planner.plan_line,
            link=self._tool("a line"),
            waypoints=[self._read_pose(message.header, pose) for pose in message.poses],
            speed_m_s=self.value("tool_speed"),
            blend_m=self.value("blend_m"),
            constraints=self._constraints(),
        )
        return self._replanner.propose_from_rest(plan_from, now)

    def _constraints(self) -> list[Constraint]:
        hold = self.value("hold")
        return [HOLDS[hold](self._tool("'hold'"))] if hold else []

    def _tool(self, user: str) -> str:
        if not self.value("tool"):
            raise InputError(f"{user} needs the 'tool' parameter")
        return self.value("tool")

    def _read_pose(self, header: Header, pose: Pose) -> Array:
        """Return a pose, (4, 4), in the root link's frame."""
        frames = fixed_frames(self.robot)
        frame = header.frame_id.lstrip("/")
        if frame not in frames:
            hint = suggestion(frame, [name for name in frames if name])
            raise InputError(f"the frame '{frame:.60}' is not fixed to the robot's base; {hint}")
        return frames[frame] @ read_pose(pose.position, pose.orientation)

    def _poll(self) -> None:
        """Take the next step: send a plan that is ready, or else plan for a goal that waits."""
        if self._goal is None and self._proposal is None:
            return
        if self._reference is None or self._reference_heard_at is None:
            self._interrupt("the controller is silent")
            return
        silent_s = wall.monotonic() - self._reference_heard_at
        if silent_s > REFERENCE_TIMEOUT_S and not self.lockstep:
            self._interrupt("the controller is silent")
            return
        if not _is_enabled(self._reference):
            self._interrupt(_NOT_ENABLED)
            return
        now = self._read_reference(self._reference)
        paused = self.lockstep and silent_s > LOCKSTEP_PAUSE_S
        if now.stamp < self._caught_up_s and not paused:
            return
        try:
            if self._proposal is not None:
                self._send(self._proposal, now)
            elif self._goal is not None:
                self._plan(self._goal, now)
        except ArmtrimError as error:
            self._refuse(str(error))

    def _plan(self, propose: Callable[[ReferenceState], Proposal], now: ReferenceState) -> None:
        started_at = wall.monotonic()
        self._goal = None
        self._require_known_obstacles(now)
        self._set_physics(self.value("carried_kg"))
        try:
            self._proposal = propose(now)
        finally:
            finished_at = wall.monotonic()
            self._reference_heard_at = finished_at  # the search does not count as silence
            self._caught_up_s = now.stamp + finished_at - started_at

    def _send(self, proposal: Proposal, now: ReferenceState) -> None:
        self._require_known_obstacles(now)
        if (
            self._field is not None or self._live.revision
        ):  # these may have changed since the search
            arm = self._replanner.planner.collision_model
            obstruction = obstruction_on(arm, proposal.follower.spline, 0.0)
            if obstruction:
                raise ArmtrimError(f"{PATH_BLOCKED}: {obstruction}")
        knots = self._replanner.release(proposal, now)
        self._proposal = None
        trajectory = write_motion(self.joints, knots)
        trajectory.header.frame_id = _OWN_FRAME_ID
        self._trajectories.publish(trajectory)
        self._answered += 1
        values = {"answered": self._answered, "start_s": knots.time[0], "end_s": knots.time[-1]}
        if proposal.warnings:
            values["warnings"] = " ".join(proposal.warnings)
            self.get_logger().warning(values["warnings"], throttle_duration_sec=1.0)
        self.report(OK, "motion sent", values)

    def _read_reference(self, content: bytes) -> ReferenceState:
        message = deserialize_message(content, JointState)
        position = self.joints.read(message, "position")
        velocity = self.joints.read(message, "velocity")
        return ReferenceState(seconds(message.header.stamp), position, velocity)

    def _require_known_obstacles(self, now: ReferenceState) -> None:
        if self._scene_fault:
            raise ArmtrimError(self._scene_fault)
        self._require_fresh_map(now)

    def _require_fresh_map(self, now: ReferenceState) -> None:
        if not self.value("cameras"):
            return
        if self._map_stamp_s is None:
            raise ArmtrimError("no map has come; see the mapper's status")
        age_s = now.stamp - self._map_stamp_s
        if not abs(age_s) <= self.value("max_map_age_s"):
            raise ArmtrimError(f"the map is {age_s:.3g} s old; see the mapper's status")

    def _watch_map(self) -> None:
        """Stop the motion under way if the map has grown stale."""
        if self._reference is None:
            return
        now = self._read_reference(self._reference)
        if self._replanner.under_way(now):
            try:
                self._require_fresh_map(now)
            except ArmtrimError as error:
                self._stop(str(error))

    def _stop_if_blocked(self) -> None:
        if self._reference is None:
            return
        obstruction = self._replanner.obstruction(self._read_reference(self._reference))
        if obstruction:
            self._stop(f"{PATH_BLOCKED}: {obstruction}")

    def _stop(self, cause: str, outcome: str = "motion stopped") -> None:
        """Make the reference brake along its path, and drop every goal and plan."""
        self._trajectories.publish(JointTrajectory())
        self._replanner.forget()
        self._goal = None
        self._refuse(cause, outcome)

    def _interrupt(self, cause: str) -> None:
        """Give way to something else that commands the arm, and refuse goals for a moment."""
        self._replanner.give_way()
        self._interrupted_at = wall.monotonic()
        self._interruption = cause
        if self._goal is not None or self._proposal is not None:
            self._goal = None
            self._refuse(cause)

    def _refuse(self, cause: str, outcome: str = "goal refused") -> None:
        """Drop any plan that has not been sent, and report why."""
        self._proposal = None
        self._answered += 1
        text = f"{outcome}: {cause}"
        self.get_logger().error(text, throttle_duration_sec=1.0)
        self.report(WARN, text, {"answered": self._answered})


def _is_enabled(reference: bytes) -> bool:
    """Return whether the controller is following. Its mode is the frame_id of its reference."""
    return frame_id_of(reference) == Mode.FOLLOWING.value
