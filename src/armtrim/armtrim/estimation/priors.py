"""What the estimator expects of an arm before it has seen it move."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from armtrim.arrays import Array
from armtrim.estimation.kalman import Prior
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.friction import COULOMB, LOAD, OFFSET, ROTOR, STRIBECK, VISCOUS
from armtrim.model.rigid_body import MAX_LEVER_M
from armtrim.model.servo import COMPLIANCE, SPREAD
from armtrim.robot.robot import Robot

FRICTION = [COULOMB, LOAD, STRIBECK, VISCOUS]
TRACKED = [*FRICTION, ROTOR, OFFSET]
# One column for each tracked term. Load friction is a share; the others are in torque limits.
_SMALLEST = np.array([0.01, 0.03, 0.003, 0.01, 0.001, 0.002])
_UNIDENTIFIED = np.array([0.05, 0.05, 0.005, 0.05, 0.02, 0.005])
_LARGEST = np.array([0.3, 0.4, 0.15, 0.6, 0.2, 0.1])
# As shares of a term's size: at the start, in a jump, and in one second of motion.
# The breakaway peak only keeps in step with Coulomb friction: too high a one makes a joint lurch.
_START = np.array([0.15, 0.15, 0.01, 0.15, 0.05, 0.5])
_JUMP = np.array([0.4, 0.4, 0.01, 0.4, 0.0, 0.0])
_DRIFT = np.array([0.005, 0.005, 0.0, 0.01, 0.0, 0.02])
_TOGETHER = 1.5  # wear raises all of a joint's friction alike, more than any one term
_PAYLOAD_DRIFT, _HEAVIEST = 0.001, 2.0  # of the payloads to expect
_RATED_SHARE, _LEVER_SHARE = 0.3, 0.1  # of the largest torque at full reach, and of the reach
# The RMS torque that a model leaves, in torque limits.
_LEAST, _USUAL, _UNKNOWN, _MOST = 0.0007, 0.004, 0.02, 0.015
_FRICTIONLESS = 0.002  # of the torque limit, at 1 rad/s
_SERVO_NOISE_RAD = (2e-4, 5e-3, 2e-2)  # the least, the first guess and the most


def rated_payload(robot: Robot) -> Array:
    """(4,): the size of the payloads to expect."""
    reach = max(sum(float(np.linalg.norm(b.placement[:3, 3])) for b in robot.bodies[1:]), 0.2)
    mass = _RATED_SHARE * torque_scale(robot).max() / (9.81 * reach)
    return mass * np.array([1.0, *[min(_LEVER_SHARE * reach, MAX_LEVER_M)] * 3])


def identified(physics: Physics) -> bool:
    return bool(physics.actuators.coefficients.any())


def knows_friction(robot: Robot, physics: Physics) -> bool:
    """A model that was fitted to link-side torque may have next to none."""
    friction = physics.actuators.coefficients[:, [COULOMB, STRIBECK, VISCOUS]].sum(axis=1)
    return bool((friction > _FRICTIONLESS * torque_scale(robot)).any())


def unproven(robot: Robot, physics: Physics) -> Physics:
    """With the residual of a model of which nothing is known."""
    return replace(physics, residual_nm=_UNKNOWN * torque_scale(robot))


def expected_residual(robot: Robot, physics: Physics) -> Array:
    scale = torque_scale(robot)
    if physics.residual_nm is not None:
        return np.maximum(physics.residual_nm, _LEAST * scale)
    return scale * (_USUAL if identified(physics) else _UNKNOWN)


def torque_prior(robot: Robot, physics: Physics, share: Array, proven: bool = True) -> Prior:
    """`share`, (n, TERMS), is how much of each term the torque's source shows.

    Unless `proven`, the model was fitted to another signal, and this one's friction is unknown.
    """
    scale, terms = torque_scale(robot), physics.actuators.coefficients[:, TRACKED]
    unit = np.where(np.array(TRACKED) == LOAD, 1.0, scale[:, None])
    unit = unit / np.maximum(share[:, TRACKED], 0.1)
    known, noise = proven and identified(physics), expected_residual(robot, physics)
    size = np.maximum(np.abs(terms), _SMALLEST * unit)
    peak, dry = TRACKED.index(STRIBECK), TRACKED.index(COULOMB)
    together = _TOGETHER * terms * np.isin(TRACKED, FRICTION)

    def covariance(own: Array, alike: float, payload: float) -> Array:
        roots = own[..., None] * np.eye(len(TRACKED))
        roots[:, peak, dry] = own[:, dry] * terms[:, peak] / size[:, dry]
        joints = [a @ a.T + np.outer(b, b) for a, b in zip(roots, alike * together, strict=True)]
        return block_diag(*joints, np.diag(np.square(payload * rated_payload(robot))))

    high = np.maximum(_LARGEST * unit, terms)
    low = np.minimum(np.where(np.array(TRACKED) == OFFSET, -high, 0.0), terms)
    jump = _JUMP * (size if known else 2 * _UNIDENTIFIED * unit)
    return Prior(
        start=covariance(_START * size if known else _UNIDENTIFIED * unit, _JUMP[0], 1.0),
        drift=covariance(
            _DRIFT * (size if known else _UNIDENTIFIED * unit), _DRIFT[0], _PAYLOAD_DRIFT
        ),
        jumps={"payload": covariance(0 * size, 0.0, 1.0), "joints": covariance(jump, _JUMP[0], 0)},
        low=np.append(low, -_HEAVIEST * rated_payload(robot)),
        high=np.append(high, _HEAVIEST * rated_payload(robot)),
        owner=_owners(len(scale), len(TRACKED)),
        noise=noise,
        noise_weight_s=10.0 if proven and physics.residual_nm is not None else 1.0,
        noise_range=(_LEAST * scale, np.maximum(_MOST * scale, noise)),
        identified=known,
    )


def servo_prior(robot: Robot, terms: Array, lowest: Array, identified: bool) -> Prior:
    """For `Servos.coefficients`; the noise is in radians."""
    unknown = np.tile(SPREAD, (len(terms), 1))
    unknown[:, COMPLIANCE] /= torque_scale(robot)
    size, ones = np.maximum(np.abs(terms), 0.03 * unknown), np.ones(len(terms))

    def covariance(own: Array, payload: float) -> Array:
        return np.diag(np.square(np.append(own, payload * rated_payload(robot))))

    return Prior(
        start=covariance(0.1 * size if identified else unknown, 1.0),
        drift=covariance(0.005 * size, _PAYLOAD_DRIFT),
        jumps={"payload": covariance(0 * size, 1.0), "joints": covariance(0.5 * size, 0.0)},
        low=np.append(lowest, -_HEAVIEST * rated_payload(robot)),
        high=np.append(np.abs(terms) + 3 * unknown, _HEAVIEST * rated_payload(robot)),
        owner=_owners(*terms.shape),
        noise=_SERVO_NOISE_RAD[1] * ones,
        noise_weight_s=1.0,
        noise_range=(_SERVO_NOISE_RAD[0] * ones, _SERVO_NOISE_RAD[2] * ones),
        identified=identified,
    )


def _owners(joints: int, terms: int) -> Array:
    return np.vstack([np.repeat(np.eye(joints), terms, axis=0), np.ones((4, joints))])
