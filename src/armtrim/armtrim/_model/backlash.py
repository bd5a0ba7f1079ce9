"""Backlash, from the moments when a turning motor's load reverses and the link crosses the gap.

With the encoder behind the gears, the motor leads the measured angle by d, and the torque that
the model leaves is  rotor d'' + viscous d'.  Integrated twice it shows d itself: a step of one
backlash on a slow drift. Only the samples before and after a crossing are used, so it does not
matter how the link gets across.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.integrate import cumulative_trapezoid

from armtrim._arrays import Array, Mask
from armtrim._motion import low_pass

CROSSING_S = 0.036  # on each side of its middle; a worn gear takes that long
FLANK_S = 0.044
SEARCH_S = 0.032  # how far from the load's reversal the crossing may be
SPAN_S = CROSSING_S + FLANK_S + SEARCH_S
LOAD_SMOOTHING_S = 0.03
MIN_CROSSINGS = 8


def crossings(
    time: Array, left: Array, load: Array, sliding: Mask, rotor: float, viscous: float
) -> list[float]:
    """The gap that each reversal of one motor's load shows. Arrays are (T,).

    The sign is the load's, and is not chosen: without backlash the gaps scatter about zero.
    """
    step_s = float(time[1] - time[0])
    reach, search = round((CROSSING_S + FLANK_S) / step_s), round(SEARCH_S / step_s)
    t = step_s * np.arange(-reach, reach + 1)
    flanks = np.abs(t) >= CROSSING_S
    if flanks.sum() < 10:
        return []
    shapes = np.column_stack([(t > 0) * (rotor + viscous * t), t**0, t, t**2])[flanks]
    reader = np.linalg.pinv(shapes)
    side, found = np.sign(low_pass(load, step_s, LOAD_SMOOTHING_S)), []
    for index in np.flatnonzero(side[1:] != side[:-1]) + 1:
        span = slice(index - reach - search, index + reach + search + 1)
        if span.start < 0 or span.stop > len(time) or not sliding[span].all():
            continue
        if np.count_nonzero(np.diff(side[span])) > 1:  # the link rattles from flank to flank
            continue
        if np.ptp(load[span]) < np.std(left[span]) / 2:  # the model cannot tell such a load's sign
            continue
        speed = cumulative_trapezoid(left[span], dx=step_s, initial=0)
        lead = cumulative_trapezoid(speed, dx=step_s, initial=0)
        windows = sliding_window_view(lead, len(t))[:, flanks]
        fits = windows @ reader.T
        misfit = np.linalg.norm(windows - fits @ shapes.T, axis=1)
        cleanest = np.argmax(np.abs(fits[:, 0]) / (misfit + 1e-30))
        found.append(float(side[index] * fits[cleanest, 0]))
    return found


def summary(gaps: list[float], fewest: int = MIN_CROSSINGS) -> tuple[float, float]:
    """The backlash and its standard error, which is infinite with too few reversals."""
    if len(gaps) < fewest:
        return 0.0, np.inf
    low, middle, high = np.quantile(gaps, [0.25, 0.5, 0.75])
    return float(middle), float(0.93 * (high - low) / np.sqrt(len(gaps)))
