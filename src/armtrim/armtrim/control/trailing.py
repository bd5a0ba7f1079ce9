"""The room that a servo gets to trail a streamed reference."""

import math
from collections import deque

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import JointLimits, clamp
from armtrim.timing import TOLERANCE_S

MAX_TRAIL_S = 1.0


class Trail:
    """Remembers where a streamed reference, and the command for it, were in the last MAX_TRAIL_S.

    Nobody has planned a stream for this arm, so a healthy servo may be far behind it. The following
    error then counts from the nearest point that they have lately passed. A joint that does not
    move at all is the stall monitor's to find.

    Attributes:
        streamed_until_s: Up to when the reference comes from a stream.
    """

    def __init__(self, limits: JointLimits) -> None:
        self.streamed_until_s = -math.inf
        self._limits = limits
        self._passed: deque[tuple[float, Array, Array]] = deque()

    @property
    def is_open(self) -> bool:
        """Whether the arm may still be on its way along a stream."""
        return bool(self._passed)

    def observe(self, time: float, position: Array, velocity: Array, command: Array) -> None:
        """Take this cycle's reference, and the position that was commanded."""
        while self._passed and not 0 <= time - self._passed[0][0] <= MAX_TRAIL_S:
            self._passed.popleft()
        if time < self.streamed_until_s - TOLERANCE_S and velocity.any():
            self._passed.append((time, position, command))

    def unexplained(self, error: Array, position: Array) -> Array:
        """Return the part of a following error, at the measured `position`, that is no trailing."""
        if not self._passed:
            return error
        passed = np.vstack([positions for _, *positions in self._passed])
        errors = np.vstack([error, self._limits.difference(passed, position)])
        return clamp(np.zeros_like(error), errors.min(axis=0), errors.max(axis=0))
