"""The parameters that the estimator follows, and their names.

`TorqueTerms` learns from an arm's torque, and `ServoTerms` from how far its position command leads
the joint. `names_of` and `values_of` list all parameters as named numbers, for messages, the
history and reports.
"""

from dataclasses import replace

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.estimation.backlash_delay import BacklashEstimator, DelayEstimator
from armtrim.estimation.blocks import Block, Source
from armtrim.estimation.kalman import Change, Measurement, ParameterFilter
from armtrim.estimation.lead_error import LeadModel
from armtrim.estimation.model_error import ErrorModel
from armtrim.estimation.priors import TRACKED, servo_prior, torque_prior
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.friction import (
    BACKLASH,
    MAX_DELAY_S,
    REFINEMENT_COUNT,
    REFINEMENT_SIZES,
    SHAPES,
    TERMS,
)
from armtrim.model.policy import Policy
from armtrim.model.rigid_body import PAYLOAD_TERMS
from armtrim.model.servo import COMPLIANCE, SERVO_SHAPE, SERVO_TERMS, Servos, is_valid_shape
from armtrim.robot.robot import Robot

PAYLOAD_NAMES = [f"payload.{term}" for term in PAYLOAD_TERMS]
_REFINEMENT_NAMES = [
    f"{group}_{index}" for group, size in REFINEMENT_SIZES.items() for index in range(size)
]
# The groups of names that each joint has, in the order of `values_of`.
_JOINT_GROUPS = (TERMS, SHAPES, ("residual_nm",), SERVO_TERMS, _REFINEMENT_NAMES, SERVO_SHAPE)
_GROUP_ENDS = np.cumsum([len(group) for group in _JOINT_GROUPS])


class TorqueTerms:
    """Follows friction, backlash, delay and the payload in an arm's torque.

    `friction_known` is as for `torque_prior`.
    """

    def __init__(
        self, robot: Robot, physics: Physics, source: Source, friction_known: bool
    ) -> None:
        actuators = physics.actuators
        self._joints = robot.joints
        self._source = source
        self._model = ErrorModel(robot, source)
        state = np.append(actuators.coefficients[:, TRACKED], physics.payload)
        prior = torque_prior(robot, physics, self._model.visible_fraction, friction_known)
        self.filter = ParameterFilter(state, prior)
        self._backlash = BacklashEstimator(actuators.coefficients[:, BACKLASH])
        self._delay = DelayEstimator(actuators.delay_s, torque_scale(robot))

    def learn(
        self, block: Block, physics: Physics, policy: Policy
    ) -> tuple[Physics, Change | None]:
        """Return the new estimates and any sudden change, or `physics` if nothing was learned."""
        prediction = self._model.predict(block, physics)
        if prediction is None or block.sensor_stuck.any() or not block.weight_s.any():
            return physics, None
        state_before = self.filter.state
        change = self.filter.update(self._model.measure(prediction, policy))
        # More backlash is itself a surprise to the filter, and a median tolerates outliers.
        if not self.filter.lost:
            self._backlash.update(prediction)
        if self.filter.state is state_before:
            return physics, None
        if self._source == "command":
            self._delay.update(block)

        tracked, payload = _split_state(self.filter.state, len(self._joints))
        terms = physics.actuators.coefficients.copy()
        terms[:, TRACKED] = tracked
        terms[:, BACKLASH] = self._backlash.value
        actuators = replace(physics.actuators, coefficients=terms, delay_s=self._delay.value)
        noise = self.filter.noise
        return replace(physics, actuators=actuators, payload=payload, residual_nm=noise), change

    @property
    def deviations(self) -> dict[str, float]:
        """The standard deviation of each estimate, by name."""
        tracked, payload = _split_state(self.filter.deviation, len(self._joints))
        table = np.column_stack([tracked, self._backlash.deviation, self._delay.deviation])
        terms = [TERMS[index] for index in (*TRACKED, BACKLASH)] + ["delay_s"]
        names = PAYLOAD_NAMES + [f"{joint}.{term}" for joint in self._joints for term in terms]
        return dict(zip(names, np.append(payload, table).tolist(), strict=True))


class ServoTerms:
    """Follows a position servo's compliance, lag and backlash in the lead of its command.

    With `weighs_payload`, the deflection gives the payload too. That is for an arm that reports no
    effort.
    """

    def __init__(self, robot: Robot, physics: Physics, weighs_payload: bool) -> None:
        self._robot = robot
        self._weighs_payload = weighs_payload
        self._model = ErrorModel(robot, "effort")
        terms = (physics.servos or Servos.nominal(robot)).coefficients
        prior = servo_prior(robot, terms, identified=physics.servos is not None)
        self.filter = ParameterFilter(np.append(terms, physics.payload), prior)

    def learn(
        self, block: Block, physics: Physics, policy: Policy
    ) -> tuple[Physics, Change | None]:
        """Return the new estimates and any sudden change, or `physics` if nothing was learned."""
        if not np.isfinite(block.command).all():
            return physics, None
        measurement = self._measure(block, physics, policy)
        if not measurement.motion_s.any():
            return physics, None
        state_before = self.filter.state
        change = self.filter.update(measurement)
        if self.filter.state is state_before:
            return physics, None
        terms, payload = _split_state(self.filter.state, len(self._robot.joints))
        if not self._weighs_payload:
            payload = physics.payload
        servos = Servos(terms, physics.servos.shape if physics.servos else None)
        return replace(physics, servos=servos, payload=payload), change

    @property
    def deviations(self) -> dict[str, float]:
        """The standard deviation of each estimate, by name."""
        terms, payload = _split_state(self.filter.deviation, len(self._robot.joints))
        names = [f"{joint}.{term}" for joint in self._robot.joints for term in SERVO_TERMS]
        deviations = dict(zip(names, terms.ravel().tolist(), strict=True))
        if self._weighs_payload:
            deviations.update(zip(PAYLOAD_NAMES, payload.tolist(), strict=True))
        return deviations

    def _measure(self, block: Block, physics: Physics, policy: Policy) -> Measurement:
        lead = LeadModel(self._robot, physics, policy).predict(block)
        error = lead.error[block.rows]
        if self._weighs_payload:
            terms, _ = _split_state(self.filter.state, len(self._robot.joints))
            torque_jacobian = self._model.payload_jacobian(lead.motion)[block.rows]
            payload_jacobian = torque_jacobian * terms[:, COMPLIANCE, None]
        else:
            payload_jacobian = np.zeros((*error.shape, len(PAYLOAD_TERMS)))
        return Measurement.from_joints(
            start_s=block.start_s,
            joint_jacobian=lead.basis[block.rows],
            payload_jacobian=payload_jacobian,
            error=error,
            weight_s=lead.weight_s,
            predicted=np.zeros_like(error),  # No sensor's scale is in doubt here.
        )


def _split_state(state: Array, joints: int) -> tuple[Array, Array]:
    """Return the joints' part of a filter's state, (n, terms), and the payload's, (4,)."""
    terms, payload = np.split(state, [-len(PAYLOAD_TERMS)])
    return terms.reshape(joints, -1), payload


def names_of(robot: Robot) -> list[str]:
    """Return the name of every physical parameter, such as "elbow.coulomb_nm"."""
    names = list(PAYLOAD_NAMES)
    for joint in robot.joints:
        for group in _JOINT_GROUPS:
            names += [f"{joint}.{name}" for name in group]
    for body in robot.bodies:
        names += [f"{body.joint}.inertia_{index}" for index in range(10)]
    return names


def values_of(physics: Physics) -> Array:
    """Return the parameters in the order of `names_of`. A part that the model lacks is zeros."""
    actuators = physics.actuators
    count = len(actuators.delay_s)
    shape = physics.servos.shape if physics.servos else None
    table = np.column_stack(
        [
            actuators.coefficients,
            *(getattr(actuators, name) for name in SHAPES),
            np.zeros(count) if physics.residual_nm is None else physics.residual_nm,
            physics.servos.coefficients if physics.servos else np.zeros((count, len(SERVO_TERMS))),
            np.zeros((count, REFINEMENT_COUNT))
            if actuators.refinements is None
            else actuators.refinements,
            np.zeros((count, len(SERVO_SHAPE))) if shape is None else shape,
        ]
    )
    return np.concatenate([physics.payload, table.ravel(), physics.inertias.ravel()])


def with_values(physics: Physics, values: Array) -> Physics:
    """Invert `values_of`. Only the coupling, springs and servo integrals come from `physics`."""
    if not np.isfinite(values).all():
        raise InputError("an estimate is not finite")
    payload, table, inertias = np.split(values, [len(PAYLOAD_TERMS), -physics.inertias.size])
    table = table.reshape(-1, _GROUP_ENDS[-1])
    terms, shapes, error, servos, refinements, servo_shape = np.hsplit(table, _GROUP_ENDS[:-1])
    smoothing_rad_s, stribeck_rad_s, ripple_per_rad, delay_s = shapes.T
    if min(smoothing_rad_s.min(), stribeck_rad_s.min()) <= 0:
        raise InputError("a friction curve's speed is not positive")
    shape = servo_shape if servo_shape.any() else None
    if shape is not None and not is_valid_shape(shape):
        raise InputError("a servo's shape is negative, or has a speed of zero")
    actuators = replace(
        physics.actuators,
        coefficients=terms,
        smoothing_rad_s=smoothing_rad_s,
        stribeck_rad_s=stribeck_rad_s,
        ripple_per_rad=ripple_per_rad,
        delay_s=np.clip(delay_s, 0.0, MAX_DELAY_S),
        refinements=refinements if refinements.any() else None,
    )
    return replace(
        physics,
        inertias=inertias.reshape(-1, 10),
        actuators=actuators,
        servos=Servos(servos, shape) if servos.any() else None,
        payload=payload,
        residual_nm=error[:, 0] if error.min() > 0 else None,
    )
