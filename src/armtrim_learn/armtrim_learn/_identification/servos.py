"""Fits position servos from what they were told and where they went. It needs no effort."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import lsq_linear

from armtrim._arrays import Array, Mask, rms, wrapped
from armtrim._errors import located
from armtrim._logs.log import Log, portions, stretches
from armtrim._model.physics import Physics, TorqueModel, torque_scale
from armtrim._model.servo import BIAS, SERVO_TERMS, SPREAD, Servos, servo_basis
from armtrim._motion import differentiate, low_pass
from armtrim._robot.robot import Robot

SMOOTHING_S = 0.03  # servo encoders are coarse
EDGE_S = 0.15
MIN_DURATION_S = 2.0
MOVING_RAD_S = 0.03
STUCK_WEIGHT = 0.1
MAX_LEAD_RAD = 0.3
SHRINKS_TO = 0.3  # of its prior deviation, for a term to count as identified
FOLDS = 4
PORTION_S = 200.0
MAX_ROWS = 300_000  # longer logs are thinned to this
EVIDENCE_S = 0.5  # how long one row's worth of independent evidence takes


@dataclass(frozen=True, eq=False)
class ServoIdentification:
    """Errors are RMS radians, (n,)."""

    servos: Servos
    identifiable: Mask  # (n, SERVO_TERMS)
    moved: Mask
    lead: Array  # (T, n): command less position
    predicted: Array  # the same, from fits that did not see that part
    step_s: float

    @property
    def stock_error(self) -> Array:
        return rms(self.lead, 0)

    @property
    def model_error(self) -> Array:
        return rms(self.lead - self.predicted, 0)


def told(log: Log) -> Array | None:
    """The positions that the servos were sent. A stock controller sends its target as it is."""
    if log.command is None:
        return log.target
    near = np.median(np.abs(wrapped(log.command - log.position))) < MAX_LEAD_RAD
    return log.command if near else None  # else they are torques or velocities


def identify_servos(robot: Robot, logs: Sequence[Log], physics: Physics) -> ServoIdentification:
    basis, lead, moving, step_s = _rows(robot, logs, physics)
    spread = np.tile(SPREAD, (len(robot.joints), 1))
    spread[:, 0] /= torque_scale(robot)
    weight = np.where(moving, 1.0, STUCK_WEIGHT) * (step_s / EVIDENCE_S) ** 0.5
    weight = weight / (0.1 * rms(lead, 0) + 1e-5)
    nominal = Servos.nominal(robot).coefficients
    lower = np.where(np.arange(len(SERVO_TERMS)) == BIAS, -np.inf, 0.0)

    def fit(chosen: Mask) -> Array:
        found = []
        for joint, (start, scale) in enumerate(zip(nominal, spread, strict=True)):
            rows = basis[chosen, joint] * weight[chosen, joint, None] * scale
            matrix = np.vstack([rows, np.eye(len(scale))])
            target = np.append((lead * weight)[chosen, joint], start / scale)
            found.append(scale * lsq_linear(matrix, target, (lower, np.inf), method="bvls").x)
        return np.array(found)

    fold, predicted = np.arange(len(lead)) * FOLDS // len(lead), np.empty_like(lead)
    for held in (fold == number for number in range(FOLDS)):
        predicted[held] = (basis[held] * fit(~held)).sum(axis=-1)
    rows = basis * weight[..., None] * spread
    covariance = np.linalg.inv(np.einsum("tni,tnj->nij", rows, rows) + np.eye(len(SERVO_TERMS)))
    identifiable = np.diagonal(covariance, axis1=1, axis2=2) < SHRINKS_TO**2
    moved = np.asarray(moving.any(axis=0))
    return ServoIdentification(Servos(fit(fold >= 0)), identifiable, moved, lead, predicted, step_s)


def _sent(robot: Robot, log: Log) -> Log:
    """With what the servos were told as its target. The fit would feed any mismatch forward."""
    if (command := told(log)) is None:
        raise located(log.source, None, "needs the positions that were sent, as target or command")
    rows = slice(None, None, 1 + len(command) // MAX_ROWS)
    lead = robot._limits.difference(command[rows], log.position[rows])
    typical = np.median(np.abs(lead), axis=0)
    if typical[worst := np.argmax(typical)] > MAX_LEAD_RAD:
        cause = f"{log.joints[worst]} is typically {typical[worst]:.3g} rad from what it was sent"
        raise located(log.source, None, f"{cause}; check the target's unit, sign and zero")
    return replace(log, target=command)


def _rows(robot: Robot, logs: Sequence[Log], physics: Physics) -> tuple[Array, Array, Mask, float]:
    model, parts = TorqueModel(robot, physics.inertias), []
    thin = 1 + sum(len(log.time) for log in logs) // MAX_ROWS
    for log in (part for whole in logs for part, _ in portions(_sent(robot, whole), PORTION_S)):
        assert log.target is not None
        lead = robot._limits.difference(log.target, log.position)
        for stretch in stretches(log, robot):
            time, step_s = stretch.motion.time, stretch.motion.step_s
            if len(time) < 2 * (edge := int(np.ceil(EDGE_S / step_s))) + 2:
                continue
            motion = differentiate(time, stretch.motion.position, SMOOTHING_S, None)
            torque = model.torque(motion, physics.actuators)
            basis = servo_basis(motion.velocity, motion.acceleration, torque, torque_scale(robot))
            smooth = low_pass(stretch.resampled(lead), step_s, SMOOTHING_S)
            rows = (basis, smooth, np.abs(motion.velocity) > MOVING_RAD_S)
            followed = np.ones(len(log.time)) if log.followed is None else log.followed
            kept = low_pass(stretch.resampled(1.0 * followed[:, None]), step_s, SMOOTHING_S) > 0.999
            kept[:edge] = kept[-edge:] = False
            parts.append([values[np.flatnonzero(kept)[::thin]] for values in rows])
    names, step_s = ", ".join(str(log.source) for log in logs), thin * logs[0].step_s
    if step_s * sum(len(part[0]) for part in parts) < MIN_DURATION_S:
        raise located(names, None, f"identification needs {MIN_DURATION_S:g} s without gaps")
    basis, lead, moving = (np.concatenate(column) for column in zip(*parts, strict=True))
    if not moving.any():
        raise located(names, None, "no joint moves, so there is nothing to identify")
    return basis, lead, moving, step_s
