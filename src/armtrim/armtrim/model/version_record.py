"""The schema of `version.json`, and its conversion to and from `Physics`.

`Physics` has one array for each quantity. The file has one readable entry for each joint.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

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
from armtrim.model.servo import MAX_RECOVERY_PER_S, SERVO_TERMS, Servos
from armtrim.robot.robot import coupling_matrix

# No arm comes near this. Far beyond it a torque overflows, and no limit catches NaN.
MAX_MAGNITUDE = 1e9


def _within_range(value: float) -> float:
    if abs(value) > MAX_MAGNITUDE:
        raise ValueError(f"it should be within {MAX_MAGNITUDE:g} of zero")
    return value


_Number = Annotated[float, AfterValidator(_within_range)]


class _Strict(BaseModel):
    """A part of the file, which allows no unknown key and no number that is not finite."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Spring(_Strict):
    """One row of `Actuators.springs`."""

    compliance_rad_nm: _Number = Field(ge=0)
    damping_s: _Number = Field(ge=0, le=1)


class _Integral(_Strict):
    """One row of `Physics.servo_integrals`."""

    give_rad_nm: _Number = Field(ge=0)
    recovery_per_s: _Number = Field(gt=0, le=MAX_RECOVERY_PER_S)
    gravity_share: _Number = Field(ge=0, le=1)


class _Joint(_Strict):
    """Everything that is known about one joint's actuator."""

    coulomb_nm: _Number
    load_friction: _Number
    stribeck_nm: _Number
    viscous_nms: _Number
    backlash_rad: _Number
    rotor_inertia_kgm2: _Number
    offset_nm: _Number
    ripple_sin_nm: _Number
    ripple_cos_nm: _Number
    smoothing_rad_s: _Number = Field(gt=0)
    stribeck_rad_s: _Number = Field(gt=0)
    ripple_per_rad: _Number
    delay_s: _Number = Field(ge=0, le=MAX_DELAY_S)
    refinements: dict[str, list[_Number]] = {}
    coupling: dict[str, _Number] = {}
    spring: _Spring | None = None
    servo_integral: _Integral | None = None
    residual_nm: _Number | None = Field(default=None, gt=0)
    when_new: tuple[_Number, _Number] | None = None


class _Servo(_Strict):
    """One row of `Servos.coefficients`."""

    compliance_rad_nm: _Number
    lag_s: _Number
    lag_s2: _Number
    deadband_rad: _Number
    play_rad: _Number
    bias_rad: _Number


class _Body(_Strict):
    """One body's distance from its parent, and its ten inertial parameters."""

    spacing_m: _Number
    inertia: list[_Number] = Field(min_length=10, max_length=10)


class VersionRecord(_Strict):
    """The whole of `version.json`."""

    format: Literal[1] = 1
    arm: Literal["unseen", "recorded", "simulated"]
    made_by: str
    policy_sha256: str
    joints: dict[str, _Joint] = Field(min_length=1)
    bodies: dict[str, _Body]
    servos: dict[str, _Servo] = {}
    payload: tuple[_Number, _Number, _Number, _Number] = (0.0, 0.0, 0.0, 0.0)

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
        return Servos(np.array(rows))


def _table(parts: Sequence[_Strict | None], kind: type[_Strict]) -> Array | None:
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


def servo_fields(joints: tuple[str, ...], servos: Servos | None) -> dict[str, dict[str, float]]:
    """Return the value of `VersionRecord.servos`, ready for validation."""
    if servos is None:
        return {}
    rows = zip(joints, servos.coefficients.tolist(), strict=True)
    return {joint: dict(zip(SERVO_TERMS, row, strict=True)) for joint, row in rows}
