"""What the simulated arm has that its URDF does not mention."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import expand_home
from armtrim.model.bench_actuator import BenchActuator, read_actuator
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot

_BIG_JOINT_NM, _WRIST_NM = 150.0, 28.0
_TWIST_AT_LIMIT_RAD = 0.015  # of an elastic joint
_SERVO_RAD_S = 50.0  # the bandwidth of an industrial arm's position loop


@dataclass(frozen=True, eq=False)
class PlantParameters:
    """Arrays have one entry for each joint, except `mass_ratio`, which has one for each body."""

    rotor_inertia: Array
    coulomb: Array
    viscous: Array
    ripple: Array
    ripple_phase: Array
    torque_noise: Array
    torque_constant: Array
    mass_ratio: Array
    payload_kg: float
    servo_kp: Array  # the robot's own position loop
    servo_kd: Array
    servo_integral_per_s: float = 10.0  # of those two terms together
    servo_knows_gravity: bool = True
    servo_senses_link: bool = False  # its encoder is beyond the play, and not on the motor
    adds_gravity: bool = False  # to a torque command; so are the next two
    adds_coulomb: Array | float = 0.0  # the share that it compensates
    adds_viscous: Array | float = 0.0
    ignores_torque: bool = False
    max_torque_rate: float = np.inf
    link_side_effort: bool = False
    reverses_effort: bool = False  # whatever sign the profile expects
    bearing_friction: float = 0.0  # on the link, within the play
    load_friction: float = 0.05
    stribeck_peak: float = 0.3
    stribeck_rad_s: float = 0.03
    warm_viscous_drop: float = 0.15
    warm_up_s: float = 60.0  # the time constant, in seconds of motion
    ripple_per_rad: float = 2 * 101.0
    backlash_rad: float = 0.3e-3
    delay_s: float = 0.004
    drive_lag_s: float = 0.003
    encoder_bits: int = 18
    stiffness: Array | None = None  # of a spring between each gear and its link; None is rigid
    damping_s: float = 0.001  # that spring's damping over its stiffness

    def worn(self, share: float = 1.0) -> "PlantParameters":
        """`share` is how far the wear has come."""
        friction = 1 + 0.6 * share
        return replace(
            self,
            coulomb=friction * self.coulomb,
            viscous=friction * self.viscous,
            load_friction=friction * self.load_friction,
            backlash_rad=(1 + 2 * share) * self.backlash_rad,
        )


def with_elastic_joints(figures: PlantParameters, robot: Robot) -> PlantParameters:
    return replace(figures, stiffness=robot.limits.torque / _TWIST_AT_LIMIT_RAD)


def reference_parameters(robot: Robot) -> PlantParameters:
    """A UR5e's figures, for its big joints and wrists. Others scale with their torque limit."""
    limit = robot.limits.torque
    if any(body.prismatic or body.joint not in robot.joints for body in robot.bodies):
        raise error_at(robot.source, None, "the simulator drives only revolute joints, no mimics")
    size = np.log(limit / _WRIST_NM) / np.log(_BIG_JOINT_NM / _WRIST_NM)

    def sized(big: float, wrist: float) -> Array:
        return wrist * (big / wrist) ** size

    random, command = np.random.default_rng(0), robot.profile.command
    inertia = RigidBody(robot).joint_inertia(robot.home) + sized(1.9, 0.21)
    return PlantParameters(
        rotor_inertia=sized(1.9, 0.21),
        coulomb=sized(8.0, 2.2),
        viscous=sized(12.0, 2.8),
        ripple=sized(1.0, 0.25),
        ripple_phase=random.uniform(-np.pi, np.pi, len(limit)),
        torque_noise=sized(0.5, 0.15),
        torque_constant=1 + random.choice([-0.05, 0.05], len(limit)),
        mass_ratio=1 + random.choice([-0.1, 0.1], len(robot.bodies)),
        payload_kg=1.5 * float(limit.max()) / _BIG_JOINT_NM,
        servo_kp=inertia * _SERVO_RAD_S**2,
        servo_kd=2 * inertia * _SERVO_RAD_S,
        adds_gravity=bool(command and command.robot_adds_gravity),
    )


def plant_parameters_for(robot: Robot) -> PlantParameters:
    """With the quirks of the profile's `simulator`, whatever else the profile claims."""
    reference, ones = reference_parameters(robot), np.ones(len(robot.joints))
    big = robot.limits.torque == robot.limits.torque.max()
    smooth = replace(reference, ripple=0 * ones, torque_constant=ones)
    hobby = replace(
        smooth,
        servo_kd=0 * ones,  # back-EMF damps it, and counts as viscous friction
        servo_integral_per_s=0.0,
        servo_knows_gravity=False,
        servo_senses_link=True,
        encoder_bits=12,
        bearing_friction=0.01,
    )
    elbow = np.arange(len(ones)) == 2
    return {
        "reference": reference,
        "ur": replace(
            reference,
            adds_gravity=True,
            adds_coulomb=np.where(elbow, 0.7, 0.8),
            adds_viscous=np.where(elbow, 0.8, 0.9),
        ),
        "kinova": replace(reference, ignores_torque=True, reverses_effort=True),
        "franka": replace(
            smooth,
            rotor_inertia=np.where(big, 0.2, 0.08),
            coulomb=0.4 * ones,
            viscous=0 * ones,
            load_friction=0.0,
            stribeck_peak=0.0,
            torque_noise=0.03 * ones,
            mass_ratio=np.ones(len(robot.bodies)),
            payload_kg=1.0,
            backlash_rad=1e-6,
            delay_s=0.001,
            drive_lag_s=0.001,
            encoder_bits=20,
            adds_gravity=True,
            max_torque_rate=1000.0,
            link_side_effort=True,
        ),
        "dynamixel": replace(
            hobby,
            rotor_inertia=0.02 * ones,
            coulomb=0.08 * ones,
            viscous=0.85 * ones,
            backlash_rad=np.radians(0.25),
            delay_s=0.01,
            servo_kp=19 * ones,
            servo_integral_per_s=1.5,
        ),
        "feetech": replace(
            hobby,
            rotor_inertia=0.028 * ones,
            coulomb=0.05 * ones,
            viscous=0.6 * ones,
            backlash_rad=np.radians(1.0),
            delay_s=0.02,
            servo_kp=18 * ones,
        ),
    }[robot.profile.simulator]


# MERGED: Gives the simulated arm the mechanics of actuators that were fitted on a bench.

_LEAST_BACKLASH_RAD = 1e-6  # MuJoCo needs a range
_LEAST_LAG_S = 1e-4


def read_assignments(assignments: Sequence[str]) -> dict[str, BenchActuator]:
    """From words such as "elbow=servo.json"."""
    found = {}
    for word in assignments:
        joint, _, path = word.partition("=")
        if not path:
            raise InputError(f"--actuator should be JOINT=JSON, not '{word}'")
        found[joint] = read_actuator(expand_home(path))
    return found


def fitted_parameters(
    robot: Robot, actuators: Mapping[str, BenchActuator], random: np.random.Generator | None = None
) -> PlantParameters:
    """The reference figures, with those of `actuators` on the joints that they name.

    With `random`, each is drawn from its ranges. Rotor inertia, Coulomb and viscous friction go
    by joint. The simulator has one value of the others for the whole arm, and takes their mean.
    """
    figures = plant_parameters_for(robot)
    for name in actuators.keys() - set(robot.joints):
        raise InputError(f"{robot.name} has no joint '{name}'; {suggestion(name, robot.joints)}")
    if not actuators:
        return figures
    drawn = [a.drawn(random) if random else a for a in actuators.values()]

    def by_joint(reference: Array, key: str) -> Array:
        values = reference.copy()
        values[[robot.joints.index(name) for name in actuators]] = [getattr(a, key) for a in drawn]
        return values

    def mean(key: str) -> float:
        return float(np.mean([getattr(a, key) for a in drawn]))

    lags_s = [1 / (2 * np.pi * a.bandwidth_hz) if a.bandwidth_hz else _LEAST_LAG_S for a in drawn]
    return replace(
        figures,
        rotor_inertia=by_joint(figures.rotor_inertia, "rotor_inertia_kgm2"),
        coulomb=by_joint(figures.coulomb, "coulomb_nm"),
        viscous=by_joint(figures.viscous, "viscous_nms"),
        # In steady motion the motor's torque and the load's are opposite and about equal.
        load_friction=mean("load_motor") + mean("load_external"),
        stribeck_peak=min(mean("stribeck_nm") / (mean("coulomb_nm") + 1e-12), 3.0),
        stribeck_rad_s=mean("stribeck_rad_s"),
        backlash_rad=max(mean("backlash_rad"), _LEAST_BACKLASH_RAD),
        delay_s=mean("delay_s"),
        drive_lag_s=float(np.mean(lags_s)),
    )
