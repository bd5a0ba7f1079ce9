"""Fits position servos from what they were told and where they went. It needs no effort."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import lsq_linear

from armtrim._arrays import Array, Mask, rms
from armtrim._errors import located
from armtrim._logs.log import Log, stretches
from armtrim._model.physics import Physics, TorqueModel
from armtrim._model.servo import BIAS, SERVO_TERMS, Servos, servo_basis
from armtrim._motion import differentiate, low_pass
from armtrim._robot.robot import Robot

SMOOTHING_S = 0.03  # servo encoders are coarse
EDGE_S = 0.15
MIN_DURATION_S = 2.0
MOVING_RAD_S = 0.03
STUCK_WEIGHT = 0.1
FOLDS = 4
EVIDENCE_S = 0.5  # how long one row's worth of independent evidence takes
# How far each term may be from nominal; compliance counts in radians at the torque limit.
_SPREAD = np.array([0.1, 0.1, 0.005, 0.01, 0.01, 0.005])


@dataclass(frozen=True, eq=False)
class ServoIdentification:
    """Errors are RMS radians, (n,)."""

    servos: Servos
    stock_error: Array  # between command and position
    model_error: Array  # what the model leaves of that, on parts that a fit did not see
    moved: Mask


def told(log: Log) -> Array | None:
    """The positions that the servos were sent. A stock controller sends its target as it is."""
    return log.target if log.command is None else log.command


def identify_servos(robot: Robot, logs: Sequence[Log], physics: Physics) -> ServoIdentification:
    basis, lead, moving, step_s = _rows(robot, logs, physics)
    spread = np.tile(_SPREAD, (len(robot.joints), 1))
    spread[:, 0] /= robot._limits.torque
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

    fold, left = np.arange(len(lead)) * FOLDS // len(lead), np.empty_like(lead)
    for held in (fold == number for number in range(FOLDS)):
        left[held] = lead[held] - (basis[held] * fit(~held)).sum(axis=-1)
    moved = np.asarray(moving.any(axis=0))
    return ServoIdentification(Servos(fit(fold >= 0)), rms(lead, 0), rms(left, 0), moved)


def _rows(robot: Robot, logs: Sequence[Log], physics: Physics) -> tuple[Array, Array, Mask, float]:
    model, parts = TorqueModel(robot, physics.inertias), []
    for log in logs:
        if (command := told(log)) is None:
            raise located(log.source, None, "needs '<joint>.target' or '<joint>.command' columns")
        lead = robot._limits.difference(command, log.position)
        for stretch in stretches(log, robot):
            time, step_s = stretch.motion.time, stretch.motion.step_s
            if len(time) < 2 * (edge := int(np.ceil(EDGE_S / step_s))) + 2:
                continue
            motion = differentiate(time, stretch.motion.position, SMOOTHING_S, None)
            torque = model.torque(motion, physics.actuators)
            basis = servo_basis(motion.velocity, motion.acceleration, torque, robot._limits.torque)
            smooth = low_pass(stretch.resampled(lead), step_s, SMOOTHING_S)
            rows = (basis, smooth, np.abs(motion.velocity) > MOVING_RAD_S)
            parts.append([values[edge:-edge] for values in rows])
    names, step_s = ", ".join(str(log.source) for log in logs), logs[0].step_s
    if step_s * sum(len(part[0]) for part in parts) < MIN_DURATION_S:
        raise located(names, None, f"identification needs {MIN_DURATION_S:g} s without gaps")
    basis, lead, moving = (np.concatenate(column) for column in zip(*parts, strict=True))
    if not moving.any():
        raise located(names, None, "no joint moves, so there is nothing to identify")
    return basis, lead, moving, step_s
