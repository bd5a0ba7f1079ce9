"""Adds elastic joints to an identified arm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from armtrim._arrays import Array, Mask
from armtrim._errors import located
from armtrim._logs.log import Log, portions, stretches
from armtrim._model.actuator import RIPPLE_COS, RIPPLE_SIN
from armtrim._model.physics import Physics, torque_scale
from armtrim._model.rigid import RigidBody
from armtrim._model.servo import COMPLIANCE, Servos
from armtrim._model.springs import twist
from armtrim._robot.robot import Robot
from armtrim_learn._identification.pieces import PIECE_S
from armtrim_learn._identification.servo_integrals import fit_integrals, without_integrals
from armtrim_learn._identification.servos import ServoIdentification, identify_servos
from armtrim_learn._springs.fit import BLOCK_S, JointFit
from armtrim_learn._springs.links import inertia_change
from armtrim_learn._springs.rows import rows_of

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
    if robot._profile.coupling:
        raise located(robot._source, None, "elastic joints cannot be fitted with 'coupling'")
    for log in logs:
        if log.effort is None:
            raise located(log.source, None, "needs an effort for every joint, to show stiffness")
        if log.step_s > 1.01 / MIN_RATE_HZ:
            cause = f"has {1 / log.step_s:.0f} rows a second; ringing needs {MIN_RATE_HZ:g} or more"
            raise located(log.source, None, cause)


def _at_motors(robot: Robot, log: Log, physics: Physics, springs: Array) -> Log:
    links, positions = RigidBody(robot, physics.inertias), []
    for part, own in portions(log, PIECE_S):
        position = part.position.copy()
        for stretch in stretches(part, robot):
            motion = stretch.motion
            load = links.torque(motion.position, motion.velocity, motion.acceleration)
            position[stretch.rows] += stretch.at_rows(twist(load, motion.step_s, springs)[0])
        positions.append(position[own])
    return replace(log, position=np.concatenate(positions), velocity=None)
