"""Turns segments of logs into the rows of the fit, and its solution into a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array, Mask, rms
from armtrim.logs.log import SMOOTHING_S
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.friction import (
    BACKLASH,
    RIPPLE_SIN,
    TERMS,
    Actuators,
    actuator_basis,
    refinement_basis,
)
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim.signals import low_pass
from armtrim_learn.identification.consistency import minimise
from armtrim_learn.identification.equations import (
    FOLDS,
    MOTOR_UNKNOWNS,
    Hyperparameters,
    NormalEquations,
)
from armtrim_learn.identification.priors import actuator_spread, inertia_spread
from armtrim_learn.identification.segments import Segment, ideal_actuators
from armtrim_learn.identification.selection import STUCK_WEIGHT, UPDATE_TOLERANCE, default_weights
from armtrim_learn.ripple import ripple_frequency

# The pairs of friction's smoothing speed and Stribeck speed that are tried. If the two were close
# together, a huge breakaway peak could hide in the smoothing.
FRICTION_SPEEDS_RAD_S = np.array(
    [
        (smoothing, stribeck)
        for smoothing in (0.002, 0.01, 0.03)
        for stribeck in (0.03, 0.06, 0.12, 0.25)
        if stribeck > 3.5 * smoothing
    ]
)


@dataclass(frozen=True, eq=False)
class _Rows:
    """The part of a segment's rows that no parameter changes, at the motors."""

    segment: Segment
    link_columns: Array  # (R, n, 10 * bodies): the rigid-body regressor, per prior deviation
    target: Array  # (R, n): the measured torque less the URDF's
    moving: Mask  # (R, n)


class Regression:
    """The regression of measured torque on the link inertias and the actuator terms.

    It holds the rows of the segments that it is given, at the motors. The fit is pulled toward
    the URDF or, if there is one, toward an earlier model, `start`.

    Attributes:
        nominal: The URDF's model, with ideal actuators.
        target: The measured torque less the URDF's, (R, n).
        moving: Whether each motor moves in each row, (R, n).
        velocity: The motors' velocities, (R, n).
        urdf_error: The RMS of `target` while each motor moves, (n,).
        inertia_spread: The prior deviations of the inertial parameters, (bodies, 10).
        motor_spread: Those of the motors' unknowns, (n, MOTOR_UNKNOWNS).
    """

    def __init__(self, robot: Robot, segments: list[Segment], start: Physics | None = None) -> None:
        self._start = start
        self._robot = robot
        self._rigid_body = RigidBody(robot)
        self.nominal = replace(Physics.nominal(robot), actuators=ideal_actuators(robot))
        self.inertia_spread = inertia_spread(robot)
        self._rows = [self._rows_of(segment) for segment in segments]
        self.moving: Mask = np.concatenate([rows.moving for rows in self._rows])
        self.target = np.concatenate([rows.target for rows in self._rows])
        self.velocity = np.concatenate([each.motors.velocity[each.rows] for each in segments])
        self._angle = np.concatenate([each.motors.position[each.rows] for each in segments])

        counted = self.moving | ~self.moving.any(axis=0)  # all rows, for a motor that never moves
        squares = np.square(np.where(counted, self.target, 0.0))
        self.urdf_error = np.sqrt(squares.sum(axis=0) / counted.sum(axis=0)) + 1e-9
        self.motor_spread = actuator_spread(self.urdf_error)

        # Each fold gets an equal part of the motion, so that none is all rest.
        progress = np.cumsum(self.moving.any(axis=1) + 1e-3)
        folds = np.minimum(progress / progress[-1] * FOLDS, FOLDS - 1).astype(int)
        segment_ends = np.cumsum([len(segment.rows) for segment in segments])
        self._folds = np.split(folds, segment_ends[:-1])

    def first_settings(self, physics: Physics, noise: Array) -> Hyperparameters:
        """Return the settings that free the basic terms, and whatever `start` had beyond them.

        Backlash has an estimator of its own, and ripple needs its frequency first.
        """
        free = np.zeros((len(self.urdf_error), MOTOR_UNKNOWNS), bool)
        free[:, :RIPPLE_SIN] = True
        free[:, BACKLASH] = False
        free[physics.actuators.ripple_per_rad > 0, RIPPLE_SIN : len(TERMS)] = True
        start = self._start
        if start is None:
            return Hyperparameters(default_weights(noise), free)
        values = np.zeros(free.shape)
        values[:, : len(TERMS)] = start.actuators.coefficients
        if start.actuators.refinements is not None:
            values[:, len(TERMS) :] = start.actuators.refinements
            free[:, len(TERMS) :] = start.actuators.refinements != 0
        links = (start.loaded(self._robot) - self.nominal.inertias) / self.inertia_spread
        centre = np.append(links, values / self.motor_spread)
        return Hyperparameters(default_weights(noise), free, centre=centre)

    def equations(self, physics: Physics) -> NormalEquations:
        """Return the equations of the rows held, for the loads and friction shapes of `physics`."""
        equations = NormalEquations(len(self.urdf_error), self.inertia_spread.size)
        for rows, folds in zip(self._rows, self._folds, strict=True):
            equations.add(self._table(rows, physics), rows.moving, folds)
        return equations

    def streamed_equations(self, physics: Physics, segments: Iterable[Segment]) -> NormalEquations:
        """Return the same for other segments, of which only one is in memory at a time."""
        equations = NormalEquations(len(self.urdf_error), self.inertia_spread.size)
        for index, segment in enumerate(segments):
            rows = self._rows_of(segment)
            folds = np.full(len(rows.target), index % FOLDS)
            equations.add(self._table(rows, physics), rows.moving, folds)
        return equations

    def solve(
        self, equations: NormalEquations, settings: Hyperparameters, physics: Physics
    ) -> Physics:
        """Return the best physically consistent model with the friction shapes of `physics`."""
        hessian, gradient, free = equations.system(settings)
        solution = np.zeros(equations.size)
        solution[free] = minimise(
            hessian[np.ix_(free, free)],
            gradient[free],
            self.nominal.inertias,
            self.inertia_spread,
            equations.never_negative[free],
        )
        links, motors = np.split(solution, [equations.link_unknowns])
        inertias = self.nominal.inertias + self.inertia_spread * links.reshape(-1, 10)
        values = self.motor_spread * motors.reshape(-1, MOTOR_UNKNOWNS)
        terms, refinements = np.split(values, [len(TERMS)], axis=1)
        actuators = replace(
            physics.actuators,
            coefficients=terms,
            refinements=refinements if refinements.any() else None,
        )
        return Physics(inertias, actuators)

    def load(self, segment: Segment, physics: Physics) -> Array:
        """Return the rigid-body torque of `physics` along a segment, at the motors, (T, n)."""
        motion = segment.motion
        rigid_body = RigidBody(self._robot, physics.inertias)
        torque = rigid_body.torque(motion.position, motion.velocity, motion.acceleration)
        return physics.actuators.to_motors(torque)

    def with_shapes(self, physics: Physics, find_ripple: bool) -> Physics:
        """Return `physics` with each motor's nonlinear parameters chosen to leave least error.

        They are friction's smoothing and Stribeck speeds and, if asked, the ripple's frequency.
        """
        change = ((physics.inertias - self.nominal.inertias) / self.inertia_spread).ravel()
        target = self.target - np.concatenate([rows.link_columns @ change for rows in self._rows])
        loads = [self.load(rows.segment, physics) for rows in self._rows]
        actuators = physics.actuators
        if find_ripple:
            errors = self._unexplained(target, loads, actuators)
            frequencies = [
                ripple_frequency(angle[moving], error[moving])
                for angle, error, moving in zip(self._angle.T, errors, self.moving.T, strict=True)
            ]
            actuators = replace(actuators, ripple_per_rad=np.array(frequencies))
        costs = [
            rms(self._unexplained(target, loads, _with_speeds(actuators, speeds)), axis=1)
            for speeds in FRICTION_SPEEDS_RAD_S
        ]
        best_speeds = FRICTION_SPEEDS_RAD_S[np.argmin(costs, axis=0)]
        actuators = _with_speeds(actuators, best_speeds)
        if self._start is not None:
            earlier = self._start.actuators
            earlier_cost = rms(self._unexplained(target, loads, earlier), axis=1)
            keep = earlier_cost <= (1 + UPDATE_TOLERANCE) * np.min(costs, axis=0)
            keep |= ~self.moving.any(axis=0)
            shapes = {
                name: np.where(keep, getattr(earlier, name), getattr(actuators, name))
                for name in ("smoothing_rad_s", "stribeck_rad_s", "ripple_per_rad")
            }
            actuators = replace(actuators, **shapes)
        return replace(physics, actuators=actuators)

    def _unexplained(self, target: Array, loads: list[Array], actuators: Actuators) -> Array:
        """Return what a weighted fit of each motor's terms leaves of `target`, (n, R)."""
        scale = torque_scale(self._robot)
        parts = [
            rows.segment.smooth(actuator_basis(actuators, rows.segment.motors, load, scale))
            for rows, load in zip(self._rows, loads, strict=True)
        ]
        weight = np.where(self.moving, 1.0, STUCK_WEIGHT)
        basis = np.delete(np.concatenate(parts), BACKLASH, axis=-1) * weight[..., None]
        errors = []
        for matrix, wanted in zip(basis.transpose(1, 0, 2), (target * weight).T, strict=True):
            coefficients = np.linalg.lstsq(matrix, wanted, rcond=1e-9)[0]
            errors.append(wanted - matrix @ coefficients)
        return np.array(errors)

    def _rows_of(self, segment: Segment) -> _Rows:
        motion = segment.motion
        to_motors = self.nominal.actuators.to_motors
        regressor = segment.smooth(
            self._rigid_body.regressor(motion.position, motion.velocity, motion.acceleration)
        )
        target = segment.smooth(segment.torque) - regressor @ self.nominal.inertias.ravel()
        at_motors = to_motors(regressor.swapaxes(1, 2)).swapaxes(1, 2)
        link_columns = at_motors * self.inertia_spread.ravel()
        return _Rows(segment, link_columns, to_motors(target), segment.sliding[segment.rows])

    def _table(self, rows: _Rows, physics: Physics) -> Array:
        """Return the links' columns, the motor's own columns and the target, side by side."""
        segment = rows.segment
        motors = segment.motors
        actuators = physics.actuators
        load = self.load(segment, physics)
        terms = actuator_basis(actuators, motors, load, torque_scale(self._robot))
        # Speeds and torques come smoothed, but angles do not, and ripple is fast enough to show it.
        terms[..., RIPPLE_SIN:] = low_pass(terms[..., RIPPLE_SIN:], motors.step_s, SMOOTHING_S)
        direction = actuators.direction(motors.velocity)
        refinements = refinement_basis(motors, direction, load, segment.slip)
        basis = np.concatenate([terms, refinements], axis=-1)
        motor_columns = segment.smooth(basis) * self.motor_spread
        return np.concatenate([rows.link_columns, motor_columns, rows.target[..., None]], axis=-1)


def _with_speeds(actuators: Actuators, speeds: Array) -> Actuators:
    """Set friction's smoothing and Stribeck speeds, from one pair or from one for each motor."""
    smoothing, stribeck = np.broadcast_to(speeds, (len(actuators.coefficients), 2)).T
    return replace(actuators, smoothing_rad_s=smoothing, stribeck_rad_s=stribeck)
