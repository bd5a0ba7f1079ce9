"""When each stage runs. All of it counts in message stamps, on grids that start at zero, so
that separate processes agree without sharing a clock."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array

TOLERANCE_S = 1e-6  # above the resolution of a float at today's Unix time
WINDOW_S = 0.05
WINDOWS_AHEAD = 3  # a stalled feedforward process has this many windows in which to recover
FADE_S = 0.25
PAUSE_S = (WINDOWS_AHEAD + 2) * WINDOW_S  # what a replay makes of a gap: past every issued window


def tick(time: float, period_s: float) -> int:
    return math.floor((time + TOLERANCE_S) / period_s)


@dataclass(frozen=True)
class Cadence:
    """A learner reports every `period_s`, and its result takes effect `lag_s` later."""

    period_s: float
    lag_s: float

    def effective(self, time: float) -> float:
        """When the report made in the period that `time` opens takes effect."""
        return tick(time, self.period_s) * self.period_s + self.lag_s

    def latest_due(self, time: float) -> float:
        """When the last report to take effect by `time` does so."""
        return self.effective(time - self.lag_s)


ESTIMATES = Cadence(period_s=0.5, lag_s=0.5)
MODELS = Cadence(period_s=10.0, lag_s=2.0)


# MERGED: The controller's store of windows that have arrived ahead of their time.

_CAPACITY = 32


class Timeline:
    def __init__(self) -> None:
        self._windows: deque[tuple[float, float, Array, Array]] = deque(maxlen=_CAPACITY)

    def add(self, time: Array, values: Array) -> None:
        """Evenly spaced `values`, (T, ...), replace whatever was held from `time[0]` on."""
        start, windows = float(time[0]), self._windows
        while windows and windows[-1][0] >= start - TOLERANCE_S:
            windows.pop()
        step_s = float(time[-1] - start) / max(len(time) - 1, 1)
        if step_s * len(time) > WINDOW_S and np.isfinite(values).all():
            windows.append((start, step_s, values, values[1:] - values[:-1]))

    def reaches(self, time: float) -> bool:
        return bool(self._windows) and self._windows[-1][0] + WINDOW_S > time + TOLERANCE_S

    def at(self, time: float) -> Array | None:
        """The values at `time`, or None if no window covers it."""
        for start, step_s, values, changes in reversed(self._windows):
            if time >= start - TOLERANCE_S:
                if time + TOLERANCE_S >= start + WINDOW_S:
                    break
                place = (time - start) / step_s
                row = min(int(place), len(changes) - 1)
                return values[row] + (place - row) * changes[row]
        return None


class Fader:
    """Passes a signal through. While it is missing, fades from its last value to a fallback,
    and fades back when it returns."""

    def __init__(self) -> None:
        self.stale = False
        self._share = 1.0
        self._last: Array | None = None

    @property
    def whole(self) -> bool:
        """Whether the signal needs no fallback."""
        return self._share == 1.0

    def advance(self, value: Array | None, elapsed_s: float) -> None:
        self.stale = value is None
        if value is None:
            self._share = 0.0 if self._last is None else max(self._share - elapsed_s / FADE_S, 0.0)
        else:
            self._share, self._last = min(self._share + elapsed_s / FADE_S, 1.0), value

    def mix(self, value: Array | None, fallback: Array) -> Array:
        """Without a `value`, the last one."""
        if value is None and (value := self._last) is None:
            return fallback
        return value if self._share == 1 else fallback + self._share * (value - fallback)
