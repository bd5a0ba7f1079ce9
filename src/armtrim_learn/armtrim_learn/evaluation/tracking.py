"""How well each joint followed its target."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial import KDTree

from armtrim.arrays import Array, rms
from armtrim.errors import InputError
from armtrim.logs.repair import gap_s, typical_step_s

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


# MERGED: Tracking with the trim off and on, at the same places of a repeated motion.

SETTLE_S = 1.0  # after the share stops changing, for feedback to give up what it had taken on
MIN_PAIRED_S = 1.0
MOVING_RAD_S = 0.01
SAME_PLACE_RAD = 0.01
_LOOK_S = 0.1  # a place is the target now, and this long before and after: speed counts too
_SPACING_S = 0.004
_MAX_ROWS = 200_000


@dataclass(frozen=True, eq=False)
class Paired:
    time: Array  # (P,): when the arm passed each place with the trim on
    off: Array  # (P, n): the error there
    on: Array
    paired_s: float
    turns: Array  # (turns, 2): the RMS off and on, for each time that the trim was on

    @property
    def ratio(self) -> float:
        return float(rms(self.off)) / max(float(rms(self.on)), 1e-12)


def before_and_after(time: Array, target: Array, error: Array, authority: Array) -> Paired:
    """All but `time` are (T, n). Only motion counts: at rest, friction holds whatever error."""
    share, step_s = np.nan_to_num(authority, nan=-1.0).max(axis=1), typical_step_s(time)
    if not ((share == 0).any() and (share > 0).any()):
        raise InputError("the trim was not both off and on")
    changed = np.append(True, np.abs(np.diff(share)) > 1e-6)
    since = np.maximum.accumulate(np.where(changed, time, time[0]))
    thinning = max(int(_SPACING_S / step_s), 1 + len(time) // _MAX_ROWS)
    rows = np.flatnonzero(time - since >= SETTLE_S)
    around = [
        [np.interp(time[rows] + shift, time, joint) for joint in np.unwrap(target, axis=0).T]
        for shift in (-_LOOK_S, 0.0, _LOOK_S)
    ]
    before, now, after = np.array(around)
    moving = np.abs(after - before).max(axis=0) > 2 * _LOOK_S * MOVING_RAD_S
    places = np.vstack([np.sin(now), np.cos(now), before - now, after - now]).T
    off = np.flatnonzero(moving & (share[rows] == 0))
    on = np.flatnonzero(moving & (share[rows] > 0))[::thinning]
    off, twin = off[:: 1 + len(off) // _MAX_ROWS], np.empty(0, int)
    if len(off) and len(on):
        distance, twin = KDTree(places[off]).query(
            places[on], p=np.inf, distance_upper_bound=SAME_PLACE_RAD
        )
        on, twin = on[distance < np.inf], off[twin[distance < np.inf]]
    if (paired_s := len(twin) * thinning * step_s) < MIN_PAIRED_S:
        raise InputError(
            f"only {paired_s:.1f} s of motion was made both with and without the trim; repeat one "
            "motion for longer, and make alternate_s at least its length plus 2 s"
        )
    errors, turn = (error[rows[twin]], error[rows[on]]), since[rows[on]]
    turns = [[rms(e[turn == start]) for e in errors] for start in np.unique(turn)]
    return Paired(time[rows[on]] - time[0], *errors, paired_s, np.array(turns))
