"""`Recording`, the raw content of a log file, and the removal of rows that cannot be right."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.ndimage import median_filter

from armtrim.arrays import Array, Mask, resample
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
_ZERO = 1e-30  # Uninitialised memory often reads as a denormal number.
_MAX_LISTED_RANGES = 12
_IF_ABSENT = {
    "velocity": "it is taken from the positions",
    "effort": "inertias and friction cannot be identified",
    "target": "tracking error cannot be reported",
    "command": "the delay cannot be identified",
}


@dataclass(eq=False)
class Recording:
    """What a log file holds, or a piece of a long one, before it is matched to a robot.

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
        foreign: The rows that a second publisher sent, which `samples` does not count.
        episode: The episode of each row, (T,), if the file has episodes.
        fault: What went wrong on the arm, if this is a bag that was written after a fault.
        unknown_unit: Why the positions are not in SI units, if they are not.
        done: The fraction of the file that has been read, which is 1 for the last piece.
        unmeasured: The signals that the file has and `Repair` removed, as they hold nothing.
        left_out: The stamp of each row that `Repair` dropped, by its row before that.
        raw: The "time" and the signals with their bad rows, if `Repair` keeps faults.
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
    foreign: Mask | None = None
    episode: np.ndarray | None = None
    fault: str | None = None
    unknown_unit: str | None = None
    done: float = 1.0
    unmeasured: set[str] = field(default_factory=set)
    left_out: dict[int, float] = field(default_factory=dict)
    raw: dict[str, Array] = field(default_factory=dict)
    lost: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    time: Array = field(init=False)

    def error(self, row: int | np.integer, cause: str) -> InputError:
        """Return an error that names the line or the message that a row came from."""
        place = int(self.places[row])
        if self.topic is None:
            return error_at(self.source, place, cause)
        return error_at(self.source, None, f"message {place} on {self.topic}: {cause}")

    def keep_rows(self, rows: Mask) -> None:
        """Remove all other rows."""
        self.stamps = self.stamps[rows]
        self.places = self.places[rows]
        if self.followed is not None:
            self.followed = self.followed[rows]
        if self.episode is not None:
            self.episode = self.episode[rows]
        if self.foreign is not None:
            self.foreign = self.foreign[rows]
        for signal in self.signals:
            self.signals[signal] = self.signals[signal][rows]

    def keep_joints(self, joints: Sequence[str]) -> None:
        """Remove all other joints."""
        if tuple(joints) != self.joints:
            columns = [self.joints.index(joint) for joint in joints]
            self.joints = tuple(joints)
            self.signals = {name: values[:, columns] for name, values in self.signals.items()}


def numbered_joints(count: int) -> tuple[str, ...]:
    """Return the names that joints get when a file gives them none."""
    return tuple(f"joint_{number}" for number in range(1, count + 1))


def repair(recording: Recording) -> None:
    """Drop the signals that were not measured and the few rows that are wrong, and set `time`.

    Raises:
        InputError: If more than a few rows are wrong.
    """
    for _ in Repair().pieces([recording]):
        pass


class _NoGoodRowError(InputError):
    """Every row of a recording is bad. In a long log, that costs only one piece."""


class Repair:
    """Repairs the pieces of one log in place, and keeps count of what was wrong with them all.

    Args:
        per_joint: If a signal was not measured for some joints, keep it for the others and make
            it NaN for those. Otherwise it counts as absent for the whole arm.
        keeps_faults: Keep every row, for a replay. Bad values are interpolated, however many they
            are, and `Recording.raw` holds them as they were.

    Attributes:
        lost: Why a row was dropped, by its line or message number.
        samples: The number of rows or messages so far, bad ones included.
    """

    def __init__(self, per_joint: bool = False, keeps_faults: bool = False) -> None:
        self.lost: dict[int, str] = {}
        self.samples = 0
        self._per_joint = per_joint
        self._keeps_faults = keeps_faults
        self._has_filled = False
        self._absent = Counter[str]()  # how many samples each warning about a signal is true of
        self._timing = _Timing()
        self._last_stamps: Array = np.empty(0)  # of the piece before, to judge the next one's by

    def pieces(self, recordings: Iterable[Recording]) -> Iterator[Recording]:
        """Yield the recordings repaired. The warnings of each are those of the log so far.

        Raises:
            InputError: If more than a few rows of the whole log are wrong.
        """
        ready = None
        failure = None
        for recording in recordings:
            try:
                self._apply(recording)
            except _NoGoodRowError as error:
                failure = failure or error
            else:
                if ready is not None:
                    yield ready
                ready = recording
            if ready is not None:
                ready.warnings = [*recording.warnings, *self._warnings(recording)]
        if ready is None:
            raise InputError(str(failure))
        ready.done = 1.0
        yield ready

    def _apply(self, recording: Recording) -> None:
        self.samples += recording.samples
        self.lost |= recording.lost
        recording.lost = self.lost
        foreign = recording.foreign
        if foreign is not None and foreign.any() and not self._keeps_faults:
            recording.keep_rows(~foreign)
        all_places = recording.places
        all_stamps = recording.stamps
        unmeasured = self._drop_unmeasured(recording)
        signals = recording.signals
        if self._keeps_faults:
            recording.raw = {"time": recording.stamps, **signals}
            recording.stamps = recording.stamps.copy()
            signals.update({name: values.copy() for name, values in signals.items()})
            if foreign is not None:
                self._reject(recording, foreign, "it has a second publisher", "time", *signals)

        no_time = ~(np.abs(recording.stamps) < MAX_STAMP_S)
        self._reject(recording, no_time, "'time' is empty or not finite", "time")
        for signal in signals:
            if (np.abs(signals[signal]) < MAX_VALUE).all():
                continue
            for index, joint in enumerate(recording.joints):
                if (signal, joint) in unmeasured:
                    continue
                name = f"'{joint}.{signal}'"
                empty = np.isnan(signals[signal][:, index])
                self._reject(recording, empty, f"{name} is empty or NaN", signal)
                too_large = np.abs(signals[signal][:, index]) >= MAX_VALUE
                self._reject(recording, too_large, f"{name} is impossibly large", signal)
        stamps = np.concatenate([self._last_stamps, _run_on(recording)])
        outliers = _outlying_stamps(stamps)[len(self._last_stamps) :]
        cause = "time runs back, or is far from that of its neighbours"
        self._reject(recording, outliers, cause, "time")
        spikes = _spikes(_run_on(recording), signals["position"])
        self._reject(recording, spikes, "the position jumps away and back", "position")
        recording.time = self._timing.advance(recording)
        self._last_stamps = recording.stamps[-_MIN_RUN_ROWS:].copy()
        if len(recording.places) < len(all_places):
            dropped = np.flatnonzero(~np.isin(all_places, recording.places)).tolist()
            recording.left_out = {row: float(all_stamps[row]) for row in dropped}

    def _drop_unmeasured(self, recording: Recording) -> set[tuple[str, str]]:
        """Remove what was not measured. Return each signal and joint that is left as NaN."""
        left_as_nan = set()
        if "authority" in recording.signals:  # which a gripper has none of
            never = np.isnan(recording.signals["authority"]).all(axis=0)
            left_as_nan = {("authority", joint) for joint in np.array(recording.joints)[never]}
        for signal, consequence in _IF_ABSENT.items():
            if signal not in recording.signals:
                continue
            # A replay is to meet a velocity that fails, as the loop on the arm did.
            may_fail = self._keeps_faults and signal == "velocity"
            most_empty = 1 - MAX_LOST_FRACTION if may_fail else MAX_LOST_FRACTION
            absent, cause = _unmeasured(recording, signal, most_empty)
            if not absent.any():
                continue
            joints = np.array(recording.joints)[absent].tolist()
            if not absent.all():
                cause += f" for {', '.join(joints)}"
            if self._per_joint and not absent.all():
                recording.signals[signal] = np.where(absent, np.nan, recording.signals[signal])
                left_as_nan |= {(signal, joint) for joint in joints}
                warning = f"The {signal} {cause}, and counts as absent there."
            else:
                del recording.signals[signal]
                recording.unmeasured.add(signal)
                warning = f"The {signal} {cause} and counts as absent: {consequence}."
            self._absent[warning] += recording.samples
        return left_as_nan

    def _reject(self, recording: Recording, bad: Mask, cause: str, *spoilt: str) -> None:
        """Remove the bad rows and note their cause, or refuse the file if it has too many.

        If faults are kept, the `spoilt` signals or the "time" are interpolated there instead.
        """
        if not bad.any():
            return
        if self._keeps_faults and not bad.all():
            self._has_filled = True
            for name in spoilt:
                values = recording.stamps[:, None] if name == "time" else recording.signals[name]
                rows = np.arange(len(bad), dtype=float)
                values[bad] = resample(rows[bad], rows[~bad], values[~bad])
            return
        count = len(self.lost) + int(bad.sum())
        tally = f"{count} of {self.samples} samples are bad"
        error = recording.error(np.argmax(bad), f"{cause} ({tally})")
        if count * recording.done > MAX_LOST_FRACTION * self.samples:
            raise error
        self.lost.update(dict.fromkeys(recording.places[bad].astype(int).tolist(), cause))
        if bad.all():
            raise _NoGoodRowError(str(error))
        recording.keep_rows(~bad)

    def _warnings(self, recording: Recording) -> list[str]:
        warnings = []
        for warning, samples in self._absent.items():
            extent = f" That is so in {samples / self.samples:.0%} of the log."
            warnings.append(warning if samples == self.samples else warning + extent)
        if self.lost:
            unit = "line" if recording.topic is None else "message"
            places = sorted(self.lost)
            warnings.append(
                f"Left out {len(places)} bad {unit}(s): {_ranges(places)}. "
                f"{unit.title()} {places[0]}: {self.lost[places[0]]}."
            )
        if self._has_filled:
            warnings.append("Some rows are bad, and reach the loop as they were recorded.")
        return warnings + self._timing.warnings()


def zero_in_motion(recording: Recording, signal: str) -> Mask:
    """Return which joints move while `signal` stays zero, (n,)."""
    position = recording.signals["position"]
    moved = np.fmax.reduce(position) > np.fmin.reduce(position) + _MOVED_RAD
    return moved & _always_zero(recording.signals[signal])


def _always_zero(values: Array) -> Mask:
    return np.asarray((np.abs(values) < _ZERO).all(axis=0))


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


def _unmeasured(recording: Recording, signal: str, most_empty: float) -> tuple[Mask, str]:
    """Return the joints for which a signal was not measured, and how that shows."""
    values = recording.signals[signal]
    empty = np.isnan(values).mean(axis=0) > most_empty
    # Drivers that do not measure velocity or effort often fill it with zeros.
    zero = np.zeros_like(empty)
    always_zero = _always_zero(values)
    if signal != "target" and always_zero.all():
        zero = always_zero
    elif signal in ("velocity", "effort") and always_zero.any():
        zero = zero_in_motion(recording, signal)
    if empty.any() and zero.any():
        return empty | zero, "is empty, NaN or always zero"
    return empty | zero, "is empty or NaN" if empty.any() else "is always zero"


def _run_on(recording: Recording) -> Array:
    """Return the stamps, with each episode moved to start a gap after the end of the one before."""
    stamps = recording.stamps
    if recording.episode is None:
        return stamps
    is_new = np.diff(recording.episode) != 0
    shifts = np.where(is_new, 2 * gap_s(typical_step_s(stamps)) - np.diff(stamps), 0.0)
    return stamps + np.r_[0.0, np.cumsum(shifts)]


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
            if np.abs(np.diff(column)).max() <= _SPIKE_RAD / 2:
                continue  # The median is within two rows, and so it is near.
            smooth = median_filter(column, 5, mode="mirror")
            large_step = np.quantile(np.abs(np.diff(smooth)), 0.9)
            distance = np.abs(column - smooth)
            # An angle that flickers between -pi and pi has not moved.
            distance = np.minimum(distance, np.abs(distance - 2 * np.pi))
            found |= distance > max(_SPIKE_RAD, _SPIKE_STEPS * large_step)
    if not found.any():
        return found
    # During a gap, a joint may go anywhere.
    gaps = np.abs(np.diff(time)) > gap_s(typical_step_s(time))
    beside_gap = np.r_[False, gaps] | np.r_[gaps, False]
    return found & ~beside_gap


class _Timing:
    """Makes a log's time run on from piece to piece, and counts its gaps, repeats and restarts."""

    def __init__(self) -> None:
        self._first_stamp: float | None = None
        self._last_stamp: float | None = None
        self._shift_s = 0.0
        self._gaps = 0
        self._longest_gap = (0.0, 0.0)  # its length, and its start after the first stamp
        self._has_bursts = False
        self._repeats = 0
        self._restarts: list[tuple[float, float]] = []  # the stamps before and after each

    def advance(self, recording: Recording) -> Array:
        """Return a time that never falls. Where the clock started again, a gap is put in."""
        stamps = _run_on(recording)
        if self._first_stamp is None:
            self._first_stamp = float(stamps[0])
        step_s = typical_step_s(stamps)
        self._has_bursts |= step_s > _median_and_mean_step_s(stamps)[0]
        before = np.r_[np.nan if self._last_stamp is None else self._last_stamp, stamps[:-1]]
        self._last_stamp = float(stamps[-1])
        steps = stamps - before

        is_gap = steps > gap_s(step_s)
        if recording.episode is not None:
            is_gap[1:] &= np.diff(recording.episode) == 0
        self._gaps += int(is_gap.sum())
        if is_gap.any():
            row = np.argmax(np.where(is_gap, steps, 0.0))
            longest = (float(steps[row]), float(before[row]) - self._first_stamp)
            self._longest_gap = max(self._longest_gap, longest)
        self._repeats += int(np.sum(steps == 0))
        restarts = steps < 0
        self._restarts += zip(before[restarts].tolist(), stamps[restarts].tolist(), strict=True)
        if not self._restarts:
            return stamps
        shifts = self._shift_s + np.cumsum(np.where(restarts, 2 * gap_s(step_s) - steps, 0.0))
        self._shift_s = float(shifts[-1])
        return stamps + shifts

    def warnings(self) -> list[str]:
        """Describe the gaps, bursts, repeats and restarts so far."""
        warnings = []
        if self._gaps:
            length_s, start_s = self._longest_gap
            warnings.append(
                f"Split at {self._gaps} gap(s); the longest lasts {length_s:.3g} s, from "
                f"{start_s:.2f} s."
            )
        if self._has_bursts:
            warnings.append(
                "The samples come in bursts, so their times are not those of measurement."
            )
        if self._repeats:
            warnings.append(f"{self._repeats} sample(s) repeat the time of the one before.")
        if self._restarts:
            before, after = self._restarts[0]
            warnings.append(
                f"Split where time runs backwards, {len(self._restarts)} time(s): first from "
                f"{before:.3f} to {after:.3f} s."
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
