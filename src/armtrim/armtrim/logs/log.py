"""`Log`, a repaired recording of one robot, and its division into evenly sampled segments."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.logs.repair import gap_s, typical_step_s
from armtrim.robot.robot import Robot
from armtrim.signals import Motion, differentiate

SIGNALS = ("position", "velocity", "effort", "target", "command")
SMOOTHING_S = 0.006  # the width of the Gaussian that smooths velocities and accelerations
OVERLAP_S = 0.15


@dataclass(frozen=True, eq=False)
class Log:
    """A recording of one robot, whatever file it came from.

    Each signal is (T, n). One that is absent for any joint is None.

    Attributes:
        source: The file or the bag.
        joints: The joints, in the order of the columns.
        time: The time of each row, (T,). It never decreases.
        position: The measured position.
        velocity: The measured velocity.
        effort: The measured effort, in the driver's unit.
        target: The reference position.
        command: What was sent to the arm.
        simulated: Whether the arm was a simulated one.
        followed: The rows that a bag's reference and command cover, or None for all. The other
            rows hold what was measured in their place.
        stamps: The file's own times, which may start again.
        episode: The episode of each row, if the file has episodes. A gap lies between any two.
        raw_stamps: For a replay, the stamps with their bad values, which `stamps` interpolates.
        raw_position: Likewise the position.
        raw_velocity: Likewise the velocity.
        raw_effort: Likewise the effort.
        fault: What went wrong on the arm, if this is a bag that was written after a fault.
        done: The fraction of the file that ends with this log, which is 1 for its last piece.
        left_out: The stamp of each bad row that was dropped, by its row in the file.
        warnings: What was wrong with the file, in sentences for the user.
    """

    source: Path
    joints: tuple[str, ...]
    time: Array
    position: Array
    velocity: Array | None = None
    effort: Array | None = None
    target: Array | None = None
    command: Array | None = None
    simulated: bool = False
    followed: Mask | None = None
    stamps: Array | None = None
    episode: np.ndarray | None = None
    raw_stamps: Array | None = None
    raw_position: Array | None = None
    raw_velocity: Array | None = None
    raw_effort: Array | None = None
    fault: str | None = None
    done: float = 1.0
    left_out: Mapping[int, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def step_s(self) -> float:
        """The typical time between two rows."""
        return typical_step_s(self.time)

    def part(self, rows: slice) -> "Log":
        """Return some rows of the log, as views of its arrays."""
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)


@dataclass(frozen=True, eq=False)
class EvenSegment:
    """Some rows of a log that have no gap, and their motion at even times that start at zero."""

    log: Log
    rows: slice
    motion: Motion

    @property
    def start_s(self) -> float:
        """The log's time at the segment's first row."""
        return float(self.log.time[self.rows.start])

    def resampled(self, signal: Array) -> Array:
        """Interpolate one of the log's signals at the motion's times."""
        return resample(self.motion.time, _time_from_start(self.log, self.rows), signal[self.rows])

    def at_rows(self, values: Array) -> Array:
        """Interpolate values from the motion's times back to the log's rows."""
        return resample(_time_from_start(self.log, self.rows), self.motion.time, values)


def _time_from_start(log: Log, rows: slice) -> Array:
    return log.time[rows] - log.time[rows.start]


def episodes(log: Log) -> Iterator[Log]:
    """Yield each episode of a log, or the whole log if it has none."""
    starts = [] if log.episode is None else (np.flatnonzero(np.diff(log.episode)) + 1).tolist()
    for start, stop in pairwise([0, *starts, len(log.time)]):
        yield log.part(slice(start, stop))


def portions(log: Log, length_s: float) -> Iterator[tuple[Log, slice]]:
    """Split a log into parts of about `length_s`, so that memory stays bounded.

    Each part comes with the rows that are its own. Its other rows overlap its neighbours, and let
    filters settle.
    """
    step_s = log.step_s
    total = len(log.time)
    count = max(round(total * step_s / length_s), 1)
    overlap = int(np.ceil(OVERLAP_S / step_s))
    edges = np.linspace(0, total, count + 1).astype(int).tolist()
    for start, stop in pairwise(edges):
        first = max(start - overlap, 0)
        yield log.part(slice(first, stop + overlap)), slice(start - first, stop - first)


def even_segments(log: Log, robot: Robot) -> Iterator[EvenSegment]:
    """Split a log at its gaps, and resample and differentiate each segment.

    The positions of continuous joints are unwrapped.
    """
    step_s = log.step_s
    after_gaps = np.flatnonzero(np.diff(log.time) > gap_s(step_s)) + 1
    unwrapped = np.where(robot.limits.continuous, np.unwrap(log.position, axis=0), log.position)
    for start, stop in pairwise([0, *after_gaps, len(log.time)]):
        rows = slice(start, stop)
        row_time = _time_from_start(log, rows)
        count = max(round(row_time[-1] / step_s) + 1, 2)
        time = step_s * np.arange(count)
        position = resample(time, row_time, unwrapped[rows])
        velocity = None if log.velocity is None else resample(time, row_time, log.velocity[rows])
        yield EvenSegment(log, rows, differentiate(time, position, SMOOTHING_S, velocity))
