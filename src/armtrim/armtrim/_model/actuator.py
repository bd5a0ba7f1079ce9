"""What a geared joint needs beyond rigid-body torque. Linear in its coefficients, so that
identification, the estimator and the feedforward all share one basis."""

from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array
from armtrim._motion import Motion

TERMS = (
    "coulomb_nm",
    "load_friction",
    "stribeck_nm",
    "viscous_nms",
    "backlash_rad",
    "rotor_inertia_kgm2",
    "offset_nm",
    "ripple_sin_nm",
    "ripple_cos_nm",
)
COULOMB, LOAD, STRIBECK, VISCOUS, BACKLASH, ROTOR, OFFSET, RIPPLE_SIN, RIPPLE_COS = range(
    len(TERMS)
)
SHAPES = ("smoothing_rad_s", "stribeck_rad_s", "ripple_per_rad", "delay_s")
MAX_DELAY_S = 0.03
GAP_CROSSING_S = 0.02


@dataclass(frozen=True, eq=False)
class Actuators:
    coefficients: Array  # (n, TERMS)
    smoothing_rad_s: Array  # (n,): the speed over which friction changes sign
    stribeck_rad_s: Array  # (n,): the speed at which the breakaway peak has fallen to 1/e
    ripple_per_rad: Array  # (n,)
    delay_s: Array  # (n,): from a command to its torque, drive lag included
    refinements: Array | None = None  # (n, refinements.WIDTH)
    coupling: Array | None = None  # (n, n): motor angles = coupling @ q. All above is by motor.
    springs: Array | None = None  # (n, 2), of elastic joints: see `springs`

    @staticmethod
    def ideal(count: int) -> "Actuators":
        zeros, ones = np.zeros(count), np.ones(count)
        return Actuators(np.zeros((count, len(TERMS))), 0.005 * ones, 0.03 * ones, zeros, zeros)

    def motors(self, motion: Motion) -> Motion:
        if self.coupling is None:
            return motion
        state = (motion.position, motion.velocity, motion.acceleration)
        return Motion(motion.time, *(values @ self.coupling.T for values in state))

    def to_motors(self, torque: Array) -> Array:
        """(..., n) at the joints -> the same at the motors."""
        return torque if self.coupling is None else torque @ np.linalg.inv(self.coupling)

    def to_joints(self, torque: Array) -> Array:
        return torque if self.coupling is None else torque @ self.coupling

    def direction(self, velocity: Array) -> Array:
        return np.tanh(velocity / self.smoothing_rad_s)


def actuator_basis(actuators: Actuators, motion: Motion, load: Array, torque_limit: Array) -> Array:
    """(T, n, TERMS), for evenly sampled motors whose rigid-body torque is `load`.

    torque = (coulomb + load_friction |load| + stribeck exp(-(v / v_s)^2)) tanh(v / smoothing)
             + viscous v + rotor a + offset + ripple(q) + backlash (rotor s'' + viscous s')
    """
    v = motion.velocity
    direction = actuators.direction(v)
    phase = actuators.ripple_per_rad * motion.position
    side_rate, side_acceleration = _gap_crossing(load, motion.step_s, torque_limit)
    rotor, viscous = actuators.coefficients[:, ROTOR], actuators.coefficients[:, VISCOUS]
    columns = (
        direction,
        direction * np.abs(load),
        direction * np.exp(-np.square(v / actuators.stribeck_rad_s)),
        v,
        rotor * side_acceleration + viscous * side_rate,
        motion.acceleration,
        np.ones_like(v),
        np.sin(phase),
        np.cos(phase),
    )
    return np.stack(columns, axis=-1)


def _gap_crossing(load: Array, step_s: float, torque_limit: Array) -> tuple[Array, Array]:
    """s' and s'', where the rotor leads the link by backlash * s and s follows the load's sign.

    s = tanh(load / width) / 2. The width grows with the load's rate, so that a crossing takes
    about GAP_CROSSING_S however fast the load reverses.
    """
    rate = np.gradient(load, step_s, axis=0)
    width = np.abs(rate) * GAP_CROSSING_S + 1e-4 * torque_limit
    side, speed = np.tanh(load / width), rate / width
    slope = 1 - np.square(side)
    return slope * speed / 2, -side * slope * np.square(speed)
