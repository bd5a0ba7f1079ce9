"""Recorded human motion as named points, and the limits on its size."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.errors import error_at

MAX_FRAMES = 100_000
MAX_POINTS = 1000
MAX_DURATION_S = 1200.0
MIN_RATE_HZ = 5.0
MAX_RATE_HZ = 2000.0
MAX_GAP_S = 0.5
MAX_VALUE = 1e9


@dataclass(frozen=True, eq=False)
class Clip:
    """The points of a motion capture file, in the file's own unit and axes.

    Attributes:
        path: The file, for messages.
        names: The points' names.
        time: The frames' times, (T,), rising from zero.
        points: The positions, (T, names, 3), with NaN where a point was not seen.
        lines: Each frame's line in the file, (T,).
        up: The axis that is usually up in the file's format, if there is one.
    """

    path: Path
    names: tuple[str, ...]
    time: Array
    points: Array
    lines: Array
    up: str | None = None

    @property
    def even_time(self) -> Array:
        """Evenly spaced times, with any frames that the clip dropped put back."""
        steps_s = np.diff(self.time)
        count = np.maximum(np.rint(steps_s / np.median(steps_s)), 1).sum()
        return np.linspace(0, self.time[-1], int(count) + 1)

    def track(self, name: str) -> Array:
        """Return one point's positions, (T, 3), at `even_time`. Only short gaps are bridged."""
        points = self.points[:, self.names.index(name)]
        seen = np.flatnonzero(np.isfinite(points).all(axis=1))
        if not len(seen):
            raise error_at(self.path, None, f"'{name}' is missing in every row")
        edges = np.r_[0, seen, len(points) - 1]
        gaps_s = np.diff(self.time[edges])
        if gaps_s.max() > MAX_GAP_S:
            cause = f"'{name}' is missing for {gaps_s.max():.2f} s; the limit is {MAX_GAP_S} s"
            raise error_at(self.path, int(self.lines[edges[gaps_s.argmax()]]), cause)
        return resample(self.even_time, self.time[seen], points[seen])


def require_timing(path: Path, line: int | None, frames: int, step_s: float) -> None:
    """Refuse a file whose number of frames, rate or duration is beyond the limits."""
    if not 2 <= frames <= MAX_FRAMES:
        raise error_at(path, line, f"should have 2 to {MAX_FRAMES} frames, not {frames}")
    if not 1 / MAX_RATE_HZ <= step_s <= 1.001 / MIN_RATE_HZ:
        rates = f"the rate should be {MIN_RATE_HZ:g} to {MAX_RATE_HZ:g} Hz"
        raise error_at(path, line, f"has a frame every {step_s:g} s; {rates}. Is time in seconds?")
    duration_s = frames * step_s
    if duration_s > MAX_DURATION_S:
        raise error_at(path, line, f"lasts {duration_s:.0f} s; the limit is {MAX_DURATION_S:g}")
