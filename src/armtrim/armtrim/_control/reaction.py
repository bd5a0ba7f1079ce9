"""The part of a reactive policy that answers to the tracking error, on every sample."""

import math

import numpy as np

from armtrim._arrays import Array
from armtrim._control.feedforward import ModelWindow
from armtrim._control.timeline import Timeline
from armtrim._control.timing import FADE_S
from armtrim._model.policy import Policy

RATE_FILTER_S = 0.01  # one encoder count in one cycle would otherwise look like a jolt
AGREEMENT_SHARES = (0.002, 0.02)  # of the bound, and of the residual


def error_rate(rate: Array, change: Array, elapsed_s: float) -> Array:
    """The filtered rate, after the error has moved by `change`."""
    return rate - math.expm1(-elapsed_s / RATE_FILTER_S) * (change / elapsed_s - rate)


class Reaction:
    """policy(observation, error) - policy(observation, 0). The second term came ahead of time.

    It fades out while the residual that came is not this policy's, as after a rollback.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy, self._planned = policy, Timeline()
        self._tolerance = AGREEMENT_SHARES[0] * np.array(policy.labels.bound)
        self._share = 0.0
        self._rate: Array = 0 * self._tolerance
        self._last: tuple[float, Array] | None = None

    def add(self, window: ModelWindow) -> None:
        self._planned.add(window.motion.time, window.observation())

    def at(self, time: float, error: Array, residual: Array | None) -> Array:
        if self._last is None or not 0 <= time - self._last[0] < FADE_S:
            self._last, self._rate, self._share = (time, error), 0 * error, 0.0
        if elapsed_s := time - self._last[0]:
            self._rate = error_rate(self._rate, error - self._last[1], elapsed_s)
            self._last = (time, error)
        if (planned := self._planned.at(time)) is None:
            self._share = 0.0
            return 0 * error
        rows = np.zeros((2, len(planned) + 2 * len(error)), np.float32)
        rows[:, : len(planned)], rows[1, len(planned) :] = planned, np.append(error, self._rate)
        still, answered = self._policy.residual(rows)
        came = residual is not None and residual.any()  # with `trim` off it is exactly zero
        tolerance = self._tolerance + AGREEMENT_SHARES[1] * np.abs(still)
        ours = came and (np.abs(residual - still) <= tolerance).all()
        self._share = min(max(self._share + (1 if ours else -1) * elapsed_s / FADE_S, 0.0), 1.0)
        return self._share * (answered - still)
