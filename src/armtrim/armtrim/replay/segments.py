"""Turns a log into the joint states and the reference that the control loop is to be given."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.logs.log import Log, even_segments
from armtrim.reference.generator import ReferenceGenerator, WindowRequest
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S


@dataclass(frozen=True, eq=False)
class ReplaySegment:
    """A part of a log without gaps. The loop starts afresh for each.

    Attributes:
        time: The times of the log's own rows, (T,).
        position: The measured positions, (T, n).
        velocity: The measured velocities or, if the log has none, those of the positions.
        effort: The measured efforts, or NaN if the log has none.
        sent: The commands that the arm got or, failing those, its targets.
        reference: The motion to follow, evenly sampled.
    """

    time: Array
    position: Array
    velocity: Array
    effort: Array
    sent: Array | None
    reference: Motion

    def shifted(self, by_s: float) -> "ReplaySegment":
        """Return the same segment, `by_s` later."""
        reference = replace(self.reference, time=self.reference.time + by_s)
        return replace(self, time=self.time + by_s, reference=reference)


def replay_segments(log: Log, robot: Robot) -> Iterator[ReplaySegment]:
    """Yield the segments of a log. If it has no targets, the measured motion is the reference."""
    targets = log if log.target is None else replace(log, position=log.target, velocity=None)
    pairs = zip(even_segments(log, robot), even_segments(targets, robot), strict=True)
    for measured, target in pairs:
        part = log.part(measured.rows)
        velocity = part.velocity
        if velocity is None:
            velocity = measured.at_rows(measured.motion.velocity)
        yield ReplaySegment(
            time=part.time,
            position=part.position,
            velocity=velocity,
            effort=np.full_like(part.position, np.nan) if part.effort is None else part.effort,
            sent=part.target if part.command is None else part.command,
            reference=replace(target.motion, time=target.start_s + target.motion.time),
        )


class _LinearTrajectory(Trajectory):
    """Interpolates linearly, since a quintic through noisy positions would accelerate wildly."""

    def sample(self, time: Array) -> Motion:
        """Return the motion at the given times, which must increase."""
        first, last = np.searchsorted(self.knots.time, time[[0, -1]])
        near = self.knots.part(slice(max(first - 1, 0), last + 1))
        return Motion(
            time,
            resample(time, near.time, near.position),
            resample(time, near.time, near.velocity),
            resample(time, near.time, near.acceleration),
        )


class RecordedReference(ReferenceGenerator):
    """A reference generator that issues a segment's recorded reference."""

    def __init__(self, robot: Robot, segment: ReplaySegment) -> None:
        super().__init__(robot)
        self._trajectory = _LinearTrajectory(segment.reference)

    def answer(self, request: WindowRequest) -> list[Motion]:
        """Return the windows that are due, even if the controller asks for a rest."""
        return super().answer(WindowRequest(request.time, rest_at=None))

    @property
    def rows_per_window(self) -> int:
        """The number of samples from the start of one window to that of the next."""
        return round(WINDOW_S / float(self._offsets[1]))

    def joined_windows(self, first: int, count: int) -> Motion:
        """Return `count` windows as one motion, from the window with the number `first` on."""
        assert self._trajectory is not None
        step_s = float(self._offsets[1])
        rows = (count - 1) * self.rows_per_window + len(self._offsets)
        return self._trajectory.sample(first * WINDOW_S + step_s * np.arange(rows))
