"""What a geared joint needs beyond rigid-body torque. Linear in its coefficients, so that
identification, the estimator and the feedforward all share one basis."""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import wrapped
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S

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


# MERGED: Friction's memory. After a reversal it does not flip at once, but over a small distance.
#
# Each of a few elements deflects with the motor until it slips: z' = clip(z + dq / width, -1, 1).

WIDTHS_RAD = np.array([3e-4, 2e-3, 1e-2, 5e-2])


def deflection(position: Array, start: Array) -> Array:
    """(T, n) positions, and (n, widths) at the first of them -> (T, n, widths)."""
    shift = np.diff(position, axis=0, prepend=position[:1])[..., None] / WIDTHS_RAD
    low, high = -np.ones_like(shift), np.ones_like(shift)
    # Two steps of clip(z + shift, low, high) make one of the same form: log2(T) passes do all.
    span = 1
    while span < len(shift):
        later, bounds = shift[span:], (low[span:].copy(), high[span:].copy())
        low[span:], high[span:] = (np.clip(x[:-span] + later, *bounds) for x in (low, high))
        shift[span:] = shift[:-span] + later
        span *= 2
    return np.clip(start + shift, low, high)


class Presliding:
    """Carries the deflection from one motion to the next, which may overlap it or follow later."""

    def __init__(self) -> None:
        self._last: tuple[Motion, Array] | None = None

    def along(self, motors: Motion) -> Array:
        if self._last is None:  # a joint that is under way has come from somewhere
            start = np.tanh(motors.velocity[0, :, None] / (10 * WIDTHS_RAD))
        else:
            before, states = self._last
            index = max(np.searchsorted(before.time, motors.time[0] + TOLERANCE_S) - 1, 0)
            travel = wrapped(motors.position[0] - before.position[index])
            start = np.clip(states[index] + travel[:, None] / WIDTHS_RAD, -1.0, 1.0)
        self._last = (motors, deflection(motors.position, start))
        return self._last[1]


# MERGED: Terms that a joint gets only where they help on held-out data. All are linear in their weights,
# and none grows faster than the load or depends on a tracking error.

_SPEEDS_RAD_S = np.array([0.1, 0.3, 1.0])
# The last three are the learned residual: curves over speed, load and angle with no physics given.
SIZES = {
    "presliding_nm": len(WIDTHS_RAD),
    "directional_nm": 1,
    "load_gain": 1,
    "speed_curve_nm": len(_SPEEDS_RAD_S),
    "load_speed_curve": len(_SPEEDS_RAD_S),
    "angle_curve_nm": 2,
}
FRICTION_GROUPS = ("presliding_nm", "directional_nm", "speed_curve_nm", "load_speed_curve")
_ENDS = np.cumsum(list(SIZES.values())).tolist()
GROUPS = {name: slice(end - SIZES[name], end) for name, end in zip(SIZES, _ENDS, strict=True)}
WIDTH = _ENDS[-1]


def refinement_basis(motors: Motion, direction: Array, load: Array, deflection: Array) -> Array:
    """(T, n, WIDTH). Presliding only delays the friction's sign: it adds none in steady motion."""
    speeds = np.tanh(motors.velocity[..., None] / _SPEEDS_RAD_S)
    direction, load, angle = direction[..., None], load[..., None], motors.position[..., None]
    columns = (deflection - direction, np.abs(direction), load, speeds, np.abs(load) * speeds)
    return np.concatenate([*columns, np.sin(angle), np.cos(angle)], axis=-1)


def without_negative_load_friction(weights: Array, load_friction: Array) -> Array:
    """A fit on a lightly loaded joint may have friction fall with load. Under a payload that would
    push the joint along, so the curve is scaled until it no longer does at any speed."""
    curve = weights[:, GROUPS["load_speed_curve"]]
    lowest = (curve @ np.tanh(np.geomspace(0.01, 10, 40) / _SPEEDS_RAD_S[:, None])).min(axis=1)
    share = np.minimum(np.maximum(load_friction, 0.0) / np.maximum(-lowest, 1e-12), 1.0)
    weights = weights.copy()
    weights[:, GROUPS["load_speed_curve"]] *= np.where(lowest < 0, share, 1.0)[:, None]
    return weights
