"""Speed scaling: a trajectory Q is followed as q(t) = Q(s(t)), which keeps its path.

t is the clock's time, and s the trajectory time. The scale s' lies between 0 and 1. Its slope s''
is the scaling rate, and t - s is the lag.
"""

import math
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import JointLimits
from armtrim.reference.trajectory import Trajectory
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S, WINDOW_S

MAX_SCALING_RATE_PER_S = 2.0
# A step of the scale is felt for two pieces. These are trajectory times from the first's start.
_LOOK_AHEAD_S = np.linspace(0.0, 2 * WINDOW_S, 21)
_KEPT_PIECES = 12  # they reach back further than any window that can be issued again


def time_scaled(unscaled: Motion, time: Array, scale: Array, scaling_rate: Array) -> Motion:
    """Return q at `time`, from samples of Q at the matching trajectory times.

    By the chain rule, q' = Q' s' and q'' = Q'' s'^2 + Q' s''. The last three arguments are (T,).
    """
    scale = scale[:, None]
    scaling_rate = scaling_rate[:, None]
    acceleration = unscaled.acceleration * scale**2 + unscaled.velocity * scaling_rate
    return Motion(time, unscaled.position, unscaled.velocity * scale, acceleration)


class Scaling(NamedTuple):
    """The lag in s, the scale, and the scaling rate in 1/s, at some times. Each is (T,)."""

    lag_s: Array
    scale: Array
    rate: Array


class TimeScaling:
    """Moves the scale smoothly toward a target.

    The scale is a quadratic B-spline in pieces of WINDOW_S. Its control points step toward the
    target by a bounded amount. So the scale stays between 0 and 1, and its slope is continuous and
    bounded, however the target jumps. Pieces are planned as they are asked for, and stay until
    `replan_from` drops them.
    """

    def __init__(self, limits: JointLimits) -> None:
        self._acceleration = limits.acceleration
        # At these rates, a joint at its top speed gains or loses no more than its deceleration,
        # and a reversal of the rate within one piece takes no more than half of its jerk.
        change = np.minimum(limits.deceleration, limits.jerk * WINDOW_S / 4)
        joint_rates = (change / limits.velocity)[np.isfinite(limits.velocity)]
        self._max_step = WINDOW_S * float(np.min(joint_rates, initial=MAX_SCALING_RATE_PER_S))
        self.restart(1.0, 0.0)

    def restart(self, scale: float, time: float, lag_s: float = 0.0) -> None:
        """Jump to a steady `scale` at `time`, and aim for the same."""
        self._target = scale
        self._origin_s = time
        self._controls = [scale, scale]  # piece i has the three from i on
        self._lags_s = [lag_s]  # at the start of each piece, and at the end of the last

    def replan_from(self, time: float, target: float, trajectory: Trajectory) -> None:
        """Head for `target`: from `time` if the scale is steady then, or from its piece's end."""
        now = self.at(np.array([time]), trajectory)
        begun = max(math.ceil((time - TOLERANCE_S - self._origin_s) / WINDOW_S), 0)
        if self._is_steady or len(set(self._controls[max(begun - 1, 0) : begun + 2])) == 1:
            self.restart(float(now.scale[0]), time, float(now.lag_s[0]))
        else:
            del self._controls[begun + 2 :]
            del self._lags_s[begun + 1 :]
        self._target = target

    def skip(self, from_s: float, to_s: float, trajectory: Trajectory) -> None:
        """Let time for which no window was issued pass at the scale that it began with."""
        scale = float(self.at(np.array([from_s]), trajectory).scale[0])
        lost_s = max(to_s - from_s, 0.0) * (1 - scale)
        self._origin_s += to_s - from_s
        self._lags_s = [lag_s + lost_s for lag_s in self._lags_s]

    def at(self, time: Array, trajectory: Trajectory) -> Scaling:
        """Return the scaling at increasing times, within what `trajectory` leaves room for."""
        if self._is_steady:
            lag_s = self._lags_s[0] + (time - self._origin_s) * (1 - self._target)
            return Scaling(lag_s, np.full(len(time), self._target), np.zeros(len(time)))
        while self._end_s <= time[-1] or len(self._lags_s) == 1:
            self._add_piece(trajectory)
        place = np.maximum(time - self._origin_s, 0.0) / WINDOW_S
        piece = np.minimum(place.astype(int), len(self._lags_s) - 2)
        u = place - piece

        # In each piece, 1 - scale = a + b u + c u^2, with u from 0 to 1. The lag is its integral.
        controls = np.array(self._controls)
        a = 1 - (controls[piece] + controls[piece + 1]) / 2
        b = -np.diff(controls)[piece]
        c = -np.diff(controls, 2)[piece] / 2
        lag_s = np.array(self._lags_s)[piece] + WINDOW_S * u * (a + u * (b / 2 + u * c / 3))
        return Scaling(lag_s, 1 - a - u * (b + u * c), -(b + 2 * c * u) / WINDOW_S)

    @property
    def _is_steady(self) -> bool:
        return all(control == self._target for control in self._controls)

    @property
    def _end_s(self) -> float:
        return self._origin_s + WINDOW_S * (len(self._lags_s) - 1)

    def _add_piece(self, trajectory: Trajectory) -> None:
        ahead = trajectory.sample(self._end_s - self._lags_s[-1] + _LOOK_AHEAD_S)
        first, second = self._controls[-2:]
        lowest = second - self._allowed_step(ahead, direction=-1)
        highest = second + self._allowed_step(ahead, direction=1)
        third = min(max(self._target, lowest), highest)
        self._controls.append(third)
        self._lags_s.append(self._lags_s[-1] + WINDOW_S * (1 - (first + 4 * second + third) / 6))
        if len(self._lags_s) > _KEPT_PIECES:
            del self._controls[0]
            del self._lags_s[0]
            self._origin_s += WINDOW_S

    def _allowed_step(self, ahead: Motion, direction: int) -> float:
        """Return the largest step up or down that the trajectory's acceleration leaves room for."""
        top_scale = min(max(self._controls[-2:]) + self._max_step, 1.0)
        used = np.maximum(direction * np.sign(ahead.velocity) * ahead.acceleration, 0.0)
        room = np.maximum(self._acceleration - used * top_scale**2, 0.0)
        rate = np.min(room / np.maximum(np.abs(ahead.velocity), 1e-9))
        # Some step is always left, so that the slider is obeyed even at the limit.
        return float(np.clip(WINDOW_S * rate, 0.01 * self._max_step, self._max_step))
