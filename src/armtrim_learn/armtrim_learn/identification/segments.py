"""Cuts logs of any length into short, evenly sampled segments, which give the fit its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from armtrim.arrays import Array, Mask, rms
from armtrim.estimation.blocks import ROW_STEP_S, SAMPLE_STEP_S, TORQUE_SMOOTHING_S, sliding
from armtrim.logs.log import SMOOTHING_S, EvenSegment, Log, even_segments, portions
from armtrim.model.dynamics import EffortUnits, added_gravity
from armtrim.model.friction import Actuators, Presliding
from armtrim.robot.robot import Robot, coupling_matrix
from armtrim.signals import Motion, low_pass

SEGMENT_S = 10.0
EDGE_S = 0.05  # The filters have not settled this close to either end.

# A part of a log that overlaps its neighbours, and those of its rows that are its alone.
Portion = tuple[Log, slice]


@dataclass(frozen=True, eq=False)
class Segment:
    """A few seconds of a log, evenly sampled. Arrays are (T, n) unless stated.

    Torques are at the joints, include gravity, and are all smoothed alike.

    Attributes:
        motion: The joints' motion.
        motors: The motors' motion, which differs only on a coupled arm.
        slip: The state of the presliding elements, (T, n, widths).
        torque: The measured torque.
        command: The torque that was sent, or None unless it is known throughout.
        sliding: Where each motor is moving.
        rows: The indices of the samples that become rows of the fit, once smoothed.
        cycle_s: The log's own sample period.
    """

    motion: Motion
    motors: Motion
    slip: Array
    torque: Array
    command: Array | None
    sliding: Mask
    rows: NDArray[np.intp]
    cycle_s: float

    def smooth(self, values: Array) -> Array:
        """Return `values`, (T, ...), through a Gaussian filter and at the rows, (rows, ...)."""
        smoothed = self._smoother @ values.reshape(len(values), -1)
        return smoothed.reshape(-1, *values.shape[1:])

    @cached_property
    def _smoother(self) -> sparse.csr_array:
        """The filter as a sparse matrix, (rows, T), so that it is evaluated only at the rows."""
        samples = len(self.motion.time)
        sigma = TORQUE_SMOOTHING_S / self.motion.step_s
        taps = np.arange(-round(4 * sigma), round(4 * sigma) + 1)
        kernel = np.exp(-np.square(taps / sigma) / 2)
        columns = np.clip(self.rows[:, None] + taps, 0, samples - 1).ravel()
        weights = np.tile(kernel / kernel.sum(), len(self.rows))
        starts = len(taps) * np.arange(len(self.rows) + 1)
        return sparse.csr_array((weights, columns, starts), (len(self.rows), samples))


def ideal_actuators(robot: Robot) -> Actuators:
    """Return actuators that have the profile's coupling and nothing else."""
    coupling = coupling_matrix(robot.joints, robot.profile.coupling)
    return replace(Actuators.ideal(len(robot.joints)), coupling=coupling)


def split_logs(logs: Sequence[Log]) -> list[Portion]:
    """Split every log into portions of about SEGMENT_S."""
    return [portion for log in logs for portion in portions(log, SEGMENT_S)]


def most_active(candidates: list[Portion], max_duration_s: float) -> list[Portion]:
    """Choose at most `max_duration_s` of the portions, spread over the logs.

    The logs are divided into groups of equal travel, and each gives the portion that moves most.
    """
    count = round(max_duration_s / SEGMENT_S)
    if len(candidates) <= count:
        return candidates
    travel = np.array([np.sqrt(np.ptp(log.position, axis=0)).sum() + 1e-9 for log, _ in candidates])
    groups = ((np.cumsum(travel) - travel / 2) / travel.sum() * count).astype(int)
    best = [np.argmax(np.where(groups == group, travel, 0.0)) for group in np.unique(groups)]
    return [candidates[index] for index in best]


def segments_of(robot: Robot, chosen: list[Portion], actuators: Actuators) -> Iterator[Segment]:
    """Yield the segments of the chosen portions in turn. A gap in a log ends a segment."""
    units = EffortUnits(robot)
    robot_gravity = added_gravity(robot)
    presliding = Presliding()
    for log, own_rows in chosen:
        assert log.effort is not None
        for even in even_segments(log, robot):
            full = even.motion
            thinned = slice(None, None, max(int(SAMPLE_STEP_S / full.step_s + 0.01), 1))
            motion = Motion(
                (full.time + even.start_s)[thinned].copy(),
                full.position[thinned].copy(),
                full.velocity[thinned].copy(),
                full.acceleration[thinned].copy(),
            )
            first_s = max(motion.time[0] + EDGE_S, log.time[own_rows.start])
            last_s = min(motion.time[-1] - EDGE_S, log.time[own_rows.stop - 1])
            rows = np.flatnonzero((motion.time >= first_s) & (motion.time <= last_s))
            if len(rows) < 3:
                continue
            torque = units.to_command(_smoothed(even, log.effort)[thinned], motion.position)
            gravity = robot_gravity.at(motion.position)
            motors = actuators.motors(motion)
            command = _torque_command(even)
            yield Segment(
                motion=motion,
                motors=motors,
                slip=presliding.along(motors),
                torque=torque + gravity,
                command=None if command is None else command[thinned] + gravity,
                sliding=sliding(motors),
                rows=rows[:: max(round(ROW_STEP_S / motion.step_s), 1)],
                cycle_s=full.step_s,
            )


def _smoothed(even: EvenSegment, signal: Array) -> Array:
    return low_pass(even.resampled(signal), even.motion.step_s, SMOOTHING_S)


def _torque_command(even: EvenSegment) -> Array | None:
    """Return the command, if it is a torque and the arm followed it throughout."""
    log = even.log
    if log.command is None:
        return None
    if log.followed is not None and not log.followed[even.rows].all():
        return None
    # A position or a velocity that was sent stays close to the one that was measured.
    for measured in (even.resampled(log.position), even.motion.velocity):
        if rms(even.resampled(log.command) - measured) < 0.5 * rms(measured):
            return None
    return _smoothed(even, log.command)
