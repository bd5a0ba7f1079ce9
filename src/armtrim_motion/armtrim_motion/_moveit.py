"""Reads MoveIt's PlanningScene from YAML, as Robowflex and `ros2 topic echo` write it."""

import os
from collections.abc import Iterator

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError, suggestion
from armtrim._files import expand_home
from armtrim._robot.robot import Robot, require_robot
from armtrim._robot.tree import WORLD
from armtrim_motion._arguments import MAX_SIZE_M
from armtrim_motion._document import Value, read_yaml
from armtrim_motion._scene import Held, Scene
from armtrim_motion._shapes import MAX_TRIANGLES, Shape, pose_from, read_mesh
from armtrim_motion._sphere_fit import spheres_around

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
    return Scene(_objects=objects, _held=held, _allowed=allowed, _padding_m=padding_m)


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
    names = [link.name for link in robot._links]
    if (name := value.text()) not in names:
        raise value.error(f"is '{name:.60}', which is not a link; {suggestion(name, names)}")
    return name


def base_frames(robot: Robot) -> dict[str, Array]:
    """The frames that stand still, and their poses in the root link's."""
    fixed = {link.name: link.placement for link in robot._links if link.body == WORLD}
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
