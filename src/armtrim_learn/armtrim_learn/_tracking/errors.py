"""How well each joint followed its target."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from armtrim._arrays import Array, rms
from armtrim._logs.damage import gap_s, typical_step_s

LAGS_S = (-0.1, 0.5)
MIN_TRAVEL_RAD = 0.005
AFTER_REVERSAL_S = 0.3
_MAX_LAG_ROWS = 200_000


@dataclass(frozen=True)
class Tracking:
    rms_rad: float
    peak_rad: float
    lag_s: float | None  # the delay of the target that fits best; None if the target is still
    rms_without_lag_rad: float
    reversals: int
    reversal_rad: float | None  # the median of the largest error after each, the lag taken out


def tracking(time: Array, target: Array, position: Array) -> tuple[Tracking, Array]:
    """For one joint, with the error over time; all (T,)."""
    # A continuous joint may be reported a turn away from its target, or wrap on the way.
    target, position = np.unwrap(target), np.unwrap(position)
    target = target - 2 * np.pi * np.round(np.median(target - position) / (2 * np.pi))
    error, rows = target - position, slice(None, None, 1 + len(time) // _MAX_LAG_ROWS)
    lag_s = None
    if np.ptp(target) > MIN_TRAVEL_RAD:

        def spread(lag_s: float) -> float:
            return float(np.var(np.interp(time[rows] - lag_s, time, target) - position[rows]))

        grid = np.linspace(*LAGS_S, 13)
        near = grid[np.argmin([spread(lag) for lag in grid])]
        lag_s = float(minimize_scalar(spread, bounds=(near - 0.05, near + 0.05)).x)
    delayed = np.interp(time - (lag_s or 0.0), time, target)
    left, gap, peaks = delayed - position, gap_s(typical_step_s(time)), []
    for row in reversals(delayed):
        after = slice(row, np.searchsorted(time, time[row] + AFTER_REVERSAL_S) + 1)
        if np.diff(time[after]).max() <= gap:
            peaks.append(np.abs(left[after]).max())
    reversal = float(np.median(peaks)) if peaks else None
    figures = (float(rms(error)), float(np.abs(error).max()), lag_s, float(rms(left)))
    return Tracking(*figures, len(peaks), reversal), error


def reversals(target: Array) -> list[int]:
    """The rows from which the target goes back the way it came, by more than a tremor."""
    moving = np.flatnonzero(steps := np.diff(target))
    turns = moving[1:][np.diff(np.sign(steps[moving])) != 0]
    found, extreme, direction = [], 0, 0.0
    for row in [*turns.tolist(), len(target) - 1]:
        travel = target[row] - target[extreme]
        if travel * direction > 0:
            extreme = row
        elif abs(travel) > MIN_TRAVEL_RAD:
            found += [extreme] * bool(direction)
            extreme, direction = row, np.sign(travel)
    return found
