"""An arm as spheres in a scene: batched kinematics, distances and torques."""

from itertools import combinations
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import located
from armtrim._robot.robot import Robot
from armtrim_motion._geometry import Pair, read_spheres, read_srdf
from armtrim_motion._kernels import tables
from armtrim_motion._kernels.batch import survey
from armtrim_motion._kernels.collision import DETECT, MEASURE, PUSH
from armtrim_motion._kernels.tables import Tables, new_table
from armtrim_motion._scene import Held, Scene
from armtrim_motion._tabulate import Part, Tree, sphere_tables

SWEEP_TOLERANCE_M = 1e-4  # the deepest contact that can hide between two checked poses
_LOOK_M = 0.02
_PAIR_SAMPLES, _ALWAYS = 200, 0.95
_NO_CUBE, _NO_ROWS = np.empty((0, 0, 0)), np.empty((0, 0))


class Arm:
    """Its tables hold working values, so it serves one thread at a time."""

    tables: Tables

    def __init__(self, robot: Robot, srdf: Path | None = None, clearance_m: float = 0.0) -> None:
        self.robot, self.tree, self._clearance_m = robot, Tree(robot), clearance_m
        self.joints = new_table(tables.JOINT, len(robot.joints))
        self.joints["lower"], self.joints["upper"] = robot._limits.lower, robot._limits.upper
        self.joints["max_torque"] = robot._limits.torque
        spheres, self._fitted = read_spheres(robot)
        names = [link.name for link in robot._links if link.name in spheres]
        self._own = [self.tree.part(name, name, spheres[name]) for name in names]
        self.scene, self._may_touch = Scene(), read_srdf(srdf, robot) if srdf else set()
        self._lay_out(())
        # Fitted spheres stand proud of their links, so they overlap where an SRDF expects no touch.
        if not srdf or self._fitted:
            self._may_touch |= self._inseparable(self._fitted if srdf else set(names))
            self._lay_out(())

    def enter(self, scene: Scene) -> None:
        if scene._objects and not self._own:
            cause = "has no collision geometry, so it cannot avoid obstacles"
            raise located(self.robot._source, None, f"{cause}: use the maker's description")
        if scene._held != self.scene._held:
            self._lay_out(scene._held)
        obstacles, exempt = scene._table, np.zeros((len(self.parts), len(scene._objects)), bool)
        if self._clearance_m:
            obstacles = obstacles.copy()
            obstacles["padding"] += self._clearance_m
        for row, part in zip(exempt, self.parts, strict=True):
            if not part.body and part.name in self._fitted:  # they reach into the arm's own table
                row[:] = True
            elif scene._allowed:
                row[:] = [Pair((part.name, name)) in scene._allowed for name in scene._objects]
        self.scene, self.tables = scene, self.tables._replace(obstacles=obstacles, exempt=exempt)

    def box(self, around: Array) -> Array:
        """(2, n): the limits; where there are none, half a turn beyond the poses `around`."""
        limits = np.array([self.joints["lower"], self.joints["upper"]])
        return np.where(np.isinf(limits), [around.min(0) - np.pi, around.max(0) + np.pi], limits)

    def frames(self, position: Array) -> Array:
        """(T, n) -> (T, bodies + 1, 3, 4): rotation and origin, of the tree's rows."""
        frames = np.empty((len(position), len(self.tree.bodies), 12))
        survey(self.tables, _dense(position[None]), 0.0, MEASURE, frames, _NO_ROWS, _NO_CUBE)
        return frames.reshape(*frames.shape[:2], 4, 3).swapaxes(2, 3)

    def link_poses(self, position: Array, link: str) -> Array:
        """(T, n) -> (T, 4, 4)."""
        row, placement = self.tree.locate(link)
        poses = np.tile(np.eye(4), (len(position), 1, 1))
        poses[:, :3] = self.frames(position)[:, row] @ placement
        return poses

    def centres(self, position: Array) -> Array:
        """(T, n) -> (T, spheres, 3)."""
        links, offsets = self.tables.links, self.tables.spheres["offset"]
        frames = self.frames(position)[:, np.repeat(links["body"], links["stop"] - links["first"])]
        return np.einsum("tsij,sj->tsi", frames[..., :3], offsets) + frames[..., 3]

    def clearance(self, position: Array, up_to_m: float = _LOOK_M) -> Array:
        """(T, n) -> (T,): the least distance to the scene or between links; negative in contact."""
        return self._nearness(position, up_to_m, MEASURE)[:, 0]

    def collision_cost(self, position: Array, margin_m: float) -> tuple[Array, Array]:
        """The squared depths within the margin, (T,), and their gradient, (T, n)."""
        found = self._nearness(position, margin_m, PUSH)
        return found[:, 1], found[:, 2:]

    def contact(self, position: Array) -> str | None:
        """What touches at one pose, in words."""
        touching, nothing = self.tables.links["touching"], len(self.scene._objects)
        touching[:] = nothing
        self._nearness(position[None], 0.0, DETECT)
        for link in np.flatnonzero(touching != nothing):
            name, other = self.parts[link].name, touching[link]
            if other < 0:
                return f"{name} touches {self.parts[~other].name}"
            verb = f"is within {self._clearance_m:g} m of" if self._clearance_m else "touches"
            return f"{name} {verb} '{list(self.scene._objects)[other]}'"
        return None

    def first_contact(self, position: Array) -> tuple[int, Array] | None:
        """A row, and a pose in contact on the straight way from it to the next, or None.

        A step is free when its ends' clearances add up to more than any sphere can travel on it.
        Other steps are halved.
        """
        room = self.clearance(position)
        if (room < 0).any():
            return (row := int(np.argmax(room < 0))), position[row]
        ends = np.column_stack([position, room, np.arange(len(room))])
        a, b = ends[:-1], ends[1:]
        travel = np.abs(b - a)[:, :-2] @ self.joints["lever"]
        while (unsure := travel > a[:, -2] + b[:, -2] + 2 * SWEEP_TOLERANCE_M).any():
            a, b, travel = a[unsure], b[unsure], travel[unsure] / 2
            middle = (a + b) / 2
            middle[:, -2] = self.clearance(middle[:, :-2])
            if (middle[:, -2] < 0).any():
                *pose, _, index = middle[middle[:, -2].argmin()]
                return int(index), np.array(pose)
            a, b = np.concatenate([a, middle]), np.concatenate([middle, b])
            travel = np.concatenate([travel, travel])
        return None

    def torques(self, states: Array) -> tuple[Array, Array]:
        """Rigid-body torque and the usage of each limit, (T, n) each.

        `states` is (3, T, n), or (1, T, n) for an arm that stands still.
        """
        found = np.empty((states.shape[1], 2, states.shape[2]))
        survey(self.tables, _dense(states), 0.0, MEASURE, _NO_CUBE, _NO_ROWS, found)
        return found[:, 0], found[:, 1]

    def _nearness(self, position: Array, margin_m: float, wanted: int) -> Array:
        found = np.empty((len(position), 2 + position.shape[1]))
        survey(self.tables, _dense(position[None]), margin_m, wanted, _NO_CUBE, found, _NO_CUBE)
        return found

    def _lay_out(self, held: tuple[Held, ...]) -> None:
        parts = self._own + [self.tree.part(it.name, it.link, it.spheres) for it in held]
        may_touch = self._may_touch | {Pair((it.name, x)) for it in held for x in it.may_touch}
        pairs = [
            (i, j)
            for (i, a), (j, b) in combinations(enumerate(parts), 2)
            if a.body != b.body and Pair((a.name, b.name)) not in may_touch
        ]
        self.parts: list[Part] = parts
        self.joints["lever"] = self.tree.levers(parts)
        self.tables = Tables(
            self.tree.bodies,
            self.joints,
            *sphere_tables(parts),
            np.array(pairs, np.int64).reshape(-1, 2),
            Scene()._table,
            np.zeros((len(parts), 0), bool),
        )

    def _inseparable(self, among: set[str]) -> set[Pair]:
        """Pairs with a link `among`, which share a joint or overlap at nearly every pose."""
        if not len(self.tables.pairs):
            return set()
        low, high = self.box(self.robot._home[None])
        poses = np.random.default_rng(0).uniform(low, high, (_PAIR_SAMPLES, len(low)))
        whole, found = self.tables, set()
        clad = {part.body for part in self.parts}
        below = {b: next((c for c in self.tree.chain(b)[1:] if c in clad), 0) for b in clad}
        for pair in whole.pairs:
            a, b = (self.parts[index] for index in pair)
            if a.name in among or b.name in among:
                self.tables = whole._replace(pairs=pair[None])
                joined = below[a.body] == b.body or below[b.body] == a.body
                if joined or np.mean(self.clearance(poses, 0.0) < 0) >= _ALWAYS:
                    found.add(Pair((a.name, b.name)))
        self.tables = whole
        return found


def _dense(values: Array) -> Array:
    """Any other layout, or a read-only array, would have the kernel compiled again."""
    return np.array(values, float, order="C")
