"""A robot with many links, packed too closely for spheres alone.

A sphere stands proud of its link, so a hanging arm would seem to touch the chest. Pairs of links
whose spheres often overlap therefore get an allowance: the depth to which they can overlap before
the links' own shapes were ever seen to touch. Within it, those shapes have the last word.
"""

from pathlib import Path

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.robot.robot import Robot
from armtrim.robot.urdf import Description
from armtrim_motion.geometry.spheres import FINE
from armtrim_motion.geometry.urdf import Pair, neighbours
from armtrim_motion.kernels.tables import CELL, Table, new_table
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.scene import Held
from armtrim_motion.planning.self_collision import Meshes
from armtrim_motion.planning.tables import LOOK_M, dense
from armtrim_motion.whole_body.kernels.least_squares import ENTRY, POINT, linearise

_SAMPLES, _TRIALS = 1000, 100  # poses for an allowance, and for whether shapes mostly touch
_OFTEN, _MOSTLY = 0.1, 2 / 3
_SAFETY_M, _SLACK_M = 0.002, 0.01  # short of a touch that was seen; beyond a depth with none
_BLOCK = 512
_NO_POINTS, _NO_CELLS = new_table(POINT, 0), new_table(CELL, 0).reshape(0, 0)


class Body(CollisionModel):
    """`tables` has no pairs, so the planner's kernels see only the scene."""

    _fit = FINE

    def __init__(self, robot: Robot, srdf: Path | None = None, clearance_m: float = 0.0) -> None:
        self.allowances: dict[Pair, float] = {}
        super().__init__(robot, srdf, clearance_m)

    def let_move(self, movers: Mask) -> None:
        """The joints to solve for. Links with none of them between are not checked as a pair."""
        self.movers, count = movers, int(movers.sum())
        self._columns = np.where(movers, np.cumsum(movers) - 1, -1)
        self._cells = new_table(CELL, (count + 1) ** 2).reshape(count + 1, count + 1)
        checked = (self._between & movers).any(axis=1)
        self._pairs, self.between = self._all_pairs[checked], self._between[checked]
        self.pairs = [Pair(self.parts[row].name for row in rows) for rows in self._pairs.tolist()]
        self._allowed_m = np.array([self.allowances.get(pair, 0.0) for pair in self.pairs])

    def loosen(self, depth_m: float) -> None:
        """Adds to the allowance of every pair with fitted spheres, until the next `let_move`."""
        links = {part.name for part in self._own}  # of what it holds, only spheres are known
        self._allowed_m += [depth_m * bool(p & self._fitted and p <= links) for p in self.pairs]

    def points(self, bodies: list[int], offsets: Array) -> Table:
        table = new_table(POINT, len(bodies))
        table["body"], table["offset"] = bodies, offsets
        return table

    def places(self, position: Array, points: Table) -> Array:
        """(T, n) -> (T, K, 3)."""
        frames = self.frames(position)[:, points["body"]]
        return np.einsum("tkij,kj->tki", frames[..., :3], points["offset"]) + frames[..., 3]

    def linearised(
        self, position: Array, points: Table, goals: Array, margin_m: float, stiffness: float
    ) -> Array:
        """[J r]^T [J r] over the joints that may move, (T, m + 1, m + 1).

        The residuals are each point's miss of its goal, times its weight (`goals` is (T, K, 4)),
        and `stiffness` times each pair's depth within the margin, and the scene's.
        """
        count, pairs = len(position), self._pairs[: None if stiffness else 0]
        systems, gaps = np.empty((count, *self._cells.shape)), np.empty((count, len(pairs)))
        near = self.tables._replace(pairs=pairs), dense(position), margin_m - self._allowed_m, gaps
        room = self._columns, self._entries, self._cells
        linearise(*near, float(stiffness), points, dense(goals), *room, systems)
        if stiffness and self.scene.objects:
            cost, gradient = self.collision_cost(position, margin_m)
            depth = np.sqrt(cost + 1e-30)[:, None]
            row = stiffness * np.c_[gradient[:, self.movers] / (2 * depth), depth]
            systems += row[:, :, None] * row[:, None]
        return systems

    def gaps(self, position: Array, up_to_m: float = 0.0) -> Array:
        """(T, n) -> (T, pairs): the distance between spheres, plus the pair's allowance."""
        return self._sphere_gaps(position, up_to_m - self._allowed_m) + self._allowed_m

    def clearance(self, position: Array, up_to_m: float = LOOK_M) -> Array:
        blocks = np.array_split(position, len(position) // _BLOCK + 1)
        own = np.concatenate([self.gaps(b, up_to_m).min(axis=1, initial=up_to_m) for b in blocks])
        return np.minimum(own, super().clearance(position, up_to_m)) if self.scene.objects else own

    def contact(self, position: Array) -> str | None:
        gaps = self.gaps(position[None])[0]
        if gaps.min(initial=0.0) < 0:
            return " touches ".join(sorted(self.pairs[gaps.argmin()]))
        return super().contact(position)

    def blind_spots(self) -> list[str]:
        """A joint in a shoulder or a hip often has no shape of its own, and needs none."""
        parents, shaped = self.tree.bodies["parent"], {part.body for part in self.parts}
        ends = [
            body.link
            for row, body in enumerate(self.robot.bodies, 1)
            if row not in {*parents, *shaped}
        ]
        bare = [f"No collision shape: {', '.join(ends)}."] * bool(ends)
        if not shaped:
            return ["Self-collision is not checked: this description has no collision shapes."]
        return bare + [spot for spot in super().blind_spots() if spot.startswith("Always")]

    def hidden_touches(self, position: Array) -> list[tuple[int, int, float]]:
        """Where shapes touch within an allowance: the row, the pair, and its spheres' depth."""
        looked_at = np.where(self._allowed_m > 0, 0.0, -1.0)
        depths, frames = -self._sphere_gaps(position, looked_at), self.frames(position)
        return [
            (row, pair, depths[row, pair])
            for row, pair in np.argwhere((depths > 0) & (self._allowed_m > 0)).tolist()
            if self._meshes.touch(self.pairs[pair], frames[row])
        ]

    def tighten(self, pair: int, depth_m: float) -> None:
        """The pair's shapes touched with its spheres at that depth."""
        allowed_m = min(self._allowed_m[pair], max(depth_m - _SAFETY_M, 0.0))
        self._allowed_m[pair] = self.allowances[self.pairs[pair]] = allowed_m

    def _sphere_gaps(self, position: Array, margins: Array) -> Array:
        gaps, none = np.empty((len(position), len(self._pairs))), np.empty((0, 0, 0))
        near = self.tables._replace(pairs=self._pairs), dense(position), margins, gaps
        linearise(*near, 0.0, _NO_POINTS, none, self._columns, self._entries, _NO_CELLS, none)
        return gaps

    def _lay_out(self, held: tuple[Held, ...]) -> None:
        super()._lay_out(held)
        self._all_pairs, bodies = self.tables.pairs, self.tree.bodies
        self.tables = self.tables._replace(pairs=self._all_pairs[:0])
        self._entries = new_table(ENTRY, len(bodies) + 1)
        carries = np.zeros((len(self.parts), len(bodies)), bool)
        for row, part in zip(carries, self.parts, strict=True):
            row[self.tree.chain(part.body)] = True
        path = carries[self._all_pairs[:, 0]] ^ carries[self._all_pairs[:, 1]]
        self._joints_apart = path.sum(axis=1)
        self._between = path @ (bodies["driver"][:, None] == np.arange(len(self.joints)))
        self.let_move(np.ones(len(self.joints), bool))

    def _spare(self, description: Description, doubtful: set[str], enabled: set[Pair]) -> None:
        self._meshes, self.overlapping = Meshes(self.robot, self.tree), set()
        low, high = self.box(self.robot.home[None])
        poses = np.random.default_rng(0).uniform(low, high, (_SAMPLES, len(low)))
        poses[:2] = self.robot.home, np.clip(0.0, low, high)
        depths, frames = -self.gaps(poses), self.frames(poses)
        for pair, apart, depth in zip(self.pairs, self._joints_apart, depths.T, strict=True):
            rows, may_go = np.flatnonzero(depth > 0), pair & doubtful and pair not in enabled
            if may_go and apart == 1:
                self._may_touch.add(pair)
            elif len(rows) >= _OFTEN * _SAMPLES or depth[:2].max() > 0:
                trials = rows[rows < _TRIALS] if len(rows) > _MOSTLY * _SAMPLES else rows[:0]
                touches = sum(self._meshes.touch(pair, frames[row]) for row in trials)
                if may_go and touches > _MOSTLY * _TRIALS:
                    self.overlapping.add(pair)
                elif pair & self._fitted:
                    self.allowances[pair] = self._allowance(pair, depth, frames)
        self._may_touch |= self.overlapping
        self.overlapping -= neighbours(description, {part.name for part in self._own})  # no news

    def _allowance(self, pair: Pair, depth: Array, frames: Array) -> float:
        """Short of the first touch, but enough to stand at ease, as in the first two poses."""
        rows = np.argsort(depth)[np.sum(depth <= 0) :]
        touches = (depth[k] - _SAFETY_M for k in rows if self._meshes.touch(pair, frames[k]))
        at_ease = [
            depth[k] for k in (0, 1) if depth[k] > 0 and not self._meshes.touch(pair, frames[k])
        ]
        return max(next(touches, depth.max() + _SLACK_M), *np.add(at_ease, _SLACK_M), 0.0)
