"""An arm as spheres and masses, in a scene."""

import contextlib
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.errors import error_at
from armtrim.model.dynamics import Physics
from armtrim.robot.load import elements_of
from armtrim.robot.robot import UNLIMITED_SPEED, Robot
from armtrim.robot.urdf import Description
from armtrim_motion.arguments import require_number
from armtrim_motion.geometry.field import point_text
from armtrim_motion.geometry.shapes import encloses
from armtrim_motion.geometry.sphere_cache import cached_spheres
from armtrim_motion.geometry.spheres import COARSE, FINE
from armtrim_motion.geometry.urdf import (
    Pair,
    limits_with_mimics,
    neighbours,
    read_shapes,
    read_spheres,
    read_srdf,
)
from armtrim_motion.kernels.tables import BOUNDS, JOINT, OBSTACLE, Table, Tables, new_table
from armtrim_motion.planning.queries import BatchQueries, SceneContact, SelfContact
from armtrim_motion.planning.scene import MAPPED, UNMAPPED, AttachedObject, Scene, require_scene
from armtrim_motion.planning.self_collision import Meshes
from armtrim_motion.planning.tables import Part, PointMass, Tree, set_actuators, sphere_tables

# Pairs of links are classed by the fraction of random poses in which their spheres overlap.
_PAIR_SAMPLES = 200
_OFTEN_OVERLAPPING = 0.35
_ALWAYS_OVERLAPPING = 0.95


class NearestApproach(NamedTuple):
    """Where a motion comes nearest to an obstacle: its row, the gap, and the two names."""

    row: int
    distance_m: float
    link: str
    obstacle: str


class CollisionModel(BatchQueries):
    """Keeps the kernels' tables up to date with an arm, its payload and its scene.

    Args:
        robot: Its collision shapes become spheres.
        srdf: Says which links may touch. Without one, they are found by sampling.
        clearance_m: The least distance to any obstacle. It does not apply between links.

    Attributes:
        limits: The robot's limits, narrowed to those of its mimic joints.
        top_speed: The velocity limits, with a default for the joints that have none.
        joints: The table of joints. Its limits are those of the motion that is being planned.
        parts: The links that have spheres, then the held objects, as in the table of links.
        overlapping: The pairs of links that are not checked because they always overlap.
    """

    _fit = COARSE

    def __init__(self, robot: Robot, srdf: Path | None = None, clearance_m: float = 0.0) -> None:
        self._clearance_m = require_number("clearance", clearance_m, 0, 1)
        self._has_srdf = srdf is not None
        reader, root = elements_of(robot)
        description = reader.description(root)
        self.robot = robot
        self.tree = Tree(robot)
        self.limits = limits_with_mimics(robot, description)
        velocity = self.limits.velocity
        self.top_speed = np.where(np.isinf(velocity), UNLIMITED_SPEED, velocity)
        self.joints = new_table(JOINT, len(robot.joints))
        self.joints["lower"] = self.limits.lower
        self.joints["upper"] = self.limits.upper
        self.joints["max_torque"] = self.limits.torque

        spheres, self._fitted = read_spheres(robot, self._fit)
        names = [link.name for link in robot.links if link.name in spheres]
        self._own = [self.tree.part(name, name, spheres[name]) for name in names]
        self.scene = Scene()
        self._object_clearance_m: Array = np.zeros(0)
        self._payload: list[PointMass] = []
        self.set_physics(Physics.nominal(robot))

        self.overlapping: set[Pair] = set()
        disabled, enabled = read_srdf(srdf, robot) if srdf else (set(), set())
        self._may_touch = disabled - enabled
        self._build_tables(())
        # Fitted spheres stick out of their links, so they overlap where an SRDF expects no contact.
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
        self.tables = self.tables._replace(exempt=self._exemptions(scene), cells=cells)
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
            return self._describe_self_contact(contact)
        if isinstance(contact, SceneContact):
            return self._describe_scene_contact(contact, position)
        owner = self.enclosed(position[None])[0]
        if owner >= 0:
            return f"the arm is inside the mesh '{list(self.scene.objects)[owner]}'"
        return None

    def nearest(self, position: Array, up_to_m: float) -> NearestApproach | None:
        """Find which of the poses, (T, n), is nearest to an obstacle, if any is within range."""
        tables = self.tables
        clearance_m = self._object_clearance_m
        names = list(self.scene.objects)
        try:
            self.tables = tables._replace(pairs=tables.pairs[:0].copy())
            self._set_clearances(np.zeros(len(names)))
            distances_m = self.clearance(position, up_to_m)
            row = int(distances_m.argmin())
            if distances_m[row] >= up_to_m:
                return None
            # Grow the obstacles until the nearest one just touches, to learn which it is.
            self._set_clearances(np.full(len(names), distances_m[row] + 1e-6))
            contact = self.detect_contact(position[row])
        finally:
            self.tables = tables
            self._object_clearance_m = clearance_m
        if not isinstance(contact, SceneContact):
            return None
        link = self.parts[contact.link].name
        return NearestApproach(row, distances_m[row], link, names[contact.owner])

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

    def only_spheres_meet(self, pair: Pair) -> bool:
        """Try to prove that two links, at most two joints apart, never touch.

        Across a wrist, links pass each other more closely than their spheres stick out. The tables
        must hold this pair alone.
        """
        rows_between: set[int] = set()
        for link in pair:
            row, _ = self.tree.locate(link)
            rows_between ^= set(self.tree.chain(row))  # their common ancestors cancel
        between = [self.robot.bodies[row - 1] for row in rows_between]
        if len(between) > 2:
            return False
        home = self.robot.home
        lower, upper = self.box(home[None])
        bounds = np.array([home, home])
        for j in {body.driver for body in between}:
            driven = [body for body in between if body.driver == j]
            periodic = all(not body.prismatic and abs(body.ratio) == 1 for body in driven)
            bounds[0, j] = lower[j]
            bounds[1, j] = min(upper[j], lower[j] + 2 * np.pi) if periodic else upper[j]
        parts = [part for part in self.parts if part.name in pair]
        levers = self.tree.levers(parts, surfaces=True)
        return Meshes(self.robot, self.tree).never_touch(pair, self, bounds, levers)

    def _describe_self_contact(self, contact: SelfContact) -> str:
        link = self.parts[contact.link].name
        other = self.parts[contact.other_link].name
        text = f"{link} touches {other}"
        if not self._has_srdf and (link in self._fitted or other in self._fitted):
            text += ", by the spheres around them: if the links cannot touch, say so in an SRDF"
        return text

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
                row[:] = True  # fitted spheres reach into the table on which the arm stands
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
            parts.append(self.tree.part(attached.name, attached.link, attached.spheres))
            may_touch.update(Pair((attached.name, link)) for link in attached.may_touch)
        pairs = []
        for (i, first), (j, second) in combinations(enumerate(parts), 2):
            if first.body != second.body and Pair((first.name, second.name)) not in may_touch:
                pairs.append((i, j))
        spheres, links = sphere_tables(parts)
        self.parts: list[Part] = parts
        self._object_clearance_m = np.zeros(0)
        self.joints["lever"] = self.tree.levers(parts)
        self.tables = Tables(
            bodies=self.tree.bodies,
            joints=self.joints,
            spheres=spheres,
            links=links,
            pairs=np.array(pairs, np.int64).reshape(-1, 2),
            obstacles=new_table(OBSTACLE, 0),
            exempt=np.zeros((len(parts), 0), bool),
        )

    def _exclude_pairs(
        self, description: Description, candidates: set[str], enabled: set[Pair]
    ) -> None:
        """Exclude further pairs from checking, among those that have one of the `candidates`.

        These are neighbours, pairs that always overlap, and pairs of which only the spheres can
        meet. Pairs that the SRDF has `enabled` stay. Without an SRDF, links whose spheres still
        overlap often get finer ones.
        """
        adjacent = neighbours(description, {part.name for part in self._own})
        self._may_touch |= {pair for pair in adjacent - enabled if pair & candidates}
        lower, upper = self.box(self.robot.home[None])
        poses = np.random.default_rng(0).uniform(lower, upper, (_PAIR_SAMPLES, len(lower)))
        tables = self.tables
        to_refine: set[str] = set()
        for rows in tables.pairs:
            pair = Pair(self.parts[row].name for row in rows)
            if not pair & candidates or pair in adjacent or pair in enabled:
                continue
            self.tables = tables._replace(pairs=rows[None])
            overlap_rate = np.mean(self.clearance(poses, 0.0) < 0)
            if overlap_rate >= _ALWAYS_OVERLAPPING:
                self.overlapping.add(pair)
            elif overlap_rate > 0 and pair & self._fitted and self.only_spheres_meet(pair):
                self._may_touch.add(pair)
            elif overlap_rate >= _OFTEN_OVERLAPPING and not self._has_srdf:
                to_refine |= pair & self._fitted
        self.tables = tables
        self._may_touch |= self.overlapping
        for index, part in enumerate(self._own):
            if part.name in to_refine:
                finer = cached_spheres(read_shapes(self.robot)[part.name], FINE)
                self._own[index] = self.tree.part(part.name, part.name, finer)
