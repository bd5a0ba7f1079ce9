"""Feedback gains from an arm's inertia and its loop's delay, and the margin that gains leave."""

import numpy as np

from armtrim.arrays import Array
from armtrim.model.friction import ROTOR
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import Version
from armtrim.robot.profile import Gains
from armtrim.robot.robot import Robot

ASSUMED_DELAY_S = 0.007  # from a command to its torque
POSES = 64
MAX_BANDWIDTH_RAD_S = 50.0  # above this, links and gears flex, which no URDF tells of
_JOINT_LAG_RAD = 0.324  # bandwidth times loop delay: 36 rad/s at 7 ms and 500 Hz
_MODE_LAG_RAD = 0.75  # the same for the fastest coupled mode: about 35 degrees of margin
_NO_INERTIA = 1e-9


def sample_poses(robot: Robot) -> Array:
    """Return home, then poses spread over the joints' ranges, (POSES, n). They never vary."""
    lower = np.maximum(robot.limits.lower, robot.home - np.pi)
    upper = np.minimum(robot.limits.upper, robot.home + np.pi)
    others = np.random.default_rng(0).uniform(lower, upper, (POSES - 1, len(lower)))
    return np.vstack([robot.home, others])


def guess_rotor_inertia(torque_limit: Array) -> Array:
    """Guess the rotor inertia at each joint, for drives that are geared about 100 to 1.

    The guess is a little under a UR5e's, because too much would raise the gains.
    """
    return 0.0025 * torque_limit**1.3


def identified_drives(version: Version) -> tuple[Array | None, float | None]:
    """Return a model's rotor inertia, (n,), and its longest delay, or None where unidentified."""
    actuators = version.physics.actuators
    rotor = np.maximum(actuators.coefficients[:, ROTOR], 0)
    delay_s = float(actuators.delay_s.max())
    return (rotor if rotor.any() else None), (delay_s or None)


def mass_matrices(robot: Robot, rotor_inertia: Array) -> Array:
    """Return the mass matrix with the rotors' inertia at each sample pose, (POSES, n, n)."""
    rigid = RigidBody(robot)
    count = len(robot.joints)
    poses = np.repeat(sample_poses(robot), count, axis=0)
    unit_accelerations = np.tile(np.eye(count), (POSES, 1))
    columns = rigid.torque(poses, np.zeros_like(poses), unit_accelerations) - rigid.gravity(poses)
    return columns.reshape(POSES, count, count) + np.diag(rotor_inertia + _NO_INERTIA)


def draft_gains(mass: Array, loop_delay_s: float) -> Gains:
    """Return PID gains for these mass matrices and this loop delay.

    With the bandwidth w and each joint's median inertia J, kd = w J, kp = kd w / 3 and
    ki = kp w / 9. Joints that turn against each other move less inertia than either alone, so w is
    lowered until that mode, too, keeps its margin.
    """
    inertia = np.median(np.diagonal(mass, axis1=1, axis2=2), axis=0)
    lag_rad = min(_JOINT_LAG_RAD, _MODE_LAG_RAD / _fastest_mode(mass, inertia))
    bandwidth = min(lag_rad / loop_delay_s, MAX_BANDWIDTH_RAD_S)
    kd = bandwidth * inertia
    kp = kd * bandwidth / 3
    ki = kp * bandwidth / 9
    return Gains.model_construct(kp=_rounded(kp), kd=_rounded(kd), ki=_rounded(ki))


def phase_margin_deg(mass: Array, gains: Gains, loop_delay_s: float) -> float:
    """Return the phase margin of the fastest mode in the worst pose.

    The open loop is (kd s + kp) exp(-delay s) / s^2, with that mode's gains per unit of inertia.
    """
    kp = _fastest_mode(mass, np.array(gains.kp))
    kd = _fastest_mode(mass, np.array(gains.kd))
    crossover = np.sqrt((kd**2 + np.hypot(kd**2, 2 * kp)) / 2)
    return float(np.degrees(np.arctan2(kd * crossover, kp) - crossover * loop_delay_s))


def _fastest_mode(mass: Array, gain: Array) -> float:
    """Return the largest eigenvalue of inverse(M) diag(gain), over the poses."""
    return float(np.abs(np.linalg.eigvals(np.linalg.inv(mass) * gain)).max())


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.3g}") for value in values)
