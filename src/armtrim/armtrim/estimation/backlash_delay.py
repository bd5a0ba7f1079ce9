"""Estimates backlash and delay, which show only in brief moments: load reversals and ramps.

Identification uses the three functions on a whole log, and the estimator uses the two classes on
one block after another.
"""

from collections import deque

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.integrate import cumulative_trapezoid

from armtrim.arrays import Array, Mask, resample
from armtrim.estimation.blocks import Block
from armtrim.estimation.model_error import Prediction
from armtrim.model.friction import BACKLASH, MAX_DELAY_S, ROTOR, VISCOUS
from armtrim.signals import low_pass

CROSSING_S = 0.036  # on each side of a crossing's middle. A worn gear takes that long.
FLANK_S = 0.044  # the samples before and after that, which are fitted
SEARCH_S = 0.032  # how far from the load's reversal the crossing may be
SPAN_S = CROSSING_S + FLANK_S + SEARCH_S
LOAD_SMOOTHING_S = 0.03
MIN_CROSSINGS = 8
MIN_ONLINE_CROSSINGS = 5
KEPT_CROSSINGS = 16
MAX_BACKLASH_RAD = 5e-3
BACKLASH_DEVIATION_RAD = 5e-4  # of the prior

DELAY_SMOOTHING_S = 0.02
DELAY_DEVIATION_S = 0.005  # of the prior
DELAY_MEMORY_S = 6.0  # of motion, so a joint that stands still forgets nothing
# The prior counts for as much as a command that ramps at this many torque limits a second for 1 s.
_DELAY_PRIOR_RATE = 0.1


def backlash_crossings(
    time: Array, left: Array, load: Array, sliding: Mask, rotor: float, viscous: float
) -> list[float]:
    """Return the backlash that each reversal of one motor's load shows.

    With the encoder behind the gears, the motor leads the measured angle by d, and the model error
    is  rotor d'' + viscous d'.  Integrated twice, that shows d itself: a step of one backlash on a
    slow drift. Only the samples before and after a crossing are fitted, so it does not matter how
    the link gets across. Each result takes its sign from the load, so without any backlash the
    results scatter about zero.

    Args:
        time: (T,), evenly spaced.
        left: (T,), the torque that a model without backlash leaves unexplained.
        load: (T,), the rigid-body torque.
        sliding: (T,), true where the motor turns.
        rotor: The rotor's inertia.
        viscous: The viscous friction.
    """
    step_s = float(time[1] - time[0])
    reach = round((CROSSING_S + FLANK_S) / step_s)
    search = round(SEARCH_S / step_s)
    t = step_s * np.arange(-reach, reach + 1)
    flanks = np.abs(t) >= CROSSING_S
    if flanks.sum() < 10:
        return []
    step_response = np.where(t > 0, rotor + viscous * t, 0.0)
    basis = np.column_stack([step_response, np.ones_like(t), t, t**2])[flanks]
    inverse = np.linalg.pinv(basis)
    side = np.sign(low_pass(load, step_s, LOAD_SMOOTHING_S))
    crossings = []
    for index in np.flatnonzero(side[1:] != side[:-1]) + 1:
        span = slice(index - reach - search, index + reach + search + 1)
        if span.start < 0 or span.stop > len(time) or not sliding[span].all():
            continue
        if np.count_nonzero(np.diff(side[span])) > 1:
            continue  # The link rattles from flank to flank.
        if np.ptp(load[span]) < np.std(left[span]) / 2:
            continue  # The model cannot tell the sign of so small a load.
        impulse = cumulative_trapezoid(left[span], dx=step_s, initial=0)
        lead = cumulative_trapezoid(impulse, dx=step_s, initial=0)
        windows = sliding_window_view(lead, len(t))[:, flanks]
        fits = windows @ inverse.T
        misfit = np.linalg.norm(windows - fits @ basis.T, axis=1)
        cleanest = np.argmax(np.abs(fits[:, 0]) / (misfit + 1e-30))
        crossings.append(float(side[index] * fits[cleanest, 0]))
    return crossings


def backlash_estimate(gaps: list[float], fewest: int = MIN_CROSSINGS) -> tuple[float, float]:
    """Return the median of the crossings and its standard error, which is infinite for too few."""
    if len(gaps) < fewest:
        return 0.0, np.inf
    low, middle, high = np.quantile(gaps, [0.25, 0.5, 0.75])
    return float(middle), float(0.93 * (high - low) / np.sqrt(len(gaps)))


def delay_gradient(
    time: Array, command: Array, effort: Array, guess_s: Array, core: slice
) -> tuple[Array, Array]:
    """Take one Gauss-Newton step on  effort(t) = gain * command(t - delay) + offset.

    Returns:
        The gradient and the information, each (n,). The delay is guess + gradient / information.
        Both add up over segments of data.
    """
    step_s = float(time[1] - time[0])
    delayed = low_pass(resample(time[:, None] - guess_s, time, command), step_s, DELAY_SMOOTHING_S)
    rate = np.gradient(delayed, step_s, axis=0)[core]
    error = (delayed - low_pass(effort, step_s, DELAY_SMOOTHING_S))[core]
    # Keep only the part of the rate that a wrong gain or an offset could not imitate.
    level = delayed[core] - delayed[core].mean(axis=0)
    rate = rate - rate.mean(axis=0)
    rate = rate - level * (rate * level).sum(axis=0) / (np.square(level).sum(axis=0) + 1e-12)
    return (rate * error).sum(axis=0) * step_s, np.square(rate).sum(axis=0) * step_s


class BacklashEstimator:
    """Follows backlash as the median of the latest crossings, weighed against its initial value.

    Attributes:
        value: (n,), in radians.
        deviation: (n,), its standard deviation.
    """

    def __init__(self, initial_rad: Array) -> None:
        self.value = initial_rad
        self.deviation = np.full(len(initial_rad), BACKLASH_DEVIATION_RAD)
        self._initial_rad = initial_rad
        self._crossings: list[deque[float]] = [deque(maxlen=KEPT_CROSSINGS) for _ in initial_rad]
        self._tail: Array | None = None  # the last signals of the block before
        self._tail_end_s = 0.0

    def update(self, prediction: Prediction) -> None:
        """Measure the crossings in one block, and renew the estimate."""
        self._add_crossings(prediction)
        value = self.value.copy()
        deviation = self.deviation.copy()
        for joint, initial in enumerate(self._initial_rad):
            median, error = backlash_estimate(list(self._crossings[joint]), MIN_ONLINE_CROSSINGS)
            gain = 1 / (1 + (error / BACKLASH_DEVIATION_RAD) ** 2)
            if abs(median - initial) > 2 * error:
                value[joint] = initial + gain * (median - initial)
            elif np.isfinite(error):
                value[joint] = initial
            deviation[joint] = BACKLASH_DEVIATION_RAD * np.sqrt(1 - gain)
        self.value = np.clip(value, 0.0, MAX_BACKLASH_RAD)
        self.deviation = deviation

    def _add_crossings(self, prediction: Prediction) -> None:
        block = prediction.block
        terms = prediction.actuators.coefficients
        error = prediction.actuators.to_motors(prediction.error)
        error_without_backlash = error + prediction.basis[..., BACKLASH] * terms[:, BACKLASH]
        signals = np.stack([error_without_backlash, prediction.load, block.usable], axis=-1)
        signals = self._after_tail(block, signals[block.core])
        time = block.motion.step_s * np.arange(len(signals))
        for joint, crossings in enumerate(self._crossings):
            torque, load, usable = signals[:, joint].T
            rotor, viscous = terms[joint, [ROTOR, VISCOUS]]
            if rotor > 0:
                crossings.extend(backlash_crossings(time, torque, load, usable > 0, rotor, viscous))

    def _after_tail(self, block: Block, signals: Array) -> Array:
        """Prepend the end of the block before, so that each crossing is seen whole exactly once."""
        step_s = block.motion.step_s
        end_s = block.start_s + step_s * len(signals)
        if self._tail is not None and abs(self._tail_end_s - block.start_s) < 2 * step_s:
            signals = np.concatenate([self._tail, signals])
        self._tail = signals[-round(2 * SPAN_S / step_s) :]
        self._tail_end_s = end_s
        return signals


class DelayEstimator:
    """Follows the delay from a torque command to the reported effort, by Gauss-Newton steps.

    Attributes:
        value: (n,), in seconds.
    """

    def __init__(self, initial_s: Array, torque_scale: Array) -> None:
        self.value = initial_s
        self._prior_information = np.square(_DELAY_PRIOR_RATE * torque_scale)
        self._information = np.zeros(len(torque_scale))
        self._gradient_squares = np.zeros(len(torque_scale))

    @property
    def deviation(self) -> Array:
        """The standard deviation of `value`, (n,)."""
        prior_squares = np.square(DELAY_DEVIATION_S * self._prior_information)
        information = self._information + self._prior_information
        return np.sqrt(self._gradient_squares + prior_squares) / information

    def update(self, block: Block) -> None:
        """Take one step, on each joint that moves and reports an effort in this block."""
        age_s = self.value + block.cycle_s / 2
        time = block.motion.time
        gradient, information = delay_gradient(time, block.command, block.effort, age_s, block.core)
        motion_s = block.weight_s.sum(axis=0)
        seen = np.isfinite(gradient) & (motion_s > 0) & (np.ptp(block.effort, axis=0) > 0)
        gradient = np.where(seen, gradient, 0.0)
        decay = np.exp(-motion_s / DELAY_MEMORY_S)
        self._information = decay * self._information + np.where(seen, information, 0.0)
        self._gradient_squares = np.square(decay) * self._gradient_squares + np.square(gradient)
        step_s = gradient / (self._information + self._prior_information)
        self.value = np.clip(self.value + step_s, 0.0, MAX_DELAY_S)
