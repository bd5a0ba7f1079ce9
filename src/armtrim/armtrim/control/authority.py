"""How much of the trim reaches each joint, and what makes enabling bumpless."""

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.limits import clamp

RAMP_S = 1.0


class Authority:
    """feed = baseline + share * (trimmed - baseline) + bias.

    The bias is what the command before ours had and our model lacks. It fades only while the
    reference moves, so that enabling alone never moves the arm.
    """

    def __init__(self, count: int) -> None:
        self.share: Array = np.ones(count)
        self.full = True  # the feed is the trimmed one, as it is
        self._wanted: Array = np.ones(count)
        self._bias: Array = np.zeros(count)
        self._bias_left = 0.0

    def want(self, shares: ArrayLike) -> None:
        """One share for all joints, or one for each."""
        try:
            wanted = np.ravel(np.array(shares, dtype=float))
        except (TypeError, ValueError):
            wanted = np.array([np.nan])
        if len(wanted) not in (1, len(self.share)) or not ((wanted >= 0) & (wanted <= 1)).all():
            raise InputError(f"authority should be 1 or {len(self.share)} numbers from 0 to 1")
        self._wanted, self.full = np.broadcast_to(wanted, self.share.shape), False

    @property
    def bias(self) -> Array:
        return self._bias_left * self._bias

    def begin(self, bias: Array, ramp: bool = True) -> None:
        self.share, self.full = self.share * (not ramp), False
        self._bias, self._bias_left = bias, 1.0

    def advance(self, elapsed_s: float, moving: bool) -> None:
        step = np.full(len(self.share), elapsed_s / RAMP_S)
        self.share = clamp(self._wanted, self.share - step, self.share + step)
        self._bias_left = max(self._bias_left - moving * elapsed_s / RAMP_S, 0.0)
        self.full = self.share.min() == 1 and not (self._bias_left and self._bias.any())

    def mix(self, baseline: Array, trimmed: Array) -> Array:
        return baseline + self.share * (trimmed - baseline) + self.bias
