"""An arm as spheres and masses, in a scene."""

import contextlib
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.model.dynamics import Physics
from armtrim.robot.load import elements_of
from armtrim.robot.robot import UNLIMITED_SPEED, Robot
from armtrim.robot.urdf import Description
from armtrim_motion.arguments import require_number
from armtrim_motion.geometry.shapes import encloses
from armtrim_motion.geometry.sphere_cache import cached_spheres
from armtrim_motion.geometry.spheres import COARSE, FINE
from armtrim_motion.geometry.urdf import (
    Pair,
    neighbours,
    read_shapes,
    read_spheres,
    read_srdf,
    with_mimics,
)
from armtrim_motion.kernels import tables
from armtrim_motion.kernels.tables import Table, Tables, new_table
from armtrim_motion.mapping.grid import point_text
from armtrim_motion.planning.scene import MAPPED, UNMAPPED, Held, Scene, require_scene
from armtrim_motion.planning.self_collision import Meshes
from armtrim_motion.planning.tables import Batches, Part, Tree, set_actuators, sphere_tables

_PAIR_SAMPLES, _OFTEN, _ALWAYS = 200, 0.35, 0.95


class CollisionModel(Batches):
    _fit = COARSE
    _room_m: Array  # the clearance to each object

    def __init__(self, robot: Robot, srdf: Path | None = None, clearance_m: float = 0.0) -> None:
        self._clearance_m = require_number("clearance", clearance_m, 0, 1)
        self._has_srdf = srdf is not None
        reader, root = elements_of(robot)
        self.robot, self.tree, description = robot, Tree(robot), reader.description(root)
        self.limits = limits = with_mimics(robot, description)
        self.top_speed = np.where(np.isinf(limits.velocity), UNLIMITED_SPEED, limits.velocity)
        self.joints = new_table(tables.JOINT, len(robot.joints))
        self.joints["lower"], self.joints["upper"] = limits.lower, limits.upper
        self.joints["max_torque"] = limits.torque
        spheres, self._fitted = read_spheres(robot, self._fit)
        names = [link.name for link in robot.links if link.name in spheres]
        self._own = [self.tree.part(name, name, spheres[name]) for name in names]
        self.scene, self._payload = Scene(), list[tuple[float, str, Array]]()
        self.set_physics(Physics.nominal(robot))
        disabled, enabled = read_srdf(srdf, robot) if srdf else (set(), set())
        self._may_touch = disabled - enabled
        self._lay_out(())
        # Fitted spheres stand proud of their links, so they overlap where an SRDF expects no touch.
        self._spare(description, self._fitted if srdf else set(names), enabled)
        self._lay_out(())

    def set_physics(self, physics: Physics) -> None:
        self.physics = physics
        self.actuators = physics.actuators if physics.actuators.coefficients.any() else None
        set_actuators(self.joints, physics.actuators)
        self._weigh()

    def carry(self, payload_kg: float, tool: str | None) -> None:
        self._payload = [(payload_kg, tool, np.zeros(3))] if tool else []
        self._weigh()

    @property
    def payload_kg(self) -> float:
        """On top of what the model holds."""
        return sum(kg for kg, *_ in self._payload) + sum(it.mass_kg for it in self.scene.held)

    def enter(self, scene: Scene) -> None:
        require_scene(scene)
        if scene.objects and not self._own:
            cause = "has no collision geometry, so it cannot avoid obstacles"
            raise error_at(self.robot.source, None, f"{cause}: use the maker's description")
        if holds_others := scene.held != self.scene.held:
            self._lay_out(scene.held)  # it refuses an unknown link before anything has changed
        self.scene = scene
        if holds_others:
            self._weigh()
        exempt = np.zeros((len(self.parts), len(scene.objects)), bool)
        for row, part in zip(exempt, self.parts, strict=True):
            if not part.body and part.name in self._fitted:  # they reach into the arm's own table
                row[:] = True
            elif scene._allowed:
                row[:] = [Pair((part.name, name)) in scene._allowed for name in scene.objects]
            if not part.body and scene.distance_field:  # a camera sees that table too
                row |= np.isin(list(scene.objects), (MAPPED, UNMAPPED))
        cells = (
            scene.distance_field.values.ravel() if scene.distance_field else np.zeros(0, np.float32)
        )
        self.tables = self.tables._replace(exempt=exempt, cells=cells)
        self._pad(np.full(len(scene.objects), self._clearance_m + scene._padding_m))

    @contextlib.contextmanager
    def eased(self, position: Array, under_way: bool = False) -> Iterator[None]:
        """Meanwhile, less clearance to the obstacles that a pose is too near: so it can leave.

        A motion `under_way` gets a cell less to a map, or the camera's noise would stop it.
        """
        whole = self._room_m
        if under_way and (distances := self.scene.distance_field):
            mapped = np.array(list(self.scene.objects)) == MAPPED
            self._pad(np.maximum(whole - distances.grid.cell_m * mapped, 0.0))
        while whole.any() and (found := self.touching(position)) and found[1] >= 0:
            if not (room_m := self._room_m.copy())[found[1]]:
                break
            room_m[found[1]] = max(0.8 * room_m[found[1]] - 1e-4, 0.0)
            self._pad(room_m)
        try:
            yield
        finally:
            if self._room_m is not whole:
                self._pad(whole)

    def box(self, around: Array) -> Array:
        """(2, n): the limits; where there are none, half a turn beyond the poses `around`."""
        limits = np.array([self.joints["lower"], self.joints["upper"]])
        return np.where(np.isinf(limits), [around.min(0) - np.pi, around.max(0) + np.pi], limits)

    def within_limits(self, position: Array | None) -> Array:
        """The nearest pose that is; for None, to the home pose."""
        wanted = self.robot.home if position is None else position
        return np.clip(wanted, self.limits.lower, self.limits.upper)

    def contact(self, position: Array) -> str | None:
        """What touches at one pose, in words."""
        objects = list(self.scene.objects)
        if found := self.touching(position):
            name, other = self.parts[found[0]].name, found[1]
            if other < 0:
                pair = name, self.parts[~other].name
                return " touches ".join(pair) + self._doubt(Pair(pair))
            verb = f"is within {self._room_m[other]:g} m of" if self._room_m[other] else "touches"
            return f"{name} {verb} '{objects[other]}'{self._in_map(position, *found)}"
        (owner,) = self.enclosed(position[None])
        return f"the arm is inside the mesh '{objects[owner]}'" if owner >= 0 else None

    def nearest(self, position: Array, up_to_m: float) -> tuple[int, float, str, str] | None:
        """Of poses (T, n), the one nearest to an obstacle: its row, the gap, the link and that."""
        whole, room_m, names = self.tables, self._room_m, list(self.scene.objects)
        try:
            self.tables = whole._replace(pairs=whole.pairs[:0].copy())
            self._pad(np.zeros(len(names)))
            row = int((gaps := self.clearance(position, up_to_m)).argmin())
            self._pad(np.full(len(names), gaps[row] + 1e-6))
            found = self.touching(position[row]) if gaps[row] < up_to_m else None
        finally:
            self.tables, self._room_m = whole, room_m
        return found and (row, gaps[row], self.parts[found[0]].name, names[found[1]])

    def _doubt(self, pair: Pair) -> str:
        if self._has_srdf or not pair & self._fitted:
            return ""
        return ", by the spheres around them: if the links cannot touch, say so in an SRDF"

    def _in_map(self, position: Array, row: int, owner: int) -> str:
        """Where a contact with a map is, since its obstacles have no names."""
        field, name = self.scene.distance_field, list(self.scene.objects)[owner]
        if field is None or name not in (MAPPED, UNMAPPED):
            return ""
        if name == UNMAPPED:
            lower, upper = point_text(field.grid.lower), point_text(field.grid.upper)
            return f", whose workspace is {lower} to {upper} m"
        link = self.tables.links[row]
        centres = self.centres(position[None])[0, link["first"] : link["stop"]]
        radii = self.tables.spheres["radius"][link["first"] : link["stop"]]
        place = centres[np.argmin(field.at_nearest_cell(centres) - radii)]
        return f" near {point_text(place)} m; the map's obstacles grow by {field.error_m:.3g} m"

    def enclosed(self, position: Array) -> Table:
        """(T, n) -> (T,): an object whose mesh has a link inside it, or -1.

        The kernels know only a mesh's surface. A motion that starts outside cannot get in.
        """
        owners = np.full(len(position), -1)
        for owner, shapes in enumerate(self.scene.objects.values()):
            for mesh in (shape for shape in shapes if shape.kind == "mesh"):
                firsts = self.tables.links["first"][~self.tables.exempt[:, owner]]
                inside = encloses(mesh, self.centres(position)[:, firsts].reshape(-1, 3))
                owners[inside.reshape(len(position), len(firsts)).any(axis=1)] = owner
        return owners

    def blind_spots(self) -> list[str]:
        """What the description leaves a plan unable to check."""
        shaped, bodies = {part.body for part in self.parts}, list(enumerate(self.robot.bodies, 1))
        lacks = {
            "No torque limit": np.array(self.robot.joints)[np.isinf(self.limits.torque)].tolist(),
            "No collision shape": [body.link for row, body in bodies if row not in shaped],
            "No mass": [body.link for row, body in bodies if not self.tree.bodies["mass"][row]],
            "Always overlapping, so not checked": sorted(
                map(" and ".join, map(sorted, self.overlapping))
            ),
        }
        return [f"{lack}: {', '.join(names)}." for lack, names in lacks.items() if names]

    def _weigh(self) -> None:
        held = [(it.mass_kg, it.link, it.spheres[:, :3].mean(axis=0)) for it in self.scene.held]
        self.tree.set_masses(self.physics.loaded(self.robot), self._payload + held)

    def _pad(self, room_m: Array) -> None:
        """Sets the clearance to each object."""
        obstacles, self._room_m = self.scene._table, room_m
        if room_m.any():
            obstacles, bounds = obstacles.copy(), obstacles["kind"] == tables.BOUNDS
            obstacles["padding"] += np.where(bounds, room_m.max(), room_m[obstacles["owner"]])
        self.tables = self.tables._replace(obstacles=obstacles)

    def _lay_out(self, held: tuple[Held, ...]) -> None:
        parts = self._own + [self.tree.part(it.name, it.link, it.spheres) for it in held]
        may_touch = self._may_touch | {Pair((it.name, x)) for it in held for x in it.may_touch}
        pairs = [
            (i, j)
            for (i, a), (j, b) in combinations(enumerate(parts), 2)
            if a.body != b.body and Pair((a.name, b.name)) not in may_touch
        ]
        self.parts: list[Part] = parts
        self._room_m = np.zeros(0)
        self.joints["lever"] = self.tree.levers(parts)
        self.tables = Tables(
            self.tree.bodies,
            self.joints,
            *sphere_tables(parts),
            np.array(pairs, np.int64).reshape(-1, 2),
            Scene()._table,
            np.zeros((len(parts), 0), bool),
        )

    def _spare(self, description: Description, doubtful: set[str], enabled: set[Pair]) -> None:
        """Finds further pairs that may touch, among those that have a `doubtful` link.

        With no SRDF to say so, links whose spheres still overlap often get finer ones.
        """
        joined = neighbours(description, {part.name for part in self._own})
        self._may_touch |= {pair for pair in joined - enabled if pair & doubtful}
        low, high = self.box(self.robot.home[None])
        poses = np.random.default_rng(0).uniform(low, high, (_PAIR_SAMPLES, len(low)))
        whole, self.overlapping, crowded = self.tables, set[Pair](), set[str]()
        for rows in whole.pairs:
            pair = Pair(self.parts[row].name for row in rows)
            if pair & doubtful and pair not in joined | enabled:
                self.tables = whole._replace(pairs=rows[None])
                share = np.mean(self.clearance(poses, 0.0) < 0)
                if share >= _ALWAYS:
                    self.overlapping.add(pair)
                elif share and pair & self._fitted and self._only_spheres_meet(pair):
                    self._may_touch.add(pair)
                elif share >= _OFTEN and not self._has_srdf:
                    crowded |= pair & self._fitted
        self.tables = whole
        self._may_touch |= self.overlapping
        for row, name in enumerate(part.name for part in self._own):
            if name in crowded:
                finer = cached_spheres(read_shapes(self.robot)[name], FINE)
                self._own[row] = self.tree.part(name, name, finer)

    def _only_spheres_meet(self, pair: Pair) -> bool:
        """Across a wrist, links pass each other more closely than their spheres stand proud."""
        first, second = (set(self.tree.chain(self.tree.locate(link)[0])) for link in pair)
        between, home = [self.robot.bodies[row - 1] for row in first ^ second], self.robot.home
        if len(between) > 2:
            return False
        box, (low, high) = np.array([home, home]), self.box(home[None])
        for j in {body.driver for body in between}:
            periodic = all(not b.prismatic and abs(b.ratio) == 1 for b in between if b.driver == j)
            box[:, j] = low[j], min(high[j], low[j] + 2 * np.pi) if periodic else high[j]
        levers = self.tree.levers([part for part in self.parts if part.name in pair], surfaces=True)
        return Meshes(self.robot, self.tree).never_touch(pair, self, box, levers)
