"""Follows a position servo's sag, lag and play in how far its command leads the joint."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array
from armtrim._control.spring_lead import SpringLead
from armtrim._model.observation import observe
from armtrim._model.payload import PAYLOAD_TERMS
from armtrim._model.physics import Physics, TorqueModel, torque_scale
from armtrim._model.policy import Policy
from armtrim._model.servo import BIAS, COMPLIANCE, SERVO_TERMS, Servos, servo_basis
from armtrim._motion import Motion, differentiate, low_pass
from armtrim._online.blocks import Block
from armtrim._online.explain import Explainer
from armtrim._online.kalman import Evidence
from armtrim._online.priors import servo_prior
from armtrim._online.tracker import Change, Tracker
from armtrim._robot.robot import Robot

SMOOTHING_S = 0.03  # servo encoders are coarse
MOVING_RAD_S = 0.05
_SHARED = len(PAYLOAD_TERMS)


class ServoTerms:
    """With `weighs`, the sag also gives the payload: that is for an arm that reports no effort."""

    def __init__(self, robot: Robot, physics: Physics, weighs: bool) -> None:
        self._robot, self._weighs, self._explainer = robot, weighs, Explainer(robot, "effort")
        terms = (physics.servos or Servos.nominal(robot)).coefficients
        lowest = np.where(np.arange(len(SERVO_TERMS)) == BIAS, -np.inf, np.minimum(terms, 0.0))
        prior = servo_prior(robot, terms, lowest, identified=physics.servos is not None)
        self.tracker = Tracker(np.append(terms, physics.payload), prior)

    def learn(
        self, block: Block, physics: Physics, policy: Policy
    ) -> tuple[Physics, Change | None]:
        if not np.isfinite(block.command).all():
            return physics, None
        evidence, state = self._evidence(block, physics, policy), self.tracker.state
        change = self.tracker.take(evidence) if evidence.motion_s.any() else None
        if self.tracker.state is state:
            return physics, None
        payload = self.tracker.state[-_SHARED:] if self._weighs else physics.payload
        return replace(physics, servos=Servos(self._terms), payload=payload), change

    @property
    def deviations(self) -> dict[str, float]:
        names = [f"{joint}.{term}" for joint in self._robot.joints for term in SERVO_TERMS]
        names += [f"payload.{term}" for term in PAYLOAD_TERMS] * self._weighs
        return dict(zip(names, self.tracker.deviation.tolist(), strict=False))

    @property
    def _terms(self) -> Array:
        return self.tracker.state[:-_SHARED].reshape(len(self._robot.joints), -1)

    def _evidence(self, block: Block, physics: Physics, policy: Policy) -> Evidence:
        motion, basis, left, weight_s = _Lead(self._robot, physics, policy).of(block)
        rows = block.rows
        sag = self._explainer.payload_slopes(motion) * self._terms[:, COMPLIANCE, None]
        # No sensor's scale is in doubt here, so nothing stands for it.
        parts = (basis[rows], sag[rows] * self._weighs, left[rows], weight_s, 0 * left[rows])
        return Evidence.of(block.start_s, *parts)


def lead_errors(robot: Robot, blocks: list[Block], physics: Physics, policy: Policy) -> Array:
    """(blocks, 2, n): the RMS lead that is left unexplained while each joint moves, and in all."""
    errors, lead = [], _Lead(robot, physics, policy)
    for block in blocks:
        *_, left, weight_s = lead.of(block)
        squares = np.square(left[block.rows])
        moving = (weight_s * squares).sum(axis=0) / np.maximum(weight_s.sum(axis=0), 1e-9)
        errors.append([moving, squares.mean(axis=0)])
    return np.sqrt(errors)


class _Lead:
    """How far one model expects the command to lead the joint."""

    def __init__(self, robot: Robot, physics: Physics, policy: Policy) -> None:
        self._robot, self._physics, self._policy = robot, physics, policy
        self._model = TorqueModel(robot, physics.loaded(robot))
        self._terms = (physics.servos or Servos.nominal(robot)).coefficients
        self._springs = SpringLead(robot, physics)

    def of(self, block: Block) -> tuple[Motion, Array, Array, Array]:
        """The motion, the basis of the servos' terms, the lead that they leave, and row weights."""
        robot, physics = self._robot, self._physics
        motion = differentiate(block.motion.time, block.motion.position, SMOOTHING_S, None)
        torque = self._model.torque(motion, physics.actuators)
        basis = servo_basis(motion.velocity, motion.acceleration, torque, torque_scale(robot))
        lead = robot._limits.difference(block.command, block.motion.position)
        if self._policy.purpose.unit == "rad":
            lead = lead - self._policy.residual(observe(motion, torque, physics.payload[0]))
        left = low_pass(lead, block.motion.step_s, SMOOTHING_S) - (basis * self._terms).sum(axis=-1)
        self._springs.forget()  # the estimator judges each block alone, so the trainer must too
        left = left - self._springs.offset(motion, torque)  # or the terms would add it again
        weight_s = block.weight_s * (np.abs(motion.velocity[block.rows]) > MOVING_RAD_S)
        return motion, basis, left, weight_s
