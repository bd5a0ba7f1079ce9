"""How far identification may move each parameter from the URDF, as standard deviations."""

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.model.friction import SIZES
from armtrim.robot.robot import Robot

_RELATIVE = 0.3
_PAYLOAD_SHARE = 0.1  # of the moving mass: any link may carry something that the URDF leaves out
_LEVER_SHARE = 0.15  # of the arm's length


def inertia_spread(robot: Robot) -> Array:
    """(bodies, 10)."""
    masses = np.array([body.inertia[0] for body in robot.bodies])
    length = sum(float(np.linalg.norm(body.placement[:3, 3])) for body in robot.bodies)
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


# MERGED: Least squares over link inertias that a real body can have.
#
# That is so exactly when the pseudo-inertia [[tr(I)/2 - I, m c], [m c^T, m]] is positive definite,
# a convex condition: Newton's method on a log-det barrier finds the one optimum.

_BARRIERS = (1.0, 0.1, 1e-2, 1e-3, 1e-4)
_NEWTON_STEPS = 40


def pseudo_inertia(parameters: Array) -> Array:
    """(..., 10) -> (..., 4, 4)."""
    m, x, y, z, xx, xy, yy, xz, yz, zz = np.moveaxis(parameters, -1, 0)
    half = (xx + yy + zz) / 2
    rows = [[half - xx, -xy, -xz, x], [-xy, half - yy, -yz, y], [-xz, -yz, half - zz, z]]
    return np.moveaxis(np.array([*rows, [x, y, z, m]]), (0, 1), (-2, -1))


def is_physical(parameters: Array) -> bool:
    return bool((np.linalg.eigvalsh(pseudo_inertia(parameters)) > 0).all())


def minimise(
    hessian: Array, gradient: Array, nominal: Array, spread: Array, positive: Mask
) -> Array:
    """The x of least x H x / 2 - g x whose start gives physical inertias, nominal + spread x.

    `nominal` and `spread` are (bodies, 10). Unknowns marked `positive` stay above zero.
    """
    shared = nominal.size
    slopes = pseudo_inertia(spread[:, :, None] * np.eye(10))  # (bodies, 10, 4, 4)

    def matrices(x: Array) -> Array:
        return pseudo_inertia(nominal + spread * x[:shared].reshape(-1, 10))

    def cost(x: Array, barrier: float) -> float:
        margins = np.r_[np.linalg.eigvalsh(matrices(x)).ravel(), x[positive]]
        if (margins <= 0).any():
            return np.inf
        return float(x @ (hessian @ x / 2 - gradient) - barrier * np.log(margins).sum())

    # The URDF may itself be unphysical; with enough of a ball at each joint, it is not.
    ball = np.r_[np.tile([1.0, 0, 0, 0, 1, 0, 1, 0, 0, 1], len(nominal)), positive[shared:]]
    x = next(size * ball for size in 10.0 ** np.arange(-1, 30) if cost(size * ball, 1.0) < np.inf)
    for barrier in _BARRIERS:
        for _ in range(_NEWTON_STEPS):
            relative = np.linalg.inv(matrices(x))[:, None] @ slopes
            slope, curvature = hessian @ x - gradient, hessian.copy()
            slope[:shared] -= barrier * np.einsum("bkii->bk", relative).ravel()
            for body, block in enumerate(np.einsum("bkij,blji->bkl", relative, relative)):
                curvature[10 * body : 10 * body + 10, 10 * body : 10 * body + 10] += barrier * block
            slope[positive] -= barrier / x[positive]
            curvature[positive, positive] += barrier / np.square(x[positive])
            step = -np.linalg.solve(curvature, slope)
            promised, before = -slope @ step, cost(x, barrier)
            lengths = 0.5 ** np.arange(40)
            good = (t for t in lengths if cost(x + t * step, barrier) < before - t * promised / 4)
            if promised < 0.01 * barrier or (length := next(good, None)) is None:
                break
            x = x + length * step
    return x
