"""Finds the parts of a log that no fit may use, from its signals alone, and leaves them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from armtrim.arrays import Array, Mask, rms
from armtrim.logs.log import Log, even_segments
from armtrim.logs.repair import gap_s
from armtrim.robot.robot import Robot
from armtrim.signals import low_pass

MIN_FROZEN_S = 0.15
FROZEN_TRAVEL_RAD = 0.03  # how far the joint must have gone meanwhile
_FROZEN_OVER_USUAL = 10.0  # A coarse or slow sensor repeats its values all the time.
_JUMP_OVER_STEP = 5.0
_WHOLLY_FROZEN_TRAVEL_RAD = 0.3
# How far a reported velocity may be from the position's rate: in size, in time and in shape.
MAX_VELOCITY_SCALE_ERROR = 0.05
MAX_VELOCITY_LAG_S = 0.02
MAX_VELOCITY_MISFIT = 0.15
_VELOCITY_NOISE_RAD_S = 0.02
_VELOCITY_SMOOTHING_S = 0.04
_MAX_VELOCITY_ROWS = 300_000


@dataclass(frozen=True)
class LeftOut:
    """A part of a log that was not fitted.

    Attributes:
        log: The index of the log.
        start_s: When the part begins, on that log's clock.
        end_s: When it ends.
        cause: What happened in it, such as "contact" or "the effort of elbow is frozen".
    """

    log: int
    start_s: float
    end_s: float
    cause: str


def spans(mask: Mask) -> Iterator[tuple[int, int]]:
    """Yield the start and the stop of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True)


def constant_runs(values: Array, time: Array, min_duration_s: float) -> list[slice]:
    """Return the runs of at least four rows and `min_duration_s` in which a signal repeats."""
    repeats = (np.diff(values) == 0) & (np.diff(time) < min_duration_s + 0.1)
    return [
        slice(start, stop + 1)
        for start, stop in spans(repeats)
        if stop - start >= 3 and time[stop] - time[start] >= min_duration_s
    ]


def kept_rows(log: Log, index: int, parts: Sequence[LeftOut]) -> Mask:
    """Return the rows of the log with that index that none of the parts covers.

    Each hole is wide enough to count as a gap, so that nothing is interpolated across it.
    """
    margin_s = 0.6 * gap_s(log.step_s)
    kept = np.ones(len(log.time), bool)
    for part in parts:
        if part.log == index:
            first = np.searchsorted(log.time, part.start_s - margin_s)
            stop = np.searchsorted(log.time, part.end_s + margin_s, side="right")
            kept[first:stop] = False
    return kept


def without(logs: Sequence[Log], parts: Sequence[LeftOut]) -> list[Log]:
    """Return the logs, in the same order, without the parts. A log may be left with no rows."""
    remaining = []
    for index, log in enumerate(logs):
        if not any(part.log == index for part in parts):
            remaining.append(log)
            continue
        kept = kept_rows(log, index, parts)
        arrays: dict[str, Any] = {
            name: value[kept] for name, value in vars(log).items() if isinstance(value, np.ndarray)
        }
        remaining.append(replace(log, **arrays))
    return remaining


def frozen_parts(log: Log, index: int) -> list[LeftOut]:
    """Return where a position or an effort keeps its value although the joint moves."""
    parts = []
    for joint, name in enumerate(log.joints):
        runs = {"position": _frozen_positions(log, joint), "effort": _frozen_efforts(log, joint)}
        for signal, found in runs.items():
            cause = f"the {signal} of {name} is frozen"
            for run in found:
                parts.append(LeftOut(index, log.time[run.start], log.time[run.stop - 1], cause))
    return parts


def _frozen_positions(log: Log, joint: int) -> Iterator[slice]:
    """A joint at rest repeats its position too, but has no speed, and does not leap afterwards."""
    position = log.position[:, joint]
    for run in constant_runs(position, log.time, MIN_FROZEN_S):
        if log.velocity is not None and np.ptp(log.velocity[run, joint][1:-1]) == 0:
            travel = log.velocity[run.start + 1, joint] * np.ptp(log.time[run])
            if abs(travel) > 2 * FROZEN_TRAVEL_RAD:
                yield run
                continue
        after = slice(run.stop - 1, run.stop + 6)
        steps = np.abs(np.diff(np.unwrap(position[after])))
        if len(steps) < 3 or log.time[run.stop] - log.time[run.stop - 1] > gap_s(log.step_s):
            continue
        if steps[0] > max(FROZEN_TRAVEL_RAD, _JUMP_OVER_STEP * steps[1:].max()):
            yield run


def _frozen_efforts(log: Log, joint: int) -> Iterator[slice]:
    if log.effort is None:
        return
    effort = log.effort[:, joint]
    changes = np.flatnonzero(np.diff(effort))
    usual_rows = np.median(np.diff(changes)) if len(changes) > 10 else np.inf
    for run in constant_runs(effort, log.time, MIN_FROZEN_S):
        travel = np.ptp(log.position[run, joint])
        if run.stop - run.start > _FROZEN_OVER_USUAL * usual_rows:
            if travel > FROZEN_TRAVEL_RAD:
                yield run
        elif np.isinf(usual_rows) and travel > _WHOLLY_FROZEN_TRAVEL_RAD:
            # Friction alone gives a constant effort, but only while the joint turns one way.
            steps = np.diff(log.position[run, joint])
            if min(steps[steps > 0].sum(), -steps[steps < 0].sum()) > _WHOLLY_FROZEN_TRAVEL_RAD / 3:
                yield run


def with_sound_velocity(robot: Robot, log: Log) -> Log:
    """Return the log without its velocity if that is not the rate of the position, and say so."""
    first = log.part(slice(_MAX_VELOCITY_ROWS))
    if first.velocity is None or len(first.time) < 2:
        return log
    parts = []
    for segment in even_segments(replace(first, velocity=None), robot):
        motion = segment.motion
        signals = [motion.velocity, motion.acceleration, segment.resampled(first.velocity)]
        smoothed = low_pass(np.stack(signals, axis=-1), motion.step_s, _VELOCITY_SMOOTHING_S)
        edge = 1 + round(3 * _VELOCITY_SMOOTHING_S / motion.step_s)
        parts.append(smoothed[edge:-edge])
    table = np.concatenate(parts)
    if not len(table):
        return log
    false = []
    for name, columns in zip(log.joints, table.swapaxes(0, 1), strict=True):
        rate, acceleration, velocity = columns.T
        if rms(velocity - rate) < _VELOCITY_NOISE_RAD_S:
            continue
        scale, lead_s = np.linalg.lstsq(columns[:, :2], velocity, rcond=None)[0]
        misfit = rms(velocity - scale * rate - lead_s * acceleration)
        if (
            abs(scale - 1) > MAX_VELOCITY_SCALE_ERROR
            or abs(lead_s) > MAX_VELOCITY_LAG_S
            or misfit > MAX_VELOCITY_MISFIT * rms(rate) + _VELOCITY_NOISE_RAD_S
        ):
            false.append(name)
    if not false:
        return log
    warning = (
        f"The velocity of {', '.join(false)} is not the rate of the position, in size, timing or "
        "shape, so it is taken from the positions."
    )
    return replace(log, velocity=None, warnings=(*log.warnings, warning))
