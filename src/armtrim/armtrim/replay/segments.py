"""Turns a log into the joint states and the reference that the control loop is to be given."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from armtrim.arrays import Array, resample
from armtrim.logs.log import Log, even_segments
from armtrim.reference.generator import ReferenceGenerator, WindowRequest
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S

# Pieces overlap by this much on each side, which is more than the loop ever looks ahead.
_MARGIN_S = 3.0
_MAX_STAMP_ERROR_S = 1e10


@dataclass(frozen=True, eq=False)
class ReplaySegment:
    """A part of a log without gaps. The loop starts afresh for each.

    Attributes:
        rows: Which of the log's rows these are.
        time: Their times, (T,). Like the next three, they keep any bad values that the log kept.
        position: The measured positions, (T, n).
        velocity: The measured velocities or, if the log has none, those of the positions.
        effort: The measured efforts, or NaN if the log has none.
        sent: The commands that the arm got or, failing those, its targets.
        reference: The motion to follow, evenly sampled.
    """

    rows: slice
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
    targets = log
    if log.target is not None:
        target = log.target if log.fault is None else _without_stop(log, robot)
        targets = replace(log, position=target, velocity=None)
    velocity = log.velocity if log.raw_velocity is None else log.raw_velocity
    if velocity is None:
        measured = even_segments(log, robot)
        velocity = np.concatenate([each.at_rows(each.motion.velocity) for each in measured])
    position = log.position if log.raw_position is None else log.raw_position
    effort = log.effort if log.raw_effort is None else log.raw_effort
    if effort is None:
        effort = np.full_like(position, np.nan)
    sent = log.target if log.command is None else log.command
    time = _loop_time(log)
    for segment in even_segments(targets, robot):
        rows = segment.rows
        yield ReplaySegment(
            rows=rows,
            time=time[rows],
            position=position[rows],
            velocity=velocity[rows],
            effort=effort[rows],
            sent=None if sent is None else sent[rows],
            reference=replace(segment.motion, time=segment.start_s + segment.motion.time),
        )


def _loop_time(log: Log) -> Array:
    """Return the times with their stray stamps. In a fault's bag, the clock also starts again."""
    if log.raw_stamps is None or log.stamps is None:
        return log.time
    error_s = log.raw_stamps - log.stamps
    error_s[~(np.abs(error_s) < _MAX_STAMP_ERROR_S)] = np.nan
    return (log.time if log.fault is None else log.stamps) + error_s


def _without_stop(log: Log, robot: Robot) -> Array:
    """Return a fault bag's target as it would have gone on, had the arm not fallen too far behind.

    In the cycle of such a fault, the recorded reference jumps to the arm's pose. So the one error
    that passed the limit is not in the bag.
    """
    assert log.target is not None
    error = np.abs(robot.limits.difference(log.target, log.position)).max(axis=1)
    was_near_limit = error[:-1] > robot.drive.safety.max_error_rad / 2
    jumps = np.flatnonzero(was_near_limit & (error[1:] < error[:-1] / 4))
    if not len(jumps) or jumps[0] == 0:
        return log.target
    last = jumps[0]
    speed = robot.limits.difference(log.target[last], log.target[last - 1]) / log.step_s
    target = log.target.copy()
    target[last:] = log.target[last] + np.outer(log.time[last:] - log.time[last], speed)
    return target


def overlapping(pieces: Iterable[Log]) -> Iterator[tuple[Log, slice]]:
    """Yield a log's pieces with some of their neighbours' rows, and the rows that are their own."""
    carried = None
    start = 0
    for piece in pieces:
        log = piece if carried is None else _joined(carried, piece)
        if log.done == 1:
            yield log, slice(start, len(log.time))
            return
        stop = max(int(np.searchsorted(log.time, log.time[-1] - _MARGIN_S)), start)
        first = max(int(np.searchsorted(log.time, log.time[stop] - _MARGIN_S)) - 1, 0)
        if stop > start:
            yield log, slice(start, stop)
        carried = log.part(slice(first, None))
        start = stop - first


def _joined(before: Log, after: Log) -> Log:
    """Return two pieces as one. What stands in for a signal that one lacks is as in a replay."""
    arrays: dict[str, Any] = {}
    for name in vars(after):
        parts = [getattr(log, name) for log in (before, after)]
        if name == "target" and any(part is not None for part in parts):
            parts = [log.position if log.target is None else log.target for log in (before, after)]
        if all(isinstance(part, np.ndarray) for part in parts):
            arrays[name] = np.concatenate(parts)
        elif isinstance(parts[1], np.ndarray):
            # The few rows before are given the value with which the signal starts.
            arrays[name] = np.concatenate([parts[1][:1].repeat(len(before.time), axis=0), parts[1]])
    return replace(after, **arrays)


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
        self.continue_with(segment)

    def continue_with(self, segment: ReplaySegment) -> None:
        """Issue all further windows from another segment."""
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
