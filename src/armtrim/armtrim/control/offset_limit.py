"""The bound on how far a position command may be from the reference, and a record of clipping."""

import numpy as np

from armtrim.arrays import Array
from armtrim.robot.robot import Robot

# The bound sets in smoothly, within this fraction of it, because a command cannot turn a corner.
_KNEE = 0.1


class OffsetLimit:
    """Bounds a position offset, with room for the servos' lag only while the reference moves.

        |offset| <= min(limits.offset_rad, limits.static_offset_rad + |lag * velocity|)

    A wrong model or policy can therefore push a resting arm no further than the static bound,
    however wide `limits.offset_rad` is.

    Attributes:
        static_rad: The bound at rest.
    """

    def __init__(self, robot: Robot) -> None:
        limits = robot.profile.limits
        assert limits is not None
        self.static_rad = limits.max_static_offset_rad
        self._total_rad = limits.offset_rad
        self._joints = robot.joints
        self._largest_clipped_rad: Array = np.zeros(len(robot.joints))

    def apply(self, offset: Array, lag_s: Array, velocity: Array) -> Array:
        """Return the offset within its bound, for one setpoint (n,) or for several (T, n)."""
        if np.vdot(offset, offset) <= ((1 - _KNEE) * self.static_rad) ** 2:  # the usual case
            return offset
        bound = self._bound(lag_s, velocity)
        size = np.minimum(np.abs(offset), (1 + _KNEE) * bound)
        into_knee = np.maximum(size - (1 - _KNEE) * bound, 0.0)
        return np.sign(offset) * np.minimum(size - into_knee**2 / (4 * _KNEE * bound), bound)

    def apply_and_record(self, offset: Array, lag_s: Array, velocity: Array) -> Array:
        """Bound the offset of a command that is sent, (n,), and remember each clipped joint."""
        bounded = self.apply(offset, lag_s, velocity)
        if bounded is not offset:
            clipped_rad = np.abs(offset) * (np.abs(offset) > self._bound(lag_s, velocity))
            self._largest_clipped_rad = np.fmax(self._largest_clipped_rad, clipped_rad)
        return bounded

    def clipping(self) -> dict[str, str]:
        """Return a sentence for each joint that was clipped, by the joint's name."""
        sentences = {}
        for joint, wanted_rad in zip(self._joints, self._largest_clipped_rad, strict=True):
            if wanted_rad > 0:
                key = "offset_rad" if wanted_rad > self._total_rad else "static_offset_rad"
                sentences[joint] = (
                    f"{joint}'s offset of {wanted_rad:.3f} rad was clipped by 'limits.{key}'"
                )
        return sentences

    def forget_clipping(self) -> None:
        """Start the record of clipping afresh."""
        self._largest_clipped_rad = np.zeros(len(self._joints))

    def _bound(self, lag_s: Array, velocity: Array) -> Array:
        return np.minimum(self.static_rad + np.abs(lag_s * velocity), self._total_rad)
