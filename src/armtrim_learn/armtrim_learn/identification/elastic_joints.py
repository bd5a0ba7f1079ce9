"""Adds flexible joints to an arm that has been identified as rigid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.errors import error_at
from armtrim.logs.log import Log, even_segments, portions
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.friction import RIPPLE_COS, RIPPLE_SIN
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import COMPLIANCE, Servos, twist
from armtrim.robot.robot import Robot
from armtrim_learn.identification.segments import SEGMENT_S
from armtrim_learn.identification.servo_integrals import fit_integrals, without_integrals
from armtrim_learn.identification.servos import ServoIdentification, regress_servos
from armtrim_learn.identification.spring_fit import BLOCK_S, SpringFit, inertia_change
from armtrim_learn.identification.spring_signals import spring_signals

MIN_RATE_HZ = 100.0
MIN_BLOCKS = 8
ITERATIONS = 3
# The widest 95 % margins, relative to the value, at which compliance and damping count as known.
MAX_RELATIVE_MARGINS = np.array([0.3, 0.9])


@dataclass(frozen=True, eq=False)
class SpringIdentification:
    """The result of fitting joint springs. A joint whose stiffness does not show stays rigid.

    Attributes:
        physics: The model, with the springs that are known.
        values: Each joint's compliance and damping_s, (n, 2).
        margins: Half of the 95 % interval of each value.
        known: The values that the logs determine.
        servo_fit: The position servos, fitted at the motors and so without the springs.
    """

    physics: Physics
    values: Array
    margins: Array
    known: Mask
    servo_fit: ServoIdentification | None = None


def identify_springs(robot: Robot, logs: Sequence[Log], rigid: Physics) -> SpringIdentification:
    """Fit each joint's stiffness and damping, starting from the rigid model of the same logs."""
    _require_suitable(robot, logs)
    count = len(robot.joints)
    values = np.zeros((count, 2))
    margins = np.full((count, 2), np.inf)
    ripples = np.zeros((count, 3))
    for joint, fit in _fit_joints(robot, logs, rigid).items():
        values[joint], margins[joint], ripples[joint] = fit.result()
    known = margins < MAX_RELATIVE_MARGINS * values
    flexible = known[:, 0].copy()
    known &= flexible[:, None]  # Damping means nothing without a stiffness.
    if not flexible.any():
        return SpringIdentification(rigid, values, margins, known)

    # The ripple follows the motor's angle, so the twist has shifted it.
    coefficients = rigid.actuators.coefficients.copy()
    coefficients[flexible, RIPPLE_SIN] = ripples[flexible, 0]
    coefficients[flexible, RIPPLE_COS] = ripples[flexible, 1]
    frequencies = np.where(flexible, ripples[:, 2], rigid.actuators.ripple_per_rad)
    actuators = replace(rigid.actuators, coefficients=coefficients, ripple_per_rad=frequencies)
    springs = np.where(known, values, 0.0)
    physics, servo_fit = with_springs(robot, logs, replace(rigid, actuators=actuators), springs)
    return SpringIdentification(physics, values, margins, known, servo_fit)


def with_springs(
    robot: Robot, logs: Sequence[Log], rigid: Physics, springs: Array
) -> tuple[Physics, ServoIdentification | None]:
    """Add springs to a model, and fit any position servos again at the motors, with integrals."""
    physics = replace(rigid, actuators=replace(rigid.actuators, springs=springs))
    if not rigid.servos:
        return physics, None
    motor_logs = [_at_motors(robot, log, rigid, springs) for log in logs]
    integrals = fit_integrals(robot, motor_logs)
    corrected_logs = [without_integrals(robot, log, integrals) for log in motor_logs]
    servo_fit = regress_servos(robot, corrected_logs, rigid)
    coefficients = servo_fit.servos.coefficients.copy()
    coefficients[:, COMPLIANCE] += springs[:, 0]
    return replace(physics, servos=Servos(coefficients), servo_integrals=integrals), servo_fit


def _fit_joints(robot: Robot, logs: Sequence[Log], physics: Physics) -> dict[int, SpringFit]:
    """Fit the joints that slide under load for long enough, in turn with the links' inertias."""
    fits: dict[int, SpringFit] = {}
    for iteration in range(ITERATIONS):
        signals = spring_signals(robot, logs, physics)
        if signals is None:
            break
        starts = {joint: fit.x for joint, fit in fits.items()}
        fits = {}
        for joint, torque_limit in enumerate(torque_scale(robot)):
            blocks = np.unique(signals.time[signals.usable[:, joint]] // BLOCK_S)
            if len(blocks) >= MIN_BLOCKS:
                fits[joint] = SpringFit(signals, physics.actuators, joint, torque_limit)
                fits[joint].solve(starts.get(joint))
        if not fits or iteration == ITERATIONS - 1:
            break
        physics = replace(physics, inertias=physics.inertias + inertia_change(robot, signals, fits))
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
    """Return the log with the springs' twist added to its positions."""
    rigid_body = RigidBody(robot, physics.inertias)
    positions = []
    for portion, own_rows in portions(log, SEGMENT_S):
        position = portion.position.copy()
        for segment in even_segments(portion, robot):
            motion = segment.motion
            load = rigid_body.torque(motion.position, motion.velocity, motion.acceleration)
            position[segment.rows] += segment.at_rows(twist(load, motion.step_s, springs)[0])
        positions.append(position[own_rows])
    return replace(log, position=np.concatenate(positions), velocity=None)
