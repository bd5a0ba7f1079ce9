"""Fits one joint's stiffness and damping, by Newton's method.

The encoder reads the link, so the link's torque L is known from the rigid model. The motor is at
q + compliance (L - damping_s L'), and what it needs beyond L is its own inertia, friction and
ripple along that motion. Stiffness shows where the link rings, and in the ripple's phase.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter1d, minimum_filter1d
from torch import Tensor

from armtrim.arrays import Array, Mask
from armtrim.errors import error_at
from armtrim.logs.log import EvenSegment, Log, even_segments, portions
from armtrim.model import friction as term
from armtrim.model.dynamics import EffortUnits, Physics, added_gravity, torque_scale
from armtrim.model.friction import RIPPLE_COS, RIPPLE_SIN, Actuators
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import COMPLIANCE, Servos, twist
from armtrim.robot.robot import Robot
from armtrim_dynamics import hessian, newton
from armtrim_learn.identification.priors import inertia_spread
from armtrim_learn.identification.segments import PIECE_S, cut, liveliest
from armtrim_learn.identification.servos import (
    ServoIdentification,
    fit_integrals,
    identify_servos,
    without_integrals,
)

# MERGED: The signals from which joint springs are fitted, all through the same zero-phase filter.

SMOOTHING_S = 0.014  # the fourth derivative of an encoder's steps needs this much
SAMPLE_S, ROW_S, EDGE_S = 0.004, 0.012, 0.1
SLIDING_RAD_S = 0.08  # friction is then past its breakaway peak
LOADED = 0.004  # of the torque limit: the gear is then on one flank
STUDIED_S = 240.0


@dataclass(frozen=True, eq=False)
class Rows:
    time: Array  # (T,), running on from one part to the next
    link: Array  # (6, T, n): the angle and its derivatives
    load: Array  # (4, T, n): the link's torque and its derivatives
    torque: Array  # (2, T, n): the motor's, as measured, and its rate
    usable: Mask  # (T, n)


def rows_of(robot: Robot, logs: Sequence[Log], physics: Physics) -> Rows | None:
    parts, elapsed_s = [], 0.0
    for log, own in liveliest(cut(logs), STUDIED_S):
        # A driver's velocity often lags its position, which would pass for damping.
        for stretch in even_segments(replace(log, velocity=None), robot):
            if stretch.motion.time[-1] > 3 * EDGE_S:
                time, *signals = _part(robot, stretch, physics)
                time = time + stretch.start_s
                kept = (time >= log.time[own.start]) & (time <= log.time[own.stop - 1])
                parts.append(
                    [time[kept] - time[0] + elapsed_s, *(x[..., kept, :] for x in signals)]
                )
                elapsed_s += float(np.ptp(time))
    if not parts:
        return None
    times, *columns = zip(*parts, strict=True)
    link, load, torque, usable = (np.concatenate(x, axis=-2) for x in columns)
    return Rows(np.concatenate(times), link, load, torque, usable.astype(bool))


def _part(robot: Robot, stretch: EvenSegment, physics: Physics) -> tuple[Array, ...]:
    motion, effort = stretch.motion, stretch.log.effort
    assert effort is not None
    thin = max(round(SAMPLE_S / motion.step_s), 1)
    time, step_s = motion.time[::thin], thin * motion.step_s
    position, effort = (
        gaussian_filter1d(x, SMOOTHING_S / motion.step_s, 0, mode="nearest", truncate=7)[::thin]
        for x in (motion.position, stretch.resampled(effort))
    )
    torque = EffortUnits(robot).to_command(effort, position) + added_gravity(robot).at(position)
    link = _derivatives(time, position, 6)
    load = _derivatives(time, RigidBody(robot, physics.inertias).torque(*link[:3]), 4)
    measured = _derivatives(time, torque, 2)
    steady = (np.abs(link[1]) > SLIDING_RAD_S) & (np.abs(load[0]) > LOADED * torque_scale(robot))
    usable = minimum_filter1d(steady, 1 + 2 * round(2.5 * SMOOTHING_S / step_s), axis=0)
    edge = round(EDGE_S / step_s)
    rows = slice(edge, len(time) - edge, max(round(ROW_S / step_s), 1))
    return time[rows], *(x[..., rows, :] for x in (link, load, measured, usable))


def _derivatives(time: Array, values: Array, count: int) -> Array:
    """By a spline: at a resonance, repeated differences would lose several percent."""
    spline = make_interp_spline(time, values, k=7)
    return np.array([spline(time, order) for order in range(count)])


BLOCK_S = 1.0  # errors in different blocks count as independent
TWIST_RAD, DAMPING_S = 0.02, 0.003  # the sizes to expect, at the torque limit
LAG_S = 0.002  # by which the logged torque may trail the logged position
EVIDENCE_S = 0.1  # how long one row's worth of independent evidence takes


class Linearised(NamedTuple):
    """In units of the noise."""

    errors: Array  # (T,)
    by_unknowns: Array  # (T, unknowns)
    by_load: Array  # (4, T): by the link's torque at the same time, and by its derivatives


class JointFit:
    """The unknowns count from the rigid fit's values, each in units of its prior's deviation."""

    def __init__(self, rows: Rows, actuators: Actuators, joint: int, limit: float) -> None:
        used, known = rows.usable[:, joint], actuators.coefficients[joint]
        time, link, load = rows.time[used], rows.link[:, used, joint], rows.load[:, used, joint]
        self._blocks = np.unique(time // BLOCK_S, return_inverse=True)[1]
        self._link, self._load = torch.from_numpy(link), torch.from_numpy(load)
        self._torque = torch.from_numpy(rows.torque[0, used, joint])
        self._ripple_per_rad = rate = float(actuators.ripple_per_rad[joint])
        self._swing = self._link[0] - self._link[0].mean()
        # What the filter makes of a ripple whose frequency sweeps.
        chirp = 1 - 1j * rate * link[2] * SMOOTHING_S**2
        passed = np.exp(-np.square(rate * link[1] * SMOOTHING_S) / (2 * chirp)) / np.sqrt(chirp)
        self._passed = torch.from_numpy(np.array([np.abs(passed), np.angle(passed)]))
        age, direction = (time - time.mean()) / np.ptp(time), np.sign(link[1])
        plain = [direction, direction * np.abs(load[0]), np.ones_like(age)]
        plain += [link[1] * age, link[1] * age**2]  # viscous friction falls as the joint warms
        self._plain = torch.from_numpy(np.array([*plain, -rows.torque[1, used, joint]]))
        inertia = known[term.ROTOR] + 1e-3 * limit
        table = [
            (0.0, TWIST_RAD / limit), (0.0, DAMPING_S), (0.0, inertia),
            (known[term.ROTOR], inertia), (known[term.VISCOUS], 0.1 * limit),
            (known[term.RIPPLE_SIN], 0.02 * limit), (known[term.RIPPLE_COS], 0.02 * limit),
            (0.0, 0.01 * rate), (known[term.BACKLASH], 5e-4), (1.0, 0.1),
            (known[term.COULOMB], 0.1 * limit), (known[term.LOAD], 0.1),
            (known[term.OFFSET], 0.1 * limit), (0.0, 0.1 * limit), (0.0, 0.1 * limit), (0.0, LAG_S),
        ]  # fmt: skip
        self._start, self._spread = torch.tensor(table, dtype=torch.float64).T
        self.x, self._weight = torch.zeros_like(self._start), 1.0

    def errors(self, x: Tensor, load: Tensor | None = None) -> Tensor:
        values = self._start + self._spread * x
        compliance, damping_s, misplaced, rotor, viscous, sine, cosine, rate, backlash = values[:9]
        # A rigid fit cannot tell a first link's inertia from its rotor's.
        load = values[9] * (self._load if load is None else load) - misplaced * self._link[2:]
        angle, speed, acceleration = self._link[:3] + compliance * (load[:3] - damping_s * load[1:])
        angle = angle + backlash * self._load[0].sign() / 2
        phase = self._ripple_per_rad * angle + rate * self._swing + self._passed[1]
        ripple = self._passed[0] * (sine * phase.sin() + cosine * phase.cos())
        motor = (rotor + misplaced) * acceleration + viscous * speed + ripple
        return motor + load[0] + values[10:] @ self._plain - self._torque

    def loss(self, x: Tensor) -> Tensor:
        return (self._weight * self.errors(x).square().sum() + x @ x) / 2

    def fit(self, start: Tensor | None = None) -> "JointFit":
        """The errors at the start tell the size of the noise."""
        x = self.x if start is None else start
        self._weight = ROW_S / EVIDENCE_S / (float(self.errors(x).square().mean()) + 1e-18)
        self.x = newton(self.loss, x, warm_start=0, iterations=25, tolerance=1e-5, max_step=1.0).x
        return self

    def linearised(self) -> Linearised:
        errors = self.errors(self.x, load := self._load.clone().requires_grad_())
        (by_load,) = torch.autograd.grad(errors.sum(), load)
        found = (errors.detach(), torch.func.jacfwd(self.errors)(self.x), by_load)
        return Linearised(*(self._weight**0.5 * x.numpy() for x in found))

    def result(self) -> tuple[Array, Array, Array]:
        """The spring, half its 95 % interval, and the ripple's sine, cosine and rate."""
        x, (errors, slopes, _) = self.x, self.linearised()
        inverse = np.linalg.pinv(hessian(self.loss, x).numpy())
        # Errors are correlated in time, so the scatter of the blocks' gradients sets the scale.
        blocks = np.zeros((self._blocks.max() + 1, len(x)))
        np.add.at(blocks, self._blocks, slopes * errors[:, None])
        covariance = inverse @ (blocks.T @ blocks + np.eye(len(x))) @ inverse
        values = (self._start + self._spread * x).numpy()
        margins = 1.96 * self._spread.numpy() * np.sqrt(covariance.diagonal())
        sine, cosine, faster = values[5:8]
        ripple = complex(sine, cosine) * np.exp(-1j * faster * float(self._link[0].mean()))
        return (
            values[:2],
            margins[:2],
            np.array([ripple.real, ripple.imag, self._ripple_per_rad + faster]),
        )


# MERGED: A rigid fit takes part of the ringing for inertia, which would bias stiffness by a tenth. So
# the links are fitted again, with the springs in place.

INSTANT_S = 0.001
# A value and its first two rates, from the values one instant before, now, and one after.
_STENCILS = np.array([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]]) / INSTANT_S ** np.arange(3)[:, None]


def inertia_change(robot: Robot, rows: Rows, fits: dict[int, JointFit]) -> Array:
    """(bodies, 10): one Gauss-Newton step, in which each joint's own unknowns follow."""
    spread, rigid = inertia_spread(robot), RigidBody(robot)
    linear = {joint: fit.linearised() for joint, fit in fits.items()}
    slopes = {joint: np.zeros((len(x.errors), spread.size)) for joint, x in linear.items()}
    for instant, stencil in zip((-INSTANT_S, 0, INSTANT_S), _STENCILS.T, strict=True):
        series = [instant**order / math.factorial(order) for order in range(4)]
        regressor = rigid.regressor(*(np.tensordot(series, rows.link[k:][:4], 1) for k in range(3)))
        for joint, x in linear.items():
            used = regressor[rows.usable[:, joint], joint] * spread.ravel()
            slopes[joint] += (stencil @ x.by_load[:3])[:, None] * used
    curvature, gradient = np.eye(spread.size), np.zeros(spread.size)
    for joint, (errors, own, _) in linear.items():
        shared, mixed = slopes[joint], own.T @ slopes[joint]
        inner = own.T @ own + np.eye(len(mixed))
        curvature += shared.T @ shared - mixed.T @ np.linalg.solve(inner, mixed)
        gradient += shared.T @ errors
    return -spread * np.linalg.solve(curvature, gradient).reshape(spread.shape)


# MERGED: Adds elastic joints to an identified arm.

MIN_RATE_HZ = 100.0
MIN_BLOCKS = 8
ROUNDS = 3
# The widest 95 % interval, as a share of the value, that identifies compliance, and damping.
KNOWN_WITHIN = np.array([0.3, 0.9])


@dataclass(frozen=True, eq=False)
class SpringIdentification:
    """The arrays are (n, 2), as in `springs`. A joint whose stiffness does not show stays rigid."""

    physics: Physics
    values: Array
    margins: Array  # half the 95 % interval
    known: Mask
    servo_fit: ServoIdentification | None = None  # of the motors, without their springs


def identify_springs(robot: Robot, logs: Sequence[Log], rigid: Physics) -> SpringIdentification:
    _require_suitable(robot, logs)
    count, actuators = len(robot.joints), rigid.actuators
    values, margins, ripples = (
        np.zeros((count, 2)),
        np.full((count, 2), np.inf),
        np.zeros((count, 3)),
    )
    for joint, fit in _fits(robot, logs, rigid).items():
        values[joint], margins[joint], ripples[joint] = fit.result()
    known = margins < KNOWN_WITHIN * values
    known &= (elastic := known[:, :1].copy())
    if not elastic.any():
        return SpringIdentification(rigid, values, margins, known)
    springs, coefficients = np.where(known, values, 0.0), actuators.coefficients.copy()
    # The ripple follows the motor's angle, so the twist has shifted it.
    waves = [RIPPLE_SIN, RIPPLE_COS]
    coefficients[:, waves] = np.where(elastic, ripples[:, :2], coefficients[:, waves])
    rates = np.where(elastic[:, 0], ripples[:, 2], actuators.ripple_per_rad)
    actuators = replace(actuators, coefficients=coefficients, ripple_per_rad=rates)
    physics, servo_fit = with_springs(robot, logs, replace(rigid, actuators=actuators), springs)
    return SpringIdentification(physics, values, margins, known, servo_fit)


def with_springs(
    robot: Robot, logs: Sequence[Log], rigid: Physics, springs: Array
) -> tuple[Physics, ServoIdentification | None]:
    """Any position servos are fitted again: at the motors, and with their integrals."""
    physics = replace(rigid, actuators=replace(rigid.actuators, springs=springs))
    if not rigid.servos:
        return physics, None
    logs = [_at_motors(robot, log, rigid, springs) for log in logs]
    integrals = fit_integrals(robot, logs)
    fit = identify_servos(robot, [without_integrals(robot, x, integrals) for x in logs], rigid)
    servos = fit.servos.coefficients.copy()
    servos[:, COMPLIANCE] += springs[:, 0]
    return replace(physics, servos=Servos(servos), servo_integrals=integrals), fit


def _fits(robot: Robot, logs: Sequence[Log], physics: Physics) -> dict[int, JointFit]:
    """Of the joints that slide under load for long enough, in turn with the links' inertias."""
    fits: dict[int, JointFit] = {}
    for remaining in reversed(range(ROUNDS)):
        if (rows := rows_of(robot, logs, physics)) is None:
            break
        starts = {joint: fit.x for joint, fit in fits.items()}
        fits = {
            joint: JointFit(rows, physics.actuators, joint, limit).fit(starts.get(joint))
            for joint, limit in enumerate(torque_scale(robot))
            if len(np.unique(rows.time[rows.usable[:, joint]] // BLOCK_S)) >= MIN_BLOCKS
        }
        if not (fits and remaining):
            break
        physics = replace(physics, inertias=physics.inertias + inertia_change(robot, rows, fits))
    return fits


def _require_suitable(robot: Robot, logs: Sequence[Log]) -> None:
    if robot.profile.coupling:
        raise error_at(robot.source, None, "elastic joints cannot be fitted with 'coupling'")
    for log in logs:
        if log.effort is None:
            raise error_at(log.source, None, "needs an effort for every joint, to show stiffness")
        if log.step_s > 1.01 / MIN_RATE_HZ:
            cause = f"has {1 / log.step_s:.0f} rows a second; ringing needs {MIN_RATE_HZ:g} or more"
            raise error_at(log.source, None, cause)


def _at_motors(robot: Robot, log: Log, physics: Physics, springs: Array) -> Log:
    links, positions = RigidBody(robot, physics.inertias), []
    for part, own in portions(log, PIECE_S):
        position = part.position.copy()
        for stretch in even_segments(part, robot):
            motion = stretch.motion
            load = links.torque(motion.position, motion.velocity, motion.acceleration)
            position[stretch.rows] += stretch.at_rows(twist(load, motion.step_s, springs)[0])
        positions.append(position[own])
    return replace(log, position=np.concatenate(positions), velocity=None)
