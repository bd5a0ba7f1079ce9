"""The schema of `version.json`, and its conversion to and from `Physics`.

`Physics` has one array for each quantity. The file has one readable entry for each joint.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from armtrim.arrays import Array
from armtrim.model.dynamics import Physics
from armtrim.model.friction import (
    MAX_DELAY_S,
    REFINEMENT_COUNT,
    REFINEMENT_GROUPS,
    REFINEMENT_SIZES,
    SHAPES,
    TERMS,
    Actuators,
)
from armtrim.model.records import Number, StrictRecord
from armtrim.model.repeats_record import RepeatsRecord
from armtrim.model.servo import MAX_RECOVERY_PER_S, SERVO_SHAPE, SERVO_TERMS, Servos
from armtrim.model.twin_record import TwinRecord
from armtrim.robot.robot import coupling_matrix

# Format 2 added the servos' shape, the twin and repeated moves. A version that has none of these is
# still written as format 1, so its checksum stays what it was.
FORMAT = 2


class _Spring(StrictRecord):
    """One row of `Actuators.springs`."""

    compliance_rad_nm: Number = Field(ge=0)
    damping_s: Number = Field(ge=0, le=1)


class _Integral(StrictRecord):
    """One row of `Physics.servo_integrals`."""

    give_rad_nm: Number = Field(ge=0)
    recovery_per_s: Number = Field(gt=0, le=MAX_RECOVERY_PER_S)
    gravity_share: Number = Field(ge=0, le=1)


class _Joint(StrictRecord):
    """Everything that is known about one joint's actuator."""

    coulomb_nm: Number
    load_friction: Number
    stribeck_nm: Number
    viscous_nms: Number
    backlash_rad: Number
    rotor_inertia_kgm2: Number
    offset_nm: Number
    ripple_sin_nm: Number
    ripple_cos_nm: Number
    smoothing_rad_s: Number = Field(gt=0)
    stribeck_rad_s: Number = Field(gt=0)
    ripple_per_rad: Number
    delay_s: Number = Field(ge=0, le=MAX_DELAY_S)
    refinements: dict[str, list[Number]] = Field(default_factory=dict)
    coupling: dict[str, Number] = Field(default_factory=dict)
    spring: _Spring | None = None
    servo_integral: _Integral | None = None
    residual_nm: Number | None = Field(default=None, gt=0)
    when_new: tuple[Number, Number] | None = None


class _ServoShape(StrictRecord):
    """One row of `Servos.shape`."""

    deadband_unloaded: Number = Field(ge=0)
    deadband_per_nm: Number = Field(ge=0)
    breakaway: Number = Field(ge=0)
    breakaway_rad_s: Number = Field(gt=0)
    advance_s: Number = Field(ge=0)
    deadband_smoothing_rad_s: Number = Field(gt=0)
    crossing_s: Number = Field(ge=0)
    lag_growth_s_rad: Number = Field(ge=0)
    growth_advance_s: Number = Field(ge=0)


class _Servo(StrictRecord):
    """One row of `Servos.coefficients`."""

    compliance_rad_nm: Number
    lag_s: Number
    lag_s2: Number
    deadband_rad: Number
    play_rad: Number
    bias_rad: Number
    shape: _ServoShape | None = None


class _Body(StrictRecord):
    """One body's distance from its parent, and its ten inertial parameters."""

    spacing_m: Number
    inertia: list[Number] = Field(min_length=10, max_length=10)


class VersionRecord(StrictRecord):
    """The whole of `version.json`."""

    format: Literal[1, 2]
    arm: Literal["unseen", "recorded", "simulated"]
    made_by: str
    policy_sha256: str
    joints: dict[str, _Joint] = Field(min_length=1)
    bodies: dict[str, _Body]
    servos: dict[str, _Servo] = Field(default_factory=dict)
    payload: tuple[Number, Number, Number, Number] = (0.0, 0.0, 0.0, 0.0)
    twin: TwinRecord | None = None
    repeats: RepeatsRecord | None = None

    def physics(self) -> Physics:
        """Return the physical parameters, or raise `ValueError` if they contradict each other."""
        joints = self.joints.values()
        actuators = Actuators(
            coefficients=np.column_stack([self._column(key) for key in TERMS]),
            smoothing_rad_s=self._column("smoothing_rad_s"),
            stribeck_rad_s=self._column("stribeck_rad_s"),
            ripple_per_rad=self._column("ripple_per_rad"),
            delay_s=self._column("delay_s"),
            refinements=self._refinements(),
            coupling=self._coupling(),
            springs=_table([joint.spring for joint in joints], _Spring),
        )
        return Physics(
            inertias=np.array([body.inertia for body in self.bodies.values()]),
            actuators=actuators,
            servos=self._servos(),
            payload=np.array(self.payload),
            residual_nm=self.optional_column("residual_nm"),
            servo_integrals=_table([joint.servo_integral for joint in joints], _Integral),
        )

    def optional_column(self, key: str) -> Array | None:
        """Return every joint's value of an optional key, or None if any joint lacks it."""
        if any(getattr(joint, key) is None for joint in self.joints.values()):
            return None
        return self._column(key)

    def _column(self, key: str) -> Array:
        return np.array([getattr(joint, key) for joint in self.joints.values()])

    def _refinements(self) -> Array | None:
        weights = np.zeros((len(self.joints), REFINEMENT_COUNT))
        for row, joint in zip(weights, self.joints.values(), strict=True):
            for name, values in joint.refinements.items():
                if len(values) != REFINEMENT_SIZES.get(name):
                    raise ValueError(f"there is no refinement '{name}' of {len(values)} values")
                row[REFINEMENT_GROUPS[name]] = values
        return weights if weights.any() else None

    def _coupling(self) -> Array | None:
        ratios = {name: joint.coupling for name, joint in self.joints.items()}
        for name, others in ratios.items():
            unknown = others.keys() - ratios.keys()
            if unknown:
                place = f"'joints.{name}.coupling'"
                raise ValueError(f"{place} names '{min(unknown):.100}', which is no joint")
        return coupling_matrix(tuple(ratios), ratios)

    def _servos(self) -> Servos | None:
        if not self.servos:
            return None
        if list(self.servos) != list(self.joints):
            raise ValueError("'servos' should name the same joints as 'joints'")
        rows = [[getattr(servo, key) for key in SERVO_TERMS] for servo in self.servos.values()]
        shapes = [servo.shape for servo in self.servos.values()]
        if any(shapes) and not all(shapes):
            raise ValueError("either all of the 'servos' should have a 'shape', or none")
        return Servos(np.array(rows), _table(shapes, _ServoShape))


def _table(parts: Sequence[StrictRecord | None], kind: type[StrictRecord]) -> Array | None:
    """Return a row for each joint, of zeros where it has no such part. None if no joint has."""
    if not any(parts):
        return None
    table = np.zeros((len(parts), len(kind.model_fields)))
    for row, part in zip(table, parts, strict=True):
        if part is not None:
            row[:] = [getattr(part, key) for key in kind.model_fields]
    return table


def joint_fields(
    joints: tuple[str, ...], physics: Physics, when_new: Array | None
) -> dict[str, dict[str, object]]:
    """Return the value of `VersionRecord.joints`, ready for validation."""
    actuators = physics.actuators
    shapes = [getattr(actuators, name) for name in SHAPES]
    rows = np.column_stack([actuators.coefficients, *shapes]).tolist()
    entries = {}
    for index, (joint, row) in enumerate(zip(joints, rows, strict=True)):
        entry = dict(zip(TERMS + SHAPES, row, strict=True))
        if actuators.refinements is not None:
            weights = actuators.refinements[index]
            groups = {
                name: weights[columns].tolist() for name, columns in REFINEMENT_GROUPS.items()
            }
            entry["refinements"] = {name: group for name, group in groups.items() if any(group)}
        if actuators.coupling is not None:
            ratios = zip(joints, actuators.coupling[index].tolist(), strict=True)
            entry["coupling"] = {other: ratio for other, ratio in ratios if ratio}
        if actuators.springs is not None:
            entry["spring"] = dict(zip(_Spring.model_fields, actuators.springs[index], strict=True))
        if physics.servo_integrals is not None and physics.servo_integrals[index].any():
            integral = physics.servo_integrals[index]
            entry["servo_integral"] = dict(zip(_Integral.model_fields, integral, strict=True))
        if physics.residual_nm is not None:
            entry["residual_nm"] = physics.residual_nm[index].tolist()
        if when_new is not None:
            entry["when_new"] = when_new[index].tolist()
        entries[joint] = entry
    return entries


def servo_fields(joints: tuple[str, ...], servos: Servos | None) -> dict[str, dict[str, object]]:
    """Return the value of `VersionRecord.servos`, ready for validation."""
    if servos is None:
        return {}
    rows = zip(joints, servos.coefficients.tolist(), strict=True)
    entries = {joint: dict(zip(SERVO_TERMS, row, strict=True)) for joint, row in rows}
    if servos.shape is not None:
        for entry, shape in zip(entries.values(), servos.shape.tolist(), strict=True):
            entry["shape"] = dict(zip(SERVO_SHAPE, shape, strict=True))
    return entries
