"""Reads MoveIt's MotionPlanRequest, or a MotionSequenceRequest of straight lines, from YAML."""

import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import suggestion
from armtrim.robot.load import with_locked
from armtrim.robot.robot import Robot
from armtrim_motion.planning.constraints import (
    Constraint,
    HeldOrientation,
    JointRange,
    Region,
    SpeedLimit,
)
from armtrim_motion.planning.moveit_parts import (
    attached_objects,
    header_frame,
    link_name,
    read_pose,
    read_primitive,
    read_transform,
    require_base_at_origin,
)
from armtrim_motion.planning.scene import AttachedObject
from armtrim_motion.planning.yaml_value import Value, read_yaml

# The fields of each message.
_REQUEST_KEYS = (
    "workspace_parameters",
    "start_state",
    "goal_constraints",
    "path_constraints",
    "trajectory_constraints",
    "reference_trajectories",
    "pipeline_id",
    "planner_id",
    "group_name",
    "num_planning_attempts",
    "allowed_planning_time",
    "smoothness_level",
    "max_velocity_scaling_factor",
    "max_acceleration_scaling_factor",
    "max_cartesian_speed",
    "cartesian_speed_limited_link",
    "cartesian_speed_end_effector_link",
)
_JOINT_STATE_KEYS = ("header", "name", "position", "velocity", "effort")
_CONSTRAINT_KINDS = (
    "joint_constraints",
    "position_constraints",
    "orientation_constraints",
    "visibility_constraints",
)
_CONSTRAINT_KEYS = ("name", *_CONSTRAINT_KINDS)
_JOINT_KEYS = ("joint_name", "position", "tolerance_above", "tolerance_below", "weight")
_POSITION_KEYS = ("header", "link_name", "weight", "target_point_offset", "constraint_region")
_REGION_KEYS = ("primitives", "primitive_poses", "meshes", "mesh_poses")
_ORIENTATION_KEYS = (
    "header",
    "link_name",
    "weight",
    "orientation",
    "parameterization",
    "absolute_x_axis_tolerance",
    "absolute_y_axis_tolerance",
    "absolute_z_axis_tolerance",
)

_UNBOUNDED = 1e4  # a larger tolerance, such as the largest float, means the same
_UNSUPPORTED = "is not supported, and planning without it could break it"


@dataclass(frozen=True, eq=False)
class Waypoints:
    """The straight lines that a request asks for, as `Planner.plan_line` takes them."""

    link: str
    poses: Array
    speeds_m_s: Array
    blends_m: Array


@dataclass(frozen=True, eq=False)
class Request:
    """A motion plan request.

    Attributes:
        robot: The robot, with its uncontrolled joints locked where the request has them.
        position, velocity: The state at the start, (n,) each.
        goal: The goal, as `Planner.plan` takes it.
        constraints: What the motion must keep to on its way.
        waypoints: The straight lines to the goal, or None if the path is free.
        held: The objects that are attached at the start.
        velocity_share, acceleration_share: The request's scaling factors.
        time_limit_s: The allowed planning time, or 0 if none is stated.
    """

    robot: Robot
    position: Array
    velocity: Array
    goal: dict[str, float | Array]
    constraints: tuple[Constraint, ...]
    waypoints: Waypoints | None
    held: tuple[AttachedObject, ...]
    velocity_share: float
    acceleration_share: float
    time_limit_s: float


def read_request(path: Path, robot: Robot) -> Request:
    """Read a motion plan request. Only the first of its goals counts.

    With the `planner_id` LIN, as for MoveIt's Pilz planner, the motion is a straight line. A file
    with `items` is a sequence of such requests, of which only the first has a start.

    Raises:
        InputError: With the file, the line and the cause.
    """
    document = read_yaml(path)
    if document["items"]:
        return _sequence(document.check_keys(("items",))["items"].items(), robot)
    request = _single_request(document, robot)
    if not _is_line(document):
        return request
    return replace(request, waypoints=_waypoints([document], [0.0], request.robot))


def _single_request(document: Value, robot: Robot) -> Request:
    start = document.check_keys(_REQUEST_KEYS).required("start_state")
    require_base_at_origin(start)
    robot, position, velocity = _start_state(start.required("joint_state"), robot)
    goal = _first_goal(document, robot)
    return Request(
        robot=robot,
        position=position,
        velocity=velocity,
        goal=goal,
        constraints=(*_path_constraints(document, robot), *_speed_limit(document, goal, robot)),
        waypoints=None,
        held=attached_objects(start, robot),
        velocity_share=_scaling_factor(document["max_velocity_scaling_factor"]),
        acceleration_share=_scaling_factor(document["max_acceleration_scaling_factor"]),
        time_limit_s=max(document["allowed_planning_time"].number(0.0), 0.0),
    )


def _sequence(items: list[Value], robot: Robot) -> Request:
    """Read a MotionSequenceRequest. The strictest scaling and every constraint count throughout."""
    documents = [item.check_keys(("req", "blend_radius")).required("req") for item in items]
    request = _single_request(documents[0], robot)
    robot = request.robot
    constraints: list[Constraint] = []
    for document in documents:
        if not _is_line(document.check_keys(_REQUEST_KEYS)):
            raise document["planner_id"].error("should be LIN in a sequence")
        if document is not documents[0] and document["start_state"]["joint_state"]["name"]:
            raise document["start_state"].error("belongs only in a sequence's first item")
        constraints += _path_constraints(document, robot)
    blends_m = [item["blend_radius"].number(0.0) for item in items]

    def least(key: str) -> float:
        return min(_scaling_factor(document[key]) for document in documents)

    return replace(
        request,
        goal=_first_goal(documents[-1], robot),
        constraints=tuple(constraints),
        waypoints=_waypoints(documents, blends_m, robot),
        velocity_share=least("max_velocity_scaling_factor"),
        acceleration_share=least("max_acceleration_scaling_factor"),
    )


def _is_line(document: Value) -> bool:
    # A stray mark must not turn a line into a free motion.
    written = unicodedata.normalize("NFKC", document["planner_id"].text())
    planner = "".join(filter(str.isalnum, written)).upper()
    if planner == "CIRC":
        raise document["planner_id"].error("is CIRC, and circles are not supported")
    return planner == "LIN"


def _waypoints(documents: list[Value], blends_m: list[float], robot: Robot) -> Waypoints:
    """Return the goals of LIN requests, which must all be of the same link and the same kind."""
    goals = [_first_goal(document, robot) for document in documents]
    link = next(iter(goals[0]))
    shape = np.shape(goals[0][link])
    speeds_m_s = []
    for document, goal in zip(documents, goals, strict=True):
        if list(goal) != [link] or not shape or np.shape(goal[link]) != shape:
            cause = "of straight lines should all be poses, or all positions, of one link"
            raise document["goal_constraints"].error(cause)
        limits = _speed_limit(document, goal, robot)
        if limits and limits[0].link != link:
            raise document["max_cartesian_speed"].error(f"of a line should be that of '{link}'")
        speeds_m_s.append(limits[0].speed_m_s if limits else np.inf)
    poses = np.array([goal[link] for goal in goals])
    return Waypoints(link, poses, np.array(speeds_m_s), np.array(blends_m))


def _first_goal(document: Value, robot: Robot) -> dict[str, float | Array]:
    goals = document.required("goal_constraints").items()
    if not goals:
        raise document["goal_constraints"].error("is empty")
    return _goal(goals[0].check_keys(_CONSTRAINT_KEYS), robot)


def _speed_limit(document: Value, goal: dict[str, float | Array], robot: Robot) -> list[SpeedLimit]:
    """Return the limit on a link's speed, if there is one. By default the link is the goal's."""
    speed = document["max_cartesian_speed"]
    if speed.number(0.0) <= 0:
        return []
    named = (
        document["cartesian_speed_limited_link"] or document["cartesian_speed_end_effector_link"]
    )
    links = [named.text()] if named else [name for name in goal if np.ndim(goal[name])]
    if not links:
        raise speed.error("needs 'cartesian_speed_limited_link'")
    known = [link.name for link in robot.links]
    if links[0] not in known:
        raise named.error(
            f"is '{links[0]:.60}', which is not a link; {suggestion(links[0], known)}"
        )
    return [SpeedLimit(link, speed.number()) for link in links]


def _path_constraints(document: Value, robot: Robot) -> list[Constraint]:
    trajectory_constraints = document["trajectory_constraints"].check_keys(("constraints",))
    if trajectory_constraints["constraints"]:
        raise trajectory_constraints.error(_UNSUPPORTED)
    path = document["path_constraints"].check_keys(_CONSTRAINT_KEYS)
    if path["visibility_constraints"]:
        raise path["visibility_constraints"].error(_UNSUPPORTED)
    return [
        *(_joint_range(entry, robot) for entry in path["joint_constraints"].items()),
        *(_region(entry, robot) for entry in path["position_constraints"].items()),
        *(_held_orientation(entry, robot) for entry in path["orientation_constraints"].items()),
    ]


def _tolerance(value: Value) -> float:
    tolerance = value.number(0.0)
    if tolerance < 0:
        raise value.error("should not be negative")
    return tolerance


def _joint_range(entry: Value, robot: Robot) -> JointRange:
    name = _joint_name(entry.check_keys(_JOINT_KEYS), robot)
    position = entry.required("position").number()
    lower = position - min(_tolerance(entry["tolerance_below"]), _UNBOUNDED)
    return JointRange(name, lower, position + min(_tolerance(entry["tolerance_above"]), _UNBOUNDED))


def _region(entry: Value, robot: Robot) -> Region:
    region = entry.check_keys(_POSITION_KEYS).required("constraint_region").check_keys(_REGION_KEYS)
    primitives = region["primitives"].items()
    poses = region["primitive_poses"].items()
    is_cone = any(primitive["type"].text().lower() in ("4", "cone") for primitive in primitives)
    if len(primitives) != 1 or len(poses) != 1 or region["meshes"] or is_cone:
        raise region.error("of a path should be one box, cylinder or sphere, with its pose")
    pose = header_frame(entry["header"], robot) @ read_pose(poses[0])
    return Region(
        link_name(entry, robot), read_primitive(primitives[0]).moved(pose), _offset(entry)
    )


def _held_orientation(entry: Value, robot: Robot) -> HeldOrientation:
    frame = header_frame(entry.check_keys(_ORIENTATION_KEYS)["header"], robot)
    rotation = frame @ read_transform(np.zeros(3), entry.required("orientation"))
    tolerance_rad = [_tolerance(entry[f"absolute_{axis}_axis_tolerance"]) for axis in "xyz"]
    parameterization = entry["parameterization"].number(0.0)
    if parameterization not in (0, 1):
        raise entry["parameterization"].error("should be 0 for Euler angles, or 1 for a vector")
    vector_axes = frame[:3, :3] if parameterization == 1 else None
    return HeldOrientation(link_name(entry, robot), rotation[:3, :3], tolerance_rad, vector_axes)


def _joint_name(entry: Value, robot: Robot) -> str:
    name = entry.required("joint_name").text()
    if name not in robot.joints:
        hint = suggestion(name, robot.joints)
        raise entry["joint_name"].error(f"is '{name:.60}', which is not controlled; {hint}")
    return name


def _offset(position_constraint: Value) -> Array:
    offset = position_constraint["target_point_offset"]
    return offset.numbers("xyz") if offset else np.zeros(3)


def _scaling_factor(value: Value) -> float:
    factor = value.number(0.0)
    if factor == 0:
        return 1.0
    if not 0.001 <= factor <= 1:
        raise value.error("should be from 0.001 to 1, or 0 for no scaling")
    return factor


def _start_state(state: Value, robot: Robot) -> tuple[Robot, Array, Array]:
    """Return the robot with its other joints locked in this state, its position and velocity."""
    state.check_keys(_JOINT_STATE_KEYS)
    names = [name.text() for name in state.required("name").items()]
    for joint in robot.joints:
        if joint not in names:
            others = [name for name in names if name not in robot.joints]
            hint = f"; the robot has no controlled {', '.join(others)}" if others else ""
            raise state["name"].error(f"lacks '{joint}'{hint:.300}")
        if names.count(joint) > 1:
            raise state["name"].error(f"has '{joint}' twice")
    controlled = [names.index(joint) for joint in robot.joints]
    position = _one_for_each_name(state.required("position"), len(names))
    locked_robot = with_locked(robot, dict(zip(names, position.tolist(), strict=True)))
    velocity: Array = np.zeros(len(names))
    if state["velocity"]:
        velocity = _one_for_each_name(state["velocity"], len(names))
    return locked_robot, position[controlled], velocity[controlled]


def _one_for_each_name(field: Value, count: int) -> Array:
    values = field.numbers()
    if len(values) != count:
        raise field.error(f"has {len(values)} values for {count} names")
    return values


def _goal(constraints: Value, robot: Robot) -> dict[str, float | Array]:
    """Return a Constraints message as positions by joint name, or as targets by link name."""
    joint_constraints = constraints["joint_constraints"].items()
    position_constraints = constraints["position_constraints"].items()
    orientation_constraints = constraints["orientation_constraints"].items()
    if constraints["visibility_constraints"]:
        raise constraints["visibility_constraints"].error(_UNSUPPORTED)
    if bool(joint_constraints) == bool(position_constraints):
        raise constraints.error("should hold either joint_constraints or position_constraints")

    goal: dict[str, float | Array] = {}
    for entry in joint_constraints:
        name = _joint_name(entry, robot)
        if name in goal:
            raise entry["joint_name"].error(f"is '{name}' a second time")
        goal[name] = entry.required("position").number()

    orientations = {link_name(entry, robot): entry for entry in orientation_constraints}
    if len(orientations) < len(orientation_constraints):
        raise constraints["orientation_constraints"].error("names a link twice")
    for entry in position_constraints:
        link = link_name(entry, robot)
        if link in goal:
            raise entry["link_name"].error(f"is '{link}' a second time")
        goal[link] = _link_target(entry, orientations.pop(link, None), robot)
    if orientations:
        link = next(iter(orientations))
        raise orientations[link].error(f"orients '{link}', which has no position constraint")
    return goal


def _link_target(position: Value, orientation: Value | None, robot: Robot) -> Array:
    """Return the centre of the first region: a position, or with `orientation` a pose."""
    position.check_keys(_POSITION_KEYS)
    region = position.required("constraint_region").check_keys(_REGION_KEYS)
    region_poses = region["primitive_poses"].items()
    if not region_poses:
        raise region.error("has no primitive_poses")
    pose = header_frame(position["header"], robot) @ read_pose(region_poses[0])
    offset = _offset(position)
    if orientation is None:
        if offset.any():
            raise position["target_point_offset"].error(
                "needs an orientation constraint on the same link"
            )
        return pose[:3, 3]
    orientation.check_keys(_ORIENTATION_KEYS)
    frame = header_frame(orientation["header"], robot)
    rotation = frame @ read_transform(np.zeros(3), orientation.required("orientation"))
    pose[:3, :3] = rotation[:3, :3]
    pose[:3, 3] -= pose[:3, :3] @ offset
    return pose
