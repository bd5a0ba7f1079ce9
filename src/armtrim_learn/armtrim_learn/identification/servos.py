"""Fits position servos from what they were sent and where they went. It needs no effort."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from armtrim.arrays import Array, Mask, rms
from armtrim.errors import error_at
from armtrim.limits import wrapped
from armtrim.logs.log import EvenSegment, Log, even_segments, portions
from armtrim.model.dynamics import Physics, TorqueModel, torque_scale
from armtrim.model.servo import BIAS, COMPLIANCE, SERVO_TERMS, SPREAD, Servos, servo_basis
from armtrim.robot.robot import Robot
from armtrim.signals import differentiate, low_pass
from armtrim_learn.identification.plausibility import require_motion

SMOOTHING_S = 0.03  # Servo encoders are coarse.
EDGE_S = 0.15  # The filter has not settled this close to either end of a segment.
MOVING_RAD_S = 0.03
STUCK_WEIGHT = 0.1
MAX_LEAD_RAD = 0.3
MAX_POSTERIOR_OVER_PRIOR = 0.3  # for a term to count as identified
FOLDS = 4
PORTION_S = 200.0
MAX_ROWS = 300_000  # Longer logs are thinned to this.
CORRELATION_S = 0.5  # how long one row's worth of independent evidence takes


@dataclass(frozen=True, eq=False)
class ServoIdentification:
    """The result of fitting an arm's position servos.

    Attributes:
        servos: The model.
        identifiable: The terms that the logs determine, (n, SERVO_TERMS).
        moved: The joints that moved, (n,).
        lead: The command less the position, (T, n).
        predicted: The same according to fits that did not see that part of the logs.
        step_s: The time between the rows of `lead`.
    """

    servos: Servos
    identifiable: Mask
    moved: Mask
    lead: Array
    predicted: Array
    step_s: float

    @property
    def stock_error(self) -> Array:
        """Each joint's RMS error in radians with no model, (n,)."""
        return rms(self.lead, 0)

    @property
    def model_error(self) -> Array:
        """Each joint's held-out RMS error in radians with the model, (n,)."""
        return rms(self.lead - self.predicted, 0)


class _Rows(NamedTuple):
    """The rows of the fit."""

    basis: Array  # (T, n, SERVO_TERMS)
    lead: Array  # (T, n)
    moving: Mask  # (T, n)
    step_s: float


def commanded_positions(log: Log) -> Array | None:
    """Return the positions that the servos were sent, if the log holds them.

    A stock controller sends its target as it is. A command that is far from the position is a
    torque or a velocity.
    """
    if log.command is None:
        return log.target
    if np.median(np.abs(wrapped(log.command - log.position))) < MAX_LEAD_RAD:
        return log.command
    return None


def followed_throughout(segment: EvenSegment) -> Mask:
    """Return the samples, (T,), over whose whole smoothing window the arm followed the command."""
    log = segment.log
    followed = np.ones(len(log.time)) if log.followed is None else log.followed.astype(float)
    smoothed = low_pass(segment.resampled(followed[:, None]), segment.motion.step_s, SMOOTHING_S)
    return smoothed[:, 0] > 0.999


def identify_servos(robot: Robot, logs: Sequence[Log], physics: Physics) -> ServoIdentification:
    """Fit how far each servo's command leads its joint, under the torque that `physics` gives."""
    basis, lead, moving, step_s = _rows(robot, logs, physics)
    nominal = Servos.nominal(robot).coefficients
    spread = np.tile(SPREAD, (len(robot.joints), 1))
    spread[:, COMPLIANCE] /= torque_scale(robot)
    noise = 0.1 * rms(lead, 0) + 1e-5
    weight = np.where(moving, 1.0, STUCK_WEIGHT) * (step_s / CORRELATION_S) ** 0.5 / noise
    lower_bounds = np.zeros(len(SERVO_TERMS))
    lower_bounds[BIAS] = -np.inf

    def fit(chosen: Mask) -> Array:
        """Fit the chosen rows, with one more row for each term's prior."""
        coefficients = []
        for joint, scale in enumerate(spread):
            rows = basis[chosen, joint] * weight[chosen, joint, None] * scale
            matrix = np.vstack([rows, np.eye(len(scale))])
            target = np.append((lead * weight)[chosen, joint], nominal[joint] / scale)
            solution = lsq_linear(matrix, target, (lower_bounds, np.inf), method="bvls")
            coefficients.append(scale * solution.x)
        return np.array(coefficients)

    folds = np.arange(len(lead)) * FOLDS // len(lead)
    predicted = np.empty_like(lead)
    for fold in range(FOLDS):
        held_out = folds == fold
        predicted[held_out] = (basis[held_out] * fit(~held_out)).sum(axis=-1)

    rows = basis * weight[..., None] * spread
    covariance = np.linalg.inv(np.einsum("tni,tnj->nij", rows, rows) + np.eye(len(SERVO_TERMS)))
    return ServoIdentification(
        servos=Servos(fit(np.ones(len(lead), bool))),
        identifiable=np.diagonal(covariance, axis1=1, axis2=2) < MAX_POSTERIOR_OVER_PRIOR**2,
        moved=np.asarray(moving.any(axis=0)),
        lead=lead,
        predicted=predicted,
        step_s=step_s,
    )


def _with_sent_target(robot: Robot, log: Log) -> Log:
    """Return the log with the positions that were sent as its target.

    Positions that a joint did not follow are refused, since the fit would feed the mismatch
    forward.
    """
    sent = commanded_positions(log)
    if sent is None:
        raise error_at(log.source, None, "needs the positions that were sent, as target or command")
    rows = slice(None, None, 1 + len(sent) // MAX_ROWS)
    lead = robot.limits.difference(sent[rows], log.position[rows])
    typical = np.median(np.abs(lead), axis=0)
    worst = np.argmax(typical)
    if typical[worst] > MAX_LEAD_RAD:
        cause = f"{log.joints[worst]} is typically {typical[worst]:.3g} rad from what it was sent"
        raise error_at(log.source, None, f"{cause}; check the target's unit, sign and zero")
    return replace(log, target=sent)


def _rows(robot: Robot, logs: Sequence[Log], physics: Physics) -> _Rows:
    model = TorqueModel(robot, physics.inertias)
    scale = torque_scale(robot)
    stride = 1 + sum(len(log.time) for log in logs) // MAX_ROWS
    bases = []
    leads = []
    moving = []
    for whole in logs:
        for log, _ in portions(_with_sent_target(robot, whole), PORTION_S):
            assert log.target is not None
            lead = robot.limits.difference(log.target, log.position)
            for segment in even_segments(log, robot):
                time = segment.motion.time
                step_s = segment.motion.step_s
                edge = int(np.ceil(EDGE_S / step_s))
                if len(time) < 2 * edge + 2:
                    continue
                usable = followed_throughout(segment)
                usable[:edge] = False
                usable[-edge:] = False
                kept = np.flatnonzero(usable)[::stride]
                motion = differentiate(time, segment.motion.position, SMOOTHING_S, None)
                torque = model.torque(motion, physics.actuators)
                bases.append(servo_basis(motion.velocity, motion.acceleration, torque, scale)[kept])
                leads.append(low_pass(segment.resampled(lead), step_s, SMOOTHING_S)[kept])
                moving.append(np.abs(motion.velocity[kept]) > MOVING_RAD_S)
    row_step_s = stride * logs[0].step_s
    require_motion(
        logs,
        usable_s=row_step_s * sum(len(part) for part in leads),
        moves=any(part.any() for part in moving),
    )
    return _Rows(np.concatenate(bases), np.concatenate(leads), np.concatenate(moving), row_step_s)
