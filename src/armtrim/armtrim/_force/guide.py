"""Turns target poses, one or a stream of them, into a smooth motion of limited speed."""

import numpy as np

from armtrim._arrays import Array
from armtrim._force.tool import METRIC, Pose, capped, length

BANDWIDTH_RAD_S = 20.0  # critically damped: it trails a moving target by 0.1 s
ACCELERATION_M_S2 = 0.5


class Guide:
    def __init__(self, pose: Pose, max_speed_m_s: float) -> None:
        self.pose = pose
        self.target: Pose | None = pose  # None: brake
        self.twist: Array = np.zeros(6)
        self.acceleration: Array = np.zeros(6)
        self._max_speed_m_s = max_speed_m_s
        self._fence: tuple[Array, float | None] | None = None  # a direction, and how far along it

    def cede(self, direction: Array) -> None:
        """Leave one direction to the force: whatever targets say along it is ignored."""
        self._fence = (direction, None)

    def reclaim(self, step: Array) -> None:
        """Go on from `step` further, where the force left the tool. New targets may lead it away
        from the surface, but no further in."""
        assert self._fence is not None
        direction, self.pose = self._fence[0], self.pose.moved(step)
        self._fence = (direction, float(direction @ self.pose.position))
        if self.target is not None:
            beyond = direction @ (self.target.position - self.pose.position)
            self.target = Pose(self.target.position - beyond * direction, self.target.rotation)

    def advance(self, elapsed_s: float) -> None:
        gap = np.zeros(6) if self.target is None else METRIC * self.pose.step_to(self.target)
        if self._fence is not None:
            direction, level = self._fence
            beyond = float(direction @ gap[:3])
            if level is not None:
                beyond = max(beyond + float(direction @ self.pose.position) - level, 0.0)
            gap[:3] -= beyond * direction
        # No faster than half of the acceleration can stop within the gap.
        stoppable = (ACCELERATION_M_S2 * length(gap)) ** 0.5
        wanted = capped(BANDWIDTH_RAD_S / 2 * gap, min(self._max_speed_m_s, stoppable))
        rate = 2 * BANDWIDTH_RAD_S / max(2 * BANDWIDTH_RAD_S * elapsed_s, 1.0)
        self.acceleration = (
            capped(rate * (wanted - METRIC * self.twist), ACCELERATION_M_S2) / METRIC
        )
        self.twist = self.twist + self.acceleration * elapsed_s
        self.pose = self.pose.moved(self.twist * elapsed_s)
