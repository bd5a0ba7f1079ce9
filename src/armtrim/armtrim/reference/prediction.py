"""Predicts where a stream of set-points goes next, from its own past.

Smooth motion is best continued at a constant acceleration or jerk. A person's hand wants a
predictor that filters more and soon loses its speed. So several predictors are run over the recent
past, and each gets a weight by how well it would have done.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from armtrim.arrays import Array

_TAPS = 12  # the samples that one prediction is made from
_TRIALS = 30  # the past predictions by which a predictor is judged
_JUDGED_STEPS = 3  # how far ahead those reach: about as far as a servo lags
HISTORY = _TAPS + _TRIALS + _JUDGED_STEPS - 1
MAX_STEPS = 32
_TRIAL_WEIGHTS = 0.9 ** np.arange(_TRIALS)[::-1]
_SHARPNESS = 4  # a predictor's weight falls with this power of its mean squared error
_NOISE_FLOOR = 1e-14


class _Predictor(NamedTuple):
    """A polynomial that is fitted to the latest samples by weighted least squares.

    Attributes:
        degree: 1 for a velocity, 2 for an acceleration as well, and 3 for a jerk.
        memory: The weight of each sample over that of the next.
        persistence: The part of the predicted change that is left from each step to the next.
    """

    degree: int
    memory: float
    persistence: float

    def gains(self) -> Array:
        """Return the matrix from the latest samples to those that follow, (MAX_STEPS, _TAPS)."""
        past = np.arange(1.0 - _TAPS, 1.0)
        weights = np.sqrt(self.memory**-past)
        basis = np.vander(past, self.degree + 1)
        fit = np.linalg.pinv(weights[:, None] * basis) * weights
        ahead = np.vander(np.arange(MAX_STEPS + 1.0), self.degree + 1) @ fit
        fading = self.persistence ** np.arange(1, MAX_STEPS + 1)
        return ahead[0] + np.cumsum(fading[:, None] * np.diff(ahead, axis=0), axis=0)


_PREDICTORS = (
    _Predictor(degree=3, memory=0.05, persistence=1.0),  # for set-points from a smooth curve
    _Predictor(degree=2, memory=0.05, persistence=1.0),
    _Predictor(degree=1, memory=0.02, persistence=0.93),  # for a person's hand
    _Predictor(degree=1, memory=0.6, persistence=0.9),  # for noisy positions or times
)
_GAINS = np.array([predictor.gains() for predictor in _PREDICTORS])


def predicted(history: Array) -> Array:
    """Return the MAX_STEPS samples that follow evenly spaced ones, (HISTORY, n).

    A joint that has stood still is predicted to stay exactly where it is.
    """
    offsets = history - history[-1]
    windows = sliding_window_view(offsets, _TAPS, axis=0)
    trials = windows[:_TRIALS] @ _GAINS[:, _JUDGED_STEPS - 1].T
    misses = np.square(trials - offsets[-_TRIALS:, :, None]).sum(axis=1)
    costs = _TRIAL_WEIGHTS @ misses + _NOISE_FLOOR
    weights = (costs.min() / costs) ** _SHARPNESS
    gains = np.tensordot(weights / weights.sum(), _GAINS, axes=1)
    return history[-1] + gains @ offsets[-_TAPS:]


def without_jumps(time: Array, position: Array, acceleration: Array) -> Array:
    """Return samples, (T, n), with those before each jump moved to meet those after it.

    A jump says where to go, and nothing of the speed there. It is a step whose speed differs from
    that of its neighbours by more than their own, and by more than `acceleration` could explain.
    """
    if len(time) < 2:
        return position
    step_s = np.diff(time)[:, None]
    speed = np.diff(position, axis=0) / step_s
    before = np.vstack([np.zeros_like(speed[0]), speed[:-1]])
    after = np.vstack([speed[1:], before[-1]])
    usual = np.clip(speed, np.minimum(before, after), np.maximum(before, after))
    excess = speed - usual
    is_jump = np.abs(excess) > np.abs(usual) + acceleration * step_s
    jumps = np.where(is_jump, excess * step_s, 0.0)
    moved = position.copy()
    moved[:-1] += np.cumsum(jumps[::-1], axis=0)[::-1]
    return moved
