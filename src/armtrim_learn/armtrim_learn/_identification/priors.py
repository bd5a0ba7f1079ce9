"""How far identification may move each parameter from the URDF, as standard deviations."""

import numpy as np

from armtrim._arrays import Array
from armtrim._model.refinements import SIZES
from armtrim._robot.robot import Robot

_RELATIVE = 0.3
_PAYLOAD_SHARE = 0.1  # of the moving mass: any link may carry something that the URDF leaves out
_LEVER_SHARE = 0.15  # of the arm's length


def inertia_spread(robot: Robot) -> Array:
    """(bodies, 10)."""
    masses = np.array([body.inertia[0] for body in robot._bodies])
    length = sum(float(np.linalg.norm(body.placement[:3, 3])) for body in robot._bodies)
    lever = _LEVER_SHARE * max(length, 0.1)
    mass = _RELATIVE * masses + _PAYLOAD_SHARE * max(masses.sum(), 0.1)
    return mass[:, None] * lever ** np.array([0, 1, 1, 1, 2, 2, 2, 2, 2, 2])


def actuator_spread(torque: Array) -> Array:
    """(n, TERMS + refinements), for joints whose unexplained torque has the size `torque`."""
    ones = np.ones_like(torque)
    # Too high a breakaway peak makes a joint lurch, and too low a one only makes it a little late.
    friction = (torque, 0.1 * ones, 0.12 * torque, torque)
    terms = [*friction, 1e-3 * ones, 0.3 * torque, *[0.2 * torque] * 3]
    finer = {
        "presliding_nm": 0.3 * torque,
        "directional_nm": 0.1 * torque,
        "load_gain": 0.05 * ones,
        "speed_curve_nm": 0.3 * torque,
        "load_speed_curve": 0.1 * ones,
        "angle_curve_nm": 0.05 * torque,
    }
    return np.column_stack([*terms, *(finer[k] for k, size in SIZES.items() for _ in range(size))])
