"""Friction over speed, as measured and as modelled."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array
from armtrim._model.actuator import VISCOUS
from armtrim._model.physics import Physics, TorqueModel, added_gravity
from armtrim._model.refinements import GROUPS
from armtrim._robot.robot import Robot
from armtrim_learn._identification.pieces import Piece


def friction_samples(robot: Robot, physics: Physics, pieces: list[Piece]) -> Array:
    """(3, rows, n), at the motors: speed, measured friction and the model's."""
    full, model, added = (
        physics.actuators,
        TorqueModel(robot, physics.inertias),
        added_gravity(robot),
    )
    terms, finer = full.coefficients.copy(), None
    terms[:, : VISCOUS + 1] = 0.0
    if full.refinements is not None:
        finer = np.zeros_like(full.refinements)
        for group in (GROUPS["load_gain"], GROUPS["angle_curve_nm"]):
            finer[:, group] = full.refinements[:, group]
    frictionless, parts = replace(full, coefficients=terms, refinements=finer), []
    for piece in pieces:
        rest, whole = (model.torque(piece.motion, a, piece.slip) for a in (frictionless, full))
        measured = piece.torque - added.at(piece.motion.position)
        columns = (piece.motors.velocity, *(full.to_motors(x - rest) for x in (measured, whole)))
        parts.append([piece.smooth(column) for column in columns])
    return np.concatenate(parts, axis=1)
