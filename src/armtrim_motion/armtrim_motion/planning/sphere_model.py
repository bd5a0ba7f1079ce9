"""An arm as spheres and masses, in a scene."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.errors import error_at
from armtrim.limits import JointLimits
from armtrim.model.dynamics import Physics
from armtrim.robot.load import elements_of
from armtrim.robot.robot import UNLIMITED_SPEED, Robot
from armtrim.robot.urdf import Description
from armtrim_motion.arguments import require_number
from armtrim_motion.geometry.field import point_text
from armtrim_motion.geometry.shapes import encloses
from armtrim_motion.geometry.spheres import COARSE
from armtrim_motion.geometry.urdf import (
    Pair,
    limits_with_mimics,
    read_shapes,
    read_spheres,
    read_srdf,
)
from armtrim_motion.kernels.tables import BOUNDS, ITEM, JOINT, OBSTACLE, Table, Tables, new_table
from armtrim_motion.planning.queries import BatchQueries, SceneContact, SelfContact
from armtrim_motion.planning.scene import MAPPED, UNMAPPED, AttachedObject, Scene, require_scene
from armtrim_motion.planning.tables import Part, PointMass, Tree, set_actuators, sphere_tables

_POSES_AT_ONCE = 64


class SphereModel(BatchQueries, ABC):
    """Keeps the kernels' tables up to date with an arm, its payload and its scene.

    A subclass decides which pairs of links go unchecked, and what an overlap of spheres means.

    Args:
        robot: Its collision shapes become spheres.
        srdf: Says which links may touch. Without one, they are found by sampling.
        clearance_m: The least distance to any obstacle. It does not apply between links.
        limits: The limits to plan within, if they are not the robot's own.

    Attributes:
        hard_limits: The robot's limits, narrowed to those of its mimic joints.
        limits: The limits to plan within.
        top_speed: The velocity limits, with a default for the joints that have none.
        joints: The table of joints. Its limits are those of the motion that is being planned.
        parts: The links that have spheres, then the held objects, as in the table of links.
        part_levers: How far any point of each part can move for a unit of each joint, (parts, n).
        overlapping: The pairs of links that are not checked because they always overlap.
    """

    _fit = COARSE

    def __init__(
        self,
        robot: Robot,
        srdf: Path | None = None,
        clearance_m: float = 0.0,
        limits: JointLimits | None = None,
    ) -> None:
        self._clearance_m = require_number("clearance", clearance_m, 0, 1)
        self._has_srdf = srdf is not None
        reader, root = elements_of(robot)
        description = reader.description(root)
        self.robot = robot
        self.tree = Tree(robot)
        self.hard_limits = limits_with_mimics(robot, description)
        self.limits = limits or self.hard_limits
        velocity = self.limits.velocity
        self.top_speed = np.where(np.isinf(velocity), UNLIMITED_SPEED, velocity)
        self.joints = new_table(JOINT, len(robot.joints))
        self.joints["lower"] = self.limits.lower
        self.joints["upper"] = self.limits.upper
        self.joints["max_torque"] = self.limits.torque

        spheres, self._fitted = read_spheres(robot, self._fit)
        names = [link.name for link in robot.links if link.name in spheres]
        shapes = read_shapes(robot)
        self._own = [self.tree.part(name, name, spheres[name], shapes[name]) for name in names]
        self.scene = Scene()
        self._object_clearance_m: Array = np.zeros(0)
        self._payload: list[PointMass] = []
        self.set_physics(Physics.nominal(robot))

        self.overlapping: set[Pair] = set()
        disabled, enabled = read_srdf(srdf, robot) if srdf else (set(), set())
        self._may_touch = disabled - enabled
        self._build_tables(())
        # An SRDF is taken at its word for links that are spheres, since it was made for those.
        candidates = self._fitted if srdf else set(names)
        self._exclude_pairs(description, candidates, enabled)
        self._build_tables(())

    @property
    def allowed_pairs(self) -> frozenset[Pair]:
        """The pairs of the arm's own links that are not checked against each other."""
        return frozenset(self._may_touch)

    @property
    def payload_kg(self) -> float:
        """The mass of the payload and of the held objects, on top of what the model includes."""
        carried_kg = sum(point.mass_kg for point in self._payload)
        return carried_kg + sum(held.mass_kg for held in self.scene.held)

    def set_physics(self, physics: Physics) -> None:
        """Take the inertias and the actuator model from `physics`."""
        self.physics = physics
        self.actuators = physics.actuators if physics.actuators.coefficients.any() else None
        set_actuators(self.joints, physics.actuators)
        self._update_masses()

    def carry(self, payload_kg: float, tool: str | None) -> None:
        """Replace the payload by a point mass at the origin of the link `tool`, or by none."""
        self._payload = [PointMass(payload_kg, tool, np.zeros(3))] if tool else []
        self._update_masses()

    def enter(self, scene: Scene) -> None:
        """Replace the scene. One that is refused changes nothing."""
        require_scene(scene)
        if scene.objects and not self._own:
            cause = "has no collision geometry, so it cannot avoid obstacles"
            raise error_at(self.robot.source, None, f"{cause}: use the maker's description")
        held_changed = scene.held != self.scene.held
        if held_changed:
            self._build_tables(scene.held)  # it refuses an unknown link before anything has changed
        self.scene = scene
        if held_changed:
            self._update_masses()
        if scene.distance_field is None:
            cells: Array = np.zeros(0, np.float32)
        else:
            cells = scene.distance_field.values.ravel()
        items = self._new_items(len(scene.objects))
        self.tables = self.tables._replace(exempt=self._exemptions(scene), items=items, cells=cells)
        self._set_clearances(np.full(len(scene.objects), self._clearance_m + scene.padding_m))

    @contextlib.contextmanager
    def relaxed_clearance(self, pose: Array, under_way: bool = False) -> Iterator[None]:
        """Temporarily reduce the clearance to the objects that a pose is too near, so it can leave.

        A motion that is `under_way` also gets one cell less clearance to a map, or the camera's
        noise would stop it.
        """
        original_m = self._object_clearance_m
        field = self.scene.distance_field
        if under_way and field is not None:
            is_map = np.array(list(self.scene.objects)) == MAPPED
            reduced_m = np.maximum(original_m - field.grid.cell_m, 0.0)
            self._set_clearances(np.where(is_map, reduced_m, original_m))
        if original_m.any():
            self._reduce_clearances(pose)
        try:
            yield
        finally:
            if self._object_clearance_m is not original_m:
                self._set_clearances(original_m)

    @contextlib.contextmanager
    def limited_to(self, limits: JointLimits) -> Iterator[None]:
        """Temporarily plan within other position limits."""
        original = self.limits
        self.limits = limits
        try:
            yield
        finally:
            self.limits = original

    def box(self, around: Array) -> Array:
        """Return the range, (2, n), from which to sample poses.

        That is the joint limits or, where there are none, half a turn beyond the poses `around`.
        """
        limits = np.array([self.joints["lower"], self.joints["upper"]])
        half_turn_beyond = [around.min(axis=0) - np.pi, around.max(axis=0) + np.pi]
        return np.where(np.isinf(limits), half_turn_beyond, limits)

    def within_limits(self, position: Array | None) -> Array:
        """Clip a pose to the joint limits. None stands for the home pose."""
        pose = self.robot.home if position is None else position
        return np.clip(pose, self.limits.lower, self.limits.upper)

    def contact(self, position: Array) -> str | None:
        """Describe a contact at one pose in words, or return None if the pose is free."""
        contact = self.detect_contact(position)
        if isinstance(contact, SelfContact):
            return f"{self.parts[contact.link].name} touches {self.parts[contact.other_link].name}"
        if isinstance(contact, SceneContact):
            return self._describe_scene_contact(contact, position)
        owner = self.enclosed(position[None])[0]
        if owner >= 0:
            return f"the arm is inside the mesh '{list(self.scene.objects)[owner]}'"
        return None

    def are_free(self, position: Array) -> Mask:
        """Return which of the poses, (T, n), are free of collision."""
        return (self.enclosed(position) < 0) & (self.clearance(position, 0.0) >= 0)

    def enclosed(self, position: Array) -> Table:
        """Return for each pose, (T, n), the index of an object whose mesh has a link inside, or -1.

        The kernels know only a mesh's surface. A motion that starts outside it cannot get in.
        """
        owners = np.full(len(position), -1)
        for owner, shapes in enumerate(self.scene.objects.values()):
            for shape in shapes:
                if shape.kind != "mesh":
                    continue
                first_spheres = self.tables.links["first"][~self.tables.exempt[:, owner]]
                points = self.centres(position)[:, first_spheres]
                inside = encloses(shape, points.reshape(-1, 3)).reshape(points.shape[:2])
                owners[inside.any(axis=1)] = owner
        return owners

    def unseen_along(self, time: Array, position: Array) -> tuple[str, ...]:
        """Return a warning if a motion passes through space that no camera has had in view."""
        field = self.scene.distance_field
        if field is None or field.unseen is None:
            return ()
        links = self.tables.links
        link_of_sphere = np.repeat(np.arange(len(links)), links["stop"] - links["first"])
        moves = links["body"][link_of_sphere] > 0
        # Each sphere is probed at its centre and at six points of its surface.
        probes = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
        offsets = self.tables.spheres["radius"][moves, None, None] * probes
        travel_m = np.append(
            0.0, np.cumsum(np.abs(np.diff(position, axis=0)) @ self.joints["lever"])
        )
        _, rows = np.unique(travel_m // field.grid.cell_m, return_index=True)
        for batch in np.array_split(rows, len(rows) // _POSES_AT_ONCE + 1):
            points = self.centres(position[batch])[:, moves, None] + offsets
            unseen = np.argwhere(field.is_unseen(points))
            if len(unseen):
                pose, sphere, probe = unseen[0]
                name = self.parts[link_of_sphere[moves][sphere]].name
                place = f"{point_text(points[pose, sphere, probe])} m, at {time[batch[pose]]:.2f} s"
                return (
                    f"The motion passes through space that no camera has seen: {name} at {place}.",
                )
        return ()

    def unchecked_parts(self) -> list[str]:
        """List, as sentences, what a plan cannot check with this description of the robot."""
        robot = self.robot
        bodies_with_spheres = {part.body for part in self.parts}
        without_limit = np.array(robot.joints)[np.isinf(self.limits.torque)].tolist()
        without_shape = []
        without_mass = []
        for row, body in enumerate(robot.bodies, 1):
            if row not in bodies_with_spheres:
                without_shape.append(body.link)
            if not self.tree.bodies["mass"][row]:
                without_mass.append(body.link)
        overlapping = sorted(" and ".join(sorted(pair)) for pair in self.overlapping)

        warnings = []
        if without_limit:
            warnings.append(f"No torque limit: {', '.join(without_limit)}.")
        if without_shape:
            warnings.append(f"No collision shape: {', '.join(without_shape)}.")
        if without_mass:
            warnings.append(f"No mass: {', '.join(without_mass)}.")
        if overlapping:
            warnings.append(f"Always overlapping, so not checked: {', '.join(overlapping)}.")
        return warnings

    def _describe_scene_contact(self, contact: SceneContact, pose: Array) -> str:
        """Name the link and the object. A map's obstacles have no names, so it also says where."""
        name = list(self.scene.objects)[contact.owner]
        clearance_m = self._object_clearance_m[contact.owner]
        verb = f"is within {clearance_m:g} m of" if clearance_m else "touches"
        text = f"{self.parts[contact.link].name} {verb} '{name}'"
        field = self.scene.distance_field
        if field is not None and name == UNMAPPED:
            workspace = f"{point_text(field.grid.lower)} to {point_text(field.grid.upper)} m"
            text += f", whose workspace is {workspace}"
        elif field is not None and name == MAPPED:
            link = self.tables.links[contact.link]
            spheres = slice(link["first"], link["stop"])
            centres = self.centres(pose[None])[0, spheres]
            distances_m = field.at_nearest_cell(centres) - self.tables.spheres["radius"][spheres]
            point = point_text(centres[np.argmin(distances_m)])
            text += f" near {point} m; the map's obstacles grow by {field.error_m:.3g} m"
        return text

    def _update_masses(self) -> None:
        point_masses = list(self._payload)
        for held in self.scene.held:
            centre = held.spheres[:, :3].mean(axis=0)
            point_masses.append(PointMass(held.mass_kg, held.link, centre))
        self.tree.set_masses(self.physics.loaded(self.robot), point_masses)

    def _exemptions(self, scene: Scene) -> Mask:
        """Return which parts may touch which of the scene's objects, (parts, objects)."""
        exempt = np.zeros((len(self.parts), len(scene.objects)), bool)
        for row, part in zip(exempt, self.parts, strict=True):
            fixed_to_base = part.body == 0
            if fixed_to_base and part.name in self._fitted:
                row[:] = True  # it stands on its table, and no motion can change what it touches
            elif scene.allowed_contacts:
                pairs = [Pair((part.name, name)) for name in scene.objects]
                row[:] = [pair in scene.allowed_contacts for pair in pairs]
            if fixed_to_base and scene.distance_field is not None:
                row |= np.isin(list(scene.objects), (MAPPED, UNMAPPED))  # a camera sees it too
        return exempt

    def _set_clearances(self, clearance_m: Array) -> None:
        """Grow each of the scene's objects by its own clearance."""
        self._object_clearance_m = clearance_m
        obstacles = self.scene.obstacle_table
        if clearance_m.any():
            obstacles = obstacles.copy()
            obstacles["padding"] += np.where(
                obstacles["kind"] == BOUNDS, clearance_m.max(), clearance_m[obstacles["owner"]]
            )
        self.tables = self.tables._replace(obstacles=obstacles)

    def _reduce_clearances(self, pose: Array) -> None:
        """Shrink the clearance to each object that a pose violates, until it is free or touches."""
        while True:
            contact = self.detect_contact(pose)
            if not isinstance(contact, SceneContact):
                return
            clearance_m = self._object_clearance_m.copy()
            if clearance_m[contact.owner] == 0:
                return
            clearance_m[contact.owner] = max(0.8 * clearance_m[contact.owner] - 1e-4, 0.0)
            self._set_clearances(clearance_m)

    def _build_tables(self, held: tuple[AttachedObject, ...]) -> None:
        """Build the tables for the arm's links and these held objects, with no obstacles."""
        parts = list(self._own)
        may_touch = set(self._may_touch)
        for attached in held:
            parts.append(
                self.tree.part(attached.name, attached.link, attached.spheres, attached.shapes)
            )
            may_touch.update(Pair((attached.name, link)) for link in attached.may_touch)
        pairs = []
        for (i, first), (j, second) in combinations(enumerate(parts), 2):
            if first.body != second.body and Pair((first.name, second.name)) not in may_touch:
                pairs.append((i, j))
        spheres, links = sphere_tables(parts)
        self.parts: list[Part] = parts
        self._object_clearance_m = np.zeros(0)
        self.joints["lever"] = self.tree.levers(parts)
        levers = [self.tree.levers([part], surfaces=True) for part in parts]
        self.part_levers = np.array(levers).reshape(len(parts), len(self.joints))
        self.tables = Tables(
            bodies=self.tree.bodies,
            joints=self.joints,
            spheres=spheres,
            links=links,
            pairs=np.array(pairs, np.int64).reshape(-1, 2),
            obstacles=new_table(OBSTACLE, 0),
            exempt=np.zeros((len(parts), 0), bool),
            items=self._new_items(0),
        )

    def _new_items(self, objects: int) -> Table:
        links = len(self.parts)
        return new_table(ITEM, links * (links + objects)).reshape(links, links + objects)

    @abstractmethod
    def _exclude_pairs(
        self, description: Description, candidates: set[str], enabled: set[Pair]
    ) -> None:
        """Add to the pairs that may touch, from those that have one of the `candidates`.

        The pairs that the SRDF has `enabled` stay checked.
        """
