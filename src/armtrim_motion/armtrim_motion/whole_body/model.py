"""The collision model of a robot with many links, packed too closely for spheres alone.

Spheres stick out of their link, so a hanging arm would seem to touch the chest. Pairs of links
whose spheres often overlap therefore get an allowance: the depth to which they can overlap before
the links' own shapes were ever seen to touch. Within the allowance, those shapes decide.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.robot.robot import Robot
from armtrim.robot.urdf import Description
from armtrim_motion.geometry.contact import touch
from armtrim_motion.geometry.spheres import FINE
from armtrim_motion.geometry.urdf import Pair, neighbours
from armtrim_motion.kernels.tables import CELL, Table, new_table
from armtrim_motion.planning.queries import SWEEP_TOLERANCE_M
from armtrim_motion.planning.scene import AttachedObject
from armtrim_motion.planning.sphere_model import SphereModel
from armtrim_motion.planning.tables import CLEARANCE_RANGE_M, dense
from armtrim_motion.whole_body.kernels.least_squares import ENTRY, POINT, linearise

_SAMPLES = 1000  # Random poses from which the allowances are found.
_REST_POSES = 2  # The first samples are the home pose and the pose nearest to zero.
_MESH_SAMPLES = 100  # Those in which it is checked whether two links' shapes mostly touch.
_OFTEN = 0.1
_MOSTLY = 2 / 3
_SAFETY_M = 0.002  # An allowance ends this far short of a contact that was seen.
_SLACK_M = 0.01  # It goes this far beyond a depth at which there was none.
_BATCH = 512
_NO_POINTS = new_table(POINT, 0)
_NO_SYSTEM = new_table(CELL, 0).reshape(0, 0)


class MeshContact(NamedTuple):
    """A contact of two links' own shapes: the pose's row, the pair, and its spheres' overlap."""

    row: int
    pair: int
    depth_m: float


class BodyModel(SphereModel):
    """A collision model that checks its own links' pairs, each with its allowance.

    Its `tables` has no pairs, so the planner's kernels see only the scene.

    Attributes:
        allowances: The allowance in metres of each pair that has one.
        all_between: For every pair of links, the joints between the two, (all pairs, n).
        movers: The m joints that are solved for, as a mask (n,).
        pairs: The pairs that are checked, which are those with a mover between their links.
        between: The rows of `all_between` for `pairs`.
        allowed_m: The allowances of `pairs` that are now in force.
    """

    _fit = FINE

    def __init__(self, robot: Robot, srdf: Path | None = None, clearance_m: float = 0.0) -> None:
        self.allowances: dict[Pair, float] = {}
        super().__init__(robot, srdf, clearance_m)

    def joints_moving(self, bodies: Iterable[int]) -> Mask:
        """Return the mask, (n,), of the joints that move any of these rows of the tree."""
        mask = np.zeros(len(self.joints), bool)
        for body in bodies:
            mask[self.tree.bodies["driver"][self.tree.chain(body)]] = True
        return mask

    def set_movers(self, movers: Mask) -> None:
        """Choose the joints to solve for. Two links with none of them between are not checked."""
        self.movers = movers
        self._columns = np.where(movers, np.cumsum(movers) - 1, -1)
        size = int(movers.sum()) + 1
        self._system = new_table(CELL, size**2).reshape(size, size)
        checked = (self.all_between & movers).any(axis=1)
        self._pair_rows = self._all_pair_rows[checked]
        self.between = self.all_between[checked]
        self.pairs = [Pair((self.parts[a].name, self.parts[b].name)) for a, b in self._pair_rows]
        self.allowed_m = np.array([self.allowances.get(pair, 0.0) for pair in self.pairs])

    def loosen(self, depth_m: float) -> None:
        """Add to the allowance of every pair with fitted spheres, until the next `set_movers`."""
        # A held object gets none, since it has only spheres and no shape that could decide.
        links = {part.name for part in self._own}
        for index, pair in enumerate(self.pairs):
            if pair & self._fitted and pair <= links:
                self.allowed_m[index] += depth_m

    def tighten(self, contact: MeshContact) -> None:
        """Reduce a pair's allowance for good, so that it ends short of this contact."""
        allowed_m = min(self.allowed_m[contact.pair], max(contact.depth_m - _SAFETY_M, 0.0))
        self.allowed_m[contact.pair] = allowed_m
        self.allowances[self.pairs[contact.pair]] = allowed_m

    def points(self, bodies: list[int], offsets: Array) -> Table:
        """Return the kernel's table of K points, each fixed at an offset in a row of the tree."""
        table = new_table(POINT, len(bodies))
        table["body"] = bodies
        table["offset"] = offsets
        return table

    def places(self, position: Array, points: Table) -> Array:
        """Return where the points are, (T, K, 3), at the joint positions (T, n)."""
        frames = self.frames(position)[:, points["body"]]
        return np.einsum("tkij,kj->tki", frames[..., :3], points["offset"]) + frames[..., 3]

    def linearised(
        self, position: Array, points: Table, goals: Array, margin_m: float, stiffness: float
    ) -> Array:
        """Return the least-squares systems [J r]^T [J r] over the movers, (T, m + 1, m + 1).

        `goals`, (T, K, 4), holds each point's goal and weight. The residuals are each point's error
        times its weight, and `stiffness` times the depth within the margin of each pair and of the
        scene.
        """
        pair_rows = self._pair_rows if stiffness else self._pair_rows[:0]
        systems = np.empty((len(position), *self._system.shape))
        linearise(
            self.tables._replace(pairs=pair_rows),
            dense(position),
            margin_m - self.allowed_m,
            np.empty((len(position), len(pair_rows))),
            float(stiffness),
            points,
            dense(goals),
            self._columns,
            self._entries,
            self._system,
            systems,
        )
        if stiffness and self.scene.objects:
            cost, gradient = self.collision_cost(position, margin_m)
            depth = np.sqrt(cost + 1e-30)[:, None]
            row = stiffness * np.c_[gradient[:, self.movers] / (2 * depth), depth]
            systems += row[:, :, None] * row[:, None]
        return systems

    def gaps(self, position: Array, up_to_m: float = 0.0) -> Array:
        """Return the distance between each pair's spheres plus its allowance, (T, pairs)."""
        return self._sphere_gaps(position, up_to_m - self.allowed_m) + self.allowed_m

    def clearance(self, position: Array, up_to_m: float = CLEARANCE_RANGE_M) -> Array:
        """Return the least gap of any pair or to the scene, (T,), up to `up_to_m`."""
        batches = np.array_split(position, len(position) // _BATCH + 1)
        least = [self.gaps(batch, up_to_m).min(axis=1, initial=up_to_m) for batch in batches]
        clearance = np.concatenate(least)
        if self.scene.objects:
            clearance = np.minimum(clearance, super().clearance(position, up_to_m))
        return clearance

    def contact(self, position: Array) -> str | None:
        """Say in words what touches at one pose, or return None."""
        gaps = self.gaps(position[None])[0]
        if gaps.min(initial=0.0) < 0:
            return self.describe_pair(int(gaps.argmin()))
        return super().contact(position)

    def first_contact(self, position: Array) -> tuple[int, Array] | None:
        """Look for a contact along the straight segments between consecutive poses.

        The planner's compiled sweep would not see this model's pairs. A segment is free when the
        clearances at its ends add up to more than any sphere can travel on it. Other segments
        are bisected.

        Returns:
            The row at which the segment starts and a pose in contact, or None if all are free.
        """
        clearance_m = self.clearance(position)
        if (clearance_m < 0).any():
            row = int(np.argmax(clearance_m < 0))
            return row, position[row]
        rows = np.arange(len(position) - 1)
        starts = position[:-1]
        ends = position[1:]
        start_clearance_m = clearance_m[:-1]
        end_clearance_m = clearance_m[1:]
        travel_m = np.abs(ends - starts) @ self.joints["lever"]
        while True:
            unproven = travel_m > start_clearance_m + end_clearance_m + 2 * SWEEP_TOLERANCE_M
            if not unproven.any():
                return None
            middles = (starts[unproven] + ends[unproven]) / 2
            middle_clearance_m = self.clearance(middles)
            if (middle_clearance_m < 0).any():
                deepest = middle_clearance_m.argmin()
                return int(rows[unproven][deepest]), middles[deepest]
            rows = np.tile(rows[unproven], 2)
            travel_m = np.tile(travel_m[unproven] / 2, 2)
            starts = np.concatenate([starts[unproven], middles])
            ends = np.concatenate([middles, ends[unproven]])
            start_clearance_m = np.concatenate([start_clearance_m[unproven], middle_clearance_m])
            end_clearance_m = np.concatenate([middle_clearance_m, end_clearance_m[unproven]])

    def describe_pair(self, pair: int) -> str:
        """Say in words that the links of one of `pairs` touch."""
        return " touches ".join(sorted(self.pairs[pair]))

    def mesh_contacts(self, position: Array) -> list[MeshContact]:
        """Return the contacts between links' own shapes that the allowances hide from `gaps`."""
        has_allowance = self.allowed_m > 0
        # A negative margin lets the kernel skip the other pairs.
        depths_m = -self._sphere_gaps(position, np.where(has_allowance, 0.0, -1.0))
        frames = self.frames(position)
        return [
            MeshContact(row, pair, depths_m[row, pair])
            for row, pair in np.argwhere((depths_m > 0) & has_allowance).tolist()
            if self._shapes_touch(self.pairs[pair], frames[row])
        ]

    def unchecked_parts(self) -> list[str]:
        """Return warnings about what the description leaves unchecked.

        Only the ends of limbs are expected to have a shape. A body within a shoulder or a hip often
        has none, and needs none.
        """
        shaped = {part.body for part in self.parts}
        if not shaped:
            return ["Self-collision is not checked: this description has no collision shapes."]
        parents = set(self.tree.bodies["parent"])
        bare_ends = [
            body.link
            for row, body in enumerate(self.robot.bodies, 1)
            if row not in parents and row not in shaped
        ]
        warnings = []
        if bare_ends:
            warnings.append(f"No collision shape: {', '.join(bare_ends)}.")
        if self.overlapping:
            pairs = sorted(" and ".join(sorted(pair)) for pair in self.overlapping)
            warnings.append(f"Always overlapping, so not checked: {', '.join(pairs)}.")
        return warnings

    def _shapes_touch(self, pair: Pair, frames: Array) -> bool:
        """Return whether two links' own shapes touch, given the frames (bodies + 1, 3, 4)."""
        first, second = (part.placed(frames) for part in self.parts if part.name in pair)
        return touch(first, second)

    def _sphere_gaps(self, position: Array, margins: Array) -> Array:
        """Return the distance between each pair's spheres, up to that pair's margin."""
        gaps = np.empty((len(position), len(self._pair_rows)))
        unused = np.empty((0, 0, 0))
        linearise(
            self.tables._replace(pairs=self._pair_rows),
            dense(position),
            margins,
            gaps,
            0.0,
            _NO_POINTS,
            unused,
            self._columns,
            self._entries,
            _NO_SYSTEM,
            unused,
        )
        return gaps

    def _build_tables(self, held: tuple[AttachedObject, ...]) -> None:
        """Take the pairs out of the planner's tables, and find the joints between each pair."""
        super()._build_tables(held)
        pair_rows = self.tables.pairs
        self._all_pair_rows = pair_rows
        self.tables = self.tables._replace(pairs=pair_rows[:0])
        bodies = self.tree.bodies
        self._entries = new_table(ENTRY, len(bodies) + 1)
        carried_by = np.zeros((len(self.parts), len(bodies)), bool)
        for row, part in enumerate(self.parts):
            carried_by[row, self.tree.chain(part.body)] = True
        bodies_between = carried_by[pair_rows[:, 0]] ^ carried_by[pair_rows[:, 1]]
        self._joints_apart = bodies_between.sum(axis=1)
        driven_by = bodies["driver"][:, None] == np.arange(len(self.joints))
        self.all_between = bodies_between @ driven_by
        self.set_movers(np.ones(len(self.joints), bool))

    def _exclude_pairs(
        self, description: Description, doubtful: set[str], enabled: set[Pair]
    ) -> None:
        """Find from random poses which pairs may touch, and which need an allowance.

        Only a pair that has a `doubtful` link, and that the SRDF has not `enabled`, may touch.
        """
        self.overlapping = set()
        low, high = self.box(self.robot.home[None])
        poses = np.random.default_rng(0).uniform(low, high, (_SAMPLES, len(low)))
        poses[0] = self.robot.home
        poses[1] = np.clip(0.0, low, high)
        depths = -self.gaps(poses)
        frames = self.frames(poses)
        for pair, apart, depth in zip(self.pairs, self._joints_apart, depths.T, strict=True):
            optional = bool(pair & doubtful) and pair not in enabled
            if optional and apart == 1:
                self._may_touch.add(pair)
            elif np.sum(depth > 0) >= _OFTEN * _SAMPLES or depth[:_REST_POSES].max() > 0:
                if optional and self._mostly_touch(pair, depth, frames):
                    self.overlapping.add(pair)
                elif pair & self._fitted:
                    self.allowances[pair] = self._allowance(pair, depth, frames)
        self._may_touch |= self.overlapping
        # That neighbours overlap is not worth a warning.
        self.overlapping -= neighbours(description, {part.name for part in self._own})

    def _mostly_touch(self, pair: Pair, depth: Array, frames: Array) -> bool:
        """Return whether a pair's spheres, and its own shapes too, touch in most samples."""
        rows = np.flatnonzero(depth > 0)
        if len(rows) <= _MOSTLY * _SAMPLES:
            return False
        touches = sum(self._shapes_touch(pair, frames[row]) for row in rows[rows < _MESH_SAMPLES])
        return touches > _MOSTLY * _MESH_SAMPLES

    def _allowance(self, pair: Pair, depth: Array, frames: Array) -> float:
        """Return a depth short of the shallowest contact, but enough for the rest poses."""
        allowance_m = depth.max() + _SLACK_M
        for row in np.argsort(depth):
            if depth[row] > 0 and self._shapes_touch(pair, frames[row]):
                allowance_m = depth[row] - _SAFETY_M
                break
        for row in range(_REST_POSES):
            if depth[row] > 0 and not self._shapes_touch(pair, frames[row]):
                allowance_m = max(allowance_m, depth[row] + _SLACK_M)
        return max(allowance_m, 0.0)
