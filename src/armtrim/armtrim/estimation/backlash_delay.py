"""Backlash, from the moments when a turning motor's load reverses and the link crosses the gap.

With the encoder behind the gears, the motor leads the measured angle by d, and the torque that
the model leaves is  rotor d'' + viscous d'.  Integrated twice it shows d itself: a step of one
backlash on a slow drift. Only the samples before and after a crossing are used, so it does not
matter how the link gets across.
"""

from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.integrate import cumulative_trapezoid

from armtrim.arrays import Array, Mask, resample
from armtrim.estimation.blocks import Block, Explanation
from armtrim.model.friction import BACKLASH, MAX_DELAY_S, ROTOR, VISCOUS
from armtrim.signals import low_pass

CROSSING_S = 0.036  # on each side of its middle; a worn gear takes that long
FLANK_S = 0.044
SEARCH_S = 0.032  # how far from the load's reversal the crossing may be
SPAN_S = CROSSING_S + FLANK_S + SEARCH_S
LOAD_SMOOTHING_S = 0.03
MIN_CROSSINGS = 8


def backlash_crossings(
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


def backlash_estimate(gaps: list[float], fewest: int = MIN_CROSSINGS) -> tuple[float, float]:
    """The backlash and its standard error, which is infinite with too few reversals."""
    if len(gaps) < fewest:
        return 0.0, np.inf
    low, middle, high = np.quantile(gaps, [0.25, 0.5, 0.75])
    return float(middle), float(0.93 * (high - low) / np.sqrt(len(gaps)))


# MERGED: The delay from a command to the effort that the driver reports.

_SMOOTHING_S = 0.02


def delay_evidence(
    time: Array, command: Array, effort: Array, guess_s: Array, core: slice
) -> tuple[Array, Array]:
    """One Gauss-Newton step on effort(t) = gain * command(t - delay) + offset.

    Returns:
        The gradient and the information, each (n,): the delay is guess + gradient / information.
        They add up over stretches of data.
    """
    step_s = float(time[1] - time[0])
    delayed = low_pass(resample(time[:, None] - guess_s, time, command), step_s, _SMOOTHING_S)
    rate = np.gradient(delayed, step_s, axis=0)[core]
    surplus = (delayed - low_pass(effort, step_s, _SMOOTHING_S))[core]
    # Keep only the part of the rate that a wrong gain or an offset could not imitate.
    level = delayed[core] - delayed[core].mean(axis=0)
    rate = rate - rate.mean(axis=0)
    rate = rate - level * (rate * level).sum(axis=0) / (np.square(level).sum(axis=0) + 1e-12)
    return (rate * surplus).sum(axis=0) * step_s, np.square(rate).sum(axis=0) * step_s


# MERGED: Follows backlash and delay, which show only in brief moments: reversals of load, and ramps.

KEPT_CROSSINGS, FEWEST_CROSSINGS = 16, 5
MAX_BACKLASH_RAD = 5e-3
BACKLASH_SPREAD_RAD = 5e-4
DELAY_SPREAD_S = 0.005
DELAY_MEMORY_S = 6.0  # of motion: a joint that stands still forgets nothing
_DELAY_PRIOR = 0.1  # as much evidence as a command that ramps at this many limits a second for 1 s


class BacklashTracker:
    """The median of the latest gaps, weighed against the value that it started from."""

    def __init__(self, start_rad: Array) -> None:
        self.value, self.deviation = start_rad, np.full(len(start_rad), BACKLASH_SPREAD_RAD)
        self._start = start_rad
        self._gaps: list[deque[float]] = [deque(maxlen=KEPT_CROSSINGS) for _ in start_rad]
        self._tail: tuple[float, Array] | None = None

    def take(self, explanation: Explanation) -> None:
        block, terms = explanation.block, explanation.actuators.coefficients
        step_s = block.motion.step_s
        left = explanation.actuators.to_motors(explanation.shortfall)
        left = left + explanation.basis[..., BACKLASH] * terms[:, BACKLASH]
        signals = np.stack([left, explanation.load, block.usable], axis=-1)[block.core]
        end_s = block.start_s + step_s * len(signals)
        # With the end of the block before, each crossing lies whole in just one stretch.
        if self._tail and abs(self._tail[0] - block.start_s) < 2 * step_s:
            signals = np.concatenate([self._tail[1], signals])
        self._tail = (end_s, signals[-round(2 * SPAN_S / step_s) :])
        time, value, deviation = step_s * np.arange(len(signals)), self.value.copy(), []
        for joint, (torque, load, usable) in enumerate(signals.transpose(1, 2, 0)):
            gaps = self._gaps[joint]
            if terms[joint, ROTOR] > 0:
                gaps += backlash_crossings(
                    time, torque, load, usable > 0, *terms[joint, [ROTOR, VISCOUS]]
                )
            gap, error = backlash_estimate(list(gaps), FEWEST_CROSSINGS)
            trust = 1 / (1 + (error / BACKLASH_SPREAD_RAD) ** 2)
            if abs(gap - self._start[joint]) > 2 * error:
                value[joint] = self._start[joint] + trust * (gap - self._start[joint])
            elif np.isfinite(error):
                value[joint] = self._start[joint]
            deviation.append(BACKLASH_SPREAD_RAD * np.sqrt(1 - trust))
        self.value, self.deviation = np.clip(value, 0.0, MAX_BACKLASH_RAD), np.array(deviation)


class DelayTracker:
    """From a torque command to the effort that the driver reports, by Gauss-Newton steps."""

    def __init__(self, start_s: Array, scale: Array) -> None:
        self.value, self._prior = start_s, np.square(_DELAY_PRIOR * scale)
        self._information, self._scatter = np.zeros((2, len(scale)))

    @property
    def deviation(self) -> Array:
        unseen = np.square(DELAY_SPREAD_S * self._prior)
        return np.sqrt(self._scatter + unseen) / (self._information + self._prior)

    def take(self, block: Block) -> None:
        age_s = self.value + block.cycle_s / 2
        time = block.motion.time
        gradient, information = delay_evidence(time, block.command, block.effort, age_s, block.core)
        motion_s = block.weight_s.sum(axis=0)
        seen = np.isfinite(gradient) & (motion_s > 0) & (np.ptp(block.effort, axis=0) > 0)
        gradient, retained = np.where(seen, gradient, 0.0), np.exp(-motion_s / DELAY_MEMORY_S)
        self._information = retained * self._information + np.where(seen, information, 0.0)
        self._scatter = np.square(retained) * self._scatter + np.square(gradient)
        change = gradient / (self._information + self._prior)
        self.value = np.clip(self.value + change, 0.0, MAX_DELAY_S)
