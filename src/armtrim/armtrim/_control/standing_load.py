"""Tells the part of the feedback's integral that holds the arm up from the part that drives it."""

import numpy as np

from armtrim._arrays import Array

MOVING_RAD_S = 0.02
MEMORY_S = 0.5
_WAYS = np.array([[1.0], [-1.0]])


class StandingLoad:
    """On the move the integral also supplies unmodelled friction. Left on without feedback, that
    would keep the arm going. It cancels in the mean over both directions; a payload does not."""

    def __init__(self, count: int) -> None:
        self._by_way = np.zeros((2, count))
        self._seen = np.zeros((2, count), dtype=bool)
        self._at_rest: Array = np.zeros(count)
        self._moving = np.zeros(count, dtype=bool)

    def observe(self, integral: Array, target_velocity: Array, elapsed_s: float) -> None:
        going = _WAYS * target_velocity > MOVING_RAD_S
        self._moving = going[0] | going[1]
        self._at_rest = np.where(self._moving, self._at_rest, integral)
        share = np.where(self._seen, elapsed_s / MEMORY_S, 1.0)
        self._by_way += going * share * (integral - self._by_way)
        self._seen |= going

    @property
    def torque(self) -> Array:
        return np.where(
            self._moving & self._seen.all(axis=0), self._by_way.mean(axis=0), self._at_rest
        )
