"""When each stage runs, and the containers that hold a value until its time has come.

All times are those of the joint states' stamps, and every period counts from zero. Separate
processes therefore agree on where a period begins without sharing a clock.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from armtrim.arrays import Array

TOLERANCE_S = 1e-6  # above the resolution of a float at today's Unix time
WINDOW_S = 0.05  # the reference and its feedforward are computed in windows of this length
WINDOWS_AHEAD = 3  # a stalled feedforward process has this many windows in which to recover
WINDOWS_IN_FLIGHT = WINDOWS_AHEAD + 2  # the latest ones, which a change of motion may issue again
FADE_S = 0.25  # how long any change of the feedforward is spread over
PAUSE_S = (WINDOWS_AHEAD + 2) * WINDOW_S  # what a replay makes of a gap: past every issued window
_MAX_WINDOWS = 32
_MAX_SCHEDULED = 64

Value = TypeVar("Value")


def tick(time: float, period_s: float) -> int:
    """Return the number of the period that holds `time`."""
    return math.floor((time + TOLERANCE_S) / period_s)


@dataclass(frozen=True)
class Cadence:
    """A learner reports every `period_s`, and its result takes effect `lag_s` later."""

    period_s: float
    lag_s: float

    def effective(self, time: float) -> float:
        """Return when the report of the period that holds `time` takes effect."""
        return tick(time, self.period_s) * self.period_s + self.lag_s

    def latest_due(self, time: float) -> float:
        """Return when the last report that is in effect by `time` took effect."""
        return self.effective(time - self.lag_s)


ESTIMATES = Cadence(period_s=0.5, lag_s=0.5)
MODELS = Cadence(period_s=10.0, lag_s=2.0)


class Schedule(Generic[Value]):
    """A value, and its replacements with the times at which they take effect."""

    def __init__(self, value: Value) -> None:
        self._value = value
        self._waiting: deque[tuple[float, Value]] = deque(maxlen=_MAX_SCHEDULED)

    def put(self, effective_s: float, value: Value) -> None:
        """Replace the value from `effective_s` on."""
        self._waiting.append((effective_s, value))

    def at(self, time: float) -> Value:
        """Return the value in effect at `time`. Ask in order of time."""
        while self._waiting and self._waiting[0][0] <= time + TOLERANCE_S:
            _, self._value = self._waiting.popleft()
        return self._value


class _Window(NamedTuple):
    """Evenly spaced samples of a signal, and the change from each to the next."""

    start_s: float
    step_s: float
    values: Array
    changes: Array


class Timeline:
    """A signal that arrives in windows ahead of its time, and is read by linear interpolation."""

    def __init__(self) -> None:
        self._windows: deque[_Window] = deque(maxlen=_MAX_WINDOWS)

    def add(self, time: Array, values: Array) -> None:
        """Take a window of evenly spaced `values`, (T, ...).

        One of the windows in flight that is issued again replaces only itself, since those after
        it must serve until their own replacements come. Any other window replaces whatever is held
        from its start on. A window that is too short or not finite leaves a gap.
        """
        start_s = float(time[0])
        later = []
        while self._windows and self._windows[-1].start_s >= start_s - TOLERANCE_S:
            later.append(self._windows.pop())
        step_s = float(time[-1] - start_s) / max(len(time) - 1, 1)
        if step_s * len(time) > WINDOW_S and np.isfinite(values).all():
            self._windows.append(_Window(start_s, step_s, values, values[1:] - values[:-1]))
        if 0 < len(later) <= WINDOWS_IN_FLIGHT and later[-1].start_s <= start_s + TOLERANCE_S:
            self._windows.extend(reversed(later[:-1]))

    def reaches(self, time: float) -> bool:
        """Return whether the latest window ends after `time`."""
        return bool(self._windows) and self._windows[-1].start_s + WINDOW_S > time + TOLERANCE_S

    def at(self, time: float) -> Array | None:
        """Return the signal at `time`, or None if no window covers it."""
        for start_s, step_s, values, changes in reversed(self._windows):
            if time < start_s - TOLERANCE_S:
                continue
            if time + TOLERANCE_S >= start_s + WINDOW_S:
                return None
            place = (time - start_s) / step_s
            row = min(int(place), len(changes) - 1)
            return values[row] + (place - row) * changes[row]
        return None
