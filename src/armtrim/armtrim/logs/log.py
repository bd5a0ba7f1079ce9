"""A recording, whatever file it came from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.logs.repair import gap_s, typical_step_s
from armtrim.robot.robot import Robot
from armtrim.signals import Motion, differentiate

SIGNALS = ("position", "velocity", "effort", "target", "command")
SMOOTHING_S = 0.006
OVERLAP_S = 0.15


@dataclass(frozen=True, eq=False)
class Log:
    """Signals are (T, n). One that is absent for any joint is None."""

    source: Path
    joints: tuple[str, ...]
    time: Array  # (T,), never decreasing
    position: Array
    velocity: Array | None = None
    effort: Array | None = None
    target: Array | None = None
    command: Array | None = None
    simulated: bool = False
    # The rows that a bag's reference and command cover, unless all: the others hold what was
    # measured in their place.
    followed: Mask | None = None
    stamps: Array | None = None  # the file's own times, which may start again
    left_out: Mapping[int, float] = field(
        default_factory=dict
    )  # bad rows' stamps, by row in the file
    warnings: tuple[str, ...] = ()

    @property
    def step_s(self) -> float:
        return typical_step_s(self.time)

    def part(self, rows: slice) -> "Log":
        """Shares its arrays with the whole."""
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class EvenSegment:
    """A part of a log without gaps, resampled evenly; its time starts at zero."""

    log: Log
    rows: slice
    motion: Motion

    def resampled(self, signal: Array) -> Array:
        """One of the log's signals, on the motion's times."""
        return resample(self.motion.time, self._stamps, signal[self.rows])

    def at_rows(self, values: Array) -> Array:
        """Values on the motion's times, back at the log's rows."""
        return resample(self._stamps, self.motion.time, values)

    @property
    def start_s(self) -> float:
        return float(self.log.time[self.rows.start])

    @property
    def _stamps(self) -> Array:
        return self.log.time[self.rows] - self.log.time[self.rows.start]


def portions(log: Log, length_s: float) -> Iterator[tuple[Log, slice]]:
    """A log of any length in parts of bounded size, each with the rows that are its own.

    The other rows overlap its neighbours, and let filters settle.
    """
    step_s, total = log.step_s, len(log.time)
    count, margin = max(round(total * step_s / length_s), 1), int(np.ceil(OVERLAP_S / step_s))
    for start, stop in pairwise(np.linspace(0, total, count + 1).astype(int).tolist()):
        first = max(start - margin, 0)
        yield log.part(slice(first, stop + margin)), slice(start - first, stop - first)


def even_segments(log: Log, robot: Robot) -> Iterator[EvenSegment]:
    step_s = log.step_s
    gaps = np.flatnonzero(np.diff(log.time) > gap_s(step_s)) + 1
    unwrapped = np.where(robot.limits.continuous, np.unwrap(log.position, axis=0), log.position)
    for start, stop in zip([0, *gaps], [*gaps, len(log.time)], strict=True):
        count = max(round((log.time[stop - 1] - log.time[start]) / step_s) + 1, 2)
        time = step_s * np.arange(count)
        stretch = EvenSegment(log, slice(start, stop), Motion(time, *np.empty((3, 0))))
        velocity = None if log.velocity is None else stretch.resampled(log.velocity)
        motion = differentiate(time, stretch.resampled(unwrapped), SMOOTHING_S, velocity)
        yield replace(stretch, motion=motion)
