"""Fits position servos from what they were told and where they went. It needs no effort."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy.optimize import lsq_linear, minimize_scalar

from armtrim.arrays import Array, Mask, rms
from armtrim.errors import error_at
from armtrim.limits import wrapped
from armtrim.logs.log import EvenSegment, Log, even_segments, portions
from armtrim.model.dynamics import EffortUnits, Physics, TorqueModel, torque_scale
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import (
    BIAS,
    MAX_RECOVERY_PER_S,
    SERVO_TERMS,
    SPREAD,
    Servos,
    integral_correction,
    servo_basis,
)
from armtrim.robot.robot import Robot
from armtrim.signals import differentiate, low_pass
from armtrim_learn.identification.segments import PIECE_S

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


def commanded_positions(log: Log) -> Array | None:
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
    if (command := commanded_positions(log)) is None:
        raise error_at(log.source, None, "needs the positions that were sent, as target or command")
    rows = slice(None, None, 1 + len(command) // MAX_ROWS)
    lead = robot.limits.difference(command[rows], log.position[rows])
    typical = np.median(np.abs(lead), axis=0)
    if typical[worst := np.argmax(typical)] > MAX_LEAD_RAD:
        cause = f"{log.joints[worst]} is typically {typical[worst]:.3g} rad from what it was sent"
        raise error_at(log.source, None, f"{cause}; check the target's unit, sign and zero")
    return replace(log, target=command)


def _rows(robot: Robot, logs: Sequence[Log], physics: Physics) -> tuple[Array, Array, Mask, float]:
    model, parts = TorqueModel(robot, physics.inertias), []
    thin = 1 + sum(len(log.time) for log in logs) // MAX_ROWS
    for log in (part for whole in logs for part, _ in portions(_sent(robot, whole), PORTION_S)):
        assert log.target is not None
        lead = robot.limits.difference(log.target, log.position)
        for stretch in even_segments(log, robot):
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
        raise error_at(names, None, f"identification needs {MIN_DURATION_S:g} s without gaps")
    basis, lead, moving = (np.concatenate(column) for column in zip(*parts, strict=True))
    if not moving.any():
        raise error_at(names, None, "no joint moves, so there is nothing to identify")
    return basis, lead, moving, step_s


# MERGED: Fits how position servos give way and recover, from the effort that they really made.

MIN_RECOVERY_PER_S = 1.0  # any slower, and it passes for plain compliance
MUST_LEAVE = 0.5  # at most, of the squared error without an integral
FORGOTTEN_S = 0.5  # by then it matters little what the integral held at the start of a stretch
ROW_STEP_S = 0.01
MAX_STRETCHES = 20
# Of one stretch: its step, the rows that count, and (T, n, 6) of lead, torque, gravity, 1, v and a.
_Part = tuple[float, Mask, Array]


def fit_integrals(robot: Robot, logs: Sequence[Log]) -> Array | None:
    """As in `servo_integral`, from the motors' positions. None if no servo shows an integral."""
    parts = list(islice(_parts(robot, logs), MAX_STRETCHES))
    if not parts:
        return None
    joints = range(len(robot.joints))
    found = np.array([_fit([(h, kept, x[:, j]) for h, kept, x in parts]) for j in joints])
    return found if found.any() else None


def without_integrals(robot: Robot, log: Log, integrals: Array | None) -> Log:
    """As if its servos had been told that much less."""
    if integrals is None or (sent := commanded_positions(log)) is None:
        return log
    ways = []
    for part, own in portions(log, PIECE_S):
        way = np.zeros_like(part.position)
        for stretch in even_segments(part, robot):
            torque, gravity = _torque_and_gravity(robot, part, stretch)
            given, _ = integral_correction(integrals, torque, gravity, stretch.motion.step_s)
            way[stretch.rows] = stretch.at_rows(given)
        ways.append(way[own])
    return replace(log, target=sent - np.concatenate(ways), command=None)


def _fit(parts: list[_Part]) -> tuple[float, float, float]:
    """For one joint. Only the recovery is not linear, and a robot knows gravity or does not."""
    rows = np.concatenate([signals[kept] for _, kept, signals in parts])
    plain, _ = np.linalg.qr(rows[:, 1:])

    def unexplained(values: Array) -> Array:
        return values - plain @ (plain.T @ values)

    lead = unexplained(rows[:, 0])

    def error_and_give(log_recovery: float, share: float) -> tuple[float, float]:
        unit, columns = np.array([[1.0, np.exp(log_recovery), share]]), []
        for step_s, kept, signals in parts:
            columns.append(
                integral_correction(unit, signals[:, 1:2], signals[:, 2:3], step_s)[0][kept, 0]
            )
        column = unexplained(np.concatenate(columns))
        give = max(float(column @ lead), 0.0) / (column @ column + 1e-30)
        return float(np.square(lead - give * column).sum()), float(give)

    def best(share: float) -> tuple[float, float, float, float]:
        bounds = np.log([MIN_RECOVERY_PER_S, MAX_RECOVERY_PER_S])
        x = minimize_scalar(lambda x: error_and_give(x, share)[0], bounds=bounds).x
        return (*error_and_give(x, share), float(np.exp(x)), share)

    error, give, recovery, share = min(best(0.0), best(1.0))
    return (give, recovery, share) if error < MUST_LEAVE * (lead @ lead) else (0.0, 0.0, 0.0)


def _parts(robot: Robot, logs: Sequence[Log]) -> Iterator[_Part]:
    for log in (part for whole in logs for part, _ in portions(whole, PIECE_S)):
        if (sent := commanded_positions(log)) is None:
            continue
        followed = np.ones(len(log.time)) if log.followed is None else 1.0 * log.followed
        for stretch in even_segments(log, robot):
            time, step_s = stretch.motion.time, stretch.motion.step_s
            if np.ptp(time) < 2 * FORGOTTEN_S:
                continue
            motion = differentiate(time, stretch.motion.position, SMOOTHING_S, None)
            lead = stretch.resampled(robot.limits.difference(sent, log.position))
            raw = (lead, *_torque_and_gravity(robot, log, stretch))
            smooth = [low_pass(values, step_s, SMOOTHING_S) for values in raw]
            signals = np.stack([*smooth, 1 + 0 * lead, motion.velocity, motion.acceleration], -1)
            kept = low_pass(stretch.resampled(followed[:, None]), step_s, SMOOTHING_S)[:, 0] > 0.999
            kept &= (time > time[0] + FORGOTTEN_S) & (time < time[-1] - EDGE_S)
            thin = max(round(ROW_STEP_S / step_s), 1)
            if kept[::thin].any():
                yield thin * step_s, kept[::thin], signals[::thin]


def _torque_and_gravity(robot: Robot, log: Log, stretch: EvenSegment) -> tuple[Array, Array]:
    assert log.effort is not None
    position = stretch.motion.position
    torque = EffortUnits(robot).to_command(stretch.resampled(log.effort), position)
    return torque, RigidBody(robot).gravity(position)
