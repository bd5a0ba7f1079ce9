"""A rigid fit takes part of the ringing for inertia, which would bias stiffness by a tenth. So
the links are fitted again, with the springs in place."""

import math

import numpy as np

from armtrim._arrays import Array
from armtrim._model.rigid import RigidBody
from armtrim._robot.robot import Robot
from armtrim_learn._identification.priors import inertia_spread
from armtrim_learn._springs.fit import JointFit
from armtrim_learn._springs.rows import Rows

INSTANT_S = 0.001
# A value and its first two rates, from the values one instant before, now, and one after.
_STENCILS = np.array([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]]) / INSTANT_S ** np.arange(3)[:, None]


def inertia_change(robot: Robot, rows: Rows, fits: dict[int, JointFit]) -> Array:
    """(bodies, 10): one Gauss-Newton step, in which each joint's own unknowns follow."""
    spread, rigid = inertia_spread(robot), RigidBody(robot)
    linear = {joint: fit.linearised() for joint, fit in fits.items()}
    slopes = {joint: np.zeros((len(x.errors), spread.size)) for joint, x in linear.items()}
    for instant, stencil in zip((-INSTANT_S, 0, INSTANT_S), _STENCILS.T, strict=True):
        series = [instant**order / math.factorial(order) for order in range(4)]
        regressor = rigid.regressor(*(np.tensordot(series, rows.link[k:][:4], 1) for k in range(3)))
        for joint, x in linear.items():
            used = regressor[rows.usable[:, joint], joint] * spread.ravel()
            slopes[joint] += (stencil @ x.by_load[:3])[:, None] * used
    curvature, gradient = np.eye(spread.size), np.zeros(spread.size)
    for joint, (errors, own, _) in linear.items():
        shared, mixed = slopes[joint], own.T @ slopes[joint]
        inner = own.T @ own + np.eye(len(mixed))
        curvature += shared.T @ shared - mixed.T @ np.linalg.solve(inner, mixed)
        gradient += shared.T @ errors
    return -spread * np.linalg.solve(curvature, gradient).reshape(spread.shape)
