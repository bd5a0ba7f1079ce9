"""What training takes from logs: stretches to fit, motions to follow, and a held-out part."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from armtrim.distillation.basis_fit import learning_actor
from armtrim.distillation.stretches import Stretch, Tracking, stretches_of
from armtrim.distillation.tracking_data import TrackingData, without_outliers
from armtrim.errors import InputError, error_at
from armtrim.logs.log import Log
from armtrim.model.version import Version
from armtrim.robot.robot import Robot

# These count stretches, of about a second of motion each.
MIN_STRETCHES = 20
MAX_STRETCHES = 900
MIN_HELD_OUT = 6
MAX_HELD_OUT = 30
HELD_OUT_FRACTION = 0.1
MAX_STEP_OVER_PERIOD = 2.5


@dataclass(frozen=True, eq=False)
class LoggedTracking:
    """The clean motion in some logs.

    Attributes:
        logs: The logs, up to where the held-out part begins.
        fitted: The stretches to learn from.
        held_out: The last stretches of the last log, which only the checks see.
        left_out_s: How much motion was left out, as it looked like a collision or a fault.
    """

    logs: list[Log]
    fitted: TrackingData
    held_out: TrackingData
    left_out_s: float


def logged_tracking(robot: Robot, version: Version, logs: Sequence[Log]) -> LoggedTracking:
    """Cut logs into stretches. Of long logs, only the last `MAX_STRETCHES` are kept.

    Raises:
        InputError: If a log lacks targets or commands or is too coarse, or there is too little
            clean motion.
    """
    logs = [_with_commands(robot, log) for log in logs]
    kept: deque[tuple[int, Stretch]] = deque(maxlen=MAX_STRETCHES)
    for number, log in enumerate(logs):
        kept.extend((number, stretch) for stretch in stretches_of(robot, version, log))
    stretches = [stretch for _, stretch in kept]
    if len(stretches) >= MIN_STRETCHES:
        stretches = without_outliers(_data(robot, stretches), learning_actor(robot, version))
    if len(stretches) < MIN_STRETCHES:
        found = f"the logs hold {len(stretches)} s of clean motion along a reference"
        raise InputError(f"{found}, and training needs {MIN_STRETCHES} s")

    count = int(np.clip(HELD_OUT_FRACTION * len(stretches), MIN_HELD_OUT, MAX_HELD_OUT))
    fitted = stretches[:-count]
    parts = []
    for number, log in enumerate(logs):
        times = [stretch.time for whose, stretch in kept if whose == number and stretch in fitted]
        if times:
            parts.append(log.part(slice(*np.searchsorted(log.time, [times[0][0], times[-1][-1]]))))
    return LoggedTracking(
        logs=parts,
        fitted=_data(robot, fitted),
        held_out=_data(robot, stretches[-count:]),
        left_out_s=float(len(kept) - len(stretches)),
    )


def unbroken_runs(data: TrackingData, last: int = MAX_STRETCHES) -> list[Tracking]:
    """Join the `last` stretches, wherever they follow one another without a gap."""
    period_s = data.robot.drive.period_s
    runs: list[list[Tracking]] = []
    for stretch in data.stretches[-last:]:
        part = stretch.tracking
        if not runs or not 0 < part.time[0] - runs[-1][-1].time[-1] < 1.5 * period_s:
            runs.append([])
        runs[-1].append(part)
    return [
        Tracking(*(np.concatenate(signal) for signal in zip(*run, strict=True))) for run in runs
    ]


def _data(robot: Robot, stretches: list[Stretch]) -> TrackingData:
    return TrackingData(robot, stretches, estimated=False)


def _with_commands(robot: Robot, log: Log) -> Log:
    """Return the log with its commands. A stock controller sends a servo the target as it is."""
    if log.target is None:
        raise error_at(
            log.source, None, "holds no targets, so it does not show how the arm tracked"
        )
    if log.step_s > MAX_STEP_OVER_PERIOD * robot.drive.period_s:
        rates = f"{1 / log.step_s:.3g} Hz, and the arm runs at {1 / robot.drive.period_s:.3g} Hz"
        raise error_at(log.source, None, f"is too coarse to train on: it has {rates}")
    if log.command is not None:
        return log
    if robot.drive.interface == "position":
        return replace(log, command=log.target)
    raise error_at(log.source, None, "holds no commands: record it while armtrim drives the arm")
