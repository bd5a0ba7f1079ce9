"""Reads MoveIt's PlanningScene message from YAML.

The files may be as Robowflex writes them, or as `ros2 topic echo` does.
"""

import os

from armtrim.files import expand_home
from armtrim.robot.robot import Robot, require_robot
from armtrim_motion.geometry.meshes import MAX_TRIANGLES
from armtrim_motion.geometry.shapes import Shape
from armtrim_motion.planning.moveit_parts import (
    ADD,
    APPEND,
    OBJECT_KEYS,
    REMOVE,
    attached_objects,
    header_frame,
    read_operation,
    read_shapes,
    require_base_at_origin,
)
from armtrim_motion.planning.scene import MAX_SHAPES, Scene
from armtrim_motion.planning.scene_text import read_scene_text
from armtrim_motion.planning.yaml_value import Value, read_yaml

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


def read_scene(path: str | os.PathLike[str], robot: Robot) -> Scene:
    """Read a planning scene's obstacles, and the objects that it attaches to `robot`.

    The file is a PlanningScene message in YAML, or MoveIt's text format if it ends in `.scene`.

    Raises:
        InputError: With the file, the line and the cause.
    """
    require_robot(robot)
    if expand_home(path).suffix.lower() == ".scene":
        return read_scene_text(expand_home(path))
    document = read_yaml(expand_home(path))
    require_supported(document)
    objects = _collision_objects(document.required("world")["collision_objects"], robot)
    return Scene(
        objects=objects,
        held=attached_objects(document["robot_state"], robot),
        allowed_contacts=allowed_contacts(document["allowed_collision_matrix"], set(objects)),
        padding_m=largest_padding(document["link_padding"]),
    )


def require_supported(scene: Value) -> None:
    """Raise an error if a PlanningScene holds what could hide an obstacle from the planner."""
    world = scene.check_keys(_SCENE_KEYS)["world"].check_keys(("collision_objects", "octomap"))
    octomap = world["octomap"].check_keys(("header", "origin", "octomap"))
    if octomap["octomap"]["data"]:
        raise octomap.error("is not supported: give its obstacles as shapes")
    for entry in scene["link_scale"].items():
        if entry.required("scale").number() != 1:
            raise entry.error("other than 1 is not supported: use link_padding")
    require_base_at_origin(scene["robot_state"])


def largest_padding(link_padding: Value) -> float:
    """Return the largest of a list of LinkPadding messages, which then counts for every link."""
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
        operation = read_operation(entry)
        if operation == REMOVE:
            objects.pop(name, None)
            continue
        if operation not in (ADD, APPEND):
            raise entry["operation"].error("should be add, append or remove")
        frame = header_frame(entry["header"], robot)
        for shape in read_shapes(entry.check_keys(OBJECT_KEYS), frame):
            objects[name] = (*objects.get(name, ()), shape)
            shape_count += 1
            if shape.kind == "mesh":
                triangle_count += len(shape.size)
            if shape_count > MAX_SHAPES or triangle_count > MAX_TRIANGLES:
                raise entry.error(f"exceeds {MAX_SHAPES} shapes or {MAX_TRIANGLES} triangles")
    return objects


def allowed_contacts(matrix: Value, objects: set[str]) -> frozenset[frozenset[str]]:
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
