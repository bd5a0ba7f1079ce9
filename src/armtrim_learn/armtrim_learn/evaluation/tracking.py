"""Measures tracking in a log: each joint's error and lag, and what the trim changed."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial import KDTree

from armtrim.arrays import Array, Mask, rms
from armtrim.errors import InputError
from armtrim.logs.repair import gap_s, typical_step_s

MIN_LAG_S = -0.1
MAX_LAG_S = 0.5
MIN_TRAVEL_RAD = 0.005
AFTER_REVERSAL_S = 0.3
SETTLE_S = 1.0  # after the authority stops changing, for feedback to give up what it had taken on
MIN_PAIRED_S = 1.0
MOVING_RAD_S = 0.01
SAME_PLACE_RAD = 0.01
# A place in a motion is the target now, and this long before and after, so that speed counts too.
_PLACE_SPAN_S = 0.1
_PAIR_SPACING_S = 0.004
_MAX_ROWS = 200_000  # Longer logs are thinned to this.


@dataclass(frozen=True)
class Tracking:
    """How well one joint followed its target.

    Attributes:
        rms_rad: The RMS error.
        peak_rad: The largest error.
        lag_s: The delay of the target that fits the position best, or None if the target is still.
        rms_without_lag_rad: The RMS error from the target so delayed.
        reversals: How often the target changed direction.
        reversal_rad: The median of the largest error after each reversal, with the lag taken out.
    """

    rms_rad: float
    peak_rad: float
    lag_s: float | None
    rms_without_lag_rad: float
    reversals: int
    reversal_rad: float | None


def tracking(time: Array, target: Array, position: Array) -> tuple[Tracking, Array]:
    """Return one joint's tracking, and its error over time. Arrays are (T,)."""
    # A continuous joint may wrap on the way, or be reported a whole turn away from its target.
    target = np.unwrap(target)
    position = np.unwrap(position)
    target = target - 2 * np.pi * np.round(np.median(target - position) / (2 * np.pi))
    error = target - position

    lag_s = _best_lag_s(time, target, position) if np.ptp(target) > MIN_TRAVEL_RAD else None
    delayed_target = np.interp(time - (lag_s or 0.0), time, target)
    error_without_lag = delayed_target - position
    max_step_s = gap_s(typical_step_s(time))
    peaks = []
    for row in reversals(delayed_target):
        after = slice(row, np.searchsorted(time, time[row] + AFTER_REVERSAL_S) + 1)
        if np.diff(time[after]).max() <= max_step_s:
            peaks.append(np.abs(error_without_lag[after]).max())
    result = Tracking(
        rms_rad=float(rms(error)),
        peak_rad=float(np.abs(error).max()),
        lag_s=lag_s,
        rms_without_lag_rad=float(rms(error_without_lag)),
        reversals=len(peaks),
        reversal_rad=float(np.median(peaks)) if peaks else None,
    )
    return result, error


def _best_lag_s(time: Array, target: Array, position: Array) -> float:
    """Return the delay of the target that leaves the least variance, from a grid and a search."""
    rows = slice(None, None, 1 + len(time) // _MAX_ROWS)

    def variance(lag_s: float) -> float:
        return float(np.var(np.interp(time[rows] - lag_s, time, target) - position[rows]))

    nearest = min(np.linspace(MIN_LAG_S, MAX_LAG_S, 13), key=variance)
    return float(minimize_scalar(variance, bounds=(nearest - 0.05, nearest + 0.05)).x)


def reversals(target: Array) -> list[int]:
    """Return the rows from which the target goes back by more than MIN_TRAVEL_RAD."""
    steps = np.diff(target)
    moving = np.flatnonzero(steps)
    turning_points = moving[1:][np.diff(np.sign(steps[moving])) != 0]
    found = []
    extreme = 0
    direction = 0.0
    for row in [*turning_points.tolist(), len(target) - 1]:
        travel = target[row] - target[extreme]
        if travel * direction > 0:
            extreme = row
        elif abs(travel) > MIN_TRAVEL_RAD:
            if direction != 0:  # The first move is no reversal.
                found.append(extreme)
            extreme = row
            direction = np.sign(travel)
    return found


@dataclass(frozen=True, eq=False)
class PairedErrors:
    """The tracking error with the trim off and on, at the same places of a repeated motion.

    Attributes:
        time: When the arm passed each place with the trim on, (P,).
        off: The error at those places with the trim off, (P, n).
        on: The same with the trim on.
        paired_s: How much motion the places cover.
        turns: The RMS error off and on, for each time that the trim was on, (turns, 2).
    """

    time: Array
    off: Array
    on: Array
    paired_s: float
    turns: Array

    @property
    def ratio(self) -> float:
        """The RMS error with the trim off, over that with the trim on."""
        return float(rms(self.off)) / max(float(rms(self.on)), 1e-12)


def before_and_after(time: Array, target: Array, error: Array, authority: Array) -> PairedErrors:
    """Pair the samples that have the trim on with those at the same place that have it off.

    All but `time` are (T, n). Only motion counts, since at rest friction holds whatever error.
    """
    level = np.nan_to_num(authority, nan=-1.0).max(axis=1)
    if not ((level == 0).any() and (level > 0).any()):
        raise InputError("the trim was not both off and on")
    changed = np.append(True, np.abs(np.diff(level)) > 1e-6)
    last_change_s = np.maximum.accumulate(np.where(changed, time, time[0]))
    settled = np.flatnonzero(time - last_change_s >= SETTLE_S)
    places, moving = _places(time, target, time[settled])

    step_s = typical_step_s(time)
    stride = max(int(_PAIR_SPACING_S / step_s), 1 + len(time) // _MAX_ROWS)
    on = np.flatnonzero(moving & (level[settled] > 0))[::stride]
    off = np.flatnonzero(moving & (level[settled] == 0))
    off = off[:: 1 + len(off) // _MAX_ROWS]
    on, off = _matching(places, on, off)
    paired_s = len(on) * stride * step_s
    if paired_s < MIN_PAIRED_S:
        raise InputError(
            f"only {paired_s:.1f} s of motion was made both with and without the trim; repeat one "
            "motion for longer, and make alternate_s at least its length plus 2 s"
        )

    on_rows = settled[on]
    error_off = error[settled[off]]
    error_on = error[on_rows]
    turns = []
    for start_s in np.unique(last_change_s[on_rows]):
        in_turn = last_change_s[on_rows] == start_s
        turns.append([rms(error_off[in_turn]), rms(error_on[in_turn])])
    return PairedErrors(time[on_rows] - time[0], error_off, error_on, paired_s, np.array(turns))


def _places(time: Array, target: Array, at_s: Array) -> tuple[Array, Mask]:
    """Return coordinates of the place in the motion at each time, and whether the target moves."""
    joints = np.unwrap(target, axis=0).T

    def target_at(times: Array) -> Array:
        return np.array([np.interp(times, time, joint) for joint in joints])

    before = target_at(at_s - _PLACE_SPAN_S)
    now = target_at(at_s)
    after = target_at(at_s + _PLACE_SPAN_S)
    moving = np.abs(after - before).max(axis=0) > 2 * _PLACE_SPAN_S * MOVING_RAD_S
    return np.vstack([np.sin(now), np.cos(now), before - now, after - now]).T, moving


def _matching(places: Array, on: np.ndarray, off: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return those of the indices `on` that have one of `off` at the same place, and those."""
    if len(on) == 0 or len(off) == 0:
        return np.empty(0, int), np.empty(0, int)
    tree = KDTree(places[off])
    distance, nearest = tree.query(places[on], p=np.inf, distance_upper_bound=SAME_PLACE_RAD)
    matched = np.isfinite(distance)
    return on[matched], off[nearest[matched]]
