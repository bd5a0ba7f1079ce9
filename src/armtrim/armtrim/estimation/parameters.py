"""Follows friction, backlash, delay and the payload in an arm's torque."""

from dataclasses import replace

import numpy as np

from armtrim.arrays import Array
from armtrim.control.feedforward import SpringLead
from armtrim.errors import InputError
from armtrim.estimation.backlash_delay import BacklashTracker, DelayTracker
from armtrim.estimation.blocks import Block, Explanation, ResidualModel, Source
from armtrim.estimation.kalman import Change, Measurement, ParameterFilter
from armtrim.estimation.priors import TRACKED, servo_prior, torque_prior
from armtrim.model.dynamics import Physics, TorqueModel, torque_scale
from armtrim.model.friction import BACKLASH, MAX_DELAY_S, SHAPES, SIZES, TERMS, WIDTH, Actuators
from armtrim.model.policy import Policy, observe
from armtrim.model.rigid_body import PAYLOAD_TERMS
from armtrim.model.servo import BIAS, COMPLIANCE, SERVO_TERMS, Servos, servo_basis
from armtrim.robot.robot import Robot
from armtrim.signals import Motion, differentiate, low_pass

_SHARED = len(PAYLOAD_TERMS)


def torque_evidence(explainer: ResidualModel, explanation: Explanation, left: Array) -> Measurement:
    """`left` is the unexplained torque at the motors, (T, n)."""
    block = explanation.block
    signals = (explanation.basis[..., TRACKED], explainer.payload_basis(explanation), left)
    modelled = block.smooth(explanation.modelled)
    return Measurement.of(block.start_s, *map(block.smooth, signals), block.weight_s, modelled)


class TorqueTerms:
    def __init__(self, robot: Robot, physics: Physics, source: Source, proven: bool) -> None:
        self._joints, self._source, actuators = robot.joints, source, physics.actuators
        self._explainer = ResidualModel(robot, source)
        state = np.append(actuators.coefficients[:, TRACKED], physics.payload)
        self.tracker = ParameterFilter(
            state, torque_prior(robot, physics, self._explainer.share, proven)
        )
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


# MERGED: Follows a position servo's sag, lag and play in how far its command leads the joint.

SMOOTHING_S = 0.03  # servo encoders are coarse
MOVING_RAD_S = 0.05
_SERVO_TERMS_SHARED = len(PAYLOAD_TERMS)


class ServoTerms:
    """With `weighs`, the sag also gives the payload: that is for an arm that reports no effort."""

    def __init__(self, robot: Robot, physics: Physics, weighs: bool) -> None:
        self._robot, self._weighs, self._explainer = robot, weighs, ResidualModel(robot, "effort")
        terms = (physics.servos or Servos.nominal(robot)).coefficients
        lowest = np.where(np.arange(len(SERVO_TERMS)) == BIAS, -np.inf, np.minimum(terms, 0.0))
        prior = servo_prior(robot, terms, lowest, identified=physics.servos is not None)
        self.tracker = ParameterFilter(np.append(terms, physics.payload), prior)

    def learn(
        self, block: Block, physics: Physics, policy: Policy
    ) -> tuple[Physics, Change | None]:
        if not np.isfinite(block.command).all():
            return physics, None
        evidence, state = self._evidence(block, physics, policy), self.tracker.state
        change = self.tracker.take(evidence) if evidence.motion_s.any() else None
        if self.tracker.state is state:
            return physics, None
        payload = self.tracker.state[-_SERVO_TERMS_SHARED:] if self._weighs else physics.payload
        return replace(physics, servos=Servos(self._terms), payload=payload), change

    @property
    def deviations(self) -> dict[str, float]:
        names = [f"{joint}.{term}" for joint in self._robot.joints for term in SERVO_TERMS]
        names += [f"payload.{term}" for term in PAYLOAD_TERMS] * self._weighs
        return dict(zip(names, self.tracker.deviation.tolist(), strict=False))

    @property
    def _terms(self) -> Array:
        return self.tracker.state[:-_SERVO_TERMS_SHARED].reshape(len(self._robot.joints), -1)

    def _evidence(self, block: Block, physics: Physics, policy: Policy) -> Measurement:
        motion, basis, left, weight_s = _Lead(self._robot, physics, policy).of(block)
        rows = block.rows
        sag = self._explainer.payload_slopes(motion) * self._terms[:, COMPLIANCE, None]
        # No sensor's scale is in doubt here, so nothing stands for it.
        parts = (basis[rows], sag[rows] * self._weighs, left[rows], weight_s, 0 * left[rows])
        return Measurement.of(block.start_s, *parts)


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
        lead = robot.limits.difference(block.command, block.motion.position)
        if self._policy.purpose.unit == "rad":
            lead = lead - self._policy.residual(observe(motion, torque, physics.payload[0]))
        left = low_pass(lead, block.motion.step_s, SMOOTHING_S) - (basis * self._terms).sum(axis=-1)
        self._springs.forget()  # the estimator judges each block alone, so the trainer must too
        left = left - self._springs.offset(motion, torque)  # or the terms would add it again
        weight_s = block.weight_s * (np.abs(motion.velocity[block.rows]) > MOVING_RAD_S)
        return motion, basis, left, weight_s


# MERGED: An arm's physical parameters as one list of named numbers, for messages, history and reports.

_PER_JOINT = (
    TERMS,
    SHAPES,
    ("residual_nm",),
    SERVO_TERMS,
    tuple(f"{group}_{k}" for group, size in SIZES.items() for k in range(size)),
)
_ENDS = np.cumsum([len(names) for names in _PER_JOINT])


def names_of(robot: Robot) -> list[str]:
    return [
        *(f"payload.{term}" for term in PAYLOAD_TERMS),
        *(f"{joint}.{name}" for joint in robot.joints for names in _PER_JOINT for name in names),
        *(f"{body.joint}.inertia_{k}" for body in robot.bodies for k in range(10)),
    ]


def values_of(physics: Physics) -> Array:
    """In the order of `names_of`. A part that the model lacks is all zeros."""
    actuators, count = physics.actuators, len(physics.actuators.delay_s)
    table = np.column_stack(
        [
            actuators.coefficients,
            *(getattr(actuators, name) for name in SHAPES),
            np.zeros(count) if physics.residual_nm is None else physics.residual_nm,
            physics.servos.coefficients if physics.servos else np.zeros((count, len(SERVO_TERMS))),
            np.zeros((count, WIDTH)) if actuators.refinements is None else actuators.refinements,
        ]
    )
    return np.concatenate([physics.payload, table.ravel(), physics.inertias.ravel()])


def with_values(physics: Physics, values: Array) -> Physics:
    """The inverse of `values_of`. Only coupling, springs and integrals are kept from `physics`."""
    if not np.isfinite(values).all():
        raise InputError("an estimate is not finite")
    payload, table, inertias = np.split(values, [len(PAYLOAD_TERMS), -physics.inertias.size])
    terms, shapes, residual, servos, finer = np.hsplit(table.reshape(-1, _ENDS[-1]), _ENDS[:-1])
    actuators = replace(Actuators(terms, *shapes.T), refinements=finer if finer.any() else None)
    if min(actuators.smoothing_rad_s.min(), actuators.stribeck_rad_s.min()) <= 0:
        raise InputError("a friction curve's speed is not positive")
    delay_s = np.clip(actuators.delay_s, 0.0, MAX_DELAY_S)
    actuators = replace(actuators, springs=physics.actuators.springs)
    return Physics(
        inertias.reshape(-1, 10),
        replace(actuators, delay_s=delay_s, coupling=physics.actuators.coupling),
        Servos(servos) if servos.any() else None,
        payload,
        residual[:, 0] if residual.min() > 0 else None,
        physics.servo_integrals,
    )
