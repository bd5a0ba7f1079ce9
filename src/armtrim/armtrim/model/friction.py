"""The torque that a geared joint needs beyond its rigid-body torque.

The model is linear in its coefficients, so identification, the estimator and the feedforward all
share one basis. Every joint has the terms of `actuator_basis`. It gets those of `refinement_basis`
only where they help on held-out data.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import wrapped
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S, WINDOWS_IN_FLIGHT

# The columns of `Actuators.coefficients`, by their stored names and by index.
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
COULOMB, LOAD, STRIBECK, VISCOUS, BACKLASH, ROTOR, OFFSET, RIPPLE_SIN, RIPPLE_COS = range(9)
# The fields of `Actuators` in which the torque is not linear.
SHAPES = ("smoothing_rad_s", "stribeck_rad_s", "ripple_per_rad", "delay_s")
MAX_DELAY_S = 0.03
BACKLASH_CROSSING_S = 0.02

PRESLIDING_WIDTHS_RAD = np.array(
    [3e-4, 2e-3, 1e-2, 5e-2]
)  # how far each presliding element deflects
_CURVE_SPEEDS_RAD_S = np.array([0.1, 0.3, 1.0])

# The number of weights in each group of refinements. The last three groups are free curves over
# speed, load and angle, with no physical meaning.
REFINEMENT_SIZES = {
    "presliding_nm": len(PRESLIDING_WIDTHS_RAD),
    "directional_nm": 1,
    "load_gain": 1,
    "speed_curve_nm": len(_CURVE_SPEEDS_RAD_S),
    "load_speed_curve": len(_CURVE_SPEEDS_RAD_S),
    "angle_curve_nm": 2,
}
FRICTION_GROUPS = ("presliding_nm", "directional_nm", "speed_curve_nm", "load_speed_curve")
_ENDS = np.cumsum(list(REFINEMENT_SIZES.values())).tolist()
# The columns of `Actuators.refinements` that each group has, and how many there are in all.
REFINEMENT_GROUPS = {
    name: slice(end - REFINEMENT_SIZES[name], end)
    for name, end in zip(REFINEMENT_SIZES, _ENDS, strict=True)
}
REFINEMENT_COUNT = _ENDS[-1]


@dataclass(frozen=True, eq=False)
class Actuators:
    """The parameters of n motors and their gears.

    Attributes:
        coefficients: (n, TERMS), the weights of `actuator_basis`.
        smoothing_rad_s: (n,), the speed over which friction changes sign.
        stribeck_rad_s: (n,), the speed at which the breakaway peak has fallen to 1/e.
        ripple_per_rad: (n,), the spatial frequency of the torque ripple.
        delay_s: (n,), the time from a command to its torque, including the drive's lag.
        refinements: (n, WIDTH), the weights of `refinement_basis`.
        coupling: (n, n), such that motor angles = coupling @ joint angles. The fields above have
            one row for each motor.
        springs: (n, 2), for flexible joints. See `servo.twist`.
    """

    coefficients: Array
    smoothing_rad_s: Array
    stribeck_rad_s: Array
    ripple_per_rad: Array
    delay_s: Array
    refinements: Array | None = None
    coupling: Array | None = None
    springs: Array | None = None

    @staticmethod
    def ideal(count: int) -> "Actuators":
        """Return actuators without friction, backlash, inertia or delay."""
        return Actuators(
            coefficients=np.zeros((count, len(TERMS))),
            smoothing_rad_s=np.full(count, 0.005),
            stribeck_rad_s=np.full(count, 0.03),
            ripple_per_rad=np.zeros(count),
            delay_s=np.zeros(count),
        )

    def motors(self, motion: Motion) -> Motion:
        """Return the motion of the motors for a motion of the joints."""
        if self.coupling is None:
            return motion
        gears = self.coupling.T
        return Motion(
            motion.time,
            motion.position @ gears,
            motion.velocity @ gears,
            motion.acceleration @ gears,
        )

    def to_motors(self, torque: Array) -> Array:
        """Convert torques at the joints, (..., n), to torques at the motors."""
        return torque if self.coupling is None else torque @ np.linalg.inv(self.coupling)

    def to_joints(self, torque: Array) -> Array:
        """Convert torques at the motors, (..., n), to torques at the joints."""
        return torque if self.coupling is None else torque @ self.coupling

    def direction(self, velocity: Array) -> Array:
        """Return the smoothed sign of the motors' velocity."""
        return np.tanh(velocity / self.smoothing_rad_s)


def actuator_basis(actuators: Actuators, motion: Motion, load: Array, torque_limit: Array) -> Array:
    """Return the basis, (T, n, TERMS), for evenly sampled motors with the rigid-body torque `load`.

    torque = (coulomb + load_friction |load| + stribeck exp(-(v / v_s)^2)) tanh(v / smoothing)
             + viscous v + rotor a + offset + ripple(q) + backlash (rotor s'' + viscous s')
    """
    velocity = motion.velocity
    direction = actuators.direction(velocity)
    phase = actuators.ripple_per_rad * motion.position
    side_rate, side_acceleration = _backlash_crossing(load, motion.step_s, torque_limit)
    rotor = actuators.coefficients[:, ROTOR]
    viscous = actuators.coefficients[:, VISCOUS]
    columns = (
        direction,
        direction * np.abs(load),
        direction * np.exp(-np.square(velocity / actuators.stribeck_rad_s)),
        velocity,
        rotor * side_acceleration + viscous * side_rate,
        motion.acceleration,
        np.ones_like(velocity),
        np.sin(phase),
        np.cos(phase),
    )
    return np.stack(columns, axis=-1)


def _backlash_crossing(load: Array, step_s: float, torque_limit: Array) -> tuple[Array, Array]:
    """Return s' and s'', where the rotor leads the link by backlash * s.

    The side s = tanh(load / width) / 2 follows the load's sign. The width grows with the load's
    rate, so that a crossing takes about BACKLASH_CROSSING_S however fast the load reverses.
    """
    rate = np.gradient(load, step_s, axis=0)
    width = np.abs(rate) * BACKLASH_CROSSING_S + 1e-4 * torque_limit
    side = np.tanh(load / width)
    speed = rate / width
    slope = 1 - np.square(side)
    return slope * speed / 2, -side * slope * np.square(speed)


def refinement_basis(motors: Motion, direction: Array, load: Array, deflection: Array) -> Array:
    """Return the basis of the optional terms, (T, n, WIDTH), in the order of `REFINEMENT_SIZES`.

    No term grows faster than the load or depends on a tracking error. Presliding only delays the
    change of friction's sign, so it adds nothing in steady motion.
    """
    speeds = np.tanh(motors.velocity[..., None] / _CURVE_SPEEDS_RAD_S)
    direction = direction[..., None]
    load = load[..., None]
    angle = motors.position[..., None]
    columns = (
        deflection - direction,
        np.abs(direction),
        load,
        speeds,
        np.abs(load) * speeds,
        np.sin(angle),
        np.cos(angle),
    )
    return np.concatenate(columns, axis=-1)


def without_negative_load_friction(weights: Array, load_friction: Array) -> Array:
    """Scale down the load-speed curve until friction does not fall with load at any speed.

    A fit on a lightly loaded joint may give such a curve. Under a payload it would push the joint
    along.
    """
    columns = REFINEMENT_GROUPS["load_speed_curve"]
    speeds = np.tanh(np.geomspace(0.01, 10, 40) / _CURVE_SPEEDS_RAD_S[:, None])
    lowest = (weights[:, columns] @ speeds).min(axis=1)
    factor = np.minimum(np.maximum(load_friction, 0.0) / np.maximum(-lowest, 1e-12), 1.0)
    weights = weights.copy()
    weights[:, columns] *= np.where(lowest < 0, factor, 1.0)[:, None]
    return weights


def presliding_step(state: Array, travel: Array) -> Array:
    """Return the presliding deflection, (..., n, widths), after the motors turn by `travel`.

    After a reversal, friction changes sign over a small distance and not at once. Each of a few
    elements deflects with the motor until it slips:

        z <- clip(z + travel / width, -1, 1)
    """
    return np.clip(state + travel[..., None] / PRESLIDING_WIDTHS_RAD, -1.0, 1.0)


def deflection(position: Array, start: Array) -> Array:
    """Apply `presliding_step` along positions, (T, n), from `start`, giving (T, n, widths).

    Two steps of the form clip(z + shift, low, high) make one step of the same form, so a prefix
    scan does all T steps in log2(T) passes.
    """
    shift = np.diff(position, axis=0, prepend=position[:1])[..., None] / PRESLIDING_WIDTHS_RAD
    low = -np.ones_like(shift)
    high = np.ones_like(shift)
    span = 1
    while span < len(shift):
        later = shift[span:]
        joined_low = np.clip(low[:-span] + later, low[span:], high[span:])
        joined_high = np.clip(high[:-span] + later, low[span:], high[span:])
        low[span:] = joined_low
        high[span:] = joined_high
        shift[span:] = shift[:-span] + later
        span *= 2
    return np.clip(start + shift, low, high)


class Presliding:
    """Carries the deflection from one motion to the next, which may overlap it or follow later."""

    def __init__(self) -> None:
        # The windows in flight may be issued again, so each of those is kept.
        self._earlier: deque[tuple[Motion, Array]] = deque(maxlen=WINDOWS_IN_FLIGHT)

    def along(self, motors: Motion) -> Array:
        """Return the deflection along a motion of the motors, (T, n, widths), and remember it."""
        start_s = motors.time[0]
        while len(self._earlier) > 1 and self._earlier[-1][0].time[0] > start_s - TOLERANCE_S:
            self._earlier.pop()
        if not self._earlier:
            # A joint that is already moving has already deflected.
            start = np.tanh(motors.velocity[0, :, None] / (10 * PRESLIDING_WIDTHS_RAD))
        else:
            before, states = self._earlier[-1]
            index = max(np.searchsorted(before.time, start_s + TOLERANCE_S) - 1, 0)
            travel = wrapped(motors.position[0] - before.position[index])
            start = presliding_step(states[index], travel)
        states = deflection(motors.position, start)
        self._earlier.append((motors, states))
        return states
