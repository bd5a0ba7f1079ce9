"""Cuts logs of any length into short, evenly sampled pieces, from which the fit takes its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from armtrim.arrays import Array, Mask, rms
from armtrim.estimation.blocks import ROW_STEP_S, SAMPLE_STEP_S, TORQUE_SMOOTHING_S, sliding
from armtrim.logs.log import SMOOTHING_S, EvenSegment, Log, even_segments, portions
from armtrim.model.dynamics import EffortUnits, added_gravity
from armtrim.model.friction import Actuators, Presliding
from armtrim.robot.robot import Robot
from armtrim.signals import Motion, low_pass

PIECE_S = 10.0
EDGE_S = 0.05
Portion = tuple[Log, slice]


@dataclass(frozen=True, eq=False)
class Segment:
    """Arrays are (T, n). Torques are at the joints, gravity included, and smoothed alike."""

    motion: Motion
    motors: Motion
    slip: Array  # (T, n, widths)
    torque: Array
    command: Array | None  # if it is a torque, and known throughout
    sliding: Mask
    rows: NDArray[np.intp]  # the samples that become rows, once smoothed
    cycle_s: float  # of the log

    def smooth(self, values: Array) -> Array:
        """(T, ...) -> (rows, ...)."""
        return (self._smoother @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    @cached_property
    def _smoother(self) -> sparse.csr_array:
        sigma = TORQUE_SMOOTHING_S / self.motion.step_s
        taps = np.arange(-round(4 * sigma), round(4 * sigma) + 1)
        kernel, count = np.exp(-np.square(taps / sigma) / 2), len(self.motion.time)
        columns = np.clip(self.rows[:, None] + taps, 0, count - 1).ravel()
        weights = np.tile(kernel / kernel.sum(), len(self.rows))
        starts = len(taps) * np.arange(len(self.rows) + 1)
        return sparse.csr_array((weights, columns, starts), (len(self.rows), count))


def cut(logs: Sequence[Log]) -> list[Portion]:
    return [portion for log in logs for portion in portions(log, PIECE_S)]


def liveliest(every: list[Portion], most_s: float) -> list[Portion]:
    """At most `most_s` of the logs: from each equal share of their travel, the busiest part."""
    count = round(most_s / PIECE_S)
    if len(every) <= count:
        return every
    travel = np.array([np.sqrt(np.ptp(log.position, axis=0)).sum() + 1e-9 for log, _ in every])
    share = ((np.cumsum(travel) - travel / 2) / travel.sum() * count).astype(int)
    return [every[np.argmax(travel * (share == k))] for k in np.unique(share)]


def pieces(robot: Robot, chosen: list[Portion], actuators: Actuators) -> Iterator[Segment]:
    units, added, presliding = EffortUnits(robot), added_gravity(robot), Presliding()
    for log, own in chosen:
        assert log.effort is not None
        for stretch in even_segments(log, robot):
            full = stretch.motion
            thin = slice(None, None, max(int(SAMPLE_STEP_S / full.step_s + 0.01), 1))
            state = (full.time + stretch.start_s, full.position, full.velocity, full.acceleration)
            motion = Motion(*(values[thin].copy() for values in state))
            time = motion.time
            first = max(time[0] + EDGE_S, log.time[own.start])
            last = min(time[-1] - EDGE_S, log.time[own.stop - 1])
            rows = np.flatnonzero((time >= first) & (time <= last))
            if len(rows) < 3:
                continue
            torque = units.to_command(_smoothed(stretch, log.effort)[thin], motion.position)
            gravity, motors = added.at(motion.position), actuators.motors(motion)
            command = _torque_command(stretch)
            yield Segment(
                motion,
                motors,
                presliding.along(motors),
                torque + gravity,
                None if command is None else command[thin] + gravity,
                sliding(motors),
                rows[:: max(round(ROW_STEP_S / motion.step_s), 1)],
                full.step_s,
            )


def _smoothed(stretch: EvenSegment, signal: Array) -> Array:
    return low_pass(stretch.resampled(signal), stretch.motion.step_s, SMOOTHING_S)


def _torque_command(stretch: EvenSegment) -> Array | None:
    log, rows = stretch.log, stretch.rows
    if log.command is None or (log.followed is not None and not log.followed[rows].all()):
        return None
    assert log.effort is not None
    # A position or a velocity that was sent stays close to the one that was measured.
    for measured in (stretch.resampled(log.position), stretch.motion.velocity):
        if rms(stretch.resampled(log.command) - measured) < 0.5 * rms(measured):
            return None
    return _smoothed(stretch, log.command)
