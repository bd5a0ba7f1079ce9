"""Kinematics, distances and torques for batches of poses, on the kernels' tables."""

import numpy as np

from armtrim._arrays import Array
from armtrim_motion._kernels.batch import survey
from armtrim_motion._kernels.collision import DETECT, MEASURE, PUSH
from armtrim_motion._kernels.tables import Table, Tables
from armtrim_motion._tabulate import Tree

SWEEP_TOLERANCE_M = 1e-4  # the deepest contact that can hide between two checked poses
LOOK_M = 0.02
_NO_CUBE, _NO_ROWS = np.empty((0, 0, 0)), np.empty((0, 0))


class Batches:
    """The tables hold working values, so it serves one thread at a time."""

    tree: Tree
    joints: Table
    tables: Tables

    def frames(self, position: Array) -> Array:
        """(T, n) -> (T, bodies + 1, 3, 4): rotation and origin, of the tree's rows."""
        frames = np.empty((len(position), len(self.tree.bodies), 12))
        survey(self.tables, dense(position[None]), 0.0, MEASURE, frames, _NO_ROWS, _NO_CUBE)
        return frames.reshape(*frames.shape[:2], 4, 3).swapaxes(2, 3)

    def centres(self, position: Array) -> Array:
        """(T, n) -> (T, spheres, 3)."""
        links, offsets = self.tables.links, self.tables.spheres["offset"]
        frames = self.frames(position)[:, np.repeat(links["body"], links["stop"] - links["first"])]
        return np.einsum("tsij,sj->tsi", frames[..., :3], offsets) + frames[..., 3]

    def clearance(self, position: Array, up_to_m: float = LOOK_M) -> Array:
        """(T, n) -> (T,): the least distance to the scene or between links; negative in contact."""
        return self._nearness(position, up_to_m, MEASURE)[:, 0]

    def collision_cost(self, position: Array, margin_m: float) -> tuple[Array, Array]:
        """The squared depths within the margin, (T,), and their gradient, (T, n)."""
        found = self._nearness(position, margin_m, PUSH)
        return found[:, 1], found[:, 2:]

    def touching(self, position: Array) -> tuple[int, int] | None:
        """At one pose: a row of the link table, and the owner of an obstacle or ~another row."""
        touching, nothing = self.tables.links["touching"], self.tables.exempt.shape[1]
        touching[:] = nothing
        self._nearness(position[None], 0.0, DETECT)
        return next(((k, touching[k]) for k in np.flatnonzero(touching != nothing).tolist()), None)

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
        survey(self.tables, dense(states), 0.0, MEASURE, _NO_CUBE, _NO_ROWS, found)
        return found[:, 0], found[:, 1]

    def _nearness(self, position: Array, margin_m: float, wanted: int) -> Array:
        found = np.empty((len(position), 2 + position.shape[1]))
        survey(self.tables, dense(position[None]), margin_m, wanted, _NO_CUBE, found, _NO_CUBE)
        return found


def dense(values: Array) -> Array:
    """Any other layout, or a read-only array, would have the kernel compiled again."""
    return np.array(values, float, order="C")
