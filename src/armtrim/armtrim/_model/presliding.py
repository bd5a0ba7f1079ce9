"""Friction's memory. After a reversal it does not flip at once, but over a small distance.

Each of a few elements deflects with the motor until it slips: z' = clip(z + dq / width, -1, 1).
"""

import numpy as np

from armtrim._arrays import Array, wrapped
from armtrim._control.timing import TOLERANCE_S
from armtrim._motion import Motion

WIDTHS_RAD = np.array([3e-4, 2e-3, 1e-2, 5e-2])


def deflection(position: Array, start: Array) -> Array:
    """(T, n) positions, and (n, widths) at the first of them -> (T, n, widths)."""
    shift = np.diff(position, axis=0, prepend=position[:1])[..., None] / WIDTHS_RAD
    low, high = -np.ones_like(shift), np.ones_like(shift)
    # Two steps of clip(z + shift, low, high) make one of the same form: log2(T) passes do all.
    span = 1
    while span < len(shift):
        later, bounds = shift[span:], (low[span:].copy(), high[span:].copy())
        low[span:], high[span:] = (np.clip(x[:-span] + later, *bounds) for x in (low, high))
        shift[span:] = shift[:-span] + later
        span *= 2
    return np.clip(start + shift, low, high)


class Presliding:
    """Carries the deflection from one motion to the next, which may overlap it or follow later."""

    def __init__(self) -> None:
        self._last: tuple[Motion, Array] | None = None

    def along(self, motors: Motion) -> Array:
        if self._last is None:  # a joint that is under way has come from somewhere
            start = np.tanh(motors.velocity[0, :, None] / (10 * WIDTHS_RAD))
        else:
            before, states = self._last
            index = max(np.searchsorted(before.time, motors.time[0] + TOLERANCE_S) - 1, 0)
            travel = wrapped(motors.position[0] - before.position[index])
            start = np.clip(states[index] + travel[:, None] / WIDTHS_RAD, -1.0, 1.0)
        self._last = (motors, deflection(motors.position, start))
        return self._last[1]
