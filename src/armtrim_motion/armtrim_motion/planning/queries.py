"""Kinematics, distances and torques for batches of poses, computed by the kernels."""

from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.kernels.batch import evaluate_batch, itemise_batch
from armtrim_motion.kernels.collision import DETECT, GRADIENT, MEASURE
from armtrim_motion.kernels.tables import Table, Tables
from armtrim_motion.kernels.verification import sweep
from armtrim_motion.planning.tables import CLEARANCE_RANGE_M, Tree, dense

SWEEP_TOLERANCE_M = 1e-4  # the deepest contact that can hide between two checked poses

# Outputs that are not needed.
_SKIP_2D = np.empty((0, 0))
_SKIP_3D = np.empty((0, 0, 0))


class SceneContact(NamedTuple):
    """A row of the link table touches the scene's object of this index."""

    link: int
    owner: int


class SelfContact(NamedTuple):
    """Two rows of the link table touch each other."""

    link: int
    other_link: int


class BatchQueries:
    """The queries on an arm's tables, which a subclass builds. Positions are (T, n).

    The tables hold working values, so an instance serves one thread at a time.
    """

    tree: Tree
    joints: Table
    tables: Tables

    def frames(self, position: Array) -> Array:
        """Return the rotation and origin of each of the tree's rows, (T, bodies + 1, 3, 4)."""
        count = len(position)
        bodies = len(self.tree.bodies)
        frames = np.empty((count, bodies, 12))
        states = dense(position[None])
        evaluate_batch(self.tables, states, 0.0, MEASURE, frames, _SKIP_2D, _SKIP_3D)
        return frames.reshape(count, bodies, 4, 3).swapaxes(2, 3)

    def link_poses(self, link: str, position: Array) -> Array:
        """Return a link's pose, (..., 4, 4), at joint positions, (..., n)."""
        row, placement = self.tree.locate(link)
        frames = self.frames(position.reshape(-1, position.shape[-1]))[:, row]
        poses = np.zeros((len(frames), 4, 4))
        poses[:, :3] = frames @ placement
        poses[:, 3, 3] = 1.0
        return poses.reshape(*position.shape[:-1], 4, 4)

    def centres(self, position: Array) -> Array:
        """Return the centre of each sphere, (T, spheres, 3)."""
        links = self.tables.links
        body_of_sphere = np.repeat(links["body"], links["stop"] - links["first"])
        frames = self.frames(position)[:, body_of_sphere]
        offsets = self.tables.spheres["offset"]
        return np.einsum("tsij,sj->tsi", frames[..., :3], offsets) + frames[..., 3]

    def clearance(self, position: Array, up_to_m: float = CLEARANCE_RANGE_M) -> Array:
        """Return the spheres' least distance to the scene or each other, (T,), with allowances."""
        return self._check_collisions(position, up_to_m, MEASURE)[:, 0]

    def item_gaps(self, position: Array, up_to_m: float) -> Array:
        """Return the distance of each item's spheres, (T, links, links + objects)."""
        gaps_m = np.empty((len(position), *self.tables.items.shape))
        itemise_batch(self.tables, dense(position[None]), float(up_to_m), gaps_m)
        return gaps_m

    def collision_cost(self, position: Array, margin_m: float) -> tuple[Array, Array]:
        """Return the sum of squared depths within the margin, (T,), and its gradient, (T, n)."""
        results = self._check_collisions(position, margin_m, GRADIENT)
        return results[:, 1], results[:, 2:]

    def detect_contact(self, pose: Array) -> SceneContact | SelfContact | None:
        """Return one of the contacts at a single pose, (n,), or None if there is none."""
        touching = self.tables.links["touching"]
        no_owner = self.tables.exempt.shape[1]
        touching[:] = no_owner
        self._check_collisions(pose[None], 0.0, DETECT)
        rows = np.flatnonzero(touching != no_owner)
        if len(rows) == 0:
            return None
        link = int(rows[0])
        code = int(touching[link])
        if code < 0:
            return SelfContact(link, ~code)
        return SceneContact(link, code)

    def first_contact(self, position: Array) -> tuple[int, Array] | None:
        """Look for a contact along the straight segments between consecutive poses.

        Returns:
            The row at which the segment starts and a pose in contact, or None if all are free.
        """
        poses = dense(position if len(position) > 1 else position[[0, 0]])
        contact = poses[0].copy()
        scratch = np.empty(len(poses))
        row = sweep(self.tables, poses, CLEARANCE_RANGE_M, SWEEP_TOLERANCE_M, scratch, contact)
        return None if row < 0 else (row, contact)

    def torques(self, states: Array) -> tuple[Array, Array]:
        """Return the rigid-body torque, (T, n), and the fraction of each limit in use, (T, n).

        `states` is (3, T, n), or (1, T, n) for an arm that stands still.
        """
        _, count, joints = states.shape
        results = np.empty((count, 2, joints))
        evaluate_batch(self.tables, dense(states), 0.0, MEASURE, _SKIP_3D, _SKIP_2D, results)
        return results[:, 0], results[:, 1]

    def static_usage(self, position: Array) -> Array:
        """Return the fraction of each torque limit that it takes to stand at each pose, (T, n)."""
        _, usage = self.torques(position[None])
        return usage

    def _check_collisions(self, position: Array, margin_m: float, query: int) -> Array:
        """Return the least distance, the cost and its gradient, side by side: (T, 2 + n)."""
        results = np.empty((len(position), 2 + position.shape[1]))
        states = dense(position[None])
        evaluate_batch(self.tables, states, margin_m, query, _SKIP_3D, results, _SKIP_3D)
        return results
