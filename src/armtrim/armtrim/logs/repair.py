"""`Recording`, the raw content of a log file, and the removal of rows that cannot be right."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.ndimage import median_filter

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError, error_at

MAX_ROWS = 10_000_000
MAX_LOST_FRACTION = 0.05  # past this, the fault is in how the file is read and not in a few rows
MAX_VALUE = 1e6
MAX_STAMP_S = 1e20
GAP_S = 0.1
MIN_GAP_STEPS = 5
_BURST_RATIO = 2.0  # of the mean step to the median
_MIN_RUN_ROWS = 20
# A lone row that lies this many times the recording's length before or after it is an outlier.
_OUTLIER_LENGTHS = 10.0
_MIN_SPIKE_ROWS = 50
_SPIKE_RAD = 0.3
_SPIKE_STEPS = 20.0
_MOVED_RAD = 0.1
_MAX_LISTED_RANGES = 12
_IF_ABSENT = {
    "velocity": "it is taken from the positions",
    "effort": "inertias and friction cannot be identified",
    "target": "tracking error cannot be reported",
    "command": "the delay cannot be identified",
}


@dataclass(eq=False)
class Recording:
    """What a log file holds, before it is matched to a robot.

    It is changed in place, because an hour at 1 kHz leaves no room for a second copy.

    Attributes:
        source: The file or the bag.
        joints: The joints, in the order of the columns.
        stamps: The time of each row as the file has it, (T,).
        signals: Each signal by name, (T, n), with NaN where it is empty.
        places: The line of each row or, in a bag, the number of its message, (T,).
        samples: The number of rows or messages in the file, bad ones included.
        topic: The topic of the joint states, or None for CSV.
        named: Whether the file names its joints.
        simulated: Whether the arm was a simulated one.
        others: The names of all columns or joints in the file, for hints about a missing one.
        description: The URDF that a bag holds for this arm.
        followed: The rows that a bag's reference and command cover, or None for all.
        lost: Why a row was dropped, by its line or message number.
        warnings: What is wrong with the file, in sentences for the user.
        time: A time that never decreases, (T,). `repair` sets it.
    """

    source: Path
    joints: tuple[str, ...]
    stamps: Array
    signals: dict[str, Array]
    places: Array
    samples: int
    topic: str | None = None
    named: bool = True
    simulated: bool = False
    others: tuple[str, ...] = ()
    description: str | None = None
    followed: Mask | None = None
    lost: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    time: Array = field(init=False)

    def error(self, row: int | np.integer, cause: str) -> InputError:
        """Return an error that names the line or the message that a row came from."""
        place = int(self.places[row])
        if self.topic is None:
            return error_at(self.source, place, cause)
        return error_at(self.source, None, f"message {place} on {self.topic}: {cause}")


def numbered_joints(count: int) -> tuple[str, ...]:
    """Return the names that joints get when a file gives them none."""
    return tuple(f"joint_{number}" for number in range(1, count + 1))


def repair(recording: Recording) -> None:
    """Drop the signals that were not measured and the few rows that are wrong, and set `time`.

    Raises:
        InputError: If more than a few rows are wrong.
    """
    _drop_unmeasured(recording)
    _drop(recording, ~(np.abs(recording.stamps) < MAX_STAMP_S), "'time' is empty or not finite")
    signals = recording.signals
    for signal in signals:
        for index, joint in enumerate(recording.joints):
            name = f"'{joint}.{signal}'"
            _drop(recording, np.isnan(signals[signal][:, index]), f"{name} is empty or NaN")
            too_large = np.abs(signals[signal][:, index]) >= MAX_VALUE
            _drop(recording, too_large, f"{name} is impossibly large")
    outliers = _outlying_stamps(recording.stamps)
    _drop(recording, outliers, "time runs back, or is far from that of its neighbours")
    spikes = _spikes(recording.stamps, signals["position"])
    _drop(recording, spikes, "the position jumps away and back")
    if recording.lost:
        unit = "line" if recording.topic is None else "message"
        places = sorted(recording.lost)
        recording.warnings.append(
            f"Left out {len(places)} bad {unit}(s): {_ranges(places)}. "
            f"{unit.title()} {places[0]}: {recording.lost[places[0]]}."
        )
    recording.warnings += _timing_warnings(recording.stamps)
    recording.time = _monotonic(recording.stamps)


def zero_in_motion(recording: Recording, signal: str) -> Mask:
    """Return which joints move while `signal` stays exactly zero, (n,)."""
    position = recording.signals["position"]
    moved = np.fmax.reduce(position) > np.fmin.reduce(position) + _MOVED_RAD
    return moved & ~recording.signals[signal].any(axis=0)


def typical_step_s(time: Array) -> float:
    """Return the median time step, or the mean if the rows come in bursts.

    With bursts, the median is only the step within one.
    """
    median_s, mean_s = _median_and_mean_step_s(time)
    return mean_s if mean_s > _BURST_RATIO * median_s else median_s


def gap_s(step_s: float) -> float:
    """Return the time between two rows above which a log of this step has a gap."""
    return max(GAP_S, MIN_GAP_STEPS * step_s)


def _median_and_mean_step_s(time: Array) -> tuple[float, float]:
    """Return the median of the positive steps, and their mean without gaps."""
    steps = np.diff(time)
    steps = steps[steps > 0]
    if not len(steps):
        return GAP_S, GAP_S
    median_s = float(np.median(steps))
    return median_s, float(steps[steps <= gap_s(median_s)].mean())


def _drop_unmeasured(recording: Recording) -> None:
    for signal, consequence in _IF_ABSENT.items():
        if signal not in recording.signals:
            continue
        cause = _why_unmeasured(recording, signal)
        if cause:
            del recording.signals[signal]
            recording.warnings.append(f"The {signal} {cause} and counts as absent: {consequence}.")


def _why_unmeasured(recording: Recording, signal: str) -> str | None:
    values = recording.signals[signal]
    joints = np.array(recording.joints)
    empty = np.isnan(values).mean(axis=0) > MAX_LOST_FRACTION
    if empty.any():
        whose = "" if empty.all() else f" for {', '.join(joints[empty])}"
        return f"is empty or NaN{whose}"
    # Drivers that do not measure velocity or effort often fill it with zeros.
    if signal != "target" and not values.any():
        return "is always zero"
    if signal in ("velocity", "effort"):
        zero = zero_in_motion(recording, signal)
        if zero.any():
            return f"is always zero for {', '.join(joints[zero])}"
    return None


def _drop(recording: Recording, bad: Mask, cause: str) -> None:
    """Remove the bad rows and note their cause, or refuse the file if it has too many."""
    if not bad.any():
        return
    count = len(recording.lost) + int(bad.sum())
    if bad.all() or count > MAX_LOST_FRACTION * recording.samples:
        tally = f"{count} of {recording.samples} samples are bad"
        raise recording.error(np.argmax(bad), f"{cause} ({tally})")
    for place in recording.places[bad].astype(int).tolist():
        recording.lost[place] = cause
    recording.stamps = recording.stamps[~bad]
    recording.places = recording.places[~bad]
    if recording.followed is not None:
        recording.followed = recording.followed[~bad]
    for signal in recording.signals:
        recording.signals[signal] = recording.signals[signal][~bad]


def _outlying_stamps(time: Array) -> Mask:
    """Return the rows whose time fits nowhere among the long, gapless runs around them."""
    jumps = np.abs(np.diff(time)) > gap_s(typical_step_s(time))
    edges = np.r_[0, np.flatnonzero(jumps) + 1, len(time)]
    starts = edges[:-1]
    stops = edges[1:]
    long = (stops - starts >= _MIN_RUN_ROWS) & (time[stops - 1] > time[starts])
    if not long.any():
        return _runs_back(time)
    starts = starts[long]
    stops = stops[long]
    outliers = np.zeros(len(time), bool)
    for start, stop in zip(starts, stops, strict=True):
        outliers[start:stop] = _runs_back(time[start:stop])

    # Rows before, between and after the runs must lie between their neighbours' times, in order.
    margin_s = _OUTLIER_LENGTHS * float(np.sum(time[stops - 1] - time[starts]))
    earliest = np.r_[time[starts[0]] - margin_s, time[stops - 1]]
    latest = np.r_[time[starts], time[stops[-1] - 1] + margin_s]
    between = zip(np.r_[0, stops], np.r_[starts, len(time)], earliest, latest, strict=True)
    for start, stop, low, high in between:
        part = time[start:stop]
        fits = (part > low) & (part < high)
        outliers[start:stop] = ~fits | _runs_back(np.where(fits, part, low))
    return outliers


def _runs_back(time: Array) -> Mask:
    """Return the rows whose time is before that of an earlier row."""
    return time < np.maximum.accumulate(time)


def _spikes(time: Array, position: Array) -> Mask:
    """Return the rows at which a joint is far from where it is just before and just after."""
    found = np.zeros(len(position), bool)
    if len(position) >= _MIN_SPIKE_ROWS:
        for column in position.T:
            smooth = median_filter(column, 5, mode="mirror")
            large_step = np.quantile(np.abs(np.diff(smooth)), 0.9)
            distance = np.abs(column - smooth)
            # An angle that flickers between -pi and pi has not moved.
            distance = np.minimum(distance, np.abs(distance - 2 * np.pi))
            found |= distance > max(_SPIKE_RAD, _SPIKE_STEPS * large_step)
    # During a gap, a joint may go anywhere.
    gaps = np.abs(np.diff(time)) > gap_s(typical_step_s(time))
    beside_gap = np.r_[False, gaps] | np.r_[gaps, False]
    return found & ~beside_gap


def _monotonic(stamps: Array) -> Array:
    """Return a time that never falls. Where the clock started again, a gap is put in."""
    steps = np.diff(stamps)
    if not (steps < 0).any():
        return stamps
    shifts = np.where(steps < 0, 2 * gap_s(typical_step_s(stamps)) - steps, 0.0)
    return stamps + np.r_[0.0, np.cumsum(shifts)]


def _timing_warnings(stamps: Array) -> list[str]:
    """Describe the gaps, bursts, repeats and restarts in a recording's stamps."""
    steps = np.diff(stamps)
    step_s = typical_step_s(stamps)
    warnings = []
    gaps = np.flatnonzero(steps > gap_s(step_s))
    if len(gaps):
        longest = gaps[np.argmax(steps[gaps])]
        warnings.append(
            f"Split at {len(gaps)} gap(s); the longest lasts {steps[longest]:.3g} s, from "
            f"{stamps[longest] - stamps[0]:.2f} s."
        )
    median_s, _ = _median_and_mean_step_s(stamps)
    if step_s > median_s:
        warnings.append("The samples come in bursts, so their times are not those of measurement.")
    repeats = int(np.sum(steps == 0))
    if repeats:
        warnings.append(f"{repeats} sample(s) repeat the time of the one before.")
    restarts = np.flatnonzero(steps < 0)
    if len(restarts):
        warnings.append(
            f"Split where time runs backwards, {len(restarts)} time(s): first from "
            f"{stamps[restarts[0]]:.3f} to {stamps[restarts[0] + 1]:.3f} s."
        )
    return warnings


def _ranges(numbers: Sequence[int]) -> str:
    """Write sorted numbers as ranges, such as "2-10, 57"."""
    runs = np.split(np.asarray(numbers, int), np.flatnonzero(np.diff(numbers) > 1) + 1)
    words = [
        f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_MAX_LISTED_RANGES]
    ]
    if len(runs) > _MAX_LISTED_RANGES:
        words.append("...")
    return ", ".join(words)
