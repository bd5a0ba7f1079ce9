"""Reads a clip from a CSV file of keypoints."""

from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.logs.column_map import to_si
from armtrim.logs.csv import NoHeaderError, Table, read_table
from armtrim_motion.whole_body.clip import MAX_GAP_S, MAX_POINTS, MAX_VALUE, Clip, require_timing

_AXIS_SUFFIXES = tuple(separator + axis for separator in "._ :" for axis in "xyz")


def read_keypoints(path: Path) -> Clip:
    """Read the columns `time`, and `<name>.x`, `<name>.y` and `<name>.z` for each point."""
    try:
        table = read_table(path, "time", _is_wanted)
    except NoHeaderError:
        raise error_at(path, None, "is neither BVH, nor CSV with a 'time' column") from None
    if table.lost:
        line, cause = next(iter(table.lost.items()))
        raise error_at(path, line, cause)

    # A stem is a point's name with its separator.
    stems = list(dict.fromkeys(name[:-1] for name in table.columns if name != "time"))
    if not 0 < len(stems) <= MAX_POINTS:
        cause = f"has {len(stems)} points; it should have 1 to {MAX_POINTS}"
        raise error_at(path, None, f"{cause}, in columns such as 'left_wrist.x'")
    columns = [stem + axis for stem in stems for axis in "xyz"]
    for name in columns:
        if name not in table.columns:
            raise error_at(path, None, f"has no column '{name}'; a point needs x, y and z")
    units = {table.units[name].lower() for name in columns} - {""}
    if len(units) > 1:
        raise error_at(path, None, f"mixes the units {' and '.join(sorted(units))}; use one")

    time = _read_time(table)
    points = np.column_stack([table.columns[name] for name in columns]).reshape(len(time), -1, 3)
    # Trackers write zeros for a point that they lost. One that is always zero is their origin.
    zero = (points == 0).all(axis=2)
    points[zero & ~zero.all(axis=0)] = np.nan
    points[(np.abs(points) > MAX_VALUE).any(axis=2)] = np.nan
    names = tuple(table.spelling[stem + "x"][: len(stem) - 1] for stem in stems)
    return Clip(path, names, time, points, table.lines)


def _is_wanted(column: str) -> bool:
    return column == "time" or column.endswith(_AXIS_SUFFIXES)


def _read_time(table: Table) -> Array:
    """Return the checked times in seconds, from zero."""
    try:
        time = table.columns["time"] * to_si("time", table.units["time"])
    except ValueError as error:
        raise error_at(table.path, None, f"column 'time': {error}") from None
    missing = np.flatnonzero(~np.isfinite(time))
    if len(missing):
        raise error_at(table.path, int(table.lines[missing[0]]), "'time' should be a number")
    steps_s = np.diff(time)
    backward = np.flatnonzero(steps_s <= 0)
    if len(backward):
        line = int(table.lines[backward[0] + 1])
        raise error_at(table.path, line, "'time' should be later than before")
    step_s = float(np.median(steps_s)) if len(steps_s) else 0.0
    require_timing(table.path, None, len(time), step_s)
    jumps = np.flatnonzero(steps_s > MAX_GAP_S)
    if len(jumps):
        cause = f"'time' jumps by {steps_s[jumps[0]]:.2f} s; the limit is {MAX_GAP_S} s"
        raise error_at(table.path, int(table.lines[jumps[0] + 1]), cause)
    # The limits must also hold once the dropped frames are put back.
    require_timing(table.path, None, round((time[-1] - time[0]) / step_s) + 1, step_s)
    return time - time[0]
