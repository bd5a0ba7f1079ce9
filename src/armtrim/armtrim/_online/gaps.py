"""Follows backlash and delay, which show only in brief moments: reversals of load, and ramps."""

from collections import deque

import numpy as np

from armtrim._arrays import Array
from armtrim._model.actuator import BACKLASH, MAX_DELAY_S, ROTOR, VISCOUS
from armtrim._model.backlash import SPAN_S, crossings, summary
from armtrim._model.delay import delay_evidence
from armtrim._online.blocks import Block
from armtrim._online.explain import Explanation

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
                gaps += crossings(time, torque, load, usable > 0, *terms[joint, [ROTOR, VISCOUS]])
            gap, error = summary(list(gaps), FEWEST_CROSSINGS)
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
