"""The twin's parameters, from an identified model or from a built-in simulated arm."""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.model.dynamics import Physics
from armtrim.model.rigid_body import RigidBody
from armtrim.model.twin import NO_LIMIT, ActuatorNetwork, Joints, Twin
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim_learn.twin.joints import joints_of
from armtrim_learn.twin.kernel import step_within
from armtrim_sim.arm import true_inertias
from armtrim_sim.parameters import PlantParameters, plant_parameters_for

STIFFEST_SERVO_RAD_S = 60.0
ENCODER_BITS = 18
_SIMULATED_STEP_S = 0.001


@dataclass(frozen=True, eq=False)
class Plant:
    """All that describes one twin, or a batch of them. Torques are in N m.

    Attributes:
        inertias: (bodies, 10), or (arms, bodies, 10).
        joints: The motors, gears and servos. Delays count from a command to the hardware.
        tick_rad: The encoders' resolution.
        step_s: The integration step.
        network: What a fitted twin learned beyond its mechanisms.
        refinements: The identified model's finer friction terms, where no twin was fitted.
        coupling: The matrix that takes joint angles to motor angles, if they differ.
    """

    inertias: Array
    joints: Joints
    tick_rad: float
    step_s: float
    network: ActuatorNetwork | None = None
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
    if version.twin or is_identified(robot, version.physics):
        return identified_plant(robot, version.physics, version.twin)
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
    period_s = robot.drive.period_s
    max_speed, max_acceleration = p.servo_ramp or (NO_LIMIT, NO_LIMIT)
    joints = Joints.ideal(
        len(robot.joints),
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
        gear_compliance=0.0 if p.stiffness is None else 1 / p.stiffness,
        delay_s=p.delay_s + period_s / 2,
        lag_s=p.drive_lag_s,
        gain=p.torque_constant,
        limit=robot.limits.torque,
        max_speed=max_speed,
        max_acceleration=max_acceleration,
        servo_kp=servo_kp,
        servo_kd=p.servo_kd,
        servo_integral_per_s=p.servo_integral_per_s,
        senses_link=p.servo_senses_link,
        gravity_share=adds_gravity,
    )
    inertias = np.array([inertia.toDynamicParameters() for inertia in true_inertias(robot, p)])
    tick_rad = 2 * np.pi / 2**p.encoder_bits
    return Plant(inertias, joints, tick_rad, step_within(period_s, _SIMULATED_STEP_S))


def identified_plant(robot: Robot, physics: Physics, twin: Twin | None = None) -> Plant:
    """Return the twin of an identified model that has been through `as_commanded`.

    Without a fitted `twin` for the profile's kind of command, it has only the model's own terms.
    """
    drive = robot.drive
    takes_positions = drive.interface == "position"
    if twin and twin.takes_positions != takes_positions:
        twin = None
    inertias = physics.loaded(robot)
    joints = joints_of(robot, physics, twin, takes_positions)
    network = twin.network if twin else None
    if drive.streams and (twin or takes_positions):
        # These delays count from a log's command, which the stock controller sends one
        # period early.
        joints = joints._replace(delay_s=joints.delay_s + drive.period_s)
    tick_rad = 2 * np.pi / 2**ENCODER_BITS
    step_s = step_within(drive.period_s)
    if not takes_positions:
        refinements = None if twin else physics.actuators.refinements
        coupling = physics.actuators.coupling
        return Plant(inertias, joints, tick_rad, step_s, network, refinements, coupling)
    # A servo that hardly feels its load gets the unit of torque of a stiff one that feels it all.
    link_inertia = RigidBody(robot, inertias).joint_inertia(robot.home)
    inertia = link_inertia + joints.rotor / np.maximum(joints.load_coupling, 1e-3) + 1e-6
    stiffness = 1 / np.maximum(joints.load_coupling, 1 / (inertia * STIFFEST_SERVO_RAD_S**2))
    network = network.rescaled(stiffness) if network else None
    return Plant(inertias, joints.rescaled(stiffness), tick_rad, step_s, network)
