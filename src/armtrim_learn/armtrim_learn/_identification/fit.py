"""Turns pieces of logs into the rows of the fit, and its solution into a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from armtrim._arrays import Array, Mask, rms
from armtrim._logs.log import SMOOTHING_S
from armtrim._model.actuator import BACKLASH, RIPPLE_SIN, TERMS, Actuators, actuator_basis
from armtrim._model.physics import Physics, torque_scale
from armtrim._model.refinements import refinement_basis
from armtrim._model.rigid import RigidBody
from armtrim._motion import low_pass
from armtrim._robot.robot import Robot
from armtrim_learn._identification.consistent import minimise
from armtrim_learn._identification.equations import FOLDS, OWN, Choice, Equations
from armtrim_learn._identification.pieces import Piece
from armtrim_learn._identification.priors import actuator_spread, inertia_spread
from armtrim_learn._identification.ripple import ripple_frequency
from armtrim_learn._identification.selection import STUCK_WEIGHT

# Friction's smoothing and Stribeck speeds. Close together, a huge peak could hide in the smoothing.
SHAPES_RAD_S = np.array(
    [(a, b) for a in (0.002, 0.01, 0.03) for b in (0.03, 0.06, 0.12, 0.25) if b > 3.5 * a]
)


@dataclass(frozen=True, eq=False)
class _Rows:
    """What no parameter changes; at the motors."""

    piece: Piece
    rigid: Array  # (R, n, 10 bodies), per prior deviation
    target: Array  # (R, n): the measured torque less the URDF's
    moving: Mask


class Fit:
    def __init__(self, robot: Robot, pieces: list[Piece], actuators: Actuators) -> None:
        self._robot, self._rigid = robot, RigidBody(robot)
        self.nominal = replace(Physics.nominal(robot), actuators=actuators)
        self.inertia_spread = inertia_spread(robot)
        self._held = [self._rows(piece) for piece in pieces]
        self.moving: Mask = np.concatenate([rows.moving for rows in self._held])
        self.target = np.concatenate([rows.target for rows in self._held])
        self.velocity = np.concatenate([p.motors.velocity[p.rows] for p in pieces])
        self.angle = np.concatenate([p.motors.position[p.rows] for p in pieces])
        counted = self.moving | ~self.moving.any(axis=0)
        self.urdf_error = np.sqrt(np.square(self.target * counted).sum(0) / counted.sum(0)) + 1e-9
        self.own_spread = actuator_spread(self.urdf_error)
        # Equal shares of the motion, so that no fold is all rest.
        progress = np.cumsum(self.moving.any(axis=1) + 1e-3)
        folds = np.minimum(progress / progress[-1] * FOLDS, FOLDS - 1).astype(int)
        self._folds = np.split(folds, np.cumsum([len(p.rows) for p in pieces])[:-1])

    def plain_terms(self, physics: Physics) -> Mask:
        """Backlash has an estimator of its own, and ripple needs its frequency first."""
        free = np.zeros((len(self.urdf_error), OWN), bool)
        free[:, :RIPPLE_SIN] = True
        free[:, BACKLASH] = False
        free[physics.actuators.ripple_per_rad > 0, RIPPLE_SIN : len(TERMS)] = True
        return free

    def equations(self, physics: Physics, more: Iterable[Piece] | None = None) -> Equations:
        """For the loads and shapes in `physics`; from the pieces held, or from `more` in turn."""
        equations = Equations(len(self.urdf_error), self.inertia_spread.size)
        for index, rows in enumerate(self._held if more is None else map(self._rows, more)):
            own = self._own(rows.piece, physics.actuators, self.load(rows.piece, physics))
            fold = self._folds[index] if more is None else np.full(len(own), index % FOLDS)
            table = np.concatenate([rows.rigid, own, rows.target[..., None]], axis=-1)
            equations.add(table, rows.moving, fold)
        return equations

    def solve(self, equations: Equations, choice: Choice, physics: Physics) -> Physics:
        """The best physically consistent parameters, with the shapes in `physics`."""
        hessian, gradient, free = equations.system(choice)
        priors = (self.nominal.inertias, self.inertia_spread, equations.never_negative[free])
        change = np.zeros(equations.size)
        change[free] = minimise(hessian[np.ix_(free, free)], gradient[free], *priors)
        inertias, own = np.split(change, [equations.shared])
        terms, finer = np.split(self.own_spread * own.reshape(-1, OWN), [len(TERMS)], axis=1)
        refinements = finer if finer.any() else None
        return Physics(
            self.nominal.inertias + self.inertia_spread * inertias.reshape(-1, 10),
            replace(physics.actuators, coefficients=terms, refinements=refinements),
        )

    def load(self, piece: Piece, physics: Physics) -> Array:
        m, rigid = piece.motion, RigidBody(self._robot, physics.inertias)
        return physics.actuators.to_motors(rigid.torque(m.position, m.velocity, m.acceleration))

    def with_shapes(self, physics: Physics, ripple: bool) -> Physics:
        """For each motor, the ripple and the friction's two speeds that leave least."""
        change = (physics.inertias - self.nominal.inertias) / self.inertia_spread
        target = self.target - np.concatenate([rows.rigid @ change.ravel() for rows in self._held])
        loads = [(rows.piece, self.load(rows.piece, physics)) for rows in self._held]
        weight = np.where(self.moving, 1.0, STUCK_WEIGHT)
        scale, actuators = torque_scale(self._robot), physics.actuators

        def left(actuators: Actuators) -> Array:
            parts = [p.smooth(actuator_basis(actuators, p.motors, x, scale)) for p, x in loads]
            basis = np.delete(np.concatenate(parts), BACKLASH, axis=-1) * weight[..., None]
            pairs = zip(basis.transpose(1, 0, 2), (target * weight).T, strict=True)
            return np.array([y - x @ np.linalg.lstsq(x, y, rcond=1e-9)[0] for x, y in pairs])

        def shaped(shapes: Array) -> Actuators:
            smoothing, stribeck = np.broadcast_to(shapes, (len(scale), 2)).T
            return replace(actuators, smoothing_rad_s=smoothing, stribeck_rad_s=stribeck)

        if ripple:
            columns = zip(self.angle.T, left(actuators), self.moving.T, strict=True)
            found = np.array([ripple_frequency(q[moving], y[moving]) for q, y, moving in columns])
            actuators = replace(actuators, ripple_per_rad=found)
        costs = [rms(left(shaped(shape)), axis=1) for shape in SHAPES_RAD_S]
        return replace(physics, actuators=shaped(SHAPES_RAD_S[np.argmin(costs, axis=0)]))

    def _rows(self, piece: Piece) -> _Rows:
        m, to_motors = piece.motion, self.nominal.actuators.to_motors
        regressor = piece.smooth(self._rigid.regressor(m.position, m.velocity, m.acceleration))
        target = piece.smooth(piece.torque) - regressor @ self.nominal.inertias.ravel()
        rigid = to_motors(regressor.swapaxes(1, 2)).swapaxes(1, 2) * self.inertia_spread.ravel()
        return _Rows(piece, rigid, to_motors(target), piece.sliding[piece.rows])

    def _own(self, piece: Piece, actuators: Actuators, load: Array) -> Array:
        motors = piece.motors
        terms = actuator_basis(actuators, motors, load, torque_scale(self._robot))
        # Speeds and torques come smoothed, but angles do not, and ripple is fast enough to show it.
        terms[..., RIPPLE_SIN:] = low_pass(terms[..., RIPPLE_SIN:], motors.step_s, SMOOTHING_S)
        finer = refinement_basis(motors, actuators.direction(motors.velocity), load, piece.slip)
        return piece.smooth(np.concatenate([terms, finer], axis=-1)) * self.own_spread
