"""How far identification may move each parameter from the URDF, as standard deviations."""

import numpy as np

from armtrim.arrays import Array
from armtrim.model.friction import REFINEMENT_SIZES
from armtrim.robot.robot import Robot

_OWN_MASS_FRACTION = 0.3
# A fraction of the whole moving mass, since any link may carry something that the URDF leaves out.
_PAYLOAD_FRACTION = 0.1
_LEVER_FRACTION = 0.15  # of the arm's length
# The power of length in a body's mass, its three first moments and its six second moments.
_LENGTH_POWERS = np.array([0, 1, 1, 1, 2, 2, 2, 2, 2, 2])


def inertia_spread(robot: Robot) -> Array:
    """Return the prior deviation of every body's inertial parameters, (bodies, 10)."""
    masses = np.array([body.inertia[0] for body in robot.bodies])
    mass_kg = _OWN_MASS_FRACTION * masses + _PAYLOAD_FRACTION * max(masses.sum(), 0.1)
    return body_spread(robot, mass_kg)


def body_spread(robot: Robot, mass_kg: Array) -> Array:
    """Return the deviations, (k, 10), of bodies whose masses are uncertain by `mass_kg`, (k,)."""
    length = sum(float(np.linalg.norm(body.placement[:3, 3])) for body in robot.bodies)
    lever = _LEVER_FRACTION * max(length, 0.1)
    return mass_kg[:, None] * lever**_LENGTH_POWERS


def actuator_spread(torque: Array) -> Array:
    """Return the prior deviation of every motor's terms and refinements, one row for each motor.

    Args:
        torque: The size of the torque that the URDF leaves unexplained at each motor, (n,).
    """
    ones = np.ones_like(torque)
    columns = [
        torque,  # Coulomb friction
        0.1 * ones,  # load friction
        # Too high a breakaway peak makes a joint lurch, and too low a one only makes it late.
        0.12 * torque,
        torque,  # viscous friction
        1e-3 * ones,  # backlash
        0.3 * torque,  # rotor inertia
        0.2 * torque,  # offset
        0.2 * torque,  # ripple, sine
        0.2 * torque,  # ripple, cosine
    ]
    refinements = {
        "presliding_nm": 0.3 * torque,
        "directional_nm": 0.1 * torque,
        "load_gain": 0.05 * ones,
        "speed_curve_nm": 0.3 * torque,
        "load_speed_curve": 0.1 * ones,
        "angle_curve_nm": 0.05 * torque,
    }
    for name, size in REFINEMENT_SIZES.items():
        columns += [refinements[name]] * size
    return np.column_stack(columns)
