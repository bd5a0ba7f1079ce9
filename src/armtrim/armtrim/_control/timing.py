"""When each stage runs. All of it counts in message stamps, on grids that start at zero, so
that separate processes agree without sharing a clock."""

import math
from dataclasses import dataclass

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
