"""Reads MoveIt's PlanningScene and MotionPlanRequest messages from YAML.

The files may be as Robowflex writes them, or as `ros2 topic echo` does.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.files import expand_home
from armtrim.robot.load import with_locked
from armtrim.robot.robot import Robot, require_robot
from armtrim.robot.tree import WORLD
from armtrim_motion.arguments import MAX_SIZE_M
from armtrim_motion.geometry.meshes import MAX_TRIANGLES, read_mesh
from armtrim_motion.geometry.shapes import Shape, pose_from
from armtrim_motion.geometry.spheres import spheres_around
from armtrim_motion.planning.scene import AttachedObject, Scene
from armtrim_motion.planning.yaml_value import Value, read_yaml

MAX_SHAPES = 10_000
MAX_HELD = 16  # the limit on attached objects, and on the shapes in each

# The fields of each message.
_SCENE_KEYS = (
    "name",
    "robot_state",
    "robot_model_name",
    "fixed_frame_transforms",
    "world",
    "is_diff",
    "allowed_collision_matrix",
    "link_padding",
    "link_scale",
    "object_colors",
)
_OBJECT_KEYS = (
    "header",
    "pose",
    "id",
    "type",
    "operation",
    "subframe_names",
    "subframe_poses",
    "primitives",
    "meshes",
    "planes",
    "primitive_poses",
    "mesh_poses",
    "plane_poses",
)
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
_HEADER_KEYS = ("seq", "stamp", "frame_id")
_STATE_KEYS = ("joint_state", "multi_dof_joint_state", "attached_collision_objects", "is_diff")
_JOINT_STATE_KEYS = ("header", "name", "position", "velocity", "effort")
_MULTI_DOF_KEYS = ("header", "joint_names", "transforms", "twist", "wrench")
_ATTACHED_KEYS = ("link_name", "touch_links", "detach_posture", "weight")
_CONSTRAINT_KINDS = (
    "joint_constraints",
    "position_constraints",
    "orientation_constraints",
    "visibility_constraints",
)
_CONSTRAINT_KEYS = ("name", *_CONSTRAINT_KINDS)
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

_POSE_KEYS = {"primitives": "primitive_poses", "meshes": "mesh_poses", "planes": "plane_poses"}

# An object's operation is a byte, which is written as a number, a name or a character.
_ADD_OR_APPEND = ("", "0", "add", "\0", "2", "append", "\2")
_REMOVE = ("1", "remove", "\1")

# SolidPrimitive's types by their numbers, and the shape that stands for each.
_PRIMITIVE_NAMES = {"1": "box", "2": "sphere", "3": "cylinder", "4": "cone"}
_PRIMITIVE_SHAPES: dict[str, Literal["box", "sphere", "cylinder"]] = {
    "box": "box",
    "sphere": "sphere",
    "cylinder": "cylinder",
    "cone": "cylinder",
}
_DIMENSION_COUNTS = {"box": 3, "sphere": 1, "cylinder": 2}

_UNSUPPORTED = "is not supported, and planning without it could break it"


@dataclass(frozen=True, eq=False)
class Request:
    """A motion plan request.

    Attributes:
        robot: The robot, with its uncontrolled joints locked where the request has them.
        position, velocity: The state at the start, (n,) each.
        goal: The goal, as `Planner.plan` takes it.
        held: The objects that are attached at the start.
        velocity_share, acceleration_share: The request's scaling factors.
        time_limit_s: The allowed planning time, or 0 if none is stated.
    """

    robot: Robot
    position: Array
    velocity: Array
    goal: dict[str, float | Array]
    held: tuple[AttachedObject, ...]
    velocity_share: float
    acceleration_share: float
    time_limit_s: float


def read_scene(path: str | os.PathLike[str], robot: Robot) -> Scene:
    """Read a planning scene's obstacles, and the objects that it attaches to `robot`.

    Raises:
        InputError: With the file, the line and the cause.
    """
    require_robot(robot)
    document = read_yaml(expand_home(path)).check_keys(_SCENE_KEYS)
    world = document.required("world").check_keys(("collision_objects", "octomap"))
    octomap = world["octomap"].check_keys(("header", "origin", "octomap"))
    if octomap["octomap"]["data"]:
        raise octomap.error("is not supported: give its obstacles as shapes")
    for entry in document["link_scale"].items():
        if entry.required("scale").number() != 1:
            raise entry.error("other than 1 is not supported: use link_padding")
    padding_m = _largest_padding(document["link_padding"])
    _require_base_at_origin(document["robot_state"])
    objects = _collision_objects(world["collision_objects"], robot)
    return Scene(
        objects=objects,
        held=_attached_objects(document["robot_state"], robot),
        allowed_contacts=_allowed_contacts(document["allowed_collision_matrix"], set(objects)),
        padding_m=padding_m,
    )


def read_request(path: Path, robot: Robot) -> Request:
    """Read a motion plan request. Only the first of its goals counts.

    Raises:
        InputError: With the file, the line and the cause.
    """
    document = read_yaml(path).check_keys(_REQUEST_KEYS)
    start = document.required("start_state")
    _require_base_at_origin(start)
    _refuse_path_constraints(document)
    goals = document.required("goal_constraints").items()
    if not goals:
        raise document["goal_constraints"].error("is empty")
    robot, position, velocity = _start_state(start.required("joint_state"), robot)
    return Request(
        robot=robot,
        position=position,
        velocity=velocity,
        goal=_goal(goals[0].check_keys(_CONSTRAINT_KEYS), robot),
        held=_attached_objects(start, robot),
        velocity_share=_scaling_factor(document["max_velocity_scaling_factor"]),
        acceleration_share=_scaling_factor(document["max_acceleration_scaling_factor"]),
        time_limit_s=max(document["allowed_planning_time"].number(0.0), 0.0),
    )


def fixed_frames(robot: Robot) -> dict[str, Array]:
    """Return the frames that are fixed to the base, with their poses in the root link's frame."""
    frames: dict[str, Array] = {"": np.eye(4), "world": np.eye(4)}
    for link in robot.links:
        if link.body == WORLD:
            frames[link.name] = link.placement
    return frames


def _header_frame(header: Value, robot: Robot) -> Array:
    """Return the pose of the fixed frame that a header names."""
    frames = fixed_frames(robot)
    frame_id = header.check_keys(_HEADER_KEYS)["frame_id"]
    name = frame_id.text().lstrip("/")
    if name not in frames:
        hint = suggestion(name, [frame for frame in frames if frame])
        raise frame_id.error(f"is '{name:.60}', which is not fixed to the robot's base; {hint}")
    return frames[name]


def _link_name(entry: Value, robot: Robot) -> str:
    """Return an entry's `link_name`, which must be one of the robot's links."""
    value = entry.required("link_name")
    name = value.text()
    links = [link.name for link in robot.links]
    if name not in links:
        raise value.error(f"is '{name:.60}', which is not a link; {suggestion(name, links)}")
    return name


def _pose(value: Value, position_key: str = "position", rotation_key: str = "orientation") -> Array:
    """Return a Pose or Transform message as a transform, (4, 4). An absent one is the identity."""
    value.check_keys((position_key, rotation_key))
    position = value[position_key]
    translation = position.numbers("xyz") if position else np.zeros(3)
    if np.abs(translation).max() > MAX_SIZE_M:
        raise position.error(f"is beyond {MAX_SIZE_M:g} m")
    return _transform(translation, value[rotation_key])


def _transform(translation: Array, orientation: Value) -> Array:
    quaternion = orientation.numbers("xyzw") if orientation else np.zeros(4)
    if not quaternion.any():  # a message's quaternion is zero until it is set
        quaternion = np.array([0.0, 0.0, 0.0, 1.0])
    try:
        return pose_from(translation, quaternion)
    except InputError as error:
        raise orientation.error(f"is not a rotation: {error}") from None


def _require_base_at_origin(state: Value) -> None:
    transforms = state["multi_dof_joint_state"].check_keys(_MULTI_DOF_KEYS)["transforms"]
    for transform in transforms.items():
        if not np.allclose(_pose(transform, "translation", "rotation"), np.eye(4), atol=1e-6):
            raise transform.error("moves the base: give the scene in the root link's frame")


def _largest_padding(link_padding: Value) -> float:
    padding_m = 0.0
    for entry in link_padding.items():
        padding_m = max(padding_m, entry.required("padding").number())
    if padding_m > 1:
        raise link_padding.error("is over 1 m")
    return padding_m


def _collision_objects(entries: Value, robot: Robot) -> dict[str, tuple[Shape, ...]]:
    """Apply a list of CollisionObject messages, and return each object's shapes by its name."""
    objects: dict[str, tuple[Shape, ...]] = {}
    shape_count = 0
    triangle_count = 0
    for number, entry in enumerate(entries.items(), 1):
        name = entry["id"].text() or f"object {number}"
        operation = entry["operation"].text().lower()
        if operation in _REMOVE:
            objects.pop(name, None)
            continue
        if operation not in _ADD_OR_APPEND:
            raise entry["operation"].error("should be add, append or remove")
        frame = _header_frame(entry["header"], robot)
        for shape in _shapes(entry.check_keys(_OBJECT_KEYS), frame):
            objects[name] = (*objects.get(name, ()), shape)
            shape_count += 1
            if shape.kind == "mesh":
                triangle_count += len(shape.size)
            if shape_count > MAX_SHAPES or triangle_count > MAX_TRIANGLES:
                raise entry.error(f"exceeds {MAX_SHAPES} shapes or {MAX_TRIANGLES} triangles")
    return objects


def _attached_objects(state: Value, robot: Robot) -> tuple[AttachedObject, ...]:
    entries = state.check_keys(_STATE_KEYS)["attached_collision_objects"].items()
    if len(entries) > MAX_HELD:
        raise entries[MAX_HELD].error(f"has more than {MAX_HELD} objects")
    return tuple(_attached_object(entry, robot) for entry in entries)


def _attached_object(entry: Value, robot: Robot) -> AttachedObject:
    """Read an AttachedCollisionObject. Its object's fields may be nested, or beside its own."""
    link = _link_name(entry, robot)
    if entry["object"]:
        entry.check_keys((*_ATTACHED_KEYS, "object"))
        collision_object = entry["object"].check_keys(_OBJECT_KEYS)
    else:
        collision_object = entry.check_keys(_OBJECT_KEYS + _ATTACHED_KEYS)
    mass_kg = entry["weight"].number(0.0)
    if not 0 <= mass_kg <= 1e4:
        raise entry["weight"].error("should be from 0 to 10000 kg")
    frame_id = collision_object["header"].check_keys(_HEADER_KEYS)["frame_id"]
    if frame_id.text() not in ("", link):
        raise frame_id.error(f"of an attached object should be its link, '{link}'")
    shapes = list(_shapes(collision_object, np.eye(4)))
    if len(shapes) > MAX_HELD:
        raise entry.error(f"should have at most {MAX_HELD} shapes in each object")
    try:
        spheres = spheres_around(shapes)
    except InputError as error:
        raise entry.error(f"cannot be held: {error}") from None
    may_touch = frozenset(name.text() for name in entry["touch_links"].items())
    name = collision_object["id"].text() or f"the object at {entry.path}:{entry.line}"
    return AttachedObject(name, link, spheres, may_touch, mass_kg)


def _shapes(collision_object: Value, frame: Array) -> Iterator[Shape]:
    """Yield a CollisionObject's shapes, given the pose of its header's frame."""
    origin = frame @ _pose(collision_object["pose"])
    if not any(collision_object[key] for key in _POSE_KEYS):
        raise collision_object.error("has an object with no shape")
    readers = {"primitives": _primitive, "meshes": _mesh, "planes": _plane}
    for key, poses_key in _POSE_KEYS.items():
        values = collision_object[key].items()
        poses = collision_object[poses_key].items()
        uses_object_pose = bool(collision_object["pose"]) and not poses
        if len(values) != len(poses) and not uses_object_pose:
            cause = f"has {len(poses)} poses for {len(values)} {key}"
            raise collision_object[poses_key].error(cause)
        for index, value in enumerate(values):
            shape = readers[key](value)
            yield shape.moved(origin if uses_object_pose else origin @ _pose(poses[index]))


def _primitive(value: Value) -> Shape:
    value.check_keys(("type", "dimensions", "polygon"))
    written = value.required("type").text().lower()
    name = _PRIMITIVE_NAMES.get(written, written)
    if name not in _PRIMITIVE_SHAPES:
        raise value["type"].error(f"is '{name:.60}'; {suggestion(name, _PRIMITIVE_SHAPES)}")
    kind = _PRIMITIVE_SHAPES[name]
    count = _DIMENSION_COUNTS[kind]
    size = value.required("dimensions").numbers()
    if len(size) != count or not ((size >= 0) & (size <= MAX_SIZE_M)).all():
        raise value["dimensions"].error(f"of a {name} should be {count} from 0 to {MAX_SIZE_M:g} m")
    return Shape(kind, size, np.eye(4))


def _mesh(value: Value) -> Shape:
    value.check_keys(("resource", "dimensions", "vertices", "triangles"))
    triangles = _triangles_from_file(value) if value["resource"] else _inline_triangles(value)
    return Shape("mesh", triangles, np.eye(4))


def _triangles_from_file(mesh: Value) -> Array:
    scale = mesh["dimensions"].numbers("xyz") if mesh["dimensions"] else np.ones(3)
    if not scale.all():
        raise mesh["dimensions"].error("scale the mesh, so none should be 0")
    resource = mesh["resource"].text()
    try:
        triangles = read_mesh(resource, scale, mesh.path)
    except InputError as error:
        raise mesh["resource"].error(f"cannot be used: {error}") from None
    if np.sign(scale).prod() < 0:  # mirroring would turn a solid inside out
        return triangles[:, ::-1]
    return triangles


def _inline_triangles(mesh: Value) -> Array:
    vertices = np.array([vertex.numbers("xyz") for vertex in mesh.required("vertices").items()])
    faces = []
    for face in mesh.required("triangles").items():
        indices = face["vertex_indices"] if face.is_mapping else face
        faces.append(indices.numbers("abc"))
    if not (faces and np.isin(faces, np.arange(len(vertices))).all()):
        raise mesh["triangles"].error(f"should index the {len(vertices)} vertices, from 0")
    if np.abs(vertices).max() > MAX_SIZE_M:
        raise mesh["vertices"].error(f"reach beyond {MAX_SIZE_M:g} m")
    return vertices[np.array(faces, int)]


def _plane(value: Value) -> Shape:
    """Return the plane a x + b y + c z + d = 0, as a sheet that is too wide to get around."""
    coefficients = value.required("coef").numbers("abcd")
    normal = coefficients[:3]
    offset = coefficients[3]
    length = np.linalg.norm(normal)
    if not MAX_SIZE_M * length > abs(offset):
        raise value["coef"].error("has no normal")
    _, _, axes = np.linalg.svd([normal])  # the first row lies along the normal
    pose = np.eye(4)
    pose[:3, :3] = axes[::-1].T
    pose[:3, 3] = -offset * normal / length**2
    return Shape("box", np.array([MAX_SIZE_M, MAX_SIZE_M, 0.0]), pose)


def _allowed_contacts(matrix: Value, objects: set[str]) -> frozenset[frozenset[str]]:
    """Return the pairs with an object that the allowed collision matrix enables.

    Its other entries are ignored, since the SRDF says which links may touch each other.
    """
    names = [name.text() for name in matrix["entry_names"].items()]
    pairs = set()
    for name, row in zip(names, matrix["entry_values"].items(), strict=False):
        if name not in objects:
            continue
        entries = row["enabled"] if row.is_mapping else row
        for other, enabled in zip(names, entries.items(), strict=False):
            if enabled.text().lower() == "true":
                pairs.add(frozenset((name, other)))
    return frozenset(pairs)


def _refuse_path_constraints(request: Value) -> None:
    path_constraints = request["path_constraints"].check_keys(_CONSTRAINT_KEYS)
    if any(path_constraints[kind] for kind in _CONSTRAINT_KINDS):
        raise path_constraints.error(_UNSUPPORTED)
    if request["max_cartesian_speed"].number(0.0) > 0:
        raise request["max_cartesian_speed"].error(_UNSUPPORTED)
    trajectory_constraints = request["trajectory_constraints"].check_keys(("constraints",))
    if trajectory_constraints["constraints"]:
        raise trajectory_constraints.error(_UNSUPPORTED)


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
        name = entry.required("joint_name").text()
        if name in goal:
            raise entry["joint_name"].error(f"is '{name}' a second time")
        if name not in robot.joints:
            hint = suggestion(name, robot.joints)
            raise entry["joint_name"].error(f"is '{name:.60}', which is not controlled; {hint}")
        goal[name] = entry.required("position").number()

    orientations = {_link_name(entry, robot): entry for entry in orientation_constraints}
    if len(orientations) < len(orientation_constraints):
        raise constraints["orientation_constraints"].error("names a link twice")
    for entry in position_constraints:
        link = _link_name(entry, robot)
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
    pose = _header_frame(position["header"], robot) @ _pose(region_poses[0])
    offset_value = position["target_point_offset"]
    offset = offset_value.numbers("xyz") if offset_value else np.zeros(3)
    if orientation is None:
        if offset.any():
            raise offset_value.error("needs an orientation constraint on the same link")
        return pose[:3, 3]
    orientation.check_keys(_ORIENTATION_KEYS)
    frame = _header_frame(orientation["header"], robot)
    rotation = frame @ _transform(np.zeros(3), orientation.required("orientation"))
    pose[:3, :3] = rotation[:3, :3]
    pose[:3, 3] -= pose[:3, :3] @ offset
    return pose
