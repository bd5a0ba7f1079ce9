"""Human motion as named points, from a BVH file or a CSV file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armtrim._arrays import Array, resample
from armtrim._errors import located
from armtrim._logs.column_map import to_si
from armtrim._logs.table import NoHeaderError, Table, read_table

MAX_FRAMES, MAX_POINTS, MAX_DURATION_S = 100_000, 1000, 1200.0
MIN_RATE_HZ, MAX_RATE_HZ = 5.0, 2000.0
MAX_GAP_S = 0.5
MAX_VALUE = 1e9
_AXES = tuple(mark + axis for mark in "._ :" for axis in "xyz")


@dataclass(frozen=True, eq=False)
class Clip:
    """Points in the file's own unit and axes. NaN where one was not seen."""

    path: Path
    names: tuple[str, ...]
    time: Array  # (T,), rising from zero
    points: Array  # (T, names, 3)
    lines: Array  # (T,)
    up: str | None = None  # what is usual in the format

    def track(self, name: str) -> Array:
        """One point, (T, 3), at `even_time`. Short gaps are bridged."""
        points = self.points[:, self.names.index(name)]
        seen = np.flatnonzero(np.isfinite(points).all(axis=1))
        if not len(seen):
            raise located(self.path, None, f"'{name}' is missing in every row")
        edges = np.r_[0, seen, len(points) - 1]
        gaps_s = np.diff(self.time[edges])
        if gaps_s.max() > MAX_GAP_S:
            cause = f"'{name}' is missing for {gaps_s.max():.2f} s; the limit is {MAX_GAP_S} s"
            raise located(self.path, int(self.lines[edges[gaps_s.argmax()]]), cause)
        return resample(self.even_time, self.time[seen], points[seen])

    @property
    def even_time(self) -> Array:
        """As many frames as the clip would have, had it dropped none."""
        steps_s = np.diff(self.time)
        count = np.maximum(np.rint(steps_s / np.median(steps_s)), 1).sum()
        return np.linspace(0, self.time[-1], int(count) + 1)


def require_timing(path: Path, line: int | None, frames: int, step_s: float) -> None:
    if not 2 <= frames <= MAX_FRAMES:
        raise located(path, line, f"should have 2 to {MAX_FRAMES} frames, not {frames}")
    if not 1 / MAX_RATE_HZ <= step_s <= 1.001 / MIN_RATE_HZ:
        rates = f"the rate should be {MIN_RATE_HZ:g} to {MAX_RATE_HZ:g} Hz"
        raise located(path, line, f"has a frame every {step_s:g} s; {rates}. Is time in seconds?")
    if frames * step_s > MAX_DURATION_S:
        raise located(path, line, f"lasts {frames * step_s:.0f} s; the limit is {MAX_DURATION_S:g}")


def read_keypoints(path: Path) -> Clip:
    """The columns are `time`, and `<name>.x`, `<name>.y` and `<name>.z` for each point."""
    try:
        table = read_table(path, "time", lambda name: name == "time" or name.endswith(_AXES))
    except NoHeaderError:
        raise located(path, None, "is neither BVH, nor CSV with a 'time' column") from None
    if table.lost:
        raise located(path, *next(iter(table.lost.items())))
    stems = list(dict.fromkeys(name[:-1] for name in table.columns if name != "time"))
    if not 0 < len(stems) <= MAX_POINTS:
        cause = f"has {len(stems)} points; it should have 1 to {MAX_POINTS}"
        raise located(path, None, f"{cause}, in columns such as 'left_wrist.x'")
    columns = [stem + axis for stem in stems for axis in "xyz"]
    for name in columns:
        if name not in table.columns:
            raise located(path, None, f"has no column '{name}'; a point needs x, y and z")
    if len(units := {table.units[name].lower() for name in columns} - {""}) > 1:
        raise located(path, None, f"mixes the units {' and '.join(sorted(units))}; use one")
    time = _time(table)
    points = np.column_stack([table.columns[name] for name in columns]).reshape(len(time), -1, 3)
    # Trackers write zeros for a point that they lost. One that never moves is their origin.
    zero = (points == 0).all(axis=2)
    points[(zero & ~zero.all(axis=0)) | (np.abs(points) > MAX_VALUE).any(axis=2)] = np.nan
    names = tuple(table.spelling[stem + "x"][: len(stem) - 1] for stem in stems)
    return Clip(path, names, time, points, table.lines)


def _time(table: Table) -> Array:
    try:
        time = table.columns["time"] * to_si("time", table.units["time"])
    except ValueError as error:
        raise located(table.path, None, f"column 'time': {error}") from None
    for row in np.flatnonzero(~np.isfinite(time)):
        raise located(table.path, int(table.lines[row]), "'time' should be a number")
    steps_s = np.diff(time)
    for row in np.flatnonzero(steps_s <= 0):
        raise located(table.path, int(table.lines[row + 1]), "'time' should be later than before")
    step_s = float(np.median(steps_s)) if len(steps_s) else 0.0
    require_timing(table.path, None, len(time), step_s)
    for row in np.flatnonzero(steps_s > MAX_GAP_S):
        cause = f"'time' jumps by {steps_s[row]:.2f} s; the limit is {MAX_GAP_S} s"
        raise located(table.path, int(table.lines[row + 1]), cause)
    require_timing(table.path, None, round((time[-1] - time[0]) / step_s) + 1, step_s)
    return time - time[0]
