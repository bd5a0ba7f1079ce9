"""Reads the parts that MoveIt's messages share: frames, poses, shapes and attached objects."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD
from armtrim_motion.arguments import MAX_SIZE_M
from armtrim_motion.geometry.meshes import read_mesh
from armtrim_motion.geometry.shapes import Shape, plane_shape, pose_from
from armtrim_motion.geometry.spheres import spheres_around
from armtrim_motion.planning.scene import MAX_HELD, AttachedObject
from armtrim_motion.planning.yaml_value import Value

# The fields of each message.
OBJECT_KEYS = (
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
_HEADER_KEYS = ("seq", "stamp", "frame_id")
_STATE_KEYS = ("joint_state", "multi_dof_joint_state", "attached_collision_objects", "is_diff")
_MULTI_DOF_KEYS = ("header", "joint_names", "transforms", "twist", "wrench")
_ATTACHED_KEYS = ("link_name", "touch_links", "detach_posture", "weight")
POSE_KEYS = {"primitives": "primitive_poses", "meshes": "mesh_poses", "planes": "plane_poses"}

# An object's operation is a byte, which is written as a number, a name or a character.
ADD, REMOVE, APPEND, MOVE = range(4)
_OPERATION_NAMES = ("add", "remove", "append", "move")

# SolidPrimitive's types by their numbers, and the shape that stands for each.
_PRIMITIVE_NAMES = {"1": "box", "2": "sphere", "3": "cylinder", "4": "cone"}
_PRIMITIVE_SHAPES: dict[str, Literal["box", "sphere", "cylinder"]] = {
    "box": "box",
    "sphere": "sphere",
    "cylinder": "cylinder",
    "cone": "cylinder",
}
_DIMENSION_COUNTS = {"box": 3, "sphere": 1, "cylinder": 2}


def fixed_frames(robot: Robot) -> dict[str, Array]:
    """Return the frames that are fixed to the base, with their poses in the root link's frame."""
    frames: dict[str, Array] = {"": np.eye(4), "world": np.eye(4)}
    for link in robot.links:
        if link.body == WORLD:
            frames[link.name] = link.placement
    return frames


def read_operation(collision_object: Value) -> int:
    """Return a CollisionObject's operation, which is ADD if none is stated."""
    written = collision_object["operation"].text().lower() or "add"
    for number, name in enumerate(_OPERATION_NAMES):
        if written in (name, str(number), chr(number)):
            return number
    raise collision_object["operation"].error("should be add, append, move or remove")


def header_frame(header: Value, robot: Robot) -> Array:
    """Return the pose of the fixed frame that a header names."""
    frames = fixed_frames(robot)
    frame_id = header.check_keys(_HEADER_KEYS)["frame_id"]
    name = frame_id.text().lstrip("/")
    if name not in frames:
        hint = suggestion(name, [frame for frame in frames if frame])
        raise frame_id.error(f"is '{name:.60}', which is not fixed to the robot's base; {hint}")
    return frames[name]


def link_name(entry: Value, robot: Robot) -> str:
    """Return an entry's `link_name`, which must be one of the robot's links."""
    value = entry.required("link_name")
    name = value.text()
    links = [link.name for link in robot.links]
    if name not in links:
        raise value.error(f"is '{name:.60}', which is not a link; {suggestion(name, links)}")
    return name


def read_pose(
    value: Value, position_key: str = "position", rotation_key: str = "orientation"
) -> Array:
    """Return a Pose or Transform message as a transform, (4, 4). An absent one is the identity."""
    value.check_keys((position_key, rotation_key))
    position = value[position_key]
    translation = position.numbers("xyz") if position else np.zeros(3)
    if np.abs(translation).max() > MAX_SIZE_M:
        raise position.error(f"is beyond {MAX_SIZE_M:g} m")
    return read_transform(translation, value[rotation_key])


def read_transform(translation: Array, orientation: Value) -> Array:
    """Return the transform, (4, 4), of a translation and a Quaternion message."""
    quaternion = orientation.numbers("xyzw") if orientation else np.zeros(4)
    if not quaternion.any():  # a message's quaternion is zero until it is set
        quaternion = np.array([0.0, 0.0, 0.0, 1.0])
    try:
        return pose_from(translation, quaternion)
    except InputError as error:
        raise orientation.error(f"is not a rotation: {error}") from None


def require_base_at_origin(state: Value) -> None:
    """Raise an error if a RobotState puts the base anywhere else."""
    transforms = state["multi_dof_joint_state"].check_keys(_MULTI_DOF_KEYS)["transforms"]
    for transform in transforms.items():
        if not np.allclose(read_pose(transform, "translation", "rotation"), np.eye(4), atol=1e-6):
            raise transform.error("moves the base: give the scene in the root link's frame")


def attached_objects(state: Value, robot: Robot) -> tuple[AttachedObject, ...]:
    """Return the objects that a RobotState attaches to the arm."""
    entries = state.check_keys(_STATE_KEYS)["attached_collision_objects"].items()
    if len(entries) > MAX_HELD:
        raise entries[MAX_HELD].error(f"has more than {MAX_HELD} objects")
    return tuple(_attached_object(entry, robot) for entry in entries)


def _attached_object(entry: Value, robot: Robot) -> AttachedObject:
    """Read an AttachedCollisionObject. Its object's fields may be nested, or beside its own."""
    link = link_name(entry, robot)
    if entry["object"]:
        entry.check_keys((*_ATTACHED_KEYS, "object"))
        collision_object = entry["object"].check_keys(OBJECT_KEYS)
    else:
        collision_object = entry.check_keys(OBJECT_KEYS + _ATTACHED_KEYS)
    frame_id = collision_object["header"].check_keys(_HEADER_KEYS)["frame_id"]
    if frame_id.text() not in ("", link):
        raise frame_id.error(f"of an attached object should be its link, '{link}'")
    name = collision_object["id"].text() or f"the object at {entry.path}:{entry.line}"
    return held_object(entry, name, link, list(read_shapes(collision_object, np.eye(4))))


def held_object(entry: Value, name: str, link: str, shapes: list[Shape]) -> AttachedObject:
    """Return shapes in a link's frame as held, with an AttachedCollisionObject's other fields."""
    mass_kg = entry["weight"].number(0.0)
    if not 0 <= mass_kg <= 1e4:
        raise entry["weight"].error("should be from 0 to 10000 kg")
    if len(shapes) > MAX_HELD:
        raise entry.error(f"should have at most {MAX_HELD} shapes in each object")
    try:
        spheres = spheres_around(shapes)
    except InputError as error:
        raise entry.error(f"cannot be held: {error}") from None
    may_touch = frozenset(name.text() for name in entry["touch_links"].items())
    return AttachedObject(name, link, spheres, may_touch, mass_kg, tuple(shapes))


def read_shapes(collision_object: Value, frame: Array) -> Iterator[Shape]:
    """Yield a CollisionObject's shapes, given the pose of its header's frame."""
    origin = frame @ read_pose(collision_object["pose"])
    if not any(collision_object[key] for key in POSE_KEYS):
        raise collision_object.error("has an object with no shape")
    readers = {"primitives": read_primitive, "meshes": _mesh, "planes": _plane}
    for key, poses_key in POSE_KEYS.items():
        values = collision_object[key].items()
        poses = collision_object[poses_key].items()
        uses_object_pose = bool(collision_object["pose"]) and not poses
        if len(values) != len(poses) and not uses_object_pose:
            cause = f"has {len(poses)} poses for {len(values)} {key}"
            raise collision_object[poses_key].error(cause)
        for index, value in enumerate(values):
            shape = readers[key](value)
            yield shape.moved(origin if uses_object_pose else origin @ read_pose(poses[index]))


def read_primitive(value: Value) -> Shape:
    """Return a SolidPrimitive message as a shape at the origin."""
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
        return read_mesh(resource, scale, mesh.path)
    except InputError as error:
        raise mesh["resource"].error(f"cannot be used: {error}") from None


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
    coefficients = value.required("coef").numbers("abcd")
    try:
        return plane_shape(coefficients)
    except InputError:
        raise value["coef"].error("has no normal") from None
