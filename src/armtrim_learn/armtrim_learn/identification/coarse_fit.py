"""A quick Bayesian fit of how a log's torque differs from a reference model.

It has few terms and few rows, so that hundreds of explanations of one log can be compared. An
explanation is a changed copy of the rows, or another prior. Its cost is -2 log of the marginal
likelihood, so one with more freedom is charged for that freedom.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from armtrim.arrays import Array, Mask, rms
from armtrim.logs.log import SMOOTHING_S as LOG_SMOOTHING_S
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics, motor_torque, torque_scale
from armtrim.model.friction import (
    BACKLASH,
    COULOMB,
    FRICTION_GROUPS,
    LOAD,
    OFFSET,
    REFINEMENT_GROUPS,
    RIPPLE_SIN,
    ROTOR,
    VISCOUS,
)
from armtrim.model.rigid_body import PAYLOAD_TERMS, RigidBody, payload_body
from armtrim.robot.robot import Robot, coupling_matrix
from armtrim.signals import Motion, low_pass
from armtrim_learn.identification.priors import body_spread
from armtrim_learn.identification.segments import Segment, ideal_actuators, segments_of, split_logs

ROW_STEP_S = 0.04
SMOOTHING_S = 0.02
CORRELATION_S = 0.4  # how long the model's errors stay alike
# Model error does not average out, so a longer log is worth no more than this many rows.
MAX_INDEPENDENT_ROWS = 80
STUCK_WEIGHT = 0.01
# No model is trusted beyond these fractions of the whole arm's typical torque. Otherwise a quirk
# of one light joint's sensor would outweigh the rest of the arm.
URDF_NOISE_FLOOR = 0.03
IDENTIFIED_NOISE_FLOOR = 0.008
_FLOOR_OVER_USUAL = 0.5  # in its place, for a model that has measured its own error
MOTOR_TERMS = ("friction", "coulomb", "load", "viscous", "slow", "rotor", "offset")
_LOG_SPACING_S = 10.0  # between two logs, on the rows' common clock
_SLOW_RAD_S = 0.15
_NOISE_ITERATIONS = 3
_CHUNK_ROWS = 2000

# The prior deviation of a link's mass, as fractions of its own and of the whole moving mass.
_OWN_MASS_FRACTION = 0.2
_ARM_MASS_FRACTION = 0.01
_TOOL_MASS_FRACTION = 0.25
_IDENTIFIED_LINKS = 0.01  # what is left of a link's deviation once it has been identified
# The deviations of MOTOR_TERMS in an identified model, as fractions of its friction.
_SETTLED_MOTOR = np.array([0.04, 0.03, 0.03, 0.03, 0.03, 0.02, 0.02])
_MAX_LOAD_FRICTION_CHANGE = 0.03
_WORN_MOTOR = np.array([0.6, 0.3, 0.1, 0.3, 0.1, 0.02, 0.02])


@dataclass(frozen=True, eq=False)
class TorqueRows:
    """Smoothed samples of one or more logs. Arrays are (R, n) unless stated.

    Attributes:
        log: The index of each row's log, (R,).
        log_time: Each row's time in its own log, (R,).
        motion: The joints' motion, on one clock that runs through all the logs.
        slip: The state of the presliding elements, (R, n, widths).
        torque: The measured torque at the joints, with gravity.
        moving: Where a motor slides throughout the smoothing window.
        duration_s: How much time the rows stand for.
        gravity: The gravity vector under which the model is evaluated, (3,).
        gain: The factor that the sensors apply to each joint's torque, (n,).
    """

    log: NDArray[np.intp]
    log_time: Array
    motion: Motion
    slip: Array
    torque: Array
    moving: Mask
    duration_s: float
    gravity: Array
    gain: Array

    def __len__(self) -> int:
        return len(self.torque)

    def part(self, chosen: NDArray) -> "TorqueRows":
        """Return the rows that a mask or an array of indices chooses."""
        motion = self.motion
        time = motion.time[chosen]
        return replace(
            self,
            log=self.log[chosen],
            log_time=self.log_time[chosen],
            motion=Motion(
                time, motion.position[chosen], motion.velocity[chosen], motion.acceleration[chosen]
            ),
            slip=self.slip[chosen],
            torque=self.torque[chosen],
            moving=self.moving[chosen],
            duration_s=self.duration_s * len(time) / max(len(self), 1),
        )

    def thinned(self, count: int) -> "TorqueRows":
        """Return at most `count` rows that stand for all of them, and favour those in motion."""
        progress = np.cumsum(self.moving.mean(axis=1) + 0.02)
        marks = (np.arange(count) + 0.5) / count * progress[-1]
        chosen = np.unique(np.searchsorted(progress, marks))
        moving_s = self.duration_s * self.moving.any(axis=1).mean()
        return replace(self.part(chosen), duration_s=max(moving_s, CORRELATION_S))


def torque_rows(robot: Robot, logs: Sequence[Log]) -> TorqueRows | None:
    """Return the rows of logs that hold effort, or None if the logs are too short to give any."""
    ideal = ideal_actuators(robot)
    return rows_of(robot, [segments_of(robot, split_logs([log]), ideal) for log in logs])


def rows_of(robot: Robot, segments_by_log: Sequence[Iterable[Segment]]) -> TorqueRows | None:
    """Return the rows of each log's segments, or None if there are no segments."""
    parts = []
    start_s = 0.0
    duration_s = 0.0
    for index, segments in enumerate(segments_by_log):
        first_s = None
        for segment in segments:
            motion = segment.motion
            spacing_s = motion.step_s * np.diff(segment.rows).min()
            stride = max(round(ROW_STEP_S / spacing_s), 1)
            rows = segment.rows[::stride]
            signals = [motion.velocity, motion.acceleration, segment.torque, segment.sliding]
            smoothed = low_pass(np.stack(signals, axis=1), motion.step_s, SMOOTHING_S)[rows]
            time = motion.time[rows]
            if first_s is None:
                first_s = time[0] - start_s
            clock = time - first_s
            indices = np.full(len(rows), index)
            parts.append(
                (indices, time, clock, motion.position[rows], smoothed, segment.slip[rows])
            )
            duration_s += len(rows) * stride * spacing_s
            start_s = clock[-1] + _LOG_SPACING_S
    if not parts:
        return None
    indices, time, clock, position, smoothed, slip = map(np.concatenate, zip(*parts, strict=True))
    velocity, acceleration, torque, sliding = smoothed.swapaxes(0, 1)
    return TorqueRows(
        log=indices,
        log_time=time,
        motion=Motion(clock, position, velocity, acceleration),
        slip=slip,
        torque=torque,
        moving=sliding > 0.98,
        duration_s=duration_s,
        gravity=np.array(robot.profile.gravity, dtype=float),
        gain=np.ones(len(robot.joints)),
    )


@dataclass(frozen=True)
class Change:
    """What may have really changed on the arm since the reference was identified."""

    tool: bool = False
    wear: bool = False
    links: bool = True  # whether the links' own inertias may be corrected a little


ANY_CHANGE = Change(tool=True, wear=True)


@dataclass(frozen=True, eq=False)
class Design:
    """The linear model of some rows, at the motors.

    Attributes:
        rows: The rows.
        error: The measured torque less the reference's, (R, n).
        links: The derivative of the torque by the inertial parameters, (R, n, 10 bodies).
        motors: Its derivative by each motor's MOTOR_TERMS, (R, n, terms).
        friction_nm: The size of the reference's friction, (n,).
    """

    rows: TorqueRows
    error: Array
    links: Array
    motors: Array
    friction_nm: Array


@dataclass(frozen=True, eq=False)
class CoarseFit:
    """The result of fitting a `Design`.

    Attributes:
        cost: -2 log of the marginal likelihood, up to a constant that depends on the rows' count.
        links: The change of the inertial parameters, (10 bodies,).
        motors: The change of each motor's MOTOR_TERMS, (n, terms).
        extra: The weights of the caller's further columns.
        root: The upper Cholesky factor of the posterior's Hessian, as `cho_factor` gives it.
        error: What is left of each row, (R, n).
        noise: The RMS of that while each motor moves, with the floor added, (n,).
    """

    cost: float
    links: Array
    motors: Array
    extra: Array
    root: Array
    error: Array
    noise: Array

    def extra_deviation(self, column: int) -> float:
        """Return the posterior deviation of the weight of one of the further columns."""
        unit = np.eye(len(self.root))[len(self.links) + column]
        return float(np.sqrt(unit @ cho_solve((self.root, False), unit)))


class Reference:
    """A model that logs are compared with, and how far the arm may differ from it.

    Args:
        robot: The arm.
        physics: An identified model, or None for the URDF, which knows no friction.

    Attributes:
        tool_columns: The inertial parameters of the body that holds the tool.
        tool_spread: The prior deviations of a tool's ten inertial parameters.
    """

    def __init__(self, robot: Robot, physics: Physics | None = None) -> None:
        self.robot = robot
        self.identified = physics is not None
        self.physics = physics or Physics.nominal(robot)
        self.inertias = self.physics.loaded(robot)
        terms = self.physics.actuators.coefficients.copy()
        terms[:, BACKLASH] = 0.0  # It needs evenly spaced rows, and acts only for an instant.
        self.actuators = replace(
            self.physics.actuators,
            coefficients=terms,
            coupling=coupling_matrix(robot.joints, robot.profile.coupling),
        )
        self._rigid_bodies: dict[tuple[float, ...], RigidBody] = {}

        masses = np.array([body.inertia[0] for body in robot.bodies])
        total_kg = max(masses.sum(), self.inertias[:, 0].sum(), 0.1)
        link_kg = _OWN_MASS_FRACTION * masses + _ARM_MASS_FRACTION * total_kg
        link_kg[masses == 0] = max(total_kg, 10.0)
        self._link_spread = body_spread(robot, link_kg).ravel()
        if self.identified:
            self._link_spread *= _IDENTIFIED_LINKS
        first = 10 * payload_body(robot)
        self.tool_columns = slice(first, first + 10)
        self.tool_spread = body_spread(robot, np.array([_TOOL_MASS_FRACTION * total_kg]))[0]

    def error(self, rows: TorqueRows) -> Array:
        """Return the measured torque less this model's, at the motors, (R, n)."""
        load, extra, _ = self._torques(rows)
        return self.actuators.to_motors(rows.torque) - rows.gain * (load + extra)

    def design(self, rows: TorqueRows) -> Design:
        """Return the linear model of the rows around this reference."""
        motion = rows.motion
        regressor = self._rigid_body(rows).regressor(
            motion.position, motion.velocity, motion.acceleration
        )
        links = self.actuators.to_motors(regressor.swapaxes(1, 2)).swapaxes(1, 2)
        load, extra, friction = self._torques(rows, links @ self.inertias.ravel())
        motors = self.actuators.motors(motion)
        direction = np.sign(motors.velocity)
        slow = np.tanh(motors.velocity / _SLOW_RAD_S) - direction
        friction_nm = moving_rms(friction, rows.moving)
        shapes = (
            friction,
            direction,
            direction * np.abs(load),
            motors.velocity,
            np.zeros_like(load) if self.identified else slow,
            motors.acceleration,
            np.ones_like(load),
        )
        return Design(
            rows=rows,
            error=self.actuators.to_motors(rows.torque) - rows.gain * (load + extra),
            links=links * rows.gain[:, None],
            motors=np.stack(shapes, axis=-1),
            friction_nm=friction_nm * np.abs(rows.gain),
        )

    def fit(
        self, design: Design, change: Change, extra: Array | None = None, precise: bool = False
    ) -> CoarseFit:
        """Fit a design.

        Args:
            design: The rows' linear model.
            change: What may differ from the reference.
            extra: More columns, (R, n, k), each with a prior deviation of one.
            precise: Trust the rows down to their own noise. That gives better values, but a cost
                that takes every quirk of the arm for evidence.
        """
        rows = design.rows
        count = design.error.shape[1]
        if extra is None:
            extra = np.zeros((len(rows), count, 0))
        link_spread = self._link_spread.copy()
        if not change.links:
            link_spread[:] = 0.0
        if change.tool:
            link_spread[self.tool_columns] += self.tool_spread
        floor = self._noise_floor(rows)
        motor_spread = self._motor_spread(design, change, floor)
        parts = [design.links * link_spread, extra, design.motors * motor_spread]
        columns = np.concatenate(parts, axis=-1)

        independent = min(rows.duration_s / CORRELATION_S, MAX_INDEPENDENT_ROWS, len(rows))
        weight = np.where(rows.moving, 1.0, STUCK_WEIGHT**2) * independent / len(rows)
        solution, root, error, noise, cost = _solve(
            columns, design.error, weight, floor / 10 if precise else floor
        )
        links, weights, motors = np.split(solution, np.cumsum([len(link_spread), extra.shape[-1]]))
        motors = motors.reshape(count, -1) * motor_spread
        return CoarseFit(cost, links * link_spread, motors, weights, root, error, noise)

    def remainder(self, rows: TorqueRows, fit: CoarseFit) -> tuple[Array, Array]:
        """Return what a fit leaves of any number of rows, (R, n), and the tool's columns."""
        errors = []
        tools = []
        for chunk in np.array_split(np.arange(len(rows)), 1 + len(rows) // _CHUNK_ROWS):
            design = self.design(rows.part(chunk))
            fitted = design.links @ fit.links + (design.motors * fit.motors).sum(axis=-1)
            errors.append(design.error - fitted)
            tools.append(design.links[..., self.tool_columns].copy())
        return np.concatenate(errors), np.concatenate(tools)

    def changed(self, fit: CoarseFit) -> Physics:
        """Return this model with the change that a fit found. A tool becomes its payload."""
        friction, coulomb, load, viscous, _, rotor, offset = fit.motors.T
        actuators = self.physics.actuators
        terms = actuators.coefficients.copy()
        terms[:, :BACKLASH] *= 1 + friction[:, None]
        terms[:, [COULOMB, LOAD, VISCOUS, ROTOR]] += np.column_stack(
            [coulomb, load, viscous, rotor]
        )
        terms[:, : ROTOR + 1] = np.maximum(terms[:, : ROTOR + 1], 0.0)
        terms[:, OFFSET] += offset
        refinements = actuators.refinements
        if refinements is not None:
            refinements = refinements.copy()
            for name in FRICTION_GROUPS:
                refinements[:, REFINEMENT_GROUPS[name]] *= 1 + friction[:, None]
        tool = fit.links[self.tool_columns][: len(PAYLOAD_TERMS)]
        return replace(
            self.physics,
            actuators=replace(actuators, coefficients=terms, refinements=refinements),
            payload=self.physics.payload + tool,
        )

    def _noise_floor(self, rows: TorqueRows) -> Array:
        typical_nm = np.full(len(rows.gain), rms(rows.torque) + 1e-9)
        if not self.identified:
            return URDF_NOISE_FLOOR * typical_nm
        usual_nm = self.physics.residual_nm
        if usual_nm is None:
            return IDENTIFIED_NOISE_FLOOR * typical_nm
        return _FLOOR_OVER_USUAL * np.maximum(usual_nm, 0.8 * usual_nm.mean())

    def _motor_spread(self, design: Design, change: Change, floor: Array) -> Array:
        """Return the prior deviations of each motor's terms, (n, terms)."""
        moving = design.rows.moving
        sizes = moving_rms(design.motors, moving[..., None])
        sizes = np.where(sizes > 1e-9, sizes, np.inf)
        if not self.identified:
            # Nothing is known of the motors, so each term may be as large as what is unexplained.
            spread_nm = np.tile(moving_rms(design.error, moving)[:, None], len(MOTOR_TERMS))
            spread_nm[:, MOTOR_TERMS.index("offset")] *= 0.1
            return (spread_nm + floor[:, None]) / sizes
        fractions = _WORN_MOTOR if change.wear else _SETTLED_MOTOR
        spread = (fractions * design.friction_nm[:, None] + floor[:, None]) / sizes
        load = MOTOR_TERMS.index("load")
        spread[:, load] = np.minimum(spread[:, load], _MAX_LOAD_FRICTION_CHANGE)
        return spread

    def _torques(self, rows: TorqueRows, load: Array | None = None) -> tuple[Array, Array, Array]:
        """Return the motors' rigid-body load, their own torque, and the friction within that."""
        motion = rows.motion
        actuators = self.actuators
        if load is None:
            rigid_body = self._rigid_body(rows)
            rigid = rigid_body.torque(motion.position, motion.velocity, motion.acceleration)
            load = actuators.to_motors(rigid)
        if not self.identified or len(rows) < 2:
            return load, np.zeros_like(load), np.zeros_like(load)
        motors = actuators.motors(motion)
        extra, basis = motor_torque(actuators, motors, load, torque_scale(self.robot), rows.slip)
        terms = basis * actuators.coefficients
        friction = extra - terms[..., ROTOR:].sum(axis=-1)
        # The measured torque is smoothed in time, which takes away ripple that passes quickly.
        phase = actuators.ripple_per_rad * motors.velocity * np.hypot(SMOOTHING_S, LOG_SMOOTHING_S)
        smoothed_away = terms[..., RIPPLE_SIN:].sum(axis=-1) * (1 - np.exp(-np.square(phase) / 2))
        return load, extra - smoothed_away, friction

    def _rigid_body(self, rows: TorqueRows) -> RigidBody:
        gravity = tuple(rows.gravity.tolist())
        if gravity not in self._rigid_bodies:
            profile = self.robot.profile.model_copy(update={"gravity": gravity})
            mounted = replace(self.robot, profile=profile)
            self._rigid_bodies[gravity] = RigidBody(mounted, self.inertias)
        return self._rigid_bodies[gravity]


def moving_rms(values: Array, moving: Mask) -> Array:
    """Return the RMS along the rows in which a motor moves, or along all if it never does."""
    counted = moving | ~moving.any(axis=0)
    return np.sqrt((np.square(values) * counted).sum(axis=0) / counted.sum(axis=0))


def _solve(
    columns: Array, target: Array, weight: Array, floor: Array
) -> tuple[Array, Array, Array, Array, float]:
    """Return a ridge regression's solution, Cholesky factor, error, noise and cost.

    The last columns, one for each of MOTOR_TERMS, have separate unknowns for each motor. The noise
    is fitted in turn with the unknowns.
    """
    _, count, width = columns.shape
    shared = width - len(MOTOR_TERMS)
    size = shared + count * len(MOTOR_TERMS)
    own = np.arange(shared, size).reshape(count, -1)
    unknowns = np.hstack([np.tile(np.arange(shared), (count, 1)), own])
    by_motor = columns.swapaxes(0, 1)
    weighted = by_motor.swapaxes(1, 2) * weight.T[:, None, :]
    products = weighted @ by_motor
    projections = (weighted @ target.T[..., None])[..., 0]
    evidence = weight.sum(axis=0)

    variance = 0.01 * (weight * np.square(target)).sum(axis=0) / evidence + np.square(floor)
    for _ in range(_NOISE_ITERATIONS):
        scaled = products / variance[:, None, None]
        hessian = np.eye(size)
        hessian[:shared, :shared] += scaled[:, :shared, :shared].sum(axis=0)
        gradient = np.zeros(size)
        for motor, start in enumerate(own[:, 0]):
            block = slice(start, start + len(MOTOR_TERMS))
            hessian[:shared, block] = scaled[motor, :shared, shared:]
            hessian[block, block] += scaled[motor, shared:, shared:]
            gradient[unknowns[motor]] += projections[motor] / variance[motor]
        factor = cho_factor(hessian, check_finite=False)  # It reads only the upper triangle.
        solution = cho_solve(factor, gradient, check_finite=False)
        error = target - (by_motor @ solution[unknowns][..., None])[..., 0].T
        squares = (weight * np.square(error)).sum(axis=0)
        cost = (squares + evidence * np.square(floor)) / variance + evidence * np.log(variance)
        variance = squares / evidence + np.square(floor)
    total = cost.sum() + solution @ solution + 2 * np.log(np.diag(factor[0])).sum()
    return solution, factor[0], error, np.sqrt(variance), float(total)
