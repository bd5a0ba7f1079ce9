"""Keeps the obstacles that arrive as MoveIt's messages, and applies them as MoveIt does."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.robot.robot import Robot
from armtrim_motion.geometry.meshes import MAX_TRIANGLES
from armtrim_motion.geometry.shapes import Shape, link_poses
from armtrim_motion.planning.moveit import allowed_contacts, largest_padding, require_supported
from armtrim_motion.planning.moveit_parts import (
    ADD,
    APPEND,
    MOVE,
    OBJECT_KEYS,
    POSE_KEYS,
    REMOVE,
    fixed_frames,
    held_object,
    link_name,
    read_operation,
    read_pose,
    read_shapes,
)
from armtrim_motion.planning.scene import MAX_HELD, MAX_SHAPES, AttachedObject, Scene, require_scene
from armtrim_motion.planning.yaml_value import Value

_WHOLE_SCENE = None  # stands for an object's name, in a fault that belongs to no one object


class _WorldObject(NamedTuple):
    """An obstacle's own frame, (4, 4), and its shapes, all in the root link's frame."""

    pose: Array
    shapes: tuple[Shape, ...]


class LiveScene:
    """The objects that CollisionObject, AttachedCollisionObject and PlanningScene messages give.

    Each `apply_` method takes a message and the arm's joint positions, or None if they are not yet
    known. None of them raises. An object that cannot be read would be an obstacle that the planner
    does not know, so it stays a `fault` until it is sent again or removed.

    Attributes:
        revision: It counts the messages that may have changed the scene.
    """

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._objects: dict[str, _WorldObject] = {}
        self._held: dict[str, AttachedObject] = {}
        self._matrix: Value | None = None
        self._padding_m = 0.0
        self._faults: dict[str | None, str] = {}
        # These are apart, since an object is removed from the world as it is picked up.
        self._held_faults: dict[str | None, str] = {}
        self.revision = 0

    @property
    def fault(self) -> str | None:
        """Why some obstacle is unknown, or None if every message was understood."""
        faults = [*self._faults.values(), *self._held_faults.values()]
        return f"an obstacle is unknown: {faults[0]}" if faults else None

    def added_to(self, scene: Scene) -> Scene:
        """Return a scene with these objects as well. No message can take its own objects away."""
        objects = dict(scene.objects)
        for name, live in self._objects.items():
            objects[name] = (*objects.get(name, ()), *live.shapes)
        allowed = scene.allowed_contacts
        if self._matrix is not None:
            allowed |= allowed_contacts(self._matrix, self._objects.keys() - scene.objects.keys())
        return replace(
            scene,
            objects=objects,
            held=(*scene.held, *self._held.values()),
            allowed_contacts=allowed,
            padding_m=max(scene.padding_m, self._padding_m),
        )

    def apply_object(self, message: Value, position: Array | None) -> None:
        """Add, extend, move or remove the obstacle in a CollisionObject message."""
        self._apply(message, partial(self._change_object, message, position), self._faults)

    def apply_attached(self, message: Value, position: Array | None) -> None:
        """Pick up or put down the object in an AttachedCollisionObject message."""
        change = partial(self._change_held, message, position)
        self._apply(message["object"], change, self._held_faults)

    def apply_scene(self, message: Value, position: Array | None) -> None:
        """Apply a PlanningScene message, which replaces all others unless it is a difference."""
        state = message["robot_state"]
        is_diff = message["is_diff"].flag(default=False)
        if not is_diff:
            self._objects = {}
            self._faults = {}
            self._matrix = None
            self._padding_m = 0.0
            self.revision += 1
        # A whole robot state lists everything that the arm holds.
        has_state = bool(state["joint_state"]["name"] or state["attached_collision_objects"])
        lists_all = not is_diff or (has_state and not state["is_diff"].flag(default=False))
        if lists_all and (self._held or self._held_faults):
            self._held = {}
            self._held_faults = {}
            self.revision += 1
        try:
            self._change_settings(message)
        except InputError as error:
            self._faults[_WHOLE_SCENE] = str(error)
            self.revision += 1
        for attached in state["attached_collision_objects"].items():
            self.apply_attached(attached, position)
        for collision_object in message["world"]["collision_objects"].items():
            self.apply_object(collision_object, position)

    def _change_settings(self, scene: Value) -> None:
        require_supported(scene)
        padding_m = largest_padding(scene["link_padding"]) if scene["link_padding"] else None
        if padding_m is not None and padding_m != self._padding_m:
            self._padding_m = padding_m
            self.revision += 1
        if scene["allowed_collision_matrix"]["entry_names"]:
            self._matrix = scene["allowed_collision_matrix"]
            self.revision += 1

    def _apply(
        self,
        collision_object: Value,
        change: Callable[[str, int], None],
        faults: dict[str | None, str],
    ) -> None:
        """Make one object's change, or else leave everything as it was and note the fault."""
        name = collision_object["id"].text()
        objects = dict(self._objects)
        held = dict(self._held)
        self.revision += 1
        try:
            operation = read_operation(collision_object.check_keys(OBJECT_KEYS))
            change(name, operation)
            self._require_plausible()
        except InputError as error:
            self._objects = objects
            self._held = held
            faults[name] = f"'{name:.60}' on {error}"
        else:
            if operation in (ADD, REMOVE):
                faults.pop(name, None)

    def _require_plausible(self) -> None:
        shapes = [shape for live in self._objects.values() for shape in live.shapes]
        triangles = sum(len(shape.size) for shape in shapes if shape.kind == "mesh")
        if len(shapes) > MAX_SHAPES or triangles > MAX_TRIANGLES or len(self._held) > MAX_HELD:
            limits = f"{MAX_SHAPES} shapes, {MAX_TRIANGLES} triangles or {MAX_HELD} held objects"
            raise InputError(f"arrival takes the scene past {limits}")
        require_scene(Scene(objects={name: live.shapes for name, live in self._objects.items()}))

    def _change_object(
        self, message: Value, position: Array | None, name: str, operation: int
    ) -> None:
        if operation == REMOVE and not name:
            self._objects = {}
            self._faults = {key: self._faults[key] for key in self._faults.keys() & {_WHOLE_SCENE}}
        elif operation == REMOVE:
            self._objects.pop(name, None)
        elif operation == MOVE:
            self._objects[name] = self._moved(message, name, self._frame(message, position))
        else:
            new = self._read_object(message, position)
            if operation == APPEND and name in self._objects:
                old = self._objects[name]
                new = _WorldObject(old.pose, old.shapes + new.shapes)
            self._objects[name] = new

    def _moved(self, message: Value, name: str, frame: Array) -> _WorldObject:
        if name not in self._objects:
            raise message["operation"].error("is move, but no such object has come: add it")
        old = self._objects[name]
        pose = frame @ read_pose(message["pose"])
        own_poses = [read_pose(it) for key in POSE_KEYS.values() for it in message[key].items()]
        if not own_poses:
            own_poses = [np.linalg.inv(old.pose) @ shape.pose for shape in old.shapes]
        elif len(own_poses) != len(old.shapes) or message["plane_poses"]:
            raise message["operation"].error("is move, with poses that do not fit its shapes")
        shapes = zip(old.shapes, own_poses, strict=True)
        return _WorldObject(pose, tuple(replace(shape, pose=pose @ own) for shape, own in shapes))

    def _change_held(
        self, message: Value, position: Array | None, name: str, operation: int
    ) -> None:
        if operation == MOVE:
            raise message["object"]["operation"].error("of an attached object cannot be move")
        if operation == REMOVE:
            for held in list(self._held.values()):
                on_link = message["link_name"].text() in ("", held.link)
                if on_link and name in ("", held.name):
                    self._put_down(held, self._link_pose(message, held.link, position))
            # An object that could not be read is left in the world, where it is just as unknown.
            for unknown in [key for key in self._held_faults if name in ("", key)]:
                self._faults[unknown] = self._held_faults.pop(unknown)
            return
        link = link_name(message, self._robot)
        collision_object = message["object"]
        has_shapes = any(collision_object[key] for key in POSE_KEYS)
        if has_shapes and collision_object["header"]["frame_id"].text().lstrip("/") == link:
            shapes = list(read_shapes(collision_object, np.eye(4)))
        else:
            if has_shapes or name not in self._objects:
                self._objects[name] = self._read_object(collision_object, position)
            to_link = np.linalg.inv(self._link_pose(message, link, position))
            shapes = [shape.moved(to_link) for shape in self._objects[name].shapes]
        self._objects.pop(name, None)
        if operation == APPEND and name in self._held:
            old = self._held[name]
            new = held_object(message, name, link, [*old.shapes, *shapes])
            mass_kg = max(new.mass_kg, old.mass_kg)
            self._held[name] = replace(
                new, may_touch=new.may_touch | old.may_touch, mass_kg=mass_kg
            )
        else:
            self._held[name] = held_object(message, name, link, shapes)

    def _put_down(self, held: AttachedObject, link_pose: Array) -> None:
        """Leave a held object where it is, as an obstacle."""
        shapes = tuple(shape.moved(link_pose) for shape in held.shapes)
        self._objects.setdefault(held.name, _WorldObject(shapes[0].pose, shapes))
        del self._held[held.name]

    def _read_object(self, message: Value, position: Array | None) -> _WorldObject:
        frame = self._frame(message, position)
        shapes = tuple(read_shapes(message, frame))
        pose = read_pose(message["pose"])
        # As in MoveIt, a lone shape's pose is the object's, if that has none of its own.
        if len(shapes) == 1 and np.array_equal(pose, np.eye(4)):
            poses = [it for key in POSE_KEYS.values() for it in message[key].items()]
            pose = read_pose(poses[0]) if poses else pose
        return _WorldObject(frame @ pose, shapes)

    def _frame(self, message: Value, position: Array | None) -> Array:
        """Return the present pose of the link or the object that a message's header names."""
        frame_id = message["header"]["frame_id"]
        name = frame_id.text().lstrip("/")
        frames = {name: live.pose for name, live in self._objects.items()}
        frames.update(fixed_frames(self._robot))
        if name in frames:
            return frames[name]
        links = [link.name for link in self._robot.links]
        if name not in links:
            raise frame_id.error(f"is '{name:.60}', which is not a link; {suggestion(name, links)}")
        return self._link_pose(frame_id, name, position)

    def _link_pose(self, source: Value, link: str, position: Array | None) -> Array:
        if position is None:
            raise source.error(f"needs the pose of '{link}', and the controller is silent")
        return link_poses(self._robot, position)[link]
