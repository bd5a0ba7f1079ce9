"""The parameters of each simulated arm: everything that it has and its URDF does not mention."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import expand_home
from armtrim.model.bench_actuator import BenchActuator, read_actuator
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim_sim.effects import Effects

# The torque limits of a UR5e's joints.
_BIG_JOINT_NM = 150.0
_WRIST_NM = 28.0
_DEFLECTION_AT_LIMIT_RAD = 0.015  # of a flexible joint
_SERVO_RAD_S = 50.0  # the bandwidth of an industrial arm's position loop
_GEAR_RATIOS = (81, 101, 121)
_POSITION_DELAY_S = 0.012
_MIN_BACKLASH_RAD = 1e-6  # MuJoCo needs a range
_MIN_LAG_S = 1e-4
_FEETECH_COUNT_RAD = 2 * np.pi / 4096


@dataclass(frozen=True, eq=False)
class PlantParameters:
    """The true parameters of a simulated arm, in SI units.

    Arrays have one entry for each joint, except `mass_ratio`, which has one for each body.
    """

    rotor_inertia: Array
    coulomb: Array
    viscous: Array
    ripple: Array
    ripple_phase: Array
    torque_noise: Array
    torque_constant: Array  # the true torque over the commanded one
    mass_ratio: Array  # the true mass over the URDF's
    payload_kg: float

    # The robot's own position loop.
    servo_kp: Array
    servo_kd: Array
    servo_integral_per_s: float = 10.0  # it integrates the P and D terms together
    servo_knows_gravity: bool = True
    servo_senses_link: bool = False  # its encoder is beyond the backlash, and not on the motor
    max_step_rad: float = np.inf  # it ignores a position command that is further from the last
    # The speed and acceleration with which it moves its goal to each position command, if limited.
    servo_ramp: tuple[float, float] | None = None

    # What the robot does with a torque command.
    adds_gravity: bool = False
    adds_coulomb: Array | float = 0.0  # the fraction of that friction which it compensates
    adds_viscous: Array | float = 0.0
    ignores_torque: bool = False
    max_torque_rate: float = np.inf

    # What it reports.
    backward_speed_offset: float | None = None  # backward motion reads as this plus the speed
    link_side_effort: bool = False
    reverses_effort: bool = False  # whatever sign the profile expects

    stall_torque: float | None = None  # the motors' most, where it is not the profile's limit
    bearing_friction: float = 0.0  # on the link, within the backlash
    load_friction: float = 0.05  # the Coulomb friction that each Nm of load adds
    stribeck_peak: float = 0.3  # by this fraction, friction at rest exceeds Coulomb friction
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
    effects: Effects | None = None  # what no physical model of armtrim's has a term for

    @property
    def count_rad(self) -> float:
        """The angle of one count of the encoders."""
        return 2 * np.pi / 2**self.encoder_bits

    def worn(self, wear: float = 1.0) -> "PlantParameters":
        """Return this arm after wear. At 1, friction is 60 % higher and backlash has tripled."""
        friction = 1 + 0.6 * wear
        return replace(
            self,
            coulomb=friction * self.coulomb,
            viscous=friction * self.viscous,
            load_friction=friction * self.load_friction,
            backlash_rad=(1 + 2 * wear) * self.backlash_rad,
        )


def with_flexible_joints(parameters: PlantParameters, robot: Robot) -> PlantParameters:
    """Return the same arm with flexible joints, whose stiffness follows their torque limits."""
    return replace(parameters, stiffness=robot.limits.torque / _DEFLECTION_AT_LIMIT_RAD)


def with_effects(parameters: PlantParameters, robot: Robot, seed: int) -> PlantParameters:
    """Return the same arm with effects outside the physical model, drawn from `seed`.

    The gear ratio is drawn too. An arm that takes positions also gets flexible joints, and at least
    12 ms of delay.
    """
    random = np.random.default_rng([seed, 8])
    harder = replace(
        parameters,
        effects=Effects.drawn(parameters.coulomb, random),
        ripple_per_rad=2 * float(random.choice(_GEAR_RATIOS)),
        ripple_phase=random.uniform(-np.pi, np.pi, len(robot.joints)),
    )
    if robot.drive.interface == "effort":
        return harder
    delayed = replace(harder, delay_s=max(parameters.delay_s, _POSITION_DELAY_S))
    return with_flexible_joints(delayed, robot)


def reference_parameters(robot: Robot) -> PlantParameters:
    """Return the parameters of an industrial arm without a maker's quirks.

    They are those of a UR5e's big joints and wrists. Other joints scale with their torque limit.
    """
    if any(body.prismatic or body.joint not in robot.joints for body in robot.bodies):
        raise error_at(robot.source, None, "the simulator drives only revolute joints, no mimics")
    limit = robot.limits.torque
    size = np.log(limit / _WRIST_NM) / np.log(_BIG_JOINT_NM / _WRIST_NM)

    def scaled(big: float, wrist: float) -> Array:
        return wrist * (big / wrist) ** size

    random = np.random.default_rng(0)
    command = robot.profile.command
    rotor_inertia = scaled(1.9, 0.21)
    inertia = RigidBody(robot).joint_inertia(robot.home) + rotor_inertia
    return PlantParameters(
        rotor_inertia=rotor_inertia,
        coulomb=scaled(8.0, 2.2),
        viscous=scaled(12.0, 2.8),
        ripple=scaled(1.0, 0.25),
        ripple_phase=random.uniform(-np.pi, np.pi, len(limit)),
        torque_noise=scaled(0.5, 0.15),
        torque_constant=1 + random.choice([-0.05, 0.05], len(limit)),
        mass_ratio=1 + random.choice([-0.1, 0.1], len(robot.bodies)),
        payload_kg=1.5 * float(limit.max()) / _BIG_JOINT_NM,
        servo_kp=inertia * _SERVO_RAD_S**2,
        servo_kd=2 * inertia * _SERVO_RAD_S,
        adds_gravity=bool(command and command.robot_adds_gravity),
    )


def plant_parameters_for(robot: Robot) -> PlantParameters:
    """Return the arm that the profile's `simulator` names, whatever else the profile claims."""
    arms = {
        "reference": reference_parameters,
        "ur": _ur,
        "kinova": _kinova,
        "franka": _franka,
        "dynamixel": _dynamixel,
        "feetech": _feetech,
    }
    return arms[robot.profile.simulator](robot)


def _ur(robot: Robot) -> PlantParameters:
    elbow = np.arange(len(robot.joints)) == 2
    return replace(
        reference_parameters(robot),
        adds_gravity=True,
        adds_coulomb=np.where(elbow, 0.7, 0.8),
        adds_viscous=np.where(elbow, 0.8, 0.9),
        max_step_rad=0.04,
    )


def _kinova(robot: Robot) -> PlantParameters:
    return replace(reference_parameters(robot), ignores_torque=True, reverses_effort=True)


def _franka(robot: Robot) -> PlantParameters:
    joints = len(robot.joints)
    big = robot.limits.torque == robot.limits.torque.max()
    return replace(
        _with_ideal_motors(robot),
        rotor_inertia=np.where(big, 0.2, 0.08),
        coulomb=np.full(joints, 0.4),
        viscous=np.zeros(joints),
        load_friction=0.0,
        stribeck_peak=0.0,
        torque_noise=np.full(joints, 0.03),
        mass_ratio=np.ones(len(robot.bodies)),
        payload_kg=1.0,
        backlash_rad=_MIN_BACKLASH_RAD,
        delay_s=0.001,
        drive_lag_s=0.001,
        encoder_bits=20,
        adds_gravity=True,
        max_torque_rate=1000.0,
        link_side_effort=True,
    )


def _dynamixel(robot: Robot) -> PlantParameters:
    joints = len(robot.joints)
    return replace(
        _with_hobby_servos(robot),
        rotor_inertia=np.full(joints, 0.02),
        coulomb=np.full(joints, 0.08),
        viscous=np.full(joints, 0.85),
        backlash_rad=np.radians(0.25),
        delay_s=0.01,
        servo_kp=np.full(joints, 19.0),
        servo_integral_per_s=1.5,
    )


def _feetech(robot: Robot) -> PlantParameters:
    """Return servos that were fitted, by simulation error, to recordings of a real SO-101."""
    joints = len(robot.joints)
    return replace(
        _with_hobby_servos(robot),
        stall_torque=2.9,  # the recorded arm had the 12 V servos
        rotor_inertia=np.full(joints, 0.01),
        coulomb=np.full(joints, 0.086),
        viscous=np.full(joints, 0.8),
        load_friction=0.67,
        stribeck_peak=0.5,
        stribeck_rad_s=0.16,
        backlash_rad=1.3e-3,
        delay_s=0.015,
        drive_lag_s=0.002,
        servo_kp=np.full(joints, 13.0),
        # Each of the driver's commands carries 2400 counts/s, and 50 units of 100 counts/s^2.
        servo_ramp=(2400 * _FEETECH_COUNT_RAD, 5000 * _FEETECH_COUNT_RAD),
        # The driver takes the speed's sign bit for a part of the number.
        backward_speed_offset=2**15 * _FEETECH_COUNT_RAD,
    )


def _with_ideal_motors(robot: Robot) -> PlantParameters:
    joints = len(robot.joints)
    reference = reference_parameters(robot)
    return replace(reference, ripple=np.zeros(joints), torque_constant=np.ones(joints))


def _with_hobby_servos(robot: Robot) -> PlantParameters:
    return replace(
        _with_ideal_motors(robot),
        servo_kd=np.zeros(len(robot.joints)),  # back-EMF damps it, and counts as viscous friction
        servo_integral_per_s=0.0,
        servo_knows_gravity=False,
        servo_senses_link=True,
        encoder_bits=12,
        bearing_friction=0.01,
    )


def read_assignments(assignments: Sequence[str]) -> dict[str, BenchActuator]:
    """Return each joint's actuator, from words such as "elbow=servo.json"."""
    actuators = {}
    for word in assignments:
        joint, _, path = word.partition("=")
        if not path:
            raise InputError(f"--actuator should be JOINT=JSON, not '{word}'")
        actuators[joint] = read_actuator(expand_home(path))
    return actuators


def fitted_parameters(
    robot: Robot, actuators: Mapping[str, BenchActuator], random: np.random.Generator | None = None
) -> PlantParameters:
    """Return the profile's arm, with actuators that were fitted on a bench on the joints named.

    Rotor inertia, Coulomb friction and viscous friction go by joint. The simulator has one value
    of the others for the whole arm, and takes the actuators' mean. With `random`, each actuator is
    drawn from its ranges.
    """
    parameters = plant_parameters_for(robot)
    for name in actuators:
        if name not in robot.joints:
            hint = suggestion(name, robot.joints)
            raise InputError(f"{robot.name} has no joint '{name}'; {hint}")
    if not actuators:
        return parameters
    indices = [robot.joints.index(name) for name in actuators]
    fitted = list(actuators.values())
    if random:
        fitted = [actuator.drawn(random) for actuator in fitted]

    def by_joint(others: Array, field: str) -> Array:
        values = others.copy()
        values[indices] = [getattr(actuator, field) for actuator in fitted]
        return values

    def mean(field: str) -> float:
        return float(np.mean([getattr(actuator, field) for actuator in fitted]))

    return replace(
        parameters,
        rotor_inertia=by_joint(parameters.rotor_inertia, "rotor_inertia_kgm2"),
        coulomb=by_joint(parameters.coulomb, "coulomb_nm"),
        viscous=by_joint(parameters.viscous, "viscous_nms"),
        # In steady motion the motor's torque and the load's are opposite and about equal.
        load_friction=mean("load_motor") + mean("load_external"),
        stribeck_peak=min(mean("stribeck_nm") / (mean("coulomb_nm") + 1e-12), 3.0),
        stribeck_rad_s=mean("stribeck_rad_s"),
        backlash_rad=max(mean("backlash_rad"), _MIN_BACKLASH_RAD),
        delay_s=mean("delay_s"),
        drive_lag_s=float(np.mean([_lag_s(actuator) for actuator in fitted])),
    )


def _lag_s(actuator: BenchActuator) -> float:
    if not actuator.bandwidth_hz:
        return _MIN_LAG_S
    return 1 / (2 * np.pi * actuator.bandwidth_hz)
