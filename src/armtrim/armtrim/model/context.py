"""The past and the future of a motion, as far as a policy sees them.

A context is an array (ROWS, T, n). For each sample it holds the joints' velocity at each of
`TAPS_S`, and then their presliding deflection over each of friction's widths, which tells how far a
joint has come since it last reversed.
"""

from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.model.friction import PRESLIDING_WIDTHS_RAD, deflection, presliding_step
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD

# Looking further ahead than this gained nothing, even on a servo with 50 ms of lag.
TAPS_S = np.array([-0.18, -0.12, -0.08, -0.05, -0.03, -0.015, 0.015, 0.03])
VELOCITIES = slice(0, len(TAPS_S))
DEFLECTIONS = slice(len(TAPS_S), len(TAPS_S) + len(PRESLIDING_WIDTHS_RAD))
ROWS = DEFLECTIONS.stop
# A new motion has the windows ahead issued again, so the past must reach back beyond those.
_KEPT_S = (WINDOWS_AHEAD + 2) * WINDOW_S - TAPS_S[0]


class _History(NamedTuple):
    """The samples of the latest window, and of a little before it."""

    time: Array
    position: Array
    velocity: Array
    deflection: Array  # (T, n, widths)


class ContextTracker:
    """Follows a motion from one window to the next, which may overlap it or take its place."""

    def __init__(self) -> None:
        self._history: _History | None = None

    def along(self, window: Motion, at: Array) -> Array:
        """Return the context at the times `at`, which are (T, n), or (T, 1) for all joints alike.

        Past the window's end the acceleration is taken to stay as it is. Before the first window,
        or one that follows a gap, so is the velocity.
        """
        history = self._extended(window)
        self._history = history
        time = np.append(history.time, history.time[-1] + 1.0)
        velocity = np.vstack([history.velocity, window.velocity[-1] + window.acceleration[-1]])
        taps = _interpolated(at + TAPS_S[:, None, None], time, velocity)
        deflections = _interpolated(at, history.time, history.deflection)
        return np.concatenate([taps, np.moveaxis(deflections, -1, 0)])

    def _extended(self, window: Motion) -> _History:
        """Return the recent samples from before the window, followed by its own."""
        past = self._past(window.time[0])
        if past is None:
            start = _steady_deflection(window.velocity[0])
        else:
            start = presliding_step(past.deflection[-1], window.position[0] - past.position[-1])
        states = deflection(window.position, start)
        present = _History(window.time, window.position, window.velocity, states)
        if past is None:
            return present
        return _History(*(np.concatenate(pair) for pair in zip(past, present, strict=True)))

    def _past(self, start_s: float) -> _History | None:
        history = self._history
        if history is None or history.time[-1] < start_s - WINDOW_S:
            return None
        first, stop = np.searchsorted(history.time, [start_s - _KEPT_S, start_s - TOLERANCE_S])
        return _History(*(values[first:stop] for values in history)) if stop > first else None


def context_of(motion: Motion) -> Array:
    """Return the context of a motion that has no earlier part. A single sample counts as steady."""
    if len(motion.time) > 1:
        return ContextTracker().along(motion, motion.time[:, None])
    context = np.empty((ROWS, *motion.velocity.shape))
    context[VELOCITIES] = motion.velocity
    context[DEFLECTIONS] = np.moveaxis(_steady_deflection(motion.velocity), -1, 0)
    return context


def _steady_deflection(velocity: Array) -> Array:
    """A joint that is already moving has already deflected."""
    return np.tanh(velocity[..., None] / (10 * PRESLIDING_WIDTHS_RAD))


def _interpolated(at: Array, time: Array, values: Array) -> Array:
    """Interpolate (S, n, ...) values at times that broadcast to (..., n), holding both ends."""
    place = np.interp(at, time, np.arange(len(time)))
    row = np.minimum(place.astype(int), len(time) - 2)
    joints = np.arange(values.shape[1])
    fraction = (place - row).reshape(place.shape + (1,) * (values.ndim - 2))
    before = values[row, joints]
    return before + fraction * (values[row + 1, joints] - before)
