"""An arm's physical parameters as one list of named numbers, for messages, history and reports."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim._model.actuator import MAX_DELAY_S, SHAPES, TERMS, Actuators
from armtrim._model.payload import PAYLOAD_TERMS
from armtrim._model.physics import Physics
from armtrim._model.refinements import SIZES, WIDTH
from armtrim._model.servo import SERVO_TERMS, Servos
from armtrim._robot.robot import Robot

_PER_JOINT = (
    TERMS,
    SHAPES,
    ("residual_nm",),
    SERVO_TERMS,
    tuple(f"{group}_{k}" for group, size in SIZES.items() for k in range(size)),
)
_ENDS = np.cumsum([len(names) for names in _PER_JOINT])


def names_of(robot: Robot) -> list[str]:
    return [
        *(f"payload.{term}" for term in PAYLOAD_TERMS),
        *(f"{joint}.{name}" for joint in robot.joints for names in _PER_JOINT for name in names),
        *(f"{body.joint}.inertia_{k}" for body in robot._bodies for k in range(10)),
    ]


def values_of(physics: Physics) -> Array:
    """In the order of `names_of`. A part that the model lacks is all zeros."""
    actuators, count = physics.actuators, len(physics.actuators.delay_s)
    table = np.column_stack(
        [
            actuators.coefficients,
            *(getattr(actuators, name) for name in SHAPES),
            np.zeros(count) if physics.residual_nm is None else physics.residual_nm,
            physics.servos.coefficients if physics.servos else np.zeros((count, len(SERVO_TERMS))),
            np.zeros((count, WIDTH)) if actuators.refinements is None else actuators.refinements,
        ]
    )
    return np.concatenate([physics.payload, table.ravel(), physics.inertias.ravel()])


def with_values(physics: Physics, values: Array) -> Physics:
    """The inverse of `values_of`. Only coupling, springs and integrals are kept from `physics`."""
    if not np.isfinite(values).all():
        raise InputError("an estimate is not finite")
    payload, table, inertias = np.split(values, [len(PAYLOAD_TERMS), -physics.inertias.size])
    terms, shapes, residual, servos, finer = np.hsplit(table.reshape(-1, _ENDS[-1]), _ENDS[:-1])
    actuators = replace(Actuators(terms, *shapes.T), refinements=finer if finer.any() else None)
    if min(actuators.smoothing_rad_s.min(), actuators.stribeck_rad_s.min()) <= 0:
        raise InputError("a friction curve's speed is not positive")
    delay_s = np.clip(actuators.delay_s, 0.0, MAX_DELAY_S)
    actuators = replace(actuators, springs=physics.actuators.springs)
    return Physics(
        inertias.reshape(-1, 10),
        replace(actuators, delay_s=delay_s, coupling=physics.actuators.coupling),
        Servos(servos) if servos.any() else None,
        payload,
        residual[:, 0] if residual.min() > 0 else None,
        physics.servo_integrals,
    )
