"""The controller's store of windows that have arrived ahead of their time."""

from collections import deque

import numpy as np

from armtrim._arrays import Array
from armtrim._control.timing import FADE_S, TOLERANCE_S, WINDOW_S

_CAPACITY = 32


class Timeline:
    def __init__(self) -> None:
        self._windows: deque[tuple[float, float, Array]] = deque(maxlen=_CAPACITY)

    def add(self, time: Array, values: Array) -> None:
        """Evenly spaced `values`, (T, m), replace whatever was held from `time[0]` on."""
        start = float(time[0])
        while self._windows and self._windows[-1][0] >= start - TOLERANCE_S:
            self._windows.pop()
        step_s = float(time[-1] - start) / max(len(time) - 1, 1)
        if step_s * len(time) > WINDOW_S and np.isfinite(values).all():
            self._windows.append((start, step_s, values))

    def reaches(self, time: float) -> bool:
        return bool(self._windows) and self._windows[-1][0] + WINDOW_S > time + TOLERANCE_S

    def at(self, time: float) -> Array | None:
        """The values at `time`, or None if no window covers it."""
        windows = self._windows
        while windows and windows[0][0] + WINDOW_S <= time + TOLERANCE_S:
            windows.popleft()
        if not windows or time < windows[0][0] - TOLERANCE_S:
            return None
        start, step_s, values = windows[0]
        place = (time - start) / step_s
        row = min(int(place), len(values) - 2)
        return values[row] + (place - row) * (values[row + 1] - values[row])


class Fader:
    """Passes a signal through. While it is missing, fades from its last value to a fallback,
    and fades back when it returns."""

    def __init__(self) -> None:
        self.stale = False
        self._share = 1.0
        self._last: Array | None = None

    def passes(self, value: Array | None) -> bool:
        """Whether `value` needs no fallback."""
        return value is not None and self._share == 1.0

    def blend(self, value: Array | None, fallback: Array, elapsed_s: float) -> Array:
        self.stale = value is None
        change = elapsed_s / FADE_S
        self._share = min(max(self._share + (-change if self.stale else change), 0.0), 1.0)
        if value is not None:
            self._last = value
        if self._last is None:
            self._share = 0.0
            return fallback
        return self._last if self._share == 1 else fallback + self._share * (self._last - fallback)
