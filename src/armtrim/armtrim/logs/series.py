"""Brings signals that were sampled at other times onto the times of a recording's rows."""

from pathlib import Path

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.errors import error_at
from armtrim.logs.repair import Recording, gap_s, typical_step_s


def at_times(row_time: Array, time: Array, values: Array) -> tuple[Array, Mask]:
    """Interpolate (S, n) values, whose times may be in any order, at the rows' times.

    Returns:
        The values, (T, n), and which rows lie within half a gap of a sample, (T,).
    """
    if np.array_equal(row_time, time):
        return values, np.ones(len(time), bool)
    if (np.diff(time) < 0).any():
        order = np.argsort(time, kind="stable")
        time = time[order]
        values = values[order]
    after = np.searchsorted(time, row_time).clip(max=len(time) - 1)
    before = (after - 1).clip(0)
    distance_s = np.minimum(np.abs(time[after] - row_time), np.abs(time[before] - row_time))
    return resample(row_time, time, values), distance_s < gap_s(typical_step_s(time)) / 2


def join(recording: Recording, source: Path, time: Array, signals: dict[str, Array]) -> None:
    """Add signals that have their own times, and leave out the rows that those do not cover.

    Raises:
        InputError: If the two share no time, or if either's clock starts again.
    """
    names = " and ".join(signals)
    row_time = recording.stamps
    if not np.array_equal(row_time, time, equal_nan=True):
        known = np.isfinite(time)
        if any((np.diff(each) < -gap_s(typical_step_s(each))).any() for each in (time, row_time)):
            raise error_at(source, None, f"the {names} cannot be joined on a time that runs back")
        covered = np.zeros(len(row_time), bool)
        for name, values in signals.items() if known.any() else ():
            signals[name], covered = at_times(row_time, time[known], values[known])
        if not covered.any():
            cause = f"the {names} and the positions share no time; do they have one clock?"
            raise error_at(source, None, cause)
        if not covered.all():
            missing = int(np.sum(~covered))
            recording.warnings.append(f"Left out {missing} row(s) that have no {names} near them.")
            recording.keep_rows(covered)
            signals = {name: values[covered] for name, values in signals.items()}
    recording.signals |= signals
