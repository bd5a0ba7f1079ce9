"""Fits link inertias and actuator terms to logs, by least squares pulled toward the URDF."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import lsq_linear

from armtrim._arrays import Array, Mask, rms
from armtrim._errors import located
from armtrim._logs.log import SMOOTHING_S, Log, Stretch, stretches
from armtrim._model.actuator import MAX_DELAY_S, ROTOR, TERMS, Actuators, actuator_basis
from armtrim._model.delay import delay_evidence
from armtrim._model.physics import EffortUnits, Physics, added_gravity, torque_scale
from armtrim._model.rigid import RigidBody
from armtrim._motion import Motion, low_pass
from armtrim._online.blocks import TORQUE_SMOOTHING_S, sliding
from armtrim._robot.robot import Robot
from armtrim_learn._priors import actuator_spread, inertia_spread
from armtrim_learn._ripple import ripple_frequency

MIN_DURATION_S = 2.0
MAX_SAMPLES = 600_000
ROW_STEP_S = 0.02
EDGE_S = 0.05
FOLDS = 4
STUCK_WEIGHT = 0.01  # any more, and stiction bends the friction curve at low speed
# Friction's smoothing and Stribeck speeds. Close together, a huge peak could hide in the smoothing.
SHAPES_RAD_S = np.array(
    [(a, b) for a in (0.002, 0.01, 0.03) for b in (0.03, 0.06, 0.12, 0.25) if b > 3.5 * a]
)
# Model error is far from white: this is how long one row's worth of independent evidence takes.
EVIDENCE_TIMES_S = (0.1, 1.0, 10.0, 100.0, 1000.0)
_CHUNK = 5000


@dataclass(frozen=True, eq=False)
class Identification:
    """Errors are RMS torque while each joint moves, (n,), on parts that a fit did not see."""

    physics: Physics
    urdf_error: Array
    model_error: Array
    moved: Mask
    reversed: Mask  # the joint seems to give energy where friction should take it


@dataclass(frozen=True, eq=False)
class _Piece:
    motion: Motion
    rows: slice  # the samples that become rows, once smoothed

    def smooth(self, values: Array) -> Array:
        return low_pass(values, self.motion.step_s, TORQUE_SMOOTHING_S)[self.rows]


def identify(robot: Robot, logs: Sequence[Log]) -> Identification:
    parts = _usable_stretches(robot, logs)
    fit = _Fit(robot, parts)
    physics = Physics.nominal(robot)
    # The friction's shape needs the load, and the backlash's needs the rotor: so go round twice.
    physics = fit.solve(physics)
    physics = fit.solve(fit.with_best_shapes(fit.with_ripple(physics)))
    physics = fit.with_best_shapes(physics)
    evidence_s = min(EVIDENCE_TIMES_S, key=lambda s: fit.score(fit.held_out_error(physics, s)))
    model_error = fit.held_out_error(physics, evidence_s)
    physics = fit.solve(physics, evidence_s)
    physics = replace(physics, actuators=replace(physics.actuators, delay_s=_delay(robot, parts)))
    return Identification(physics, fit.urdf_error, model_error, fit.moved, fit.reversed())


def _usable_stretches(robot: Robot, logs: Sequence[Log]) -> list[Stretch]:
    names = ", ".join(str(log.source) for log in logs)
    for log in logs:
        if log.effort is None:
            raise located(log.source, None, "needs a '<joint>.effort' column for every joint")
    if (count := sum(len(log.time) for log in logs)) > MAX_SAMPLES:
        raise located(names, None, f"{count} rows is more than the limit of {MAX_SAMPLES}")
    parts = [s for log in logs for s in stretches(log, robot) if s.motion.time[-1] > 4 * EDGE_S]
    if sum(part.motion.time[-1] for part in parts) < MIN_DURATION_S:
        raise located(names, None, f"identification needs {MIN_DURATION_S:g} s without gaps")
    if not any(sliding(part.motion).any() for part in parts):
        raise located(names, None, "no joint moves, so there is nothing to identify")
    return parts


def _delay(robot: Robot, parts: list[Stretch]) -> Array:
    """From the logs that hold commands; zero without any."""
    units, delay_s = EffortUnits(robot), np.zeros(len(robot.joints))
    for _ in range(4):
        evidence = np.zeros((2, len(delay_s)))
        for part in parts:
            if part.log.command is not None and part.log.effort is not None:
                motion, command = part.motion, part.resampled(part.log.command)
                effort = units.to_command(part.resampled(part.log.effort), motion.position)
                guess_s = delay_s + motion.step_s / 2
                evidence += delay_evidence(motion.time, command, effort, guess_s, slice(None))
        delay_s = np.clip(delay_s + evidence[0] / (evidence[1] + 1e-9), 0.0, MAX_DELAY_S)
    return delay_s


class _Fit:
    """The smoothed rows of all logs. Unknowns are changes from the URDF, in prior deviations."""

    def __init__(self, robot: Robot, parts: list[Stretch]) -> None:
        self._robot, self._nominal = robot, Physics.nominal(robot)
        rigid, units, added = RigidBody(robot), EffortUnits(robot), added_gravity(robot)
        self._pieces, regressors, torques, moving = [], [], [], []
        for part in parts:
            motion, step_s = part.motion, part.motion.step_s
            assert part.log.effort is not None
            torque = units.to_command(part.resampled(part.log.effort), motion.position)
            torque = low_pass(torque + added.at(motion.position), step_s, SMOOTHING_S)
            slides = sliding(motion)
            edge, stride = int(np.ceil(EDGE_S / step_s)), max(round(ROW_STEP_S / step_s), 1)
            for start in range(0, len(motion.time) - 2 * edge, _CHUNK):
                span = slice(start, start + _CHUNK + 2 * edge)
                state = (motion.position[span], motion.velocity[span], motion.acceleration[span])
                piece = _Piece(Motion(motion.time[span], *state), slice(edge, -edge, stride))
                self._pieces.append(piece)
                regressors.append(piece.smooth(rigid.regressor(*state)).copy())
                torques.append(piece.smooth(torque[span]))
                moving.append(slides[span][piece.rows])
        regressor, self._moving = np.concatenate(regressors), np.concatenate(moving)
        self._target = np.concatenate(torques) - regressor @ self._nominal.inertias.ravel()
        self.moved: Mask = np.asarray(self._moving.any(axis=0))
        self.urdf_error = self._while_moving(self._target)
        self._spreads = (inertia_spread(robot), actuator_spread(self.urdf_error + 1e-9))
        self._rigid_rows = regressor * self._spreads[0].ravel()
        self._noise = 0.3 * self.urdf_error + 1e-9
        self._fold = np.arange(len(regressor)) * FOLDS // len(regressor)

    def score(self, error: Array) -> float:
        return float(np.mean(error / self._noise))

    def solve(self, physics: Physics, evidence_s: float = EVIDENCE_TIMES_S[1]) -> Physics:
        """The best linear parameters for the shapes in `physics`."""
        rows = self._rows(physics)
        change = self._least_squares(rows, self._fold >= 0, evidence_s)
        self._left = self._target - rows @ change
        self._noise = np.maximum(self._while_moving(self._left), 0.01 * self.urdf_error + 1e-9)
        inertias, terms = np.split(change, [self._nominal.inertias.size])
        inertias = self._nominal.inertias + self._spreads[0] * inertias.reshape(-1, 10)
        coefficients = self._spreads[1] * terms.reshape(-1, len(TERMS))
        return Physics(inertias, replace(physics.actuators, coefficients=coefficients))

    def held_out_error(self, physics: Physics, evidence_s: float) -> Array:
        rows, left = self._rows(physics), np.empty_like(self._target)
        for fold in range(FOLDS):
            held = self._fold == fold
            left[held] = self._target[held] - rows[held] @ self._least_squares(
                rows, ~held, evidence_s
            )
        return self._while_moving(left)

    def reversed(self) -> Mask:
        velocity = np.concatenate([piece.motion.velocity[piece.rows] for piece in self._pieces])
        direction = np.sign(velocity) * self._moving
        opposed = -(self._target * direction).sum(axis=0) / np.maximum(self._moving.sum(axis=0), 1)
        return opposed > 0.5 * self.urdf_error

    def with_ripple(self, physics: Physics) -> Physics:
        angle = np.concatenate([piece.motion.position[piece.rows] for piece in self._pieces])
        columns = zip(angle.T, self._left.T, self._moving.T, strict=True)
        found = np.array([ripple_frequency(q[moving], left[moving]) for q, left, moving in columns])
        return replace(physics, actuators=replace(physics.actuators, ripple_per_rad=found))

    def with_best_shapes(self, physics: Physics) -> Physics:
        """For each joint, the friction's two speeds that leave least, with the inertias fixed."""
        change = (physics.inertias - self._nominal.inertias) / self._spreads[0]
        weight = np.where(self._moving, 1.0, STUCK_WEIGHT)
        target = (self._target - self._rigid_rows @ change.ravel()) * weight
        loads = self._loads(physics)

        def shaped(shapes: Array) -> Actuators:
            smoothing, stribeck = np.broadcast_to(shapes, (len(self._noise), 2)).T
            return replace(physics.actuators, smoothing_rad_s=smoothing, stribeck_rad_s=stribeck)

        costs = []
        for shape in SHAPES_RAD_S:
            basis = self._basis(shaped(shape), loads) * weight[..., None]
            pairs = zip(basis.transpose(1, 0, 2), target.T, strict=True)
            costs.append([rms(y - x @ np.linalg.lstsq(x, y, rcond=1e-9)[0]) for x, y in pairs])
        return replace(physics, actuators=shaped(SHAPES_RAD_S[np.argmin(costs, axis=0)]))

    def _while_moving(self, error: Array) -> Array:
        counted = self._moving | ~self.moved
        return np.sqrt(np.square(error * counted).sum(axis=0) / counted.sum(axis=0))

    def _loads(self, physics: Physics) -> list[Array]:
        rigid = RigidBody(self._robot, physics.inertias)
        motions = (piece.motion for piece in self._pieces)
        return [rigid.torque(m.position, m.velocity, m.acceleration) for m in motions]

    def _basis(self, actuators: Actuators, loads: list[Array]) -> Array:
        scale = torque_scale(self._robot)
        pairs = zip(self._pieces, loads, strict=True)
        parts = [p.smooth(actuator_basis(actuators, p.motion, load, scale)) for p, load in pairs]
        basis = np.concatenate(parts) * self._spreads[1]
        basis[:, actuators.ripple_per_rad == 0, -2:] = 0.0
        return basis

    def _rows(self, physics: Physics) -> Array:
        basis = self._basis(physics.actuators, self._loads(physics))
        own_joint = np.einsum("tnk,nm->tnmk", basis, np.eye(basis.shape[1]))
        return np.concatenate([self._rigid_rows, own_joint.reshape(*basis.shape[:2], -1)], axis=-1)

    def _least_squares(self, rows: Array, chosen: Mask, evidence_s: float) -> Array:
        weight = np.where(self._moving, 1.0, STUCK_WEIGHT)[chosen] / self._noise
        weight = weight * (ROW_STEP_S / evidence_s) ** 0.5
        matrix = (rows[chosen] * weight[..., None]).reshape(-1, rows.shape[-1])
        factor = np.linalg.cholesky(matrix.T @ matrix + np.eye(matrix.shape[1]))
        target = np.linalg.solve(factor, matrix.T @ (self._target[chosen] * weight).ravel())
        # Friction, backlash and rotor inertia are never negative; a link keeps some mass.
        inertias, terms = (np.full(spread.shape, -np.inf) for spread in self._spreads)
        inertias[:, 0] = (1e-4 - 0.9 * self._nominal.inertias[:, 0]) / self._spreads[0][:, 0]
        terms[:, : ROTOR + 1] = 0.0
        lower = np.concatenate([inertias.ravel(), terms.ravel()])
        return lsq_linear(factor.T, target, (lower, np.inf), method="bvls").x
