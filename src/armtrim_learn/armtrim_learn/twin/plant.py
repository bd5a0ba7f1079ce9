"""The twin's parameters, from an identified model or from a built-in simulated arm."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.model.dynamics import Physics
from armtrim.model.friction import (
    BACKLASH,
    COULOMB,
    LOAD,
    OFFSET,
    REFINEMENT_GROUPS,
    RIPPLE_COS,
    RIPPLE_SIN,
    ROTOR,
    STRIBECK,
    VISCOUS,
)
from armtrim.model.rigid_body import RigidBody
from armtrim.model.servo import Servos
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim_sim.arm import true_inertias
from armtrim_sim.parameters import PlantParameters, plant_parameters_for

# A log does not tell a first-order lag from a pure delay, so an identified one is split in two.
LAG_FRACTION = 0.4  # of a torque's delay, which becomes a lag
SERVO_DELAY_FRACTION = 0.4  # of a servo's lag, which becomes a delay
STICKING_SMOOTHING_RAD_S = 0.004  # Friction that changes sign faster than this is taken to stick.
STIFFEST_SERVO_RAD_S = 60.0
ENCODER_BITS = 18
_MIN_ROTOR_FRACTION = 0.01  # of the link's inertia
_MIN_LAG_S = 1e-4


class Joints(NamedTuple):
    """The joints' parameters, each (n,) or (arms, n).

    Torques are at the motor, in the units of a command.
    """

    rotor: Array  # inertia
    coulomb: Array
    load_friction: Array
    stribeck: Array
    stribeck_rad_s: Array
    smoothing_rad_s: Array  # zero for friction that sticks
    viscous: Array
    offset: Array
    ripple_sin: Array
    ripple_cos: Array
    ripple_per_rad: Array
    backlash: Array
    bearing: Array  # the dry friction on the link while it crosses the backlash
    delay_s: Array
    lag_s: Array
    gain: Array  # the torque for each unit of command
    limit: Array
    servo_kp: Array  # zero on an arm that takes torque
    servo_kd: Array
    servo_integral_per_s: Array
    senses_link: Array  # 1 if the servo's encoder is on the link, and 0 if it is on the motor
    load_coupling: Array  # the fraction of the link's torque that acts on the motor


@dataclass(frozen=True, eq=False)
class Plant:
    """All that describes one twin, or a batch of them.

    Attributes:
        inertias: (bodies, 10), or (arms, bodies, 10).
        joints: The motors, gears and servos.
        adds_gravity: Whether the robot itself adds the URDF's gravity torque to a command.
        tick_rad: The encoders' resolution.
        refinements: The identified model's finer friction terms, if it has any.
        coupling: The matrix that takes joint angles to motor angles, if they differ.
    """

    inertias: Array
    joints: Joints
    adds_gravity: bool
    tick_rad: float
    refinements: Array | None = None
    coupling: Array | None = None


def is_identified(robot: Robot, physics: Physics) -> bool:
    """Return whether the model has servo terms, or other inertias than the URDF's."""
    if physics.servos is not None:
        return True
    return not np.allclose(physics.inertias, Physics.nominal(robot).inertias, rtol=1e-12, atol=0)


def twin_problem(robot: Robot, version: Version) -> str | None:
    """Return why no twin can be made of this model, or None if one can.

    Raises:
        InputError: The robot can have no twin, whatever its model.
    """
    plant_parameters_for(robot)  # It refuses a robot that cannot be simulated.
    interface = robot.drive.interface
    if interface == "velocity":
        cause = "a policy adds a torque or a position offset, and this arm takes velocities"
        raise error_at(robot.source, None, cause)
    identified = is_identified(robot, version.physics)
    if version.arm == "recorded" and not identified:
        return "is of a real arm, but is not identified: run `armtrim identify` first"
    if interface == "position" and identified and version.physics.servos is None:
        return "has no servo terms: identify it from a log that holds the targets"
    return None


def plant_of(robot: Robot, version: Version) -> Plant:
    """Return the twin of a version that has been through `as_commanded`."""
    problem = twin_problem(robot, version)
    if problem:
        raise error_at("the model", None, problem)
    if is_identified(robot, version.physics):
        return identified_plant(robot, version.physics)
    return simulated_plant(robot, plant_parameters_for(robot))


def simulated_plant(robot: Robot, parameters: PlantParameters) -> Plant:
    """Return the twin of an arm of `armtrim_sim`, half warmed up."""
    p = parameters
    if robot.drive.interface == "position":
        dry_factor: Array | float = 1.0
        viscous_factor: Array | float = 1.0
        servo_kp = p.servo_kp
        adds_gravity = p.servo_knows_gravity
    else:  # The robot itself compensates a part of its friction.
        dry_factor = 1 - p.adds_coulomb
        viscous_factor = 1 - p.adds_viscous
        servo_kp = np.zeros(len(robot.joints))
        adds_gravity = p.adds_gravity
    joints = _joints(
        robot,
        rotor=p.rotor_inertia,
        coulomb=dry_factor * p.coulomb,
        load_friction=dry_factor * p.load_friction,
        stribeck=dry_factor * p.coulomb * p.stribeck_peak,
        stribeck_rad_s=p.stribeck_rad_s,
        viscous=viscous_factor * p.viscous * (1 - p.warm_viscous_drop / 2),
        ripple_sin=-p.ripple * np.cos(p.ripple_phase),
        ripple_cos=-p.ripple * np.sin(p.ripple_phase),
        ripple_per_rad=p.ripple_per_rad,
        backlash=p.backlash_rad,
        bearing=p.bearing_friction,
        delay_s=p.delay_s,
        lag_s=p.drive_lag_s,
        gain=p.torque_constant,
        servo_kp=servo_kp,
        servo_kd=p.servo_kd,
        servo_integral_per_s=p.servo_integral_per_s,
        senses_link=p.servo_senses_link,
    )
    inertias = np.array([inertia.toDynamicParameters() for inertia in true_inertias(robot, p)])
    return Plant(inertias, joints, adds_gravity, tick_rad=2 * np.pi / 2**p.encoder_bits)


def identified_plant(robot: Robot, physics: Physics) -> Plant:
    """Return the twin of an identified model that has been through `as_commanded`.

    Where the model smooths friction or leads a delay, the twin sticks and lags.
    """
    actuators = physics.actuators
    drive = robot.drive
    inertias = physics.loaded(robot)
    link_inertia = RigidBody(robot, inertias).joint_inertia(robot.home)
    terms = actuators.coefficients.T
    coulomb = terms[COULOMB]
    if actuators.refinements is not None:  # The presliding elements carry this part.
        coulomb = coulomb - actuators.refinements[:, REFINEMENT_GROUPS["presliding_nm"]].sum(axis=1)
    smoothing = actuators.smoothing_rad_s
    joints = _joints(
        robot,
        rotor=np.maximum(terms[ROTOR], _MIN_ROTOR_FRACTION * link_inertia),
        coulomb=coulomb,
        load_friction=terms[LOAD],
        stribeck=terms[STRIBECK],
        stribeck_rad_s=actuators.stribeck_rad_s,
        smoothing_rad_s=np.where(smoothing > STICKING_SMOOTHING_RAD_S, smoothing, 0.0),
        viscous=terms[VISCOUS],
        offset=terms[OFFSET],
        ripple_sin=terms[RIPPLE_SIN],
        ripple_cos=terms[RIPPLE_COS],
        ripple_per_rad=actuators.ripple_per_rad,
        backlash=np.maximum(terms[BACKLASH], 0.0),
        delay_s=(1 - LAG_FRACTION) * actuators.delay_s,
        lag_s=np.maximum(LAG_FRACTION * actuators.delay_s, _MIN_LAG_S),
    )
    tick_rad = 2 * np.pi / 2**ENCODER_BITS
    if drive.interface == "position":
        assert physics.servos is not None
        joints = _with_servos(robot, joints, physics.servos, link_inertia)
        return Plant(inertias, joints, adds_gravity=False, tick_rad=tick_rad)
    adds_gravity = bool(drive.command.robot_adds_gravity)
    plant = Plant(inertias, joints, adds_gravity, tick_rad)
    return replace(plant, refinements=actuators.refinements, coupling=actuators.coupling)


def _with_servos(robot: Robot, joints: Joints, servos: Servos, link_inertia: Array) -> Joints:
    """Add a proportional loop behind a delay.

    Its response has the identified deflection, lag, deadband and backlash.
    """
    drive = robot.drive
    compliance, lag_s, lag_s2, deadband, backlash, bias = servos.coefficients.T
    min_compliance = 1 / ((link_inertia + joints.rotor) * STIFFEST_SERVO_RAD_S**2)
    kp = 1 / np.maximum(compliance, min_compliance)
    # A servo too stiff to simulate becomes a softer one that feels less of its load.
    load_coupling = kp * compliance
    # The stock controller reads one period ahead, and any command is held for a period.
    periods_ahead = 0.5 if drive.streams else -0.5
    lag_s = np.maximum(lag_s + drive.period_s * periods_ahead, 0.002)
    delay_s = SERVO_DELAY_FRACTION * lag_s
    response_s = (1 - SERVO_DELAY_FRACTION) * lag_s
    inertia_s2 = np.maximum(lag_s2 - delay_s**2 / 2 - delay_s * response_s, response_s**2 / 8)
    return joints._replace(
        rotor=load_coupling * joints.rotor + kp * inertia_s2,
        coulomb=load_coupling * joints.coulomb + kp * deadband,
        load_friction=load_coupling * joints.load_friction,
        stribeck=load_coupling * joints.stribeck,
        smoothing_rad_s=np.zeros_like(kp),
        viscous=load_coupling * joints.viscous,
        offset=load_coupling * joints.offset + kp * bias,
        ripple_sin=load_coupling * joints.ripple_sin,
        ripple_cos=load_coupling * joints.ripple_cos,
        backlash=backlash,
        delay_s=delay_s,
        lag_s=np.full_like(kp, _MIN_LAG_S),
        limit=np.full_like(kp, np.inf),
        servo_kp=kp,
        servo_kd=kp * response_s,
        load_coupling=load_coupling,
    )


def _joints(robot: Robot, **given: Array | float) -> Joints:
    """Return joints with the given parameters, each as (n,), and otherwise ideal."""
    values: dict[str, Array | float] = dict.fromkeys(Joints._fields, 0.0)
    values.update(gain=1.0, load_coupling=1.0, limit=robot.limits.torque)
    values.update(given)
    count = len(robot.joints)
    return Joints(**{name: np.full(count, value, float) for name, value in values.items()})
