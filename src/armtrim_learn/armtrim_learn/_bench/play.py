"""The play of a servo that holds its target while something pushes it to and fro."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from armtrim_learn._bench.logs import BenchLog

REST_S = 0.25
MIN_PUSHES = 2  # each way


@dataclass(frozen=True)
class Play:
    loaded_rad: float  # while pushed: the gears' flex and the servo's give are in it
    released_rad: float  # what stays once the push ends


def play_at_rest(logs: list[BenchLog]) -> Play | None:
    """None unless the logs show such pushes."""
    pushed: dict[float, list[float]] = {1: [], -1: []}
    released: dict[float, list[float]] = {1: [], -1: []}
    for log in logs:
        for errors in _resting_errors(log):
            moves = np.sign(np.diff(errors))
            # The first rest is where the servo arrived by itself.
            for index in range(1, len(errors) - 1):
                side, here, after = moves[index - 1], errors[index], errors[index + 1]
                if moves[index] != side and side * here > 0:
                    pushed[side].append(here)
                    released[side].append(after if side * after > 0 else here)
    if min(map(len, pushed.values())) < MIN_PUSHES:
        return None
    return Play(*(float(np.mean(found[1]) - np.mean(found[-1])) for found in (pushed, released)))


def _resting_errors(log: BenchLog) -> list[list[float]]:
    """For each time that the target is held: position less target at each of its rests."""
    width = max(round(REST_S / log.step_s), 3)
    noise = 8 * float(np.median(np.abs(np.diff(log.position))))
    spread = maximum_filter1d(log.position, width) - minimum_filter1d(log.position, width)
    resting = (spread <= noise) & (log.powered > 0)
    holds = []
    for rows in np.split(np.arange(len(resting)), np.flatnonzero(np.diff(log.target)) + 1):
        if len(rows) < 4 * width:
            continue
        still, errors = rows[resting[rows]], list[float]()
        for rest in np.split(still, np.flatnonzero(np.diff(still) > 1) + 1) if len(still) else ():
            error = float(np.median(log.position[rest] - log.target[rest]))
            if not errors or abs(error - errors[-1]) > noise:
                errors.append(error)
        holds.append(errors)
    return holds
