"""What the estimator expects of an arm before it has seen the arm move."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from armtrim.arrays import Array
from armtrim.estimation.kalman import Prior
from armtrim.model.dynamics import Physics, torque_scale
from armtrim.model.friction import COULOMB, LOAD, OFFSET, ROTOR, STRIBECK, VISCOUS
from armtrim.model.rigid_body import MAX_LEVER_M, PAYLOAD_TERMS
from armtrim.model.servo import BIAS, COMPLIANCE, SERVO_TERMS, SPREAD
from armtrim.robot.robot import Robot

FRICTION = [COULOMB, LOAD, STRIBECK, VISCOUS]
TRACKED = [*FRICTION, ROTOR, OFFSET]  # the actuator terms that are in the filter's state

# The sizes of the tracked terms. Load friction is a ratio, and the others are in torque limits.
_SMALLEST = np.array([0.01, 0.03, 0.003, 0.01, 0.001, 0.002])
_UNIDENTIFIED = np.array([0.05, 0.05, 0.005, 0.05, 0.02, 0.005])
_LARGEST = np.array([0.3, 0.4, 0.15, 0.6, 0.2, 0.1])
# Each term's standard deviation over its size: at the start, in a jump, and in a second of motion.
# The breakaway peak only keeps in step with Coulomb friction, as a high one makes a joint lurch.
_START = np.array([0.15, 0.15, 0.01, 0.15, 0.05, 0.5])
_JUMP = np.array([0.4, 0.4, 0.01, 0.4, 0.0, 0.0])
_DRIFT = np.array([0.005, 0.005, 0.0, 0.01, 0.0, 0.02])
_COMMON_WEAR = 1.5  # Wear raises all of a joint's friction alike, more than it raises any one term.
_FRICTIONLESS = 0.002  # as a fraction of the torque limit, at 1 rad/s

_RATED_TORQUE = 0.3  # the fraction of the largest torque that a rated payload takes at full reach
_RATED_LEVER = 0.1  # as a fraction of the reach
# These two are in rated payloads.
_PAYLOAD_DRIFT = 0.001
_HEAVIEST_PAYLOAD = 2.0

# The RMS torque that a model leaves unexplained, as a fraction of the torque limit.
_MIN_ERROR = 0.0007
_IDENTIFIED_ERROR = 0.004
_UNIDENTIFIED_ERROR = 0.02
_MAX_ERROR = 0.015
# The same for the lead of a position servo.
_MIN_SERVO_ERROR_RAD = 2e-4
_SERVO_ERROR_RAD = 5e-3
_MAX_SERVO_ERROR_RAD = 2e-2


def rated_payload(robot: Robot) -> Array:
    """Return the size of the payloads to expect, (4,), from the arm's torque and reach."""
    lengths_m = [float(np.linalg.norm(body.placement[:3, 3])) for body in robot.bodies[1:]]
    reach_m = max(sum(lengths_m), 0.2)
    mass_kg = _RATED_TORQUE * torque_scale(robot).max() / (9.81 * reach_m)
    lever_m = min(_RATED_LEVER * reach_m, MAX_LEVER_M)
    return mass_kg * np.array([1.0, lever_m, lever_m, lever_m])


def identified(physics: Physics) -> bool:
    """Return whether the actuators were fitted to an arm. The URDF alone gives ideal ones."""
    return bool(physics.actuators.coefficients.any())


def knows_friction(robot: Robot, physics: Physics) -> bool:
    """Return whether the model has any friction. One fitted to link-side torque may have none."""
    friction = physics.actuators.coefficients[:, [COULOMB, STRIBECK, VISCOUS]].sum(axis=1)
    return bool((friction > _FRICTIONLESS * torque_scale(robot)).any())


def with_unidentified_error(robot: Robot, physics: Physics) -> Physics:
    """Return the physics with the model error that is expected of the URDF alone."""
    return replace(physics, residual_nm=_UNIDENTIFIED_ERROR * torque_scale(robot))


def expected_error(robot: Robot, physics: Physics) -> Array:
    """Return the RMS torque that a model is expected to leave unexplained, (n,)."""
    scale = torque_scale(robot)
    if physics.residual_nm is not None:
        return np.maximum(physics.residual_nm, _MIN_ERROR * scale)
    return scale * (_IDENTIFIED_ERROR if identified(physics) else _UNIDENTIFIED_ERROR)


def torque_prior(
    robot: Robot, physics: Physics, visible_fraction: Array, friction_known: bool = True
) -> Prior:
    """Return the prior of the `TRACKED` terms and the payload.

    Args:
        robot: The arm.
        physics: The model that the filter starts from.
        visible_fraction: (n, TERMS), how much of each term shows in the source of the torque.
        friction_known: False if the model was fitted to a signal that hides this one's friction.
    """
    scale = torque_scale(robot)
    payload = rated_payload(robot)
    terms = physics.actuators.coefficients[:, TRACKED]
    unit = np.where(np.array(TRACKED) == LOAD, 1.0, scale[:, None])
    unit = unit / np.maximum(visible_fraction[:, TRACKED], 0.1)
    size = np.maximum(np.abs(terms), _SMALLEST * unit)
    wear = np.where(np.isin(TRACKED, FRICTION), _COMMON_WEAR * terms, 0.0)
    stribeck = TRACKED.index(STRIBECK)
    coulomb = TRACKED.index(COULOMB)

    def covariance(deviation: Array, common_wear: float, payloads: float) -> Array:
        roots = deviation[..., None] * np.eye(len(TRACKED))
        roots[:, stribeck, coulomb] = deviation[:, coulomb] * terms[:, stribeck] / size[:, coulomb]
        joints = [
            root @ root.T + np.outer(common, common)
            for root, common in zip(roots, common_wear * wear, strict=True)
        ]
        return block_diag(*joints, np.diag(np.square(payloads * payload)))

    known = friction_known and identified(physics)
    if known:
        start = _START * size
        drift = _DRIFT * size
        jump = _JUMP * size
    else:
        start = _UNIDENTIFIED * unit
        drift = _DRIFT * start
        jump = _JUMP * (2 * start)
    high = np.maximum(_LARGEST * unit, terms)
    low = np.minimum(np.where(np.array(TRACKED) == OFFSET, -high, 0.0), terms)
    noise = expected_error(robot, physics)
    return Prior(
        start=covariance(start, common_wear=_JUMP[coulomb], payloads=1.0),
        drift=covariance(drift, common_wear=_DRIFT[coulomb], payloads=_PAYLOAD_DRIFT),
        jumps={
            "payload": covariance(np.zeros_like(size), common_wear=0.0, payloads=1.0),
            "joints": covariance(jump, common_wear=_JUMP[coulomb], payloads=0.0),
        },
        low=np.append(low, -_HEAVIEST_PAYLOAD * payload),
        high=np.append(high, _HEAVIEST_PAYLOAD * payload),
        observed_by=_observed_by(len(scale), len(TRACKED)),
        noise=noise,
        noise_weight_s=10.0 if friction_known and physics.residual_nm is not None else 1.0,
        min_noise=_MIN_ERROR * scale,
        max_noise=np.maximum(_MAX_ERROR * scale, noise),
        identified=known,
    )


def servo_prior(robot: Robot, terms: Array, identified: bool) -> Prior:
    """Return the prior of `Servos.coefficients` and the payload. Its noise is in radians."""
    count = len(terms)
    payload = rated_payload(robot)
    spread = np.tile(SPREAD, (count, 1))
    spread[:, COMPLIANCE] /= torque_scale(robot)
    size = np.maximum(np.abs(terms), 0.03 * spread)
    low = np.minimum(terms, 0.0)
    low[:, BIAS] = -np.inf

    def covariance(deviation: Array, payloads: float) -> Array:
        return np.diag(np.square(np.append(deviation, payloads * payload)))

    return Prior(
        start=covariance(0.1 * size if identified else spread, payloads=1.0),
        drift=covariance(0.005 * size, payloads=_PAYLOAD_DRIFT),
        jumps={
            "payload": covariance(np.zeros_like(size), payloads=1.0),
            "joints": covariance(0.5 * size, payloads=0.0),
        },
        low=np.append(low, -_HEAVIEST_PAYLOAD * payload),
        high=np.append(np.abs(terms) + 3 * spread, _HEAVIEST_PAYLOAD * payload),
        observed_by=_observed_by(count, len(SERVO_TERMS)),
        noise=np.full(count, _SERVO_ERROR_RAD),
        noise_weight_s=1.0,
        min_noise=np.full(count, _MIN_SERVO_ERROR_RAD),
        max_noise=np.full(count, _MAX_SERVO_ERROR_RAD),
        identified=identified,
    )


def _observed_by(joints: int, terms: int) -> Array:
    """A joint's terms show in its own motion, and the payload shows in that of any joint."""
    own = np.repeat(np.eye(joints), terms, axis=0)
    return np.vstack([own, np.ones((len(PAYLOAD_TERMS), joints))])
