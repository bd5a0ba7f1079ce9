"""Reads MoveIt's MotionPlanRequest from YAML."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import suggestion
from armtrim._robot.load import with_locked
from armtrim._robot.robot import Robot
from armtrim_motion._document import Value, read_yaml
from armtrim_motion._moveit import (
    fixed_frame,
    held_objects,
    link_name,
    placement,
    read_pose,
    require_base_at_origin,
)
from armtrim_motion._scene import Held

_KINDS = ("joint_constraints", "position_constraints", "orientation_constraints")
_CONSTRAINT_KEYS = ("name", *_KINDS, "visibility_constraints")
_REQUEST_KEYS = (
    *("workspace_parameters", "start_state", "goal_constraints", "path_constraints"),
    *("trajectory_constraints", "reference_trajectories", "pipeline_id", "planner_id"),
    *("group_name", "num_planning_attempts", "allowed_planning_time", "smoothness_level"),
    *("max_velocity_scaling_factor", "max_acceleration_scaling_factor", "max_cartesian_speed"),
    *("cartesian_speed_limited_link", "cartesian_speed_end_effector_link"),
)
_LINK_KEYS = ("header", "link_name", "weight")
_POSITION_KEYS = (*_LINK_KEYS, "target_point_offset", "constraint_region")
_REGION_KEYS = ("primitives", "primitive_poses", "meshes", "mesh_poses")
_ORIENTATION_KEYS = (
    *(*_LINK_KEYS, "orientation", "parameterization"),
    *(f"absolute_{axis}_axis_tolerance" for axis in "xyz"),
)
_UNSUPPORTED = "is not supported, and planning without it could break it"


@dataclass(frozen=True, eq=False)
class Request:
    robot: Robot  # with the joints that are not controlled where the request has them
    position: Array
    velocity: Array
    goal: dict[str, float | Array]  # as Planner.plan takes it
    held: tuple[Held, ...]
    velocity_share: float
    acceleration_share: float
    time_limit_s: float  # 0: none is stated


def read_request(path: Path, robot: Robot) -> Request:
    document = read_yaml(path).only(_REQUEST_KEYS)
    start = document.needs("start_state")
    require_base_at_origin(start)
    on_path = document["path_constraints"].only(_CONSTRAINT_KEYS)
    if any(on_path[key] for key in _CONSTRAINT_KEYS[1:]):
        raise on_path.error(_UNSUPPORTED)
    if document["max_cartesian_speed"].number(0.0) > 0:
        raise document["max_cartesian_speed"].error(_UNSUPPORTED)
    if document["trajectory_constraints"].only(("constraints",))["constraints"]:
        raise document["trajectory_constraints"].error(_UNSUPPORTED)
    if not (goals := document.needs("goal_constraints").items()):
        raise document["goal_constraints"].error("is empty")
    robot, position, velocity = _start(start.needs("joint_state"), robot)
    return Request(
        robot,
        position,
        velocity,
        _goal(goals[0].only(_CONSTRAINT_KEYS), robot),
        held_objects(start, robot),
        _share(document["max_velocity_scaling_factor"]),
        _share(document["max_acceleration_scaling_factor"]),
        max(document["allowed_planning_time"].number(0.0), 0.0),
    )


def _share(value: Value) -> float:
    if not ((share := value.number(0.0)) == 0 or 0.001 <= share <= 1):
        raise value.error("should be from 0.001 to 1, or 0 for no scaling")
    return share or 1.0


def _start(state: Value, robot: Robot) -> tuple[Robot, Array, Array]:
    state.only(("header", "name", "position", "velocity", "effort"))
    names = [name.text() for name in state.needs("name").items()]
    for joint in robot.joints:
        if joint not in names:
            others = [name for name in names if name not in robot.joints]
            hint = f"; the robot has no controlled {', '.join(others)}" if others else ""
            raise state["name"].error(f"lacks '{joint}'{hint:.300}")
        if names.count(joint) > 1:
            raise state["name"].error(f"has '{joint}' twice")

    def by_joint(field: Value) -> Array:
        if len(values := field.numbers()) != len(names):
            raise field.error(f"has {len(values)} values for {len(names)} names")
        return values[[names.index(joint) for joint in robot.joints]]

    position = by_joint(state.needs("position"))
    robot = with_locked(robot, dict(zip(names, state["position"].numbers().tolist(), strict=True)))
    return robot, position, by_joint(state["velocity"]) if state["velocity"] else 0 * position


def _goal(constraints: Value, robot: Robot) -> dict[str, float | Array]:
    joints, positions, orientations = (constraints[kind].items() for kind in _KINDS)
    if constraints["visibility_constraints"]:
        raise constraints["visibility_constraints"].error(_UNSUPPORTED)
    if bool(joints) == bool(positions):
        raise constraints.error("should hold either joint_constraints or position_constraints")
    goal: dict[str, float | Array] = {}
    for entry in joints:
        if (name := entry.needs("joint_name").text()) in goal:
            raise entry["joint_name"].error(f"is '{name}' a second time")
        if name not in robot.joints:
            hint = suggestion(name, robot.joints)
            raise entry["joint_name"].error(f"is '{name:.60}', which is not controlled; {hint}")
        goal[name] = entry.needs("position").number()
    turns = {link_name(entry.needs("link_name"), robot): entry for entry in orientations}
    if len(turns) < len(orientations):
        raise constraints["orientation_constraints"].error("names a link twice")
    for entry in positions:
        if (link := link_name(entry.needs("link_name"), robot)) in goal:
            raise entry["link_name"].error(f"is '{link}' a second time")
        goal[link] = _target(entry, turns.pop(link, None), robot)
    for link, entry in turns.items():
        raise entry.error(f"turns '{link}', which has no position constraint")
    return goal


def _target(place: Value, turn: Value | None, robot: Robot) -> Array:
    """The middle of the first region: a position, or with `turn` a pose."""
    region = place.only(_POSITION_KEYS).needs("constraint_region").only(_REGION_KEYS)
    if not (regions := region["primitive_poses"].items()):
        raise region.error("has no primitive_poses")
    pose = fixed_frame(place["header"], robot) @ read_pose(regions[0])
    offset = place["target_point_offset"]
    lever = offset.numbers("xyz") if offset else np.zeros(3)
    if turn is None:
        if lever.any():
            raise offset.error("needs an orientation constraint on the same link")
        return pose[:3, 3]
    turn.only(_ORIENTATION_KEYS)
    facing = fixed_frame(turn["header"], robot) @ placement(None, turn.needs("orientation"))
    pose[:3, :3] = facing[:3, :3]
    pose[:3, 3] -= pose[:3, :3] @ lever
    return pose
