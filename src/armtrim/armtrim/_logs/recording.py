"""What a file holds, before it is matched to a robot; and the removal of its bad rows."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from armtrim._arrays import Array, Mask
from armtrim._errors import InputError, located
from armtrim._logs.damage import (
    MAX_LOST_SHARE,
    MAX_VALUE,
    in_one_order,
    ranges,
    spikes,
    stray_stamps,
)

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
            return located(self.source, place, cause)
        return located(self.source, None, f"message {place} on {self.topic}: {cause}")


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
