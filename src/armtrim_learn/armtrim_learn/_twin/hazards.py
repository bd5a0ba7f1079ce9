"""What ends an episode: a broken limit, or a collision of the arm with itself or its table.

Links count as capsules from joint to joint. Nothing else of the arm's surroundings is known.
"""

import itertools

import numpy as np

from armtrim._arrays import Array, Mask
from armtrim._model.rigid import RigidBody
from armtrim._robot.robot import Robot, drive_of

RADIUS_SHARE = 0.04  # of the arm's length
NEAR_RAD = 0.02  # an arm this close to its reference collides only where the reference does
_POINTS = np.linspace(0.0, 1.0, 9)[:, None]


class Hazards:
    def __init__(self, robot: Robot) -> None:
        self._limits, self._rigid = robot._limits, RigidBody(robot)
        self._max_error_rad = drive_of(robot).safety.max_error_rad
        bodies = robot._bodies
        self._starts = [index if b.parent < 0 else b.parent for index, b in enumerate(bodies)]
        length_m = sum(np.linalg.norm(b.placement[:3, 3]) for b in bodies if b.parent >= 0)
        self._radius_m = RADIUS_SHARE * length_m
        self._pairs = (
            np.array(list(itertools.combinations(range(len(bodies)), 2)), int).reshape(-1, 2).T
        )
        # Neighbours, and the base on its table, touch in every pose.
        self._watched = self._gaps_m(robot._home[None])[0] > self._radius_m

    def broken(self, position: Array, velocity: Array, target: Array) -> Mask:
        """(arms, n) each -> (arms,). What the reference itself asks for is no fault."""
        limits, error = self._limits, np.abs(target - position).max(axis=1)
        lower, upper = np.minimum(limits.lower, target), np.maximum(limits.upper, target)
        within = (position >= lower) & (position <= upper) & (np.abs(velocity) <= limits.velocity)
        broken = ~(within.all(axis=1) & (error <= self._max_error_rad))
        if (astray := ~broken & (error > NEAR_RAD)).any():
            broken[astray] = self.collides(position[astray]) & ~self.collides(target[astray], 2.0)
        return broken

    def collides(self, position: Array, fatter: float = 1.0) -> Mask:
        gaps_m = self._gaps_m(position)[:, self._watched]
        return np.asarray((gaps_m < (fatter - 1) * self._radius_m).any(axis=1))

    def _gaps_m(self, position: Array) -> Array:
        """(arms, pairs of links + links): between their skins, then from each to the table."""
        ends = self._rigid.origins(position)
        starts = ends[:, self._starts]
        first, second = self._pairs
        points = starts[:, first, None] + _POINTS * (ends - starts)[:, first, None]
        offset, axis = points - starts[:, second, None], (ends - starts)[:, second, None]
        along = (offset * axis).sum(-1, keepdims=True) / (
            np.square(axis).sum(-1, keepdims=True) + 1e-12
        )
        apart_m = np.linalg.norm(offset - np.clip(along, 0, 1) * axis, axis=-1).min(axis=-1)
        return np.hstack([apart_m - 2 * self._radius_m, ends[..., 2] - self._radius_m])
