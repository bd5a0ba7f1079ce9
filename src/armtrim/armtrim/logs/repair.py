"""What a file holds, before it is matched to a robot; and the removal of its bad rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.ndimage import median_filter

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError, error_at

# MERGED: Finds the rows of a recording that cannot be right, and says which they were.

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


MAX_ROWS = 10_000_000
_MOVED_RAD = 0.1
_UNAVAILABLE = {
    "velocity": "it is taken from the positions",
    "effort": "inertias and friction cannot be identified",
    "target": "tracking error cannot be reported",
    "command": "the delay cannot be identified",
}


@dataclass(eq=False)
class Recording:
    """Changed in place: an hour at 1 kHz leaves no room for a second copy."""

    source: Path
    joints: tuple[str, ...]
    stamps: Array  # (T,), as in the file
    signals: dict[str, Array]  # (T, n) each, NaN where empty
    places: Array  # (T,): the line of each row or, in a bag, the number of its message
    samples: int  # rows or messages in the file, bad ones included
    topic: str | None = None
    named: bool = True
    simulated: bool = False
    others: tuple[str, ...] = ()  # names in the file that were not read
    description: str | None = None  # the URDF that a bag holds for this arm
    followed: Mask | None = None  # see `Log`
    lost: dict[int, str] = field(default_factory=dict)  # the cause, by place
    warnings: list[str] = field(default_factory=list)
    time: Array = field(init=False)  # set by `repair`

    def error(self, row: int | np.integer, cause: str) -> InputError:
        place = int(self.places[row])
        if self.topic is None:
            return error_at(self.source, place, cause)
        return error_at(self.source, None, f"message {place} on {self.topic}: {cause}")


def repair(recording: Recording) -> None:
    """Drop what was not measured and the few rows that are wrong. Refuses a file with many."""
    r = recording
    _drop_unmeasured(r)
    _drop(r, ~(np.abs(r.stamps) < 1e20), "'time' is empty or not finite")
    for signal in r.signals:
        for index, joint in enumerate(r.joints):
            name = f"'{joint}.{signal}'"
            _drop(r, np.isnan(r.signals[signal][:, index]), f"{name} is empty or NaN")
            large = np.abs(r.signals[signal][:, index]) >= MAX_VALUE
            _drop(r, large, f"{name} is impossibly large")
    _drop(r, stray_stamps(r.stamps), "time runs back, or is far from that of its neighbours")
    _drop(r, spikes(r.stamps, r.signals["position"]), "the position jumps away and back")
    if r.lost:
        unit, places = "line" if r.topic is None else "message", sorted(r.lost)
        r.warnings.append(
            f"Left out {len(places)} bad {unit}(s): {ranges(places)}. "
            f"{unit.title()} {places[0]}: {r.lost[places[0]]}."
        )
    r.time, notes = in_one_order(r.stamps)
    r.warnings += notes


def zero_in_motion(r: Recording, signal: str) -> Mask:
    """The joints that move while `signal` stays exactly zero, (n,)."""
    position = r.signals["position"]
    moved = np.fmax.reduce(position) > np.fmin.reduce(position) + _MOVED_RAD
    return moved & ~r.signals[signal].any(axis=0)


def _drop_unmeasured(r: Recording) -> None:
    for signal, consequence in _UNAVAILABLE.items():
        if signal not in r.signals:
            continue
        empty = np.isnan(r.signals[signal]).mean(axis=0) > MAX_LOST_SHARE
        if empty.any():
            whose = "" if empty.all() else f" for {', '.join(np.array(r.joints)[empty])}"
            cause = f"is empty or NaN{whose}"
        # Drivers that do not measure velocity or effort often fill it with zeros.
        elif signal != "target" and not r.signals[signal].any():
            cause = "is always zero"
        elif signal in ("velocity", "effort") and (zero := zero_in_motion(r, signal)).any():
            cause = f"is always zero for {', '.join(np.array(r.joints)[zero])}"
        else:
            continue
        del r.signals[signal]
        r.warnings.append(f"The {signal} {cause} and counts as absent: {consequence}.")


def _drop(r: Recording, bad: Mask, cause: str) -> None:
    if not bad.any():
        return
    count = len(r.lost) + int(bad.sum())
    if bad.all() or count > MAX_LOST_SHARE * r.samples:
        raise r.error(np.argmax(bad), f"{cause} ({count} of {r.samples} samples are bad)")
    r.lost.update(dict.fromkeys(r.places[bad].astype(int).tolist(), cause))
    r.stamps, r.places = r.stamps[~bad], r.places[~bad]
    r.followed = None if r.followed is None else r.followed[~bad]
    for signal in r.signals:
        r.signals[signal] = r.signals[signal][~bad]
