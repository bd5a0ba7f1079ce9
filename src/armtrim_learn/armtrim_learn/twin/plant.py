"""The twin's parameters: from an identified model, or from a built-in simulated arm."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.model import friction as friction_module
from armtrim.model import servo
from armtrim.model.dynamics import Physics
from armtrim.model.friction import BACKLASH, COULOMB, GROUPS, STRIBECK, VISCOUS
from armtrim.model.rigid_body import RigidBody, payload_body, with_payload
from armtrim.model.version import Version
from armtrim.robot.robot import Robot, drive_of
from armtrim_sim.arm import true_inertias
from armtrim_sim.parameters import PlantParameters, plant_parameters_for

LAG_SHARE = 0.4  # of an identified delay; a log does not tell it from pure delay
HARD_SMOOTHING_RAD_S = 0.004  # friction that turns faster than this is taken to stick
STIFFEST_SERVO_RAD_S = 60.0
ENCODER_BITS = 18
_LEAST_ROTOR_SHARE = 0.01  # of the link's inertia
_LEAST_LAG_S = 1e-4


class Joints(NamedTuple):
    """Each is (n,), or (arms, n). Torques are in the units of a command, at the motor."""

    rotor: Array
    coulomb: Array
    load_friction: Array
    stribeck: Array
    stribeck_rad_s: Array
    smoothing_rad_s: Array  # zero: it sticks
    viscous: Array
    offset: Array
    ripple_sin: Array
    ripple_cos: Array
    ripple_per_rad: Array
    backlash: Array
    bearing: Array  # dry friction within the play
    delay_s: Array
    lag_s: Array
    gain: Array  # torque for each unit of command
    limit: Array
    servo_kp: Array  # zero on an arm that takes torque
    servo_kd: Array
    servo_integral_per_s: Array
    senses_link: Array  # 1 or 0
    feels_load: Array  # the share of the link's torque that deflects the motor


@dataclass(frozen=True, eq=False)
class Plant:
    inertias: Array  # (bodies, 10), or (arms, bodies, 10)
    joints: Joints
    adds_gravity: bool  # the robot itself adds the URDF's
    tick_rad: float
    refinements: Array | None = None
    coupling: Array | None = None


def is_identified(robot: Robot, physics: Physics) -> bool:
    return physics.servos is not None or not np.allclose(
        physics.inertias, Physics.nominal(robot).inertias, rtol=1e-12, atol=0
    )


def twin_problem(robot: Robot, version: Version) -> str | None:
    """Why no twin can be made of this model. Refuses a robot that can have none."""
    plant_parameters_for(robot)
    interface, identified = drive_of(robot).interface, is_identified(robot, version.physics)
    if interface == "velocity":
        cause = "a policy adds a torque or a position offset, and this arm takes velocities"
        raise error_at(robot.source, None, cause)
    if version.arm == "recorded" and not identified:
        return "is of a real arm, but is not identified: run `armtrim identify` first"
    if interface == "position" and identified and version.physics.servos is None:
        return "has no servo terms: identify it from a log that holds the targets"
    return None


def plant_of(robot: Robot, version: Version) -> Plant:
    """For a version as commanded."""
    if problem := twin_problem(robot, version):
        raise error_at("the model", None, problem)
    if is_identified(robot, version.physics):
        return identified_plant(robot, version.physics)
    return simulated_plant(robot, plant_parameters_for(robot))


def simulated_plant(robot: Robot, f: PlantParameters) -> Plant:
    """The arm of `armtrim_sim`, half warm."""
    servos = drive_of(robot).interface == "position"
    dry, wet = (1.0, 1.0) if servos else (1 - f.adds_coulomb, 1 - f.adds_viscous)
    joints = _joints(
        robot,
        rotor=f.rotor_inertia,
        coulomb=dry * f.coulomb,
        load_friction=dry * f.load_friction,
        stribeck=dry * f.coulomb * f.stribeck_peak,
        stribeck_rad_s=f.stribeck_rad_s,
        viscous=wet * f.viscous * (1 - f.warm_viscous_drop / 2),
        ripple_sin=-f.ripple * np.cos(f.ripple_phase),
        ripple_cos=-f.ripple * np.sin(f.ripple_phase),
        ripple_per_rad=f.ripple_per_rad,
        backlash=f.backlash_rad,
        bearing=f.bearing_friction,
        delay_s=f.delay_s,
        lag_s=f.drive_lag_s,
        gain=f.torque_constant,
        servo_kp=servos * f.servo_kp,
        servo_kd=f.servo_kd,
        servo_integral_per_s=f.servo_integral_per_s,
        senses_link=f.servo_senses_link,
    )
    gravity = f.servo_knows_gravity if servos else f.adds_gravity
    inertias = np.array([inertia.toDynamicParameters() for inertia in true_inertias(robot, f)])
    return Plant(inertias, joints, gravity, 2 * np.pi / 2**f.encoder_bits)


def identified_plant(robot: Robot, physics: Physics) -> Plant:
    """From physics as commanded. Where the model smooths or leads, the twin sticks and lags."""
    actuators, drive, inertias = physics.actuators, drive_of(robot), physics.loaded(robot)
    terms, links = actuators.coefficients.T, RigidBody(robot, inertias).joint_inertia(robot.home)
    coulomb, smoothing = terms[friction_module.COULOMB], actuators.smoothing_rad_s
    if actuators.refinements is not None:  # the presliding elements carry this part
        coulomb = coulomb - actuators.refinements[:, GROUPS["presliding_nm"]].sum(axis=1)
    joints = _joints(
        robot,
        rotor=np.maximum(terms[friction_module.ROTOR], _LEAST_ROTOR_SHARE * links),
        coulomb=coulomb,
        load_friction=terms[friction_module.LOAD],
        stribeck=terms[friction_module.STRIBECK],
        stribeck_rad_s=actuators.stribeck_rad_s,
        smoothing_rad_s=smoothing * (smoothing > HARD_SMOOTHING_RAD_S),
        viscous=terms[friction_module.VISCOUS],
        offset=terms[friction_module.OFFSET],
        ripple_sin=terms[friction_module.RIPPLE_SIN],
        ripple_cos=terms[friction_module.RIPPLE_COS],
        ripple_per_rad=actuators.ripple_per_rad,
        backlash=np.maximum(terms[friction_module.BACKLASH], 0.0),
        delay_s=(1 - LAG_SHARE) * actuators.delay_s,
        lag_s=np.maximum(LAG_SHARE * actuators.delay_s, _LEAST_LAG_S),
    )
    gravity, tick_rad = bool(drive.command.robot_adds_gravity), 2 * np.pi / 2**ENCODER_BITS
    plant = Plant(inertias, joints, gravity, tick_rad, actuators.refinements, actuators.coupling)
    if drive.interface != "position":
        return plant
    assert physics.servos is not None
    joints = _as_servos(robot, joints, physics.servos.coefficients.T, links)
    return replace(plant, joints=joints, adds_gravity=False, refinements=None, coupling=None)


def _as_servos(robot: Robot, joints: Joints, terms: Array, links: Array) -> Joints:
    """A P loop behind a delay, whose response has the identified sag, lag, deadband and play."""
    drive = drive_of(robot)
    compliance, lag_s, lag_s2, deadband, play, bias = terms[: len(servo.SERVO_TERMS)]
    kp = 1 / np.maximum(compliance, 1 / ((links + joints.rotor) * STIFFEST_SERVO_RAD_S**2))
    felt = kp * compliance
    # The stock controller reads one period ahead, and any command is held for a period.
    lag_s = np.maximum(lag_s + drive.period_s * (drive.streams - 0.5), 0.002)
    delay_s, response_s = LAG_SHARE * lag_s, (1 - LAG_SHARE) * lag_s
    inertia_s2 = np.maximum(lag_s2 - delay_s**2 / 2 - delay_s * response_s, response_s**2 / 8)
    scaled = ("load_friction", "stribeck", "ripple_sin", "ripple_cos")
    return joints._replace(
        **{name: felt * getattr(joints, name) for name in scaled},
        rotor=felt * joints.rotor + kp * inertia_s2,
        coulomb=felt * joints.coulomb + kp * deadband,
        smoothing_rad_s=0 * kp,
        viscous=felt * joints.viscous,
        offset=felt * joints.offset + kp * bias,
        backlash=play,
        delay_s=delay_s,
        lag_s=np.full_like(kp, _LEAST_LAG_S),
        limit=np.full_like(kp, np.inf),
        servo_kp=kp,
        servo_kd=kp * response_s,
        feels_load=felt,
    )


def _joints(robot: Robot, **given: Array | float) -> Joints:
    values = {"gain": 1.0, "feels_load": 1.0, "limit": robot.limits.torque, **given}
    return Joints(*(np.zeros(len(robot.joints)) + values.get(k, 0.0) for k in Joints._fields))


# MERGED: How the twins differ from the model, and how much of that the estimator is taken to know.

PAYLOAD_KG_PER_NM = 0.01  # of the strongest joint: the most that is added, 1.5 kg on a UR5e
MOST_REMOVED = 0.6  # of the mass of the body that carries the tool
WEAR = (-0.15, 0.6)
WORN_BACKLASH = 2.0  # added at the most wear, as a share
CHANGED_SHARE = 0.5  # of the motions, on an arm that has an estimator
# What stays unknown, each uniform within plus or minus this.
FRICTION_SHARE, PAYLOAD_SHARE, BACKLASH_SHARE, VARIATION_LAG_SHARE, DELAY_S = (
    0.08,
    0.05,
    0.5,
    0.3,
    0.001,
)
# A fit leaves out stuck joints and smooths the rest, so it reads the breakaway peak low.
IDENTIFIED_BREAKAWAY = (0.9, 1.6)


class DomainRandomization:
    def __init__(self, robot: Robot, plant: Plant, identified: bool = False) -> None:
        self._breakaway = IDENTIFIED_BREAKAWAY if identified else (1.0, 1.0)
        self._robot, self._plant = robot, plant
        self._estimated = drive_of(robot).interface == "effort"
        mass, *moment = plant.inertias[payload_body(robot), :4]
        kg = PAYLOAD_KG_PER_NM * float(robot.limits.torque.max())
        # At the body's own centre, where taking mass away leaves it physical.
        self.payload = kg * np.append(1.0, np.array(moment) / max(mass, 1e-9))
        self._loaded = with_payload(robot, 0 * plant.inertias, self.payload)
        self._lightest = -min(MOST_REMOVED * mass / kg, 1.0)

    def changes(self, random: np.random.Generator, count: int) -> Array:
        """What an estimator reports, (count, 2): payload in units of `self.payload`, and wear."""
        changed = self._estimated * (random.random((count, 2)) < CHANGED_SHARE)
        return changed * random.uniform((self._lightest, WEAR[0]), (1.0, WEAR[1]), (count, 2))

    def estimate(self, physics: Physics, payload: float, wear: float) -> Physics:
        joints, coefficients = self._plant.joints, physics.actuators.coefficients.copy()
        friction = np.column_stack([joints.coulomb, joints.stribeck, joints.viscous])
        coefficients[:, [COULOMB, STRIBECK, VISCOUS]] += wear * friction
        coefficients[:, BACKLASH] *= _play(wear)
        actuators = replace(physics.actuators, coefficients=coefficients)
        return replace(
            physics, actuators=actuators, payload=physics.payload + payload * self.payload
        )

    def draw(self, random: np.random.Generator, changes: Array) -> Plant:
        """A twin for each of `changes`."""
        (payload, wear), count = changes.T, len(changes)
        joints = self._plant.joints

        def about_zero(size: float, columns: int = len(self._robot.joints)) -> Array:
            return random.uniform(-size, size, (count, columns))

        dry, wet = (1 + wear[:, None] + about_zero(FRICTION_SHARE) for _ in range(2))
        joints = joints._replace(
            coulomb=dry * joints.coulomb,
            stribeck=dry * random.uniform(*self._breakaway, dry.shape) * joints.stribeck,
            viscous=wet * joints.viscous,
            backlash=_play(wear[:, None]) * (1 + about_zero(BACKLASH_SHARE)) * joints.backlash,
            delay_s=np.maximum(joints.delay_s + about_zero(DELAY_S, 1), 0.0),
            lag_s=(1 + about_zero(VARIATION_LAG_SHARE, 1)) * joints.lag_s,
        )
        carried = np.maximum(payload + about_zero(PAYLOAD_SHARE, 1)[:, 0], self._lightest)
        inertias = self._plant.inertias + carried[:, None, None] * self._loaded
        return replace(self._plant, inertias=inertias, joints=joints)


def _play(wear: Array | float) -> Array:
    return 1 + WORN_BACKLASH * np.maximum(wear, 0) / WEAR[1]
