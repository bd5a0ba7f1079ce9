"""What ends an episode: a broken limit, or a collision of the arm with itself or its table.

Links count as capsules from joint to joint. Nothing else of the arm's surroundings is known.
"""

import itertools

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot

RADIUS_FRACTION = 0.04  # of the arm's length
NEAR_RAD = 0.02  # An arm this close to its reference collides only where the reference does.
_POINTS_ALONG_LINK = np.linspace(0.0, 1.0, 9)[:, None]


class Termination:
    """Finds the arms that have failed. Positions and velocities are (arms, n)."""

    def __init__(self, robot: Robot) -> None:
        bodies = robot.bodies
        self._limits = robot.limits
        self._rigid_body = RigidBody(robot)
        self._max_error_rad = robot.drive.safety.max_error_rad
        # A capsule runs from its parent's origin to its own. One with no parent is a ball.
        self._starts = [i if body.parent < 0 else body.parent for i, body in enumerate(bodies)]
        lengths_m = [np.linalg.norm(body.placement[:3, 3]) for body in bodies if body.parent >= 0]
        self._radius_m = RADIUS_FRACTION * sum(lengths_m)
        pairs = list(itertools.combinations(range(len(bodies)), 2))
        self._pairs = np.array(pairs, int).reshape(-1, 2).T
        # Neighbours, and the base on its table, touch in every pose.
        self._checked = self._distances_m(robot.home[None])[0] > self._radius_m

    def failed(self, position: Array, velocity: Array, target: Array) -> Mask:
        """Return which arms broke a limit or collided, other than where their target does so."""
        limits = self._limits
        error = np.abs(target - position).max(axis=1)
        lower = np.minimum(limits.lower, target)
        upper = np.maximum(limits.upper, target)
        within = (position >= lower) & (position <= upper) & (np.abs(velocity) <= limits.velocity)
        failed = ~(within.all(axis=1) & (error <= self._max_error_rad))
        off_reference = ~failed & (error > NEAR_RAD)
        if off_reference.any():
            target_collides = self.collides(target[off_reference], clearance_m=self._radius_m)
            failed[off_reference] = self.collides(position[off_reference]) & ~target_collides
        return failed

    def collides(self, position: Array, clearance_m: float = 0.0) -> Mask:
        """Return which arms come within `clearance_m` of themselves or the table."""
        distances_m = self._distances_m(position)[:, self._checked]
        return np.asarray((distances_m < clearance_m).any(axis=1))

    def _distances_m(self, position: Array) -> Array:
        """Return the distance between each pair of capsules, then from each to the table."""
        ends = self._rigid_body.origins(position)
        starts = ends[:, self._starts]
        axes = ends - starts
        first, second = self._pairs
        # From points along the first capsule's axis, to the nearest point on the second's.
        points = starts[:, first, None] + _POINTS_ALONG_LINK * axes[:, first, None]
        offset = points - starts[:, second, None]
        axis = axes[:, second, None]
        squared_length = np.square(axis).sum(-1, keepdims=True) + 1e-12
        along = np.clip((offset * axis).sum(-1, keepdims=True) / squared_length, 0, 1)
        between_axes_m = np.linalg.norm(offset - along * axis, axis=-1).min(axis=-1)
        return np.hstack([between_axes_m - 2 * self._radius_m, ends[..., 2] - self._radius_m])
