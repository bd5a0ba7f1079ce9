"""How far a position command must lead its joint for the joint to follow a motion.

The lead has three parts: the servo's own deflection and lag (`servo_basis`), the recovery of a
servo with integral action (`integral_correction`), and the twist of a flexible joint (`twist`).
"""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array, frozen
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

# The columns of `Servos.coefficients`, by their stored names and by index. "play" is backlash.
SERVO_TERMS = ("compliance_rad_nm", "lag_s", "lag_s2", "deadband_rad", "play_rad", "bias_rad")
COMPLIANCE, LAG, SECOND_ORDER_LAG, DEADBAND, SERVO_BACKLASH, BIAS = range(len(SERVO_TERMS))
# How far each term may be from nominal. Compliance counts in radians at the torque limit.
SPREAD = np.array([0.1, 0.1, 0.005, 0.01, 0.01, 0.005])
SMOOTHING_RAD_S = 0.02
# The columns of `Servos.shape`, by their stored names, and their values in a plain servo.
SERVO_SHAPE = (
    "deadband_unloaded",
    "deadband_per_nm",
    "breakaway",
    "breakaway_rad_s",
    "advance_s",
    "deadband_smoothing_rad_s",
    "crossing_s",
    "lag_growth_s_rad",
    "growth_advance_s",
)
LAG_GROWTH = SERVO_SHAPE.index("lag_growth_s_rad")
PLAIN_SHAPE = frozen([1.0, 0.0, 0.0, 0.1, 0.0, SMOOTHING_RAD_S, 0.0, 0.0, 0.0])
FLANK_LOAD = 0.02  # the fraction of the torque limit that presses a gear onto one flank

GIVE, RECOVERY, GRAVITY_FRACTION = range(3)  # the columns of `Physics.servo_integrals`
MAX_RECOVERY_PER_S = 50.0

RATE_SPAN_S = 0.04  # a load's rates are those of a parabola through this much of it


@dataclass(frozen=True, eq=False)
class Servos:
    """The parameters of n position servos.

    Attributes:
        coefficients: (n, SERVO_TERMS), the weights of `servo_basis`.
        shape: (n, SERVO_SHAPE), how deadband and lag vary. None stands for `PLAIN_SHAPE`.
    """

    coefficients: Array
    shape: Array | None = None

    @staticmethod
    def nominal(robot: Robot) -> "Servos":
        """Return servos that have only the compliance that the profile's stiffness implies."""
        coefficients = np.zeros((len(robot.joints), len(SERVO_TERMS)))
        command = robot.profile.command
        if command and command.stiffness:
            coefficients[:, COMPLIANCE] = np.reciprocal(command.stiffness)
        return Servos(coefficients)

    @property
    def full_shape(self) -> Array:
        """The shape, (n, SERVO_SHAPE), even where it is the plain one."""
        if self.shape is None:
            return np.tile(PLAIN_SHAPE, (len(self.coefficients), 1))
        return self.shape

    def lead(self, velocity: Array, acceleration: Array, torque: Array, limit: Array) -> Array:
        """Return how far the command must lead a motion, in rad. All signals are (..., n)."""
        basis = servo_basis(velocity, acceleration, torque, limit, self.shape)
        return (basis * self.coefficients).sum(axis=-1)

    def lag_s(self, velocity: Array) -> Array:
        """Return the lag at a velocity, (..., n). It grows on a servo that ramps its goal."""
        if self.shape is None:
            return self.coefficients[:, LAG]
        return self.coefficients[:, LAG] * (1 + self.shape[:, LAG_GROWTH] * np.abs(velocity))

    def toward(self, other: "Servos", weight: float) -> "Servos":
        """Return the servos that are the fraction `weight` of the way from these to `other`."""
        coefficients = self.coefficients + weight * (other.coefficients - self.coefficients)
        if self.shape is None and other.shape is None:
            return Servos(coefficients)
        return Servos(coefficients, self.full_shape + weight * (other.full_shape - self.full_shape))


def servo_basis(
    velocity: Array, acceleration: Array, torque: Array, limit: Array, shape: Array | None = None
) -> Array:
    """Return the basis of the lead, (..., n, SERVO_TERMS), for signals of shape (..., n).

    command - position = compliance torque + lag (v + growth u |u|) + lag2 a
                         + deadband friction(v, a, torque)
                         + backlash tanh(torque / flank load) / 2 + bias

    A servo that ramps its goal stays its stopping distance behind, which is the term in u. That is
    the velocity a little later: u = v + growth_advance a.
    """
    basis = np.empty((*torque.shape, len(SERVO_TERMS)))
    basis[..., COMPLIANCE] = torque
    basis[..., LAG] = velocity
    basis[..., SECOND_ORDER_LAG] = acceleration
    if shape is None:
        basis[..., DEADBAND] = np.tanh(velocity / SMOOTHING_RAD_S)
    else:
        growth, advance_s = shape[:, LAG_GROWTH:].T
        ahead = velocity + advance_s * acceleration
        basis[..., LAG] += growth * ahead * np.abs(ahead)
        basis[..., DEADBAND] = _friction(velocity, acceleration, torque, shape[:, :LAG_GROWTH])
    basis[..., SERVO_BACKLASH] = np.tanh(torque / (FLANK_LOAD * limit)) / 2
    basis[..., BIAS] = 1.0
    return basis


def is_valid_shape(shape: Array) -> bool:
    """Return whether a `Servos.shape` has no negative value, and no speed of zero."""
    speeds = [name.endswith("_rad_s") for name in SERVO_SHAPE]
    return bool((shape >= 0).all() and (shape[:, speeds] > 0).all())


def _friction(velocity: Array, acceleration: Array, torque: Array, shape: Array) -> Array:
    """Return the signed dry friction, in deadbands.

        (unloaded + per_nm |torque| + breakaway exp(-(v / v_b)^2))
        tanh((v + advance a) / (smoothing + crossing |a|))

    The advance sends the change of sign early enough to arrive on time. The crossing time keeps a
    quick reversal from becoming a step, so the smoothing can be small enough for slow motion.
    """
    unloaded, per_nm, breakaway, breakaway_rad_s, advance_s, smoothing_rad_s, crossing_s = shape.T
    size = unloaded + per_nm * np.abs(torque)
    size += breakaway * np.exp(-np.square(velocity / breakaway_rad_s))
    width = smoothing_rad_s + crossing_s * np.abs(acceleration)
    return size * np.tanh((velocity + advance_s * acceleration) / width)


def integral_correction(
    integrals: Array, torque: Array, gravity: Array, step_s: float, start: Array | None = None
) -> tuple[Array, Array]:
    """Return the lead of servos with integral action, and the torque that their integrals hold.

    Such a servo gives way to a change of torque, and then recovers:

        command - motor = give s / (s + recovery) (torque - gravity_share gravity)

    Args:
        integrals: (n, 3). The columns are `give` in rad / N m, `recovery` in 1 / s, and the
            fraction of the URDF's gravity that the robot supplies without its servo.
        torque: (T, n), evenly sampled. Both results have this shape.
        gravity: (T, n), the URDF's gravity torque.
        step_s: The time between samples.
        start: (n,), what the integrals hold at first. By default they hold all of the torque.
    """
    from scipy.signal import lfilter  # It is slow to import, and rigid arms never need it.

    torque = torque - integrals[:, GRAVITY_FRACTION] * gravity
    if start is None:
        start = torque[0]
    means = (torque[1:] + torque[:-1]) / 2 - start
    change = np.zeros_like(torque)
    for joint, decay in enumerate(np.exp(-integrals[:, RECOVERY] * step_s)):
        change[1:, joint] = lfilter([1 - decay], [1, -decay], means[:, joint])
    held = start + change
    return integrals[:, GIVE] * (torque - held), held


def twist(
    load: Array, step_s: float, springs: Array, span_s: float = RATE_SPAN_S
) -> tuple[Array, Array, Array]:
    """Return the angle by which each flexible joint's motor leads its link, and its two rates.

        twist = compliance (load - damping_s load')

    Args:
        load: (T, n), the evenly sampled link torques. Each result has this shape.
        step_s: The time between samples.
        springs: (n, 2), each joint's compliance in rad / N m, and its damping over its stiffness.
        span_s: The length of the window from which the load's rates are taken.
    """
    from scipy.signal import savgol_filter  # It is slow to import, and rigid arms never need it.

    compliance, damping_s = springs.T
    half_window = min(max(round(span_s / step_s / 2), 1), (len(load) - 1) // 2)
    if half_window > 0:
        window = 2 * half_window + 1
        rate = savgol_filter(load, window, polyorder=2, deriv=1, delta=step_s, axis=0)
        curvature = savgol_filter(load, window, polyorder=2, deriv=2, delta=step_s, axis=0)
    else:
        rate = np.zeros_like(load)
        curvature = np.zeros_like(load)
    return (
        compliance * (load - damping_s * rate),
        compliance * (rate - damping_s * curvature),
        compliance * curvature,
    )


def gear_motion(links: Motion, load: Array, springs: Array | None) -> Motion:
    """Return how the gears' outputs must move for the links behind the springs to move as given."""
    if springs is None:
        return links
    angle, speed, acceleration = twist(load, links.step_s, springs)
    return Motion(
        links.time,
        links.position + angle,
        links.velocity + speed,
        links.acceleration + acceleration,
    )
