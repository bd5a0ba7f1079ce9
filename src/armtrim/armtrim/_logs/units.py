"""Refuses a log whose numbers are plainly in other units than seconds and radians."""

import numpy as np

from armtrim._errors import located
from armtrim._logs.log import Log
from armtrim._logs.recording import Recording
from armtrim._robot.robot import Robot

MAX_STEP_S = 0.2
MIN_STEP_S = 2e-5
_PAST_LIMIT = 0.5
_UNIT_FACTOR = 5.0  # below the 9.5 between rpm and rad/s, far above any filter's loss
_RATE_SPAN_S = 0.05  # over one step, a coarse encoder's rate is mostly noise
_MIN_UNIT_ROWS, _MAX_UNIT_ROWS = 50, 300_000


def check_units(log: Log, recording: Recording, robot: Robot) -> None:
    if len(log.time) > 1 and log.time[-1] == log.time[0]:
        raise located(log.source, None, "every row has the same time")
    if not MIN_STEP_S <= log.step_s <= MAX_STEP_S:
        cause = f"rows are {log.step_s:g} apart in time, which should be in seconds"
        raise located(log.source, None, f"{cause} and step by {MIN_STEP_S:g} to {MAX_STEP_S:g}")
    order = [robot.joints.index(joint) for joint in log.joints]
    lower, upper = robot._limits.lower[order], robot._limits.upper[order]
    outside = (log.position < lower - _PAST_LIMIT) | (log.position > upper + _PAST_LIMIT)
    for row, joint in np.argwhere(outside & (lower < upper)):
        raise recording.error(
            row,
            f"'{log.joints[joint]}.position' is {log.position[row, joint]:g}, far outside its "
            f"limits of {lower[joint]:.3g} to {upper[joint]:.3g}; is it in degrees, not radians?",
        )
    _check_velocity_unit(log.part(slice(_MAX_UNIT_ROWS)))


def _check_velocity_unit(log: Log) -> None:
    """Refuse a velocity that has the shape of the position's rate, but another size."""
    span = max(min(round(_RATE_SPAN_S / log.step_s), len(log.time) // 4), 1)
    steps = log.time[span:] - log.time[:-span]
    even = np.flatnonzero((steps > 0) & (steps < 2 * span * log.step_s))
    if log.velocity is None or len(even) < _MIN_UNIT_ROWS:
        return
    position, middles = np.unwrap(log.position, axis=0), log.velocity[even + span // 2]
    rates = (position[even + span] - position[even]) / steps[even, None]
    for joint, rate, stated in zip(log.joints, rates.T, middles.T, strict=True):
        shared = rate @ stated
        if shared**2 > 0.8 * (rate @ rate) * (stated @ stated):
            factor = shared / (rate @ rate)
            if not 1 / _UNIT_FACTOR < factor < _UNIT_FACTOR:
                cause = f"'{joint}.velocity' is {factor:.3g} times the rate of '{joint}.position'"
                raise located(log.source, None, f"{cause}; check its unit and sign")
