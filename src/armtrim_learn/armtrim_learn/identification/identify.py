"""Fits link inertias and actuator terms to logs, by least squares pulled toward the URDF."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.errors import error_at
from armtrim.estimation.backlash_delay import backlash_crossings, backlash_estimate, delay_evidence
from armtrim.logs.log import SMOOTHING_S, Log
from armtrim.model.dynamics import Physics, TorqueModel, added_gravity
from armtrim.model.friction import BACKLASH, MAX_DELAY_S, RIPPLE_SIN, ROTOR, VISCOUS, Actuators
from armtrim.robot.robot import Robot, coupling_matrix
from armtrim.signals import low_pass
from armtrim_learn.identification.plausibility import confirmed_signs
from armtrim_learn.identification.regression import (
    FOLDS,
    MOVING,
    Choice,
    Fit,
    plain_weights,
    select,
)
from armtrim_learn.identification.results import Intervals, intervals
from armtrim_learn.identification.segments import Segment, cut, liveliest, pieces

MIN_DURATION_S = 2.0
STUDIED_S = 240.0  # of longer logs, this much chooses the model's form; all of it fits the values
MAX_BACKLASH_ERROR_RAD = 2e-4
SIMILAR_HYSTERESIS = 3.0  # times the largest on a joint whose sign gravity confirms


@dataclass(frozen=True, eq=False)
class Identification:
    """Errors are RMS torque while each motor moves, (n,), on parts that a fit did not see."""

    physics: Physics
    urdf_error: Array
    model_error: Array
    moved: Mask
    reversed: Mask  # it seems to give energy where friction should take it: the sign may be wrong
    hysteresis_nm: Array  # by how much it does so although the sign is right; else zero
    intervals: Intervals
    pieces: list[Segment]  # the studied ones


def identify(robot: Robot, logs: Sequence[Log]) -> Identification:
    for log in logs:
        if log.effort is None:
            cause = "has no effort for every joint, so inertias and friction cannot be identified"
            raise error_at(log.source, None, cause)
    coupling = coupling_matrix(robot.joints, robot.profile.coupling)
    ideal, every = replace(Actuators.ideal(len(robot.joints)), coupling=coupling), cut(logs)
    chosen = liveliest(every, STUDIED_S)
    studied = list(pieces(robot, chosen, ideal))
    _require_motion(studied, ", ".join(str(log.source) for log in logs))
    fit = Fit(robot, studied, ideal)
    physics, noise, floor = fit.nominal, 0.3 * fit.urdf_error, 0.01 * fit.urdf_error
    # The friction's shape needs the load, and the load needs the friction: so go round twice.
    for first in (True, False):
        equations = fit.equations(physics)
        choice = Choice(plain_weights(noise), fit.plain_terms(physics))
        noise = np.maximum(equations.errors(equations.solve(choice))[MOVING], floor)
        physics = fit.with_shapes(fit.solve(equations, choice, physics), ripple=first)
    equations = fit.equations(physics)
    choice = select(equations, Choice(plain_weights(noise), fit.plain_terms(physics)), floor)
    if len(chosen) < len(every):
        equations = fit.equations(physics, pieces(robot, every, ideal))
    physics = fit.solve(equations, choice, physics)
    delay_s, delay_error_s = _delay(studied)
    physics = replace(physics, actuators=replace(physics.actuators, delay_s=delay_s))
    backlash, backlash_error = _gaps(robot, fit, studied, physics)
    physics.actuators.coefficients[:, BACKLASH] = np.where(
        backlash > 2 * backlash_error, backlash, 0.0
    )
    direction = np.sign(fit.velocity) * fit.moving
    opposed = -(fit.target * direction).sum(axis=0) / np.maximum(fit.moving.sum(axis=0), 1)
    both_ways = (direction > 0).any(axis=0) & (direction < 0).any(axis=0)
    opposes = (opposed > 0.5 * fit.urdf_error) & both_ways
    right_sign = _right_sign(robot, logs, opposes, opposed)
    model_error = equations.errors(equations.leaving_out(choice))[MOVING]
    return Identification(
        replace(physics, residual_nm=np.maximum(model_error, floor)),
        equations.errors(np.zeros(equations.size))[MOVING],
        model_error,
        np.asarray(equations.counts[:, MOVING].any(axis=0)),
        opposes & ~right_sign,
        np.where(opposes & right_sign, opposed, 0.0),
        intervals(fit, equations, choice, backlash_error, delay_error_s),
        studied,
    )


def _right_sign(robot: Robot, logs: Sequence[Log], opposes: Mask, opposed_nm: Array) -> Mask:
    """Return the joints whose effort opposes the motion for another cause than a wrong sign.

    Gravity confirms the sign of the joints that it loads. If some of those oppose the motion too,
    the same cause explains an unloaded joint that does so by a similar amount.
    """
    if not opposes.any():
        return opposes
    confirmed = opposes & confirmed_signs(robot, logs)
    similar = opposed_nm <= SIMILAR_HYSTERESIS * opposed_nm[confirmed].max(initial=0.0)
    return confirmed | (opposes & similar)


def _require_motion(studied: list[Segment], names: str) -> None:
    if sum(np.ptp(piece.motion.time) for piece in studied) < MIN_DURATION_S:
        raise error_at(names, None, f"identification needs {MIN_DURATION_S:g} s without gaps")
    if not any(piece.sliding[piece.rows].any() for piece in studied):
        raise error_at(names, None, "no joint moves, so there is nothing to identify")


def _delay(studied: list[Segment]) -> tuple[Array, Array]:
    """With its standard error, from the logs that hold commands; zero and infinite without."""
    delay_s = np.zeros(studied[0].torque.shape[1])
    for _ in range(4):
        parts = [
            delay_evidence(
                p.motion.time, p.command, p.torque, delay_s + p.cycle_s / 2, slice(*ends)
            )
            for p in studied
            if p.command is not None
            for ends in zip(*_thirds(p), strict=True)
        ]
        if len(parts) < 2:
            return delay_s, np.full_like(delay_s, np.inf)
        gradients, information = np.swapaxes(parts, 0, 1)
        total = information.sum(axis=0) + 1e-9
        delay_s = np.clip(delay_s + gradients.sum(axis=0) / total, 0.0, MAX_DELAY_S)
    return delay_s, np.sqrt(np.square(gradients).sum(axis=0)) / total


def _thirds(piece: Segment) -> tuple[Array, Array]:
    edges = np.unique(np.linspace(piece.rows[0], piece.rows[-1] + 1, FOLDS // 2 + 1).astype(int))
    return edges[:-1], edges[1:]


def _gaps(robot: Robot, fit: Fit, studied: list[Segment], physics: Physics) -> tuple[Array, Array]:
    actuators, model = physics.actuators, TorqueModel(robot, physics.inertias)
    found: list[list[float]] = [[] for _ in robot.joints]
    for piece in studied:
        motion, applied = piece.motion, piece.torque
        if piece.command is not None:  # it has none of the sensor's noise
            sent = motion.time[:, None] - actuators.delay_s - piece.cycle_s / 2
            applied = resample(sent, motion.time, piece.command)
        applied = applied - added_gravity(robot).at(motion.position)
        torque, basis = model.torque_and_basis(motion, actuators, piece.slip)
        ripple = (basis * actuators.coefficients)[..., RIPPLE_SIN:].sum(axis=-1)
        left = actuators.to_motors(applied - torque)
        left += ripple - low_pass(ripple, motion.step_s, SMOOTHING_S)  # as the torque is smoothed
        load = fit.load(piece, physics)
        for joint, (rotor, viscous) in enumerate(actuators.coefficients[:, [ROTOR, VISCOUS]]):
            signals = (left[:, joint], load[:, joint], piece.sliding[:, joint])
            found[joint] += backlash_crossings(motion.time, *signals, rotor, viscous)
    gap, error = np.array([backlash_estimate(gaps) for gaps in found]).T
    return gap, np.where(error < MAX_BACKLASH_ERROR_RAD, error, np.inf)
