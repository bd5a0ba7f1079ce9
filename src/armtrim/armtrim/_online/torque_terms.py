"""Follows friction, backlash, delay and the payload in an arm's torque."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array
from armtrim._model.actuator import BACKLASH, TERMS
from armtrim._model.payload import PAYLOAD_TERMS
from armtrim._model.physics import Physics, torque_scale
from armtrim._model.policy import Policy
from armtrim._online.blocks import Block, Source
from armtrim._online.explain import Explainer, Explanation
from armtrim._online.gaps import BacklashTracker, DelayTracker
from armtrim._online.kalman import Evidence
from armtrim._online.priors import TRACKED, torque_prior
from armtrim._online.tracker import Change, Tracker
from armtrim._robot.robot import Robot

_SHARED = len(PAYLOAD_TERMS)


def torque_evidence(explainer: Explainer, explanation: Explanation, left: Array) -> Evidence:
    """`left` is the unexplained torque at the motors, (T, n)."""
    block = explanation.block
    signals = (explanation.basis[..., TRACKED], explainer.payload_basis(explanation), left)
    modelled = block.smooth(explanation.modelled)
    return Evidence.of(block.start_s, *map(block.smooth, signals), block.weight_s, modelled)


class TorqueTerms:
    def __init__(self, robot: Robot, physics: Physics, source: Source, proven: bool) -> None:
        self._joints, self._source, actuators = robot.joints, source, physics.actuators
        self._explainer = Explainer(robot, source)
        state = np.append(actuators.coefficients[:, TRACKED], physics.payload)
        self.tracker = Tracker(state, torque_prior(robot, physics, self._explainer.share, proven))
        self._backlash = BacklashTracker(actuators.coefficients[:, BACKLASH])
        self._delay = DelayTracker(actuators.delay_s, torque_scale(robot))

    def learn(
        self, block: Block, physics: Physics, policy: Policy
    ) -> tuple[Physics, Change | None]:
        explanation = self._explainer.explain(block, physics)
        if explanation is None or block.dead.any() or not block.weight_s.any():
            return physics, None
        left, state = physics.actuators.to_motors(explanation.left_by(policy)), self.tracker.state
        change = self.tracker.take(torque_evidence(self._explainer, explanation, left))
        if not self.tracker.lost:  # a wider gap is itself a surprise, and the median bears outliers
            self._backlash.take(explanation)
        if self.tracker.state is state:
            return physics, None
        if self._source == "command":
            self._delay.take(block)
        terms, state = physics.actuators.coefficients.copy(), self.tracker.state
        terms[:, TRACKED] = state[:-_SHARED].reshape(len(terms), -1)
        terms[:, BACKLASH] = self._backlash.value
        actuators = replace(physics.actuators, coefficients=terms, delay_s=self._delay.value)
        payload, noise = state[-_SHARED:], self.tracker.noise
        return replace(physics, actuators=actuators, payload=payload, residual_nm=noise), change

    @property
    def deviations(self) -> dict[str, float]:
        own, shared = np.split(self.tracker.deviation, [-_SHARED])
        extra = (self._backlash.deviation, self._delay.deviation)
        table = np.column_stack([own.reshape(len(self._joints), -1), *extra])
        terms = [*(TERMS[k] for k in TRACKED), TERMS[BACKLASH], "delay_s"]
        names = [f"payload.{term}" for term in PAYLOAD_TERMS]
        names += [f"{joint}.{term}" for joint in self._joints for term in terms]
        return dict(zip(names, np.append(shared, table).tolist(), strict=True))
