"""Fits position servos from what they were sent and where they went. It needs no effort.

A regression gives a first servo model. From there a twin is fitted by simulation error, and the
servo model that goes into the control path is the inverse of that twin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from armtrim.arrays import Array, Mask, rms
from armtrim.errors import error_at
from armtrim.logs.log import EvenSegment, Log, even_segments, portions
from armtrim.model.dynamics import Physics, TorqueModel, torque_scale
from armtrim.model.servo import BIAS, COMPLIANCE, SERVO_TERMS, SPREAD, Servos, servo_basis
from armtrim.model.twin import Twin
from armtrim.robot.robot import Robot
from armtrim.signals import differentiate, low_pass
from armtrim_learn.identification.plausibility import require_motion
from armtrim_learn.twin.fit import REFIT_ITERATIONS, TwinFit
from armtrim_learn.twin.inverse import invert
from armtrim_learn.twin.recording import (
    WINDOW_S,
    between_gaps,
    commanded_positions,
    has_window,
)
from armtrim_learn.twin.simulate import simulate_positions

SMOOTHING_S = 0.03  # Servo encoders are coarse.
EDGE_S = 0.15  # The filter has not settled this close to either end of a segment.
MOVING_RAD_S = 0.03
STUCK_WEIGHT = 0.1
MAX_POSTERIOR_OVER_PRIOR = 0.3  # for a term to count as identified
FOLDS = 4
MAX_HELD_OUT_PARTS = 30
PORTION_S = 200.0
MAX_ROWS = 300_000  # Longer logs are thinned to this.
CORRELATION_S = 0.5  # how long one row's worth of independent evidence takes
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class ServoIdentification:
    """The result of fitting an arm's position servos.

    Attributes:
        servos: The model.
        identifiable: The terms that the logs determine, (n, SERVO_TERMS).
        moved: The joints that moved, (n,).
        lead: The command less the position, (T, n).
        predicted: The same according to a fit that did not see those rows.
        step_s: The time between the rows of `lead`.
        twin: The twin that `servos` inverts. A regression alone gives none.
        held_out: The parts of the logs that `lead` covers, if there is a twin.
        trial: The twin as it was before it saw those parts.
    """

    servos: Servos
    identifiable: Mask
    moved: Mask
    lead: Array
    predicted: Array
    step_s: float
    twin: Twin | None = None
    held_out: Sequence[Log] = ()
    trial: Twin | None = None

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


def followed_throughout(segment: EvenSegment) -> Mask:
    """Return the samples, (T,), over whose whole smoothing window the arm followed the command."""
    log = segment.log
    followed = np.ones(len(log.time)) if log.followed is None else log.followed.astype(float)
    smoothed = low_pass(segment.resampled(followed[:, None]), segment.motion.step_s, SMOOTHING_S)
    return smoothed[:, 0] > 0.999


def identify_servos(
    robot: Robot,
    logs: Sequence[Log],
    physics: Physics,
    quick: bool = False,
    held_out: Sequence[Log] | None = None,
) -> ServoIdentification:
    """Fit a twin of the servos, and the servo model that inverts it.

    A trial twin is fitted without some parts of the logs, and is scored on those. The fit then
    goes on with everything. Logs whose pieces are all too short for a twin get the regression.

    Args:
        robot: The arm, with the logs' joints.
        logs: They hold the positions that were sent, as command or as target.
        physics: Gives the torque on each servo.
        quick: Leave out the twin's network.
        held_out: Further logs, on which to score the trial. By default, every fourth part of
            `logs` is set aside. With none at all, the errors are those on the fitted logs.
    """
    whole = [*logs, *(held_out or ())]
    regression = regress_servos(robot, whole, physics)
    if held_out is None:
        logs, held_out = _set_aside(whole)
    if not has_window(logs):
        logs = whole
        held_out = ()
    if not has_window(logs):
        return regression
    first = _Regression(robot, _rows(robot, logs, physics)).fit() if held_out else regression.servos
    fit = TwinFit(robot, replace(physics, servos=first), takes_positions=True)
    recording = fit.recording(logs)
    fit.fit_mechanisms(recording)
    trial = fit.twin if quick else fit.with_network(recording)
    twin = trial
    if held_out:
        recording = fit.recording(whole)
        fit.fit_mechanisms(recording, REFIT_ITERATIONS)
        twin = fit.twin if quick else fit.with_network(recording)

    leads = []
    predictions = []
    for log in between_gaps(held_out or logs):
        sent = commanded_positions(log)
        assert sent is not None
        rows = slice(None) if log.followed is None else log.followed
        simulated = simulate_positions(robot, physics, trial, log)
        leads.append(robot.limits.difference(sent, log.position)[rows])
        predictions.append(robot.limits.difference(sent, simulated)[rows])
    return replace(
        regression,
        servos=invert(robot, physics, fit.twin.joints, recording, regression.servos),
        lead=np.concatenate(leads),
        predicted=np.concatenate(predictions),
        step_s=logs[0].step_s,
        twin=twin,
        held_out=held_out,
        trial=trial,
    )


def _set_aside(logs: Sequence[Log]) -> tuple[list[Log], list[Log]]:
    """Split logs into the parts to fit and the parts to score on, which share no row."""
    duration_s = sum(len(log.time) * log.step_s for log in logs)
    length_s = min(WINDOW_S, duration_s / FOLDS)
    pieces = between_gaps(logs)
    parts = [part.part(own) for piece in pieces for part, own in portions(piece, length_s)]
    every = max(FOLDS, len(parts) // MAX_HELD_OUT_PARTS)
    chosen = [
        index
        for index in range(min(2, len(parts) - 1), len(parts), every)
        if _is_mostly_followed(parts[index])
    ]
    fitted = [part for index, part in enumerate(parts) if index not in chosen]
    return fitted, [parts[index] for index in chosen]


def _is_mostly_followed(log: Log) -> bool:
    return log.followed is None or log.followed.mean() > 0.5


def regress_servos(robot: Robot, logs: Sequence[Log], physics: Physics) -> ServoIdentification:
    """Fit how far each servo's command leads its joint, under the torque that `physics` gives."""
    rows = _rows(robot, logs, physics)
    require_motion(logs, usable_s=rows.step_s * len(rows.lead), moves=bool(rows.moving.any()))
    regression = _Regression(robot, rows)
    folds = np.arange(len(rows.lead)) * FOLDS // len(rows.lead)
    predicted = np.empty_like(rows.lead)
    for fold in range(FOLDS):
        held_out = folds == fold
        coefficients = regression.fit(~held_out).coefficients
        predicted[held_out] = (rows.basis[held_out] * coefficients).sum(axis=-1)
    return ServoIdentification(
        servos=regression.fit(),
        identifiable=regression.identifiable(),
        moved=np.asarray(rows.moving.any(axis=0)),
        lead=rows.lead,
        predicted=predicted,
        step_s=rows.step_s,
    )


class _Regression:
    """Bounded least squares of the lead on `servo_basis`, pulled toward the nominal servos."""

    def __init__(self, robot: Robot, rows: _Rows) -> None:
        self._nominal = Servos.nominal(robot).coefficients
        self._spread = np.tile(SPREAD, (len(robot.joints), 1))
        self._spread[:, COMPLIANCE] /= torque_scale(robot)
        noise = 0.1 * rms(rows.lead, 0) + 1e-5
        share = np.where(rows.moving, 1.0, STUCK_WEIGHT)
        weight = share * (rows.step_s / CORRELATION_S) ** 0.5 / noise
        self._basis = rows.basis * weight[..., None] * self._spread
        self._lead = rows.lead * weight

    def fit(self, chosen: Mask | slice = _ALL) -> Servos:
        """Fit the chosen rows, with one more row for each term's prior."""
        lower_bounds = np.zeros(len(SERVO_TERMS))
        lower_bounds[BIAS] = -np.inf
        coefficients = []
        for joint, scale in enumerate(self._spread):
            matrix = np.vstack([self._basis[chosen, joint], np.eye(len(scale))])
            target = np.append(self._lead[chosen, joint], self._nominal[joint] / scale)
            solution = lsq_linear(matrix, target, (lower_bounds, np.inf), method="bvls")
            coefficients.append(scale * solution.x)
        return Servos(np.array(coefficients))

    def identifiable(self) -> Mask:
        """Return the terms that the rows determine, (n, SERVO_TERMS)."""
        information = np.einsum("tni,tnj->nij", self._basis, self._basis)
        covariance = np.linalg.inv(information + np.eye(len(SERVO_TERMS)))
        return np.diagonal(covariance, axis1=1, axis2=2) < MAX_POSTERIOR_OVER_PRIOR**2


def _with_sent_target(log: Log) -> Log:
    """Return the log with the positions that were sent as its target."""
    sent = commanded_positions(log)
    if sent is None:
        raise error_at(log.source, None, "needs the positions that were sent, as target or command")
    return replace(log, target=sent)


def _rows(robot: Robot, logs: Sequence[Log], physics: Physics) -> _Rows:
    model = TorqueModel(robot, physics.inertias)
    scale = torque_scale(robot)
    stride = 1 + sum(len(log.time) for log in logs) // MAX_ROWS
    bases = []
    leads = []
    moving = []
    for whole in logs:
        for log, _ in portions(_with_sent_target(whole), PORTION_S):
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
    if not sum(len(part) for part in leads):
        require_motion(logs, usable_s=0.0, moves=False)
    row_step_s = stride * logs[0].step_s
    return _Rows(np.concatenate(bases), np.concatenate(leads), np.concatenate(moving), row_step_s)
