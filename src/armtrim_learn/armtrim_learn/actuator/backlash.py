"""Measures the backlash of a servo that holds its target while something pushes it to and fro."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from armtrim_learn.actuator.logs import BenchLog

REST_S = 0.25
MIN_PUSHES = 2  # in each direction


@dataclass(frozen=True)
class Backlash:
    """The travel between pushes in opposite directions.

    Attributes:
        loaded_rad: While pushed, so that it includes the gears' flex and the servo's deflection.
        released_rad: What stays once the push ends.
    """

    loaded_rad: float
    released_rad: float


def backlash_at_rest(logs: list[BenchLog]) -> Backlash | None:
    """Return the backlash, or None unless the logs show such pushes."""
    # The position errors, by the direction of the push.
    pushed: dict[float, list[float]] = {1: [], -1: []}
    released: dict[float, list[float]] = {1: [], -1: []}
    for log in logs:
        for errors in _resting_errors(log):
            directions = np.sign(np.diff(errors))
            # The first rest is where the servo arrived by itself.
            for index in range(1, len(errors) - 1):
                side = directions[index - 1]
                error = errors[index]
                next_error = errors[index + 1]
                if directions[index] != side and side * error > 0:
                    pushed[side].append(error)
                    released[side].append(next_error if side * next_error > 0 else error)
    if min(len(pushed[1]), len(pushed[-1])) < MIN_PUSHES:
        return None
    return Backlash(
        loaded_rad=float(np.mean(pushed[1]) - np.mean(pushed[-1])),
        released_rad=float(np.mean(released[1]) - np.mean(released[-1])),
    )


def _resting_errors(log: BenchLog) -> list[list[float]]:
    """Return, for each time that the target is held, the position less the target at each rest."""
    width = max(round(REST_S / log.step_s), 3)
    noise = 8 * float(np.median(np.abs(np.diff(log.position))))
    travel = maximum_filter1d(log.position, width) - minimum_filter1d(log.position, width)
    resting = (travel <= noise) & (log.powered > 0)
    target_changes = np.flatnonzero(np.diff(log.target)) + 1
    holds = []
    for hold in np.split(np.arange(len(resting)), target_changes):
        still = hold[resting[hold]]
        if len(hold) < 4 * width or len(still) == 0:
            continue
        errors: list[float] = []
        for rest in np.split(still, np.flatnonzero(np.diff(still) > 1) + 1):
            error = float(np.median(log.position[rest] - log.target[rest]))
            if not errors or abs(error - errors[-1]) > noise:
                errors.append(error)
        holds.append(errors)
    return holds
