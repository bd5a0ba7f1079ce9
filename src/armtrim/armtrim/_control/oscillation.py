"""Notices a joint that buzzes about its reference."""

import math

import numpy as np

from armtrim._arrays import Array

SWING_RAD = 0.004
SUSTAINED_HZ = 4.0
MEMORY_S = 1.0
LOOK_EVERY_S = 0.009
# Any faster, and jitter in the stamps looks like a swing.
SLOW_RAD_S = 0.2


class OscillationWatch:
    """Counts reversals of each joint's error, ignoring those smaller than SWING_RAD."""

    def __init__(self, count: int) -> None:
        self.joint: int | None = None  # the first that oscillated
        self._direction: Array = np.ones(count)
        self._extreme: Array = np.zeros(count)
        self._reversals: Array = np.zeros(count)
        self._waited_s = 0.0

    def observe(self, error: Array, target_velocity: Array, elapsed_s: float) -> None:
        self._waited_s += elapsed_s
        if self._waited_s < LOOK_EVERY_S or error.dot(error) < (SWING_RAD / 4) ** 2:
            return
        retreat = self._direction * (self._extreme - error)
        turned = retreat > SWING_RAD
        self._extreme = np.where(turned | (retreat < 0), error, self._extreme)
        self._direction = np.where(turned, -self._direction, self._direction)
        counted = turned & (np.abs(target_velocity) < SLOW_RAD_S)
        self._reversals = self._reversals * math.exp(-self._waited_s / MEMORY_S) + counted
        self._waited_s = 0.0
        if self.joint is None and self._reversals.max() > 2 * SUSTAINED_HZ * MEMORY_S:
            self.joint = int(self._reversals.argmax())
