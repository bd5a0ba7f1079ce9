"""Follows each joint's friction, backlash and delay while the arm works."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array
from armtrim._control.feedforward import Schedule
from armtrim._control.timing import ESTIMATES
from armtrim._model.actuator import BACKLASH, MAX_DELAY_S, OFFSET, TERMS, Actuators
from armtrim._model.delay import delay_evidence
from armtrim._model.physics import Physics, TorqueModel, torque_scale
from armtrim._model.version import Version
from armtrim._online.blocks import Block, BlockCutter, Sample, explain
from armtrim._robot.robot import Robot

ESTIMATED = slice(0, BACKLASH + 1)  # the friction terms and the backlash
QUANTITIES = (*TERMS[ESTIMATED], "delay_s")
MEMORY_S = 6.0  # of motion: a joint that stands still forgets nothing
NOISE_SHARE = 0.001  # of the torque limit, in a second's mean of the unexplained torque
# For each estimated term: the change expected within one memory, and the largest value believed.
_SPREAD = np.array([0.01, 0.01, 0.003, 0.01, 3e-4])
_CEILING = np.array([0.25, 0.3, 0.1, 0.5, 5e-3])
_IN_TORQUE_LIMITS = np.array([True, False, True, True, False])
_OFFSET_SPREAD = 0.02
_DELAY_PRIOR = 0.1  # as much evidence as a command that ramps at this many limits a second for 1 s


def as_table(actuators: Actuators) -> Array:
    """(n, QUANTITIES)."""
    return np.column_stack([actuators.coefficients[:, ESTIMATED], actuators.delay_s])


def with_table(actuators: Actuators, table: Array) -> Actuators:
    coefficients = actuators.coefficients.copy()
    coefficients[:, ESTIMATED] = table[:, :-1]
    delay_s = np.clip(table[:, -1], 0.0, MAX_DELAY_S)
    return replace(actuators, coefficients=coefficients, delay_s=delay_s)


class Estimator:
    """Recursive least squares with forgetting, for each joint, a block at a time."""

    def __init__(self, robot: Robot, version: Version) -> None:
        self.adapt = True  # False: keep reporting the present estimates
        self.policies = Schedule(version.policy)
        self._physics = version.physics
        self._actuators = version.physics.actuators
        self._model = TorqueModel(robot, version.physics.inertias)
        self._cutter = BlockCutter(robot, self._actuators)
        self._scale = scale = torque_scale(robot)
        unit = np.where(_IN_TORQUE_LIMITS, scale[:, None], 1.0)
        start = self._actuators.coefficients[:, ESTIMATED]
        self._floor, self._ceiling = np.minimum(start, 0.0), np.maximum(start, _CEILING * unit)
        # A torque offset is fitted too, so that a wrong payload is not taken for friction.
        # It is not fed forward: the feedback's integral already supplies it.
        self._spread = np.column_stack([_SPREAD * unit, _OFFSET_SPREAD * scale])
        self._offset = np.zeros(len(scale))
        self._information = np.zeros((*self._spread.shape, self._spread.shape[1]))
        self._delay_information = np.zeros(len(scale))

    def observe(self, sample: Sample) -> tuple[float, Physics] | None:
        """Once in each period: the estimates, and the time at which they take effect."""
        if not self._cutter.add(sample):
            return None
        policy = self.policies.at(sample.time)
        block = self._cutter.cut() if self.adapt else None
        if block is not None and block.usable.any():
            explanation = explain(block, self._model, self._actuators)
            basis = block.smooth(explanation.basis[..., [*range(ESTIMATED.stop), OFFSET]])
            retained = np.exp(-block.usable.sum(axis=0) * block.motion.step_s / MEMORY_S)
            left = self._actuators.to_motors(explanation.left_by(policy, block))
            terms = self._update_terms(block, basis, left, retained)
            table = np.column_stack([terms, self._update_delay(block, retained)])
            self._actuators = with_table(self._actuators, table)
            self._physics = replace(self._physics, actuators=self._actuators)
        return ESTIMATES.effective(sample.time), self._physics

    def _update_terms(self, block: Block, basis: Array, left: Array, retained: Array) -> Array:
        weight = block.usable * block.motion.step_s**0.5 / (NOISE_SHARE * self._scale)
        rows = basis * self._spread * weight[..., None]
        self._information *= retained[:, None, None]
        self._information += np.einsum("tni,tnj->nij", rows, rows)
        gradient = np.einsum("tni,tn->ni", rows, (left - self._offset) * weight)
        damped = self._information + np.eye(rows.shape[-1])
        change = np.linalg.solve(damped, gradient[..., None])[..., 0] * self._spread
        self._offset = self._offset + change[:, -1]
        terms = self._actuators.coefficients[:, ESTIMATED] + change[:, :-1]
        return np.clip(terms, self._floor, self._ceiling)

    def _update_delay(self, block: Block, retained: Array) -> Array:
        half_cycle = block.motion.step_s / 2
        gradient, information = delay_evidence(
            block.motion.time,
            block.command,
            block.effort,
            self._actuators.delay_s + half_cycle,
            block.core,
        )
        seen = np.isfinite(gradient) & block.usable.any(axis=0)
        self._delay_information = retained * self._delay_information + np.where(
            seen, information, 0
        )
        prior = np.square(_DELAY_PRIOR * self._scale)
        change = np.where(seen, gradient, 0.0) / (self._delay_information + prior)
        return self._actuators.delay_s + change
