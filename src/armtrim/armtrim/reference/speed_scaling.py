"""Speed scaling: the trajectory's own time runs at a rate between 0 and 1 of the clock's."""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import JointLimits
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S

MAX_SLEW_PER_S = 2.0


def at_rate(own: Motion, time: Array, rate: Array, slew: Array) -> Motion:
    """q(t) = Q(s(t)), from samples of Q at s, with `rate` = s' and `slew` = s''."""
    rate, slew = rate[:, None], slew[:, None]
    acceleration = own.acceleration * rate**2 + own.velocity * slew
    return Motion(time, own.position, own.velocity * rate, acceleration)


class TimeScaling:
    """The rate is a quadratic B-spline with one control value in each window.

    The control values step toward the target by a bounded amount. So the rate stays within 0..1,
    and its slope is continuous and bounded, however the target jumps. The state is that at the
    start of the next window.
    """

    def __init__(self, limits: JointLimits) -> None:
        # A joint at its top speed then gains or loses no more than its deceleration.
        slews = (limits.deceleration / limits.velocity)[np.isfinite(limits.velocity)]
        self._step = WINDOW_S * float(np.min(slews, initial=MAX_SLEW_PER_S))
        self.restart(1.0)

    def restart(self, rate: float) -> None:
        self.lag_s = 0.0  # how far the trajectory's time is behind the clock
        self._controls = (rate, rate)

    @property
    def rate(self) -> float:
        return sum(self._controls) / 2

    @property
    def slew(self) -> float:
        return (self._controls[1] - self._controls[0]) / WINDOW_S

    def skip(self, duration_s: float) -> None:
        self.lag_s += max(duration_s, 0.0) * (1 - self.rate)

    def idle(self, target: float) -> bool:
        """Whether the next window is the trajectory as it stands."""
        return self.lag_s == 0 and self._controls == (1.0, 1.0) and target == 1

    def advance(self, target: float, offsets: Array) -> tuple[Array, Array, Array]:
        """Lag, rate and slew at `offsets` from the window's start; they may run past its end."""
        controls = list(self._controls)
        for _ in range(math.floor(offsets[-1] / WINDOW_S) + 1):
            last = controls[-1]
            controls.append(min(max(target, last - self._step), last + self._step))
        values = np.array(controls)
        # In each window, 1 - rate = a + b u + c u^2, with u from 0 to 1.
        a, b, c = (
            1 - (values[:-2] + values[1:-1]) / 2,
            -np.diff(values)[:-1],
            -np.diff(values, 2) / 2,
        )
        lags = self.lag_s + WINDOW_S * np.append(0.0, np.cumsum(a + b / 2 + c / 3))
        self.lag_s, self._controls = float(lags[1]), (controls[1], controls[2])
        index = np.floor(offsets / WINDOW_S).astype(int)
        u, a, b, c = offsets / WINDOW_S - index, a[index], b[index], c[index]
        lag = lags[index] + WINDOW_S * u * (a + u * (b / 2 + u * c / 3))
        return lag, 1 - a - u * (b + u * c), -(b + 2 * c * u) / WINDOW_S
