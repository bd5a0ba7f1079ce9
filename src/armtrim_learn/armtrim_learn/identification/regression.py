"""Turns pieces of logs into the rows of the fit, and its solution into a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from armtrim.arrays import Array, Mask, rms
from armtrim.estimation.blocks import ROW_STEP_S
from armtrim.logs.log import SMOOTHING_S
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.friction import (
    BACKLASH,
    GROUPS,
    RIPPLE_SIN,
    ROTOR,
    TERMS,
    WIDTH,
    Actuators,
    actuator_basis,
    refinement_basis,
)
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim.signals import low_pass
from armtrim_learn.identification.priors import actuator_spread, inertia_spread, minimise
from armtrim_learn.identification.ripple import ripple_frequency
from armtrim_learn.identification.segments import Segment

# MERGED: The normal equations of identification. Their size does not depend on the logs' length.
#
# The unknowns are changes from the URDF in prior deviations: every link's ten inertial
# parameters, then each motor's terms and refinements.

FOLDS = 6
OWN = len(TERMS) + WIDTH
STUCK, MOVING = 0, 1


@dataclass(frozen=True, eq=False)
class Choice:
    """How the rows are weighed, and which unknowns are free."""

    weights: Array  # (2, n): for stuck and moving rows, one over their error
    free: Mask  # (n, OWN)
    # Model error is far from white: one row's worth of independent evidence takes this long.
    evidence_s: float = 1.0
    inertia_pull: float = 1.0  # how much harder than the rest the inertias are held to the URDF


class Equations:
    """Sums of [row, target]^T [row, target], by fold, by stuck or moving, and by motor."""

    def __init__(self, joints: int, shared: int) -> None:
        self.shared, self.size = shared, shared + joints * OWN
        self.sums = np.zeros((FOLDS, 2, joints, shared + OWN + 1, shared + OWN + 1))
        self.counts = np.zeros((FOLDS, 2, joints))
        own = shared + np.arange(joints * OWN).reshape(joints, OWN)
        self._columns = np.hstack([np.tile(np.arange(shared), (joints, 1)), own])
        self.never_negative = np.zeros(self.size, bool)
        self.never_negative[own[:, : ROTOR + 1]] = True

    def add(self, rows: Array, moving: Mask, fold: Array) -> None:
        """`rows` is (R, n, shared + OWN + 1), with the target last."""
        for part in np.unique(fold):
            for joint, kind in np.ndindex(moving.shape[1], 2):
                block = rows[(fold == part) & (moving[:, joint] == kind), joint]
                self.sums[part, kind, joint] += block.T @ block
                self.counts[part, kind, joint] += len(block)

    def system(self, choice: Choice, without: int | None = None) -> tuple[Array, Array, Mask]:
        """H and g of the cost x H x / 2 - g x, prior included, and which unknowns are free."""
        weights = np.square(choice.weights) * ROW_STEP_S / choice.evidence_s
        used = (np.arange(FOLDS) != without)[:, None, None] * weights
        hessian, gradient = np.eye(self.size), np.zeros(self.size)
        hessian[: self.shared] *= choice.inertia_pull
        for joint, columns in enumerate(self._columns):
            total = np.einsum("fk,fkab->ab", used[..., joint], self.sums[:, :, joint])
            hessian[np.ix_(columns, columns)] += total[:-1, :-1]
            gradient[columns] += total[:-1, -1]
        return hessian, gradient, np.r_[np.ones(self.shared, bool), choice.free.ravel()]

    def solve(self, choice: Choice, without: int | None = None) -> Array:
        """Quickly: whatever comes out negative and may not is held at zero."""
        hessian, gradient, free = self.system(choice, without)
        while True:
            change = np.zeros(self.size)
            change[free] = cho_solve(cho_factor(hessian[np.ix_(free, free)]), gradient[free])
            if not (negative := self.never_negative & (change < 0)).any():
                return change
            free &= ~negative

    def squares(self, changes: Array) -> Array:
        """The summed squared error of one solution, or of one for each fold: (FOLDS, 2, n)."""
        changes = np.broadcast_to(changes, (FOLDS, self.size))[:, self._columns]
        vectors = np.concatenate([changes, -np.ones((*changes.shape[:2], 1))], axis=-1)
        products = (self.sums @ vectors[:, None, :, :, None])[..., 0]
        return np.maximum(np.einsum("fkna,fna->fkn", products, vectors), 0.0)

    def leaving_out(self, choice: Choice) -> Array:
        """(FOLDS, size): the solution without each fold."""
        return np.array([self.solve(choice, fold) for fold in range(FOLDS)])

    def errors(self, changes: Array) -> Array:
        """RMS while stuck and while moving, (2, n); of the other kind where one has no rows."""
        counts = self.counts.sum(axis=0)
        error = np.sqrt(self.squares(changes).sum(axis=0) / np.maximum(counts, 1))
        return np.where(counts > 0, error, error[::-1])


# MERGED: Chooses the model's complexity, and the pull toward the URDF, on held-out data.

STUCK_WEIGHT = 0.01  # any more, and stiction bends the friction curve at low speed
EVIDENCE_TIMES_S = (1.0, 3.0, 0.3, 10.0, 0.1, 100.0, 1e4)  # in order of preference
INERTIA_PULLS = (100.0, 10.0, 1.0)
MIN_GAIN = 0.03  # of a joint's held-out error, for each refinement that it gets
TOLERANCE = 0.02  # a preferred pull wins if its held-out error is within this of the best
# A stuck joint's friction is whatever holds it, unless presliding explains it about as well as
# the model explains motion.
MAX_STUCK_OVER_MOVING = 3.0
_PRESLIDING = "presliding_nm"


def plain_weights(noise: Array) -> Array:
    return np.array([STUCK_WEIGHT / noise, 1 / noise])


def select(equations: Equations, choice: Choice, floor: Array) -> Choice:
    """`floor`, (n,), is the least error that is believed."""
    choice = _with_pull(equations, choice)
    choice = _with_presliding(equations, choice)
    error = _held_out(equations, choice)
    for name in [name for name in GROUPS if name != _PRESLIDING]:
        trial = _held_out(equations, _freed(choice, name, np.ones(len(error), bool)))
        if (better := trial < (1 - MIN_GAIN) * error).any():
            candidate = _freed(choice, name, better)
            if (trial := _held_out(equations, candidate)).mean() < error.mean():
                choice, error = candidate, trial
    noise = np.maximum(equations.errors(equations.solve(choice))[MOVING], floor)
    weights = choice.weights / choice.weights[MOVING] / noise
    return _with_pull(equations, replace(choice, weights=weights))


def _held_out(equations: Equations, choice: Choice) -> Array:
    """(n,), in units of each joint's noise."""
    squares = equations.squares(equations.leaving_out(choice)).sum(axis=0)
    counts = equations.counts.sum(axis=(0, 1))
    return np.sqrt((squares * np.square(choice.weights)).sum(axis=0) / counts)


def _freed(choice: Choice, name: str, joints: Mask) -> Choice:
    free = choice.free.copy()
    free[:, len(TERMS) :][joints, GROUPS[name]] = True
    return replace(choice, free=free)


def _with_pull(equations: Equations, choice: Choice) -> Choice:
    for key, values in (("evidence_s", EVIDENCE_TIMES_S), ("inertia_pull", INERTIA_PULLS)):
        rivals = [replace(choice, **{key: value}) for value in values]  # type: ignore[arg-type]
        errors = np.array([_held_out(equations, rival).mean() for rival in rivals])
        choice = rivals[np.argmax(errors <= (1 + TOLERANCE) * errors.min())]
    return choice


def _with_presliding(equations: Equations, choice: Choice) -> Choice:
    heard = replace(choice, weights=choice.weights[MOVING] * np.array([[0.5], [1.0]]))
    trial = _freed(heard, _PRESLIDING, np.ones(len(choice.free), bool))
    fitted = equations.errors(equations.solve(trial))
    explained = fitted[STUCK] < MAX_STUCK_OVER_MOVING * fitted[MOVING]
    helps = _held_out(equations, trial) < (1 - MIN_GAIN) * _held_out(equations, heard)
    share = np.minimum(fitted[MOVING] / (fitted[STUCK] + 1e-12), 1.0)
    weights = choice.weights.copy()
    weights[STUCK] = weights[MOVING] * np.where(explained & helps, share, STUCK_WEIGHT)
    return _freed(replace(choice, weights=weights), _PRESLIDING, explained & helps)


# Friction's smoothing and Stribeck speeds. Close together, a huge peak could hide in the smoothing.
SHAPES_RAD_S = np.array(
    [(a, b) for a in (0.002, 0.01, 0.03) for b in (0.03, 0.06, 0.12, 0.25) if b > 3.5 * a]
)


@dataclass(frozen=True, eq=False)
class _Rows:
    """What no parameter changes; at the motors."""

    piece: Segment
    rigid: Array  # (R, n, 10 bodies), per prior deviation
    target: Array  # (R, n): the measured torque less the URDF's
    moving: Mask


class Fit:
    def __init__(self, robot: Robot, pieces: list[Segment], actuators: Actuators) -> None:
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

    def equations(self, physics: Physics, more: Iterable[Segment] | None = None) -> Equations:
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

    def load(self, piece: Segment, physics: Physics) -> Array:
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

    def _rows(self, piece: Segment) -> _Rows:
        m, to_motors = piece.motion, self.nominal.actuators.to_motors
        regressor = piece.smooth(self._rigid.regressor(m.position, m.velocity, m.acceleration))
        target = piece.smooth(piece.torque) - regressor @ self.nominal.inertias.ravel()
        rigid = to_motors(regressor.swapaxes(1, 2)).swapaxes(1, 2) * self.inertia_spread.ravel()
        return _Rows(piece, rigid, to_motors(target), piece.sliding[piece.rows])

    def _own(self, piece: Segment, actuators: Actuators, load: Array) -> Array:
        motors = piece.motors
        terms = actuator_basis(actuators, motors, load, torque_scale(self._robot))
        # Speeds and torques come smoothed, but angles do not, and ripple is fast enough to show it.
        terms[..., RIPPLE_SIN:] = low_pass(terms[..., RIPPLE_SIN:], motors.step_s, SMOOTHING_S)
        finer = refinement_basis(motors, actuators.direction(motors.velocity), load, piece.slip)
        return piece.smooth(np.concatenate([terms, finer], axis=-1)) * self.own_spread
