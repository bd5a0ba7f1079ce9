"""The scale factor on the trim, and the bias that makes enabling bumpless."""

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.limits import clamp

RAMP_S = 1.0


class Authority:
    """Mixes the feedforward that only holds the arm up with the one that also compensates.

        feedforward = holding + scale * (trimmed - holding) + bias

    The bias is what the command before ours had and our model lacks. It fades only while the
    reference moves, so that enabling alone never moves the arm.

    Attributes:
        target: The scale factor that was asked for, from 0 to 1, (n,).
        scale: The scale factor in effect, which ramps to the target.
        full: True while the scale is 1 and there is no bias, so that mixing can be skipped.
    """

    def __init__(self, count: int) -> None:
        self.target: Array = np.ones(count)
        self.scale: Array = np.ones(count)
        self.full = True
        self._first_bias: Array = np.zeros(count)
        self._bias_left = 0.0

    @property
    def bias(self) -> Array:
        """The part of the bias that has not faded yet, (n,)."""
        return self._bias_left * self._first_bias

    def set_target(self, scale: ArrayLike) -> None:
        """Ramp to one scale factor for all joints, or to one for each."""
        message = f"authority should be 1 or {len(self.scale)} numbers from 0 to 1"
        try:
            target = np.ravel(np.array(scale, dtype=float))
        except (TypeError, ValueError):
            raise InputError(message) from None
        if len(target) not in (1, len(self.scale)) or not ((target >= 0) & (target <= 1)).all():
            raise InputError(message)
        self.target = np.broadcast_to(target, self.scale.shape)
        self.full = False

    def restart(self, scale: Array, bias: Array) -> None:
        """Go on from this scale factor, with a new bias."""
        self.scale = scale
        self.full = False
        self._first_bias = bias
        self._bias_left = 1.0

    def add_bias(self, bias: Array) -> None:
        """Add to the bias, to hide a change of the feedforward until the reference moves."""
        self.restart(self.scale, self.bias + bias)

    def advance(self, elapsed_s: float, moving: bool) -> None:
        """Ramp the scale factor and, if the reference is `moving`, fade the bias."""
        step = elapsed_s / RAMP_S
        self.scale = clamp(self.target, self.scale - step, self.scale + step)
        if moving:
            self._bias_left = max(self._bias_left - step, 0.0)
        self.full = self.scale.min() == 1 and not self.bias.any()

    def mix(self, holding: Array, trimmed: Array) -> Array:
        """Return the feedforward by the equation above."""
        return blend(holding, trimmed, self.scale) + self.bias


def blend(holding: Array, trimmed: Array, scale: Array) -> Array:
    """Return the feedforward that lies the fraction `scale` of the way from one to the other."""
    return holding + scale * (trimmed - holding)
