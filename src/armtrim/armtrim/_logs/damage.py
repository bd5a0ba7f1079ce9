"""Finds the rows of a recording that cannot be right, and says which they were."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

from armtrim._arrays import Array, Mask

MAX_LOST_SHARE = 0.05  # past this, the fault is in how the file is read and not in a few rows
MAX_VALUE = 1e6
GAP_S = 0.1
MIN_GAP_STEPS = 5
_MIN_RUN_ROWS = 20
_REACH = 10.0  # a lone row this many recordings' lengths before or after the rest is not of them
_MIN_SPIKE_ROWS = 50
_SPIKE_RAD, _SPIKE_STEPS = 0.3, 20.0
_MAX_RANGES = 12
_BURSTS = 2.0  # the mean step over the median


def typical_step_s(time: Array) -> float:
    """The median step; but the mean where rows come in bursts, which the median lies within."""
    median_s, mean_s = _steps_s(time)
    return mean_s if mean_s > _BURSTS * median_s else median_s


def _steps_s(time: Array) -> tuple[float, float]:
    """The median and the mean step, gaps aside."""
    steps = np.diff(time)
    if not len(steps := steps[steps > 0]):
        return GAP_S, GAP_S
    median_s = float(np.median(steps))
    return median_s, float(steps[steps <= gap_s(median_s)].mean())


def gap_s(step_s: float) -> float:
    return max(GAP_S, MIN_GAP_STEPS * step_s)


def ranges(numbers: Sequence[int]) -> str:
    """Sorted numbers, as in "2-10, 57"."""
    runs = np.split(np.asarray(numbers, int), np.flatnonzero(np.diff(numbers) > 1) + 1)
    words = [f"{r[0]}-{r[-1]}" if len(r) > 1 else f"{r[0]}" for r in runs[:_MAX_RANGES]]
    return ", ".join(words) + (", ..." if len(runs) > _MAX_RANGES else "")


def stray_stamps(time: Array) -> Mask:
    """Rows whose time fits nowhere among the long, orderly runs around them."""
    gap = gap_s(typical_step_s(time))
    edges = np.r_[0, np.flatnonzero(np.abs(np.diff(time)) > gap) + 1, len(time)]
    starts, stops = edges[:-1], edges[1:]
    long = (stops - starts >= _MIN_RUN_ROWS) & (time[stops - 1] > time[starts])
    stray = np.zeros(len(time), bool)
    if not long.any():
        stray[1:] = time[1:] < np.maximum.accumulate(time)[:-1]
        return stray
    starts, stops = starts[long], stops[long]
    reach = _REACH * float(np.sum(time[stops - 1] - time[starts]))
    earliest = np.r_[time[starts[0]] - reach, time[stops - 1]]
    latest = np.r_[time[starts], time[stops[-1] - 1] + reach]
    between = zip(np.r_[0, stops], np.r_[starts, len(time)], earliest, latest, strict=True)
    for first, last, low, high in between:
        part = time[first:last]
        fits = (part > low) & (part < high)
        stray[first:last] = ~fits | (part < np.maximum.accumulate(np.where(fits, part, low)))
    for first, last in zip(starts, stops, strict=True):
        stray[first:last] = time[first:last] < np.maximum.accumulate(time[first:last])
    return stray


def spikes(time: Array, position: Array) -> Mask:
    """Rows at which a joint is far from where it is just before and just after."""
    found = np.zeros(len(position), bool)
    if len(position) >= _MIN_SPIKE_ROWS:
        for column in position.T:
            smooth = median_filter(column, 5, mode="mirror")
            usual = _SPIKE_STEPS * np.quantile(np.abs(np.diff(smooth)), 0.9)
            distance = np.abs(column - smooth)
            # An angle that flickers between -pi and pi has not moved.
            found |= np.minimum(distance, np.abs(distance - 2 * np.pi)) > max(_SPIKE_RAD, usual)
    gaps = np.abs(np.diff(time)) > gap_s(typical_step_s(time))  # in one, a joint may go anywhere
    return found & ~np.r_[False, gaps] & ~np.r_[gaps, False]


def in_one_order(stamps: Array) -> tuple[Array, list[str]]:
    """A time that never falls: where the clock started again, the new run follows after a gap."""
    steps, step_s, notes = np.diff(stamps), typical_step_s(stamps), []
    gaps, restarts = np.flatnonzero(steps > gap_s(step_s)), np.flatnonzero(steps < 0)
    if len(gaps):
        longest = gaps[np.argmax(steps[gaps])]
        notes.append(
            f"Split at {len(gaps)} gap(s); the longest lasts {steps[longest]:.3g} s, from "
            f"{stamps[longest] - stamps[0]:.2f} s."
        )
    if step_s > _steps_s(stamps)[0]:
        notes.append("The samples come in bursts, so their times are not those of measurement.")
    if repeats := int(np.sum(steps == 0)):
        notes.append(f"{repeats} sample(s) repeat the time of the one before.")
    if not len(restarts):
        return stamps, notes
    notes.append(
        f"Split where time runs backwards, {len(restarts)} time(s): first from "
        f"{stamps[restarts[0]]:.3f} to {stamps[restarts[0] + 1]:.3f} s."
    )
    shifts = np.where(steps < 0, 2 * gap_s(step_s) - steps, 0.0)
    return stamps + np.r_[0.0, np.cumsum(shifts)], notes
