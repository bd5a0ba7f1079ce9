"""Speed scaling: a trajectory Q is followed as q(t) = Q(s(t)), which keeps its path.

t is the clock's time, and s the trajectory time. The scale s' lies between 0 and 1. Its slope s''
is the scaling rate, and t - s is the lag.
"""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import JointLimits
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S

MAX_SCALING_RATE_PER_S = 2.0
# A step of the scale is felt for two windows. These are trajectory times from the first's start.
LOOK_AHEAD_S = np.linspace(0.0, 2 * WINDOW_S, 21)


def time_scaled(unscaled: Motion, time: Array, scale: Array, scaling_rate: Array) -> Motion:
    """Return q at `time`, from samples of Q at the matching trajectory times.

    By the chain rule, q' = Q' s' and q'' = Q'' s'^2 + Q' s''. The last three arguments are (T,).
    """
    scale = scale[:, None]
    scaling_rate = scaling_rate[:, None]
    acceleration = unscaled.acceleration * scale**2 + unscaled.velocity * scaling_rate
    return Motion(time, unscaled.position, unscaled.velocity * scale, acceleration)


class TimeScaling:
    """Moves the scale smoothly toward a target, one window at a time.

    The scale is a quadratic B-spline with one control point in each window. The control points
    step toward the target by a bounded amount. So the scale stays between 0 and 1, and its slope
    is continuous and bounded, however the target jumps.

    Attributes:
        lag_s: How far the trajectory time is behind the clock at the start of the next window.
    """

    def __init__(self, limits: JointLimits) -> None:
        self._acceleration = limits.acceleration
        # At these rates, a joint at its top speed gains or loses no more than its deceleration,
        # and a reversal of the rate within one window takes no more than half of its jerk.
        change = np.minimum(limits.deceleration, limits.jerk * WINDOW_S / 4)
        joint_rates = (change / limits.velocity)[np.isfinite(limits.velocity)]
        self._max_step = WINDOW_S * float(np.min(joint_rates, initial=MAX_SCALING_RATE_PER_S))
        self.restart(1.0)

    def restart(self, scale: float) -> None:
        """Jump to a steady `scale`, with the trajectory time equal to the clock's."""
        self.lag_s = 0.0
        self._controls = (scale, scale)

    @property
    def scale(self) -> float:
        """The scale at the start of the next window."""
        return sum(self._controls) / 2

    @property
    def scaling_rate(self) -> float:
        """The slope of the scale at the start of the next window, in 1/s."""
        return (self._controls[1] - self._controls[0]) / WINDOW_S

    def skip(self, duration_s: float) -> None:
        """Let time for which no window was issued pass at the present scale."""
        self.lag_s += max(duration_s, 0.0) * (1 - self.scale)

    def is_identity(self, target: float) -> bool:
        """Return whether the trajectory time equals the clock's throughout the next window."""
        return self.lag_s == 0 and self._controls == (1.0, 1.0) and target == 1

    def advance(self, target: float, offsets: Array, ahead: Motion) -> tuple[Array, Array, Array]:
        """Move on by one window, and return the lag, the scale and the scaling rate within it.

        Args:
            target: The scale to move toward.
            offsets: Times from the window's start, (T,). They may run past its end.
            ahead: The unscaled trajectory at LOOK_AHEAD_S from the window's start.
        """
        down = self._allowed_step(ahead, direction=-1)
        up = self._allowed_step(ahead, direction=1)
        controls = list(self._controls)
        for _ in range(math.floor(offsets[-1] / WINDOW_S) + 1):
            last = controls[-1]
            controls.append(min(max(target, last - down), last + up))
        values = np.array(controls)

        # In each window, 1 - scale = a + b u + c u^2, with u from 0 to 1. The lag is its integral.
        a = 1 - (values[:-2] + values[1:-1]) / 2
        b = -np.diff(values)[:-1]
        c = -np.diff(values, 2) / 2
        lag_at_starts = self.lag_s + WINDOW_S * np.append(0.0, np.cumsum(a + b / 2 + c / 3))
        self.lag_s = float(lag_at_starts[1])
        self._controls = (controls[1], controls[2])

        window = np.floor(offsets / WINDOW_S).astype(int)
        u = offsets / WINDOW_S - window
        a = a[window]
        b = b[window]
        c = c[window]
        lag = lag_at_starts[window] + WINDOW_S * u * (a + u * (b / 2 + u * c / 3))
        scale = 1 - a - u * (b + u * c)
        scaling_rate = -(b + 2 * c * u) / WINDOW_S
        return lag, scale, scaling_rate

    def _allowed_step(self, ahead: Motion, direction: int) -> float:
        """Return the largest step up or down that the trajectory's acceleration leaves room for."""
        top_scale = min(max(self._controls) + self._max_step, 1.0)
        used = np.maximum(direction * np.sign(ahead.velocity) * ahead.acceleration, 0.0)
        room = np.maximum(self._acceleration - used * top_scale**2, 0.0)
        rate = np.min(room / np.maximum(np.abs(ahead.velocity), 1e-9))
        # Some step is always left, so that the slider is obeyed even at the limit.
        return float(np.clip(WINDOW_S * rate, 0.01 * self._max_step, self._max_step))
