"""Backlash, from the moments when a turning motor's load reverses and the link crosses the gap.

With the encoder behind the gears, the motor leads the measured angle by d, and the torque that
the model leaves is  rotor d'' + viscous d'.  Integrated twice it shows d itself: a step of one
backlash on a slow drift. Only the samples before and after the crossing are used, so it does
not matter how the link gets across.
"""

import numpy as np
from scipy.integrate import cumulative_trapezoid

from armtrim._arrays import Array, Mask
from armtrim._motion import low_pass

CROSSING_S = 0.06  # on each side of the reversal
FLANK_S = 0.08
LOAD_SMOOTHING_S = 0.03
MIN_CROSSINGS = 8


def crossings(
    time: Array, left: Array, load: Array, sliding: Mask, rotor: float, viscous: float
) -> list[float]:
    """The gap that each clean reversal of one motor's load shows. Arrays are (T,)."""
    step_s = float(time[1] - time[0])
    reach = round((CROSSING_S + FLANK_S) / step_s)
    t = step_s * np.arange(-reach, reach + 1)
    flanks = np.abs(t) >= CROSSING_S
    if flanks.sum() < 10:
        return []
    gap = (t > 0) * (rotor + viscous * t)
    reader = np.linalg.pinv(np.column_stack([gap, t**0, t, t**2])[flanks])[0]
    side, found = np.sign(low_pass(load, step_s, LOAD_SMOOTHING_S)), []
    for index in np.flatnonzero(side[1:] != side[:-1]) + 1:
        span = slice(index - reach, index + reach + 1)
        if reach <= index < len(time) - reach and sliding[span].all():
            if np.count_nonzero(np.diff(side[span])) == 1:
                speed = cumulative_trapezoid(left[span], t, initial=0)
                lead = cumulative_trapezoid(speed, t, initial=0)
                found.append(float(side[index] * reader @ lead[flanks]))
    return found


def summary(gaps: list[float]) -> tuple[float, float]:
    """The backlash and its standard error, which is infinite with too few reversals."""
    if len(gaps) < MIN_CROSSINGS:
        return 0.0, np.inf
    low, middle, high = np.quantile(gaps, [0.25, 0.5, 0.75])
    return float(middle), float(0.93 * (high - low) / np.sqrt(len(gaps)))
