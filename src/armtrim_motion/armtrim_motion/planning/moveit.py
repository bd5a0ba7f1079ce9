"""Reads MoveIt's PlanningScene from YAML, as Robowflex and `ros2 topic echo` write it."""

import math
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from armtrim.arrays import Array
from armtrim.documents import read_nodes
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import MEGABYTE, expand_home
from armtrim.robot.load import with_locked
from armtrim.robot.robot import Robot, require_robot
from armtrim.robot.tree import WORLD
from armtrim_motion.arguments import MAX_SIZE_M
from armtrim_motion.geometry.shapes import MAX_TRIANGLES, Shape, pose_from, read_mesh
from armtrim_motion.geometry.spheres import spheres_around
from armtrim_motion.planning.scene import Held, Scene

# MERGED: A value in a YAML file, which knows its line. MoveIt's files have too many forms for a schema.

MAX_BYTES = 8 * MEGABYTE
MAX_VALUES = 2_000_000  # an alias counts as all that it stands for


@dataclass(frozen=True)
class Value:
    """A key that is absent or null reads as an empty list or mapping, and is false."""

    path: Path
    name: str
    line: int | None
    node: yaml.Node | None

    def __bool__(self) -> bool:
        return self.node is not None and bool(self.node.value)

    def error(self, cause: str) -> InputError:
        return error_at(self.path, self.line, f"'{self.name}' {cause}" if self.name else cause)

    def __getitem__(self, key: str) -> "Value":
        found = [(name, node) for name, node in self._entries() if name.value == key]
        if len(found) > 1:
            raise self._child(key, found[1][0], None).error("appears twice")
        return self._child(key, *found[0]) if found else Value(self.path, key, self.line, None)

    def needs(self, key: str) -> "Value":
        if (value := self[key]).node is None:
            others = [str(name.value) for name, _ in self._entries()]
            raise self.error(f"has no '{key}'; {suggestion(key, others).replace('valid', 'found')}")
        return value

    def only(self, keys: Collection[str]) -> "Value":
        """Refuses other keys: a misspelt one could hide an obstacle."""
        for name, _ in self._entries():
            if not (isinstance(name.value, str) and name.value in keys):
                key = f"{name.value!s:.60}"
                raise self._child(key, name, None).error(f"is unknown; {suggestion(key, keys)}")
        return self

    def items(self) -> list["Value"]:
        if self.node is None:
            return []
        if not isinstance(self.node, yaml.SequenceNode):
            raise self.error("should be a list")
        return [self._child(self.name, node, node) for node in self.node.value]

    @property
    def has_keys(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def text(self) -> str:
        if self.node is not None and not isinstance(self.node, yaml.ScalarNode):
            raise self.error("should be a single value")
        return self.node.value if self.node else ""

    def number(self, default: float | None = None) -> float:
        if self.node is None and default is not None:
            return default
        try:
            if math.isfinite(number := float(self.text())):
                return number
        except ValueError:
            pass
        raise self.error(f"should be a number (found '{self.text():.60}')")

    def numbers(self, names: str | None = None) -> Array:
        """A list. With `names`, such as "xyz": a list of that length, or those keys."""
        values = [self.needs(key) for key in names] if names and self.has_keys else self.items()
        if names and len(values) != len(names):
            raise self.error(f"has {len(values)} values; expected {', '.join(names)}")
        return np.array([value.number() for value in values])

    def _entries(self) -> list[tuple[yaml.Node, yaml.Node]]:
        if self.node is not None and not self.has_keys:
            raise self.error("should hold keys and values")
        return self.node.value if self.node else []

    def _child(self, name: str, at: yaml.Node, node: yaml.Node | None) -> "Value":
        null = node is not None and node.tag.endswith(":null")
        return Value(self.path, name, at.start_mark.line + 1, None if null else node)


def read_yaml(path: Path) -> Value:
    document = read_nodes(path, MAX_BYTES, MAX_VALUES)
    if document is None or not document.value:
        raise error_at(path, None, "should hold one YAML document; it has 0")
    return Value(path, "", None, document)


MAX_SHAPES, MAX_HELD = 10_000, 16
_PRIMITIVES = {"box": 3, "sphere": 1, "cylinder": 2, "cone": 2}  # in the order of their numbers
_POSES = {"primitives": "primitive_poses", "meshes": "mesh_poses", "planes": "plane_poses"}
_OBJECT_KEYS = (
    *("header", "pose", "id", "type", "operation", "subframe_names", "subframe_poses"),
    *_POSES,
    *_POSES.values(),
)
_SCENE_KEYS = (
    *("name", "robot_state", "robot_model_name", "fixed_frame_transforms", "world", "is_diff"),
    *("allowed_collision_matrix", "link_padding", "link_scale", "object_colors"),
)
_STATE_KEYS = ("joint_state", "multi_dof_joint_state", "attached_collision_objects", "is_diff")
_ATTACHED_KEYS = ("link_name", "touch_links", "detach_posture", "weight")
_HEADER_KEYS = ("seq", "stamp", "frame_id")
_ADD, _REMOVE = ("", "0", "add", "\0", "2", "append", "\2"), ("1", "remove", "\1")


def read_scene(path: str | os.PathLike[str], robot: Robot) -> Scene:
    """A planning scene's obstacles, and the objects that it attaches to `robot`.

    Raises:
        InputError: With the file, the line and the cause.
    """
    require_robot(robot)
    document = read_yaml(expand_home(path)).only(_SCENE_KEYS)
    world = document.needs("world").only(("collision_objects", "octomap"))
    if world["octomap"].only(("header", "origin", "octomap"))["octomap"]["data"]:
        raise world["octomap"].error("is not supported: give its obstacles as shapes")
    for entry in document["link_scale"].items():
        if entry.needs("scale").number() != 1:
            raise entry.error("other than 1 is not supported: use link_padding")
    paddings = [entry.needs("padding").number() for entry in document["link_padding"].items()]
    if (padding_m := max([0.0, *paddings])) > 1:
        raise document["link_padding"].error("is over 1 m")
    require_base_at_origin(document["robot_state"])
    objects: dict[str, tuple[Shape, ...]] = {}
    shapes = triangles = 0
    for number, entry in enumerate(world["collision_objects"].items()):
        name, operation = entry["id"].text() or f"object {number + 1}", entry["operation"]
        if operation.text().lower() in _REMOVE:
            objects.pop(name, None)
            continue
        if operation.text().lower() not in _ADD:
            raise operation.error("should be add, append or remove")
        for shape in _shapes(entry, fixed_frame(entry["header"], robot)):
            objects[name] = (*objects.get(name, ()), shape)
            shapes, triangles = shapes + 1, triangles + len(shape.size) * (shape.kind == "mesh")
            if shapes > MAX_SHAPES or triangles > MAX_TRIANGLES:
                raise entry.error(f"passes {MAX_SHAPES} shapes or {MAX_TRIANGLES} triangles")
    held = held_objects(document["robot_state"], robot)
    allowed = _allowed(document["allowed_collision_matrix"], set(objects))
    return Scene(objects=objects, held=held, _allowed=allowed, _padding_m=padding_m)


def held_objects(state: Value, robot: Robot) -> tuple[Held, ...]:
    entries, held = state.only(_STATE_KEYS)["attached_collision_objects"].items(), list[Held]()
    if len(entries) > MAX_HELD:
        raise entries[MAX_HELD].error(f"has more than {MAX_HELD} objects")
    for entry in entries:
        link = link_name(entry.needs("link_name"), robot)
        body = entry.only((*_ATTACHED_KEYS, "object"))["object"] if entry["object"] else entry
        if not 0 <= (mass_kg := entry["weight"].number(0.0)) <= 1e4:
            raise entry["weight"].error("should be from 0 to 10000 kg")
        if (frame := body["header"].only(_HEADER_KEYS)["frame_id"]).text() not in ("", link):
            raise frame.error(f"of an attached object should be its link, '{link}'")
        shapes = list(_shapes(body, np.eye(4), _ATTACHED_KEYS if body is entry else ()))
        if len(shapes) > MAX_HELD:
            raise entry.error(f"should have at most {MAX_HELD} shapes in each object")
        try:
            spheres = spheres_around(shapes)
        except InputError as error:
            raise entry.error(f"cannot be held: {error}") from None
        touching = frozenset(name.text() for name in entry["touch_links"].items())
        name = body["id"].text() or f"the object at {entry.path}:{entry.line}"
        held.append(Held(name, link, spheres, touching, mass_kg))
    return tuple(held)


def link_name(value: Value, robot: Robot) -> str:
    names = [link.name for link in robot.links]
    if (name := value.text()) not in names:
        raise value.error(f"is '{name:.60}', which is not a link; {suggestion(name, names)}")
    return name


def base_frames(robot: Robot) -> dict[str, Array]:
    """The frames that stand still, and their poses in the root link's."""
    fixed = {link.name: link.placement for link in robot.links if link.body == WORLD}
    return {"": np.eye(4), "world": np.eye(4), **fixed}


def fixed_frame(header: Value, robot: Robot) -> Array:
    frames, frame = base_frames(robot), header.only(_HEADER_KEYS)["frame_id"]
    if (name := frame.text().lstrip("/")) not in frames:
        hint = suggestion(name, filter(None, frames))
        raise frame.error(f"is '{name:.60}', which is not fixed to the robot's base; {hint}")
    return frames[name]


def read_pose(value: Value, keys: tuple[str, str] = ("position", "orientation")) -> Array:
    return placement(*(value.only(keys)[key] for key in keys))


def placement(position: Value | None, orientation: Value) -> Array:
    place = position.numbers("xyz") if position else np.zeros(3)
    quaternion = orientation.numbers("xyzw") if orientation else np.zeros(4)
    if position and np.abs(place).max() > MAX_SIZE_M:
        raise position.error(f"is beyond {MAX_SIZE_M:g} m")
    try:  # a message's quaternion is zero until it is set
        return pose_from(place, quaternion if quaternion.any() else np.eye(4)[3])
    except InputError as error:
        raise orientation.error(f"is no rotation: {error}") from None


def require_base_at_origin(state: Value) -> None:
    keys = ("header", "joint_names", "transforms", "twist", "wrench")
    for transform in state["multi_dof_joint_state"].only(keys)["transforms"].items():
        if not np.allclose(read_pose(transform, ("translation", "rotation")), np.eye(4), atol=1e-6):
            raise transform.error("moves the base: give the scene in the root link's frame")


def _shapes(entry: Value, frame: Array, more_keys: tuple[str, ...] = ()) -> Iterator[Shape]:
    origin = frame @ read_pose(entry.only(_OBJECT_KEYS + more_keys)["pose"])
    if not any(entry[key] for key in _POSES):
        raise entry.error("has an object with no shape")
    for (key, poses_key), read in zip(_POSES.items(), (_primitive, _mesh, _plane), strict=True):
        parts, poses = entry[key].items(), entry[poses_key].items()
        if len(parts) != len(poses) and (poses or not entry["pose"]):
            raise entry[poses_key].error(f"has {len(poses)} poses for {len(parts)} {key}")
        for index, part in enumerate(parts):
            yield read(part).moved(origin @ read_pose(poses[index]) if poses else origin)


def _primitive(value: Value) -> Shape:
    numbered = {str(number): name for number, name in enumerate(_PRIMITIVES, 1)}
    kind = value.only(("type", "dimensions", "polygon")).needs("type").text().lower()
    if (kind := numbered.get(kind, kind)) not in _PRIMITIVES:
        raise value["type"].error(f"is '{kind:.60}'; {suggestion(kind, _PRIMITIVES)}")
    size, count = value.needs("dimensions").numbers(), _PRIMITIVES[kind]
    if len(size) != count or not ((size >= 0) & (size <= MAX_SIZE_M)).all():
        raise value["dimensions"].error(f"of a {kind} should be {count} from 0 to {MAX_SIZE_M:g} m")
    return Shape("box" if count == 3 else "cylinder" if count == 2 else "sphere", size, np.eye(4))


def _mesh(value: Value) -> Shape:
    if resource := value.only(("resource", "dimensions", "vertices", "triangles"))["resource"]:
        scale = value["dimensions"].numbers("xyz") if value["dimensions"] else np.ones(3)
        if not scale.all():
            raise value["dimensions"].error("scale the mesh, so none should be 0")
        name = resource.text()
        try:
            corners = read_mesh(name, scale, value.path)
        except InputError as error:
            raise resource.error(f"is of no use: {error}") from None
        # A mirror would turn a solid inside out.
        return Shape("mesh", corners[:, :: int(np.sign(scale).prod())], np.eye(4))
    vertices = np.array([vertex.numbers("xyz") for vertex in value.needs("vertices").items()])
    faces = value.needs("triangles").items()
    rows = np.array([(f["vertex_indices"] if f.has_keys else f).numbers("abc") for f in faces])
    if not (faces and np.isin(rows, np.arange(len(vertices))).all()):
        raise value["triangles"].error(f"should index the {len(vertices)} vertices, from 0")
    if np.abs(vertices).max() > MAX_SIZE_M:
        raise value["vertices"].error(f"reach beyond {MAX_SIZE_M:g} m")
    return Shape("mesh", vertices[rows.astype(int)], np.eye(4))


def _plane(value: Value) -> Shape:
    """a x + b y + c z + d = 0, as a sheet too wide to get around."""
    *normal, offset = value.needs("coef").numbers("abcd")
    if not MAX_SIZE_M * (length := np.linalg.norm(normal)) > abs(offset):
        raise value["coef"].error("has no normal")
    pose = np.eye(4)
    pose[:3, :3] = np.linalg.svd([normal])[2][::-1].T
    pose[:3, 3] = -offset * np.array(normal) / length**2
    return Shape("box", np.array([MAX_SIZE_M, MAX_SIZE_M, 0.0]), pose)


def _allowed(matrix: Value, objects: set[str]) -> frozenset[frozenset[str]]:
    """Only its entries for objects count. Which links may touch each other is the SRDF's to say."""
    names, pairs = [name.text() for name in matrix["entry_names"].items()], set()
    for name, row in zip(names, matrix["entry_values"].items(), strict=False):
        entries = (row["enabled"] if row.has_keys else row).items() if name in objects else []
        allowed = zip(names, entries, strict=False)
        pairs |= {frozenset((name, other)) for other, on in allowed if on.text().lower() == "true"}
    return frozenset(pairs)


# MERGED: Reads MoveIt's MotionPlanRequest from YAML.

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
