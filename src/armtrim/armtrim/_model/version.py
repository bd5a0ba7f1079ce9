"""One version of a model, and the two files that hold it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from armtrim._arrays import Array
from armtrim._errors import ArmtrimError, InputError, located
from armtrim._model.actuator import MAX_DELAY_S, SHAPES, TERMS, Actuators
from armtrim._model.labels import SPACING_TOLERANCE_M, spacing_of
from armtrim._model.physics import Physics
from armtrim._model.policy import Policy
from armtrim._model.refinements import GROUPS, SIZES, WIDTH
from armtrim._model.servo import SERVO_TERMS, Servos
from armtrim._model.servo_integral import MAX_RECOVERY_PER_S
from armtrim._robot.coupling import coupling_matrix
from armtrim._robot.robot import Robot

FORMAT = 1
RECORD_FILE, POLICY_FILE = "version.json", "policy.onnx"
Arm = Literal["unseen", "recorded", "simulated"]


@dataclass(frozen=True, eq=False)
class Version:
    """Physical parameters, and one policy trained on top of exactly those."""

    joints: tuple[str, ...]
    bodies: tuple[str, ...]  # the joint that carries each row of `physics.inertias`
    spacing_m: Array  # from each of those joints to its parent's: it tells arms apart
    physics: Physics
    policy: Policy
    arm: Arm  # what it learned from; "unseen" is the URDF alone
    made_by: str
    # (n, 2): friction and backlash before any was learned online. None: as in `physics`.
    when_new: Array | None = None


def new_version(robot: Robot, physics: Physics, arm: Arm, made_by: str) -> Version:
    """A version whose policy adds nothing yet."""
    from armtrim._model.actor import silent_actor, to_policy  # onnx is slow to import

    policy = to_policy(silent_actor(robot), robot.joints)
    return Version(robot.joints, _bodies(robot), spacing_of(robot), physics, policy, arm, made_by)


def nominal_version(robot: Robot) -> Version:
    return new_version(robot, Physics.nominal(robot), "unseen", "urdf")


def require_fit(version: Version, robot: Robot, source: object) -> None:
    for kind, stored, described in (
        ("joints", version.joints, robot.joints),
        ("moving and mimic joints", version.bodies, _bodies(robot)),
    ):
        if stored != described:
            theirs = f"{robot._source.name} has {', '.join(described)}"
            raise located(source, None, f"is a model of the {kind} {', '.join(stored)}; {theirs}")
    for body, then, now in zip(version.bodies, version.spacing_m, spacing_of(robot), strict=True):
        if abs(then - now) > SPACING_TOLERANCE_M:
            cause = f"its {body} is {then:.3f} m from the joint before"
            theirs = f"in {robot._source.name}, {now:.3f} m"
            raise located(source, None, f"is a model of another arm: {cause}; {theirs}")
    if misfit := version.policy.purpose.misfit(robot):
        raise located(source, None, f"its policy {misfit}")


def _bodies(robot: Robot) -> tuple[str, ...]:
    return tuple(body.joint for body in robot._bodies)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Spring(_Strict):
    compliance_rad_nm: float = Field(ge=0)
    damping_s: float = Field(ge=0, le=1)


class _Integral(_Strict):
    give_rad_nm: float = Field(ge=0)
    recovery_per_s: float = Field(gt=0, le=MAX_RECOVERY_PER_S)
    gravity_share: float = Field(ge=0, le=1)


class _Joint(_Strict):
    coulomb_nm: float
    load_friction: float
    stribeck_nm: float
    viscous_nms: float
    backlash_rad: float
    rotor_inertia_kgm2: float
    offset_nm: float
    ripple_sin_nm: float
    ripple_cos_nm: float
    smoothing_rad_s: float = Field(gt=0)
    stribeck_rad_s: float = Field(gt=0)
    ripple_per_rad: float
    delay_s: float = Field(ge=0, le=MAX_DELAY_S)
    refinements: dict[str, list[float]] = {}
    coupling: dict[str, float] = {}
    spring: _Spring | None = None
    servo_integral: _Integral | None = None
    residual_nm: float | None = Field(default=None, gt=0)
    when_new: tuple[float, float] | None = None


class _Servo(_Strict):
    compliance_rad_nm: float
    lag_s: float
    lag_s2: float
    deadband_rad: float
    play_rad: float
    bias_rad: float


class _Body(_Strict):
    spacing_m: float
    inertia: list[float] = Field(min_length=10, max_length=10)


class _Record(_Strict):
    format: int
    arm: Arm
    made_by: str
    policy_sha256: str
    joints: dict[str, _Joint] = Field(min_length=1)
    bodies: dict[str, _Body]
    servos: dict[str, _Servo] = {}
    payload: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)


def encode(version: Version) -> dict[str, bytes]:
    try:
        text = _record_of(version).model_dump_json(indent=2, exclude_none=True) + "\n"
    except ValidationError as error:
        raise ArmtrimError(f"the model cannot be stored: {_first_problem(error)}") from None
    return {RECORD_FILE: text.encode(), POLICY_FILE: version.policy.content}


def _first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"'{'.'.join(map(str, first['loc']))}': {first['msg']}"


def _record_of(version: Version) -> _Record:
    actuators = version.physics.actuators
    table = np.column_stack([actuators.coefficients, *(getattr(actuators, k) for k in SHAPES)])
    inertias = version.physics.inertias.tolist()
    bodies = zip(version.bodies, version.spacing_m.tolist(), inertias, strict=True)
    joints = {
        name: {**dict(zip(TERMS + SHAPES, row, strict=True)), **_optional_parts(version, index)}
        for index, (name, row) in enumerate(zip(version.joints, table.tolist(), strict=True))
    }
    return _Record.model_validate(
        {
            "format": FORMAT,
            "arm": version.arm,
            "made_by": version.made_by,
            "policy_sha256": hashlib.sha256(version.policy.content).hexdigest(),
            "joints": joints,
            "bodies": {name: {"spacing_m": m, "inertia": row} for name, m, row in bodies},
            "servos": _servo_records(version),
            "payload": version.physics.payload.tolist(),
        }
    )


def _servo_records(version: Version) -> dict[str, dict[str, float]]:
    if (servos := version.physics.servos) is None:
        return {}
    rows = zip(version.joints, servos.coefficients.tolist(), strict=True)
    return {joint: dict(zip(SERVO_TERMS, row, strict=True)) for joint, row in rows}


def _servos(record: _Record, source: str) -> Servos | None:
    if not record.servos:
        return None
    if list(record.servos) != list(record.joints):
        raise located(source, None, "'servos' should name the same joints as 'joints'")
    return Servos(np.array([[getattr(s, k) for k in SERVO_TERMS] for s in record.servos.values()]))


def _optional_parts(version: Version, index: int) -> dict[str, object]:
    actuators = version.physics.actuators
    measured = {"residual_nm": version.physics.residual_nm, "when_new": version.when_new}
    parts = {key: rows[index].tolist() for key, rows in measured.items() if rows is not None}
    if actuators.refinements is not None:
        row = actuators.refinements[index]
        parts["refinements"] = {k: row[g].tolist() for k, g in GROUPS.items() if row[g].any()}
    if actuators.coupling is not None:
        shares = zip(version.joints, actuators.coupling[index].tolist(), strict=True)
        parts["coupling"] = {joint: share for joint, share in shares if share}
    if actuators.springs is not None:
        parts["spring"] = dict(zip(_Spring.model_fields, actuators.springs[index], strict=True))
    if (integrals := version.physics.servo_integrals) is not None and integrals[index].any():
        parts["servo_integral"] = dict(zip(_Integral.model_fields, integrals[index], strict=True))
    return parts


def _refinements(record: _Record) -> Array | None:
    weights = np.zeros((len(record.joints), WIDTH))
    for row, joint in zip(weights, record.joints.values(), strict=True):
        for name, values in joint.refinements.items():
            if len(values) != SIZES.get(name):
                raise ValueError(f"there is no refinement '{name}' of {len(values)} values")
            row[GROUPS[name]] = values
    return weights if weights.any() else None


def decode(files: Mapping[str, bytes], source: object) -> Version:
    record_name, policy_name = (f"{source}/{name}" for name in (RECORD_FILE, POLICY_FILE))
    try:
        record = _Record.model_validate(parse_versioned(files[RECORD_FILE], record_name))
    except ValidationError as error:
        raise located(record_name, None, _first_problem(error)) from None
    if hashlib.sha256(files[POLICY_FILE]).hexdigest() != record.policy_sha256:
        raise located(policy_name, None, f"is damaged: its checksum is not {RECORD_FILE}'s")
    joints = tuple(record.joints)
    try:
        policy = Policy(files[POLICY_FILE], joints)
    except InputError as error:
        raise located(policy_name, None, str(error)) from None

    def column(key: str) -> Array:
        return np.array([getattr(joint, key) for joint in record.joints.values()])

    def optional(key: str) -> Array | None:
        given = all(getattr(joint, key) is not None for joint in record.joints.values())
        return column(key) if given else None

    actuators = Actuators(np.column_stack([column(k) for k in TERMS]), *map(column, SHAPES))
    try:
        coupling = coupling_matrix(joints, {k: v.coupling for k, v in record.joints.items()})
        actuators = replace(actuators, refinements=_refinements(record), coupling=coupling)
    except ValueError as error:
        raise located(record_name, None, str(error)) from None
    if any(springs := [joint.spring for joint in record.joints.values()]):
        rows = [(x.compliance_rad_nm, x.damping_s) if x else (0.0, 0.0) for x in springs]
        actuators = replace(actuators, springs=np.array(rows))
    bodies = record.bodies.values()
    inertias, servos = np.array([body.inertia for body in bodies]), _servos(record, record_name)
    physics = Physics(
        inertias, actuators, servos, np.array(record.payload), optional("residual_nm")
    )
    if any(integrals := [joint.servo_integral for joint in record.joints.values()]):
        terms = [list(x.model_dump().values()) if x else [0.0] * 3 for x in integrals]
        physics = replace(physics, servo_integrals=np.array(terms))
    spacing_m = np.array([body.spacing_m for body in bodies])
    origin = (record.arm, record.made_by, optional("when_new"))
    return Version(joints, tuple(record.bodies), spacing_m, physics, policy, *origin)


def parse_versioned(content: bytes, source: object) -> dict:
    """A JSON object in a format that this release reads."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        cause = f"is not valid JSON: {getattr(error, 'msg', error)}"
        raise located(source, getattr(error, "lineno", None), cause) from None
    found = document.get("format") if isinstance(document, dict) else None
    if found != FORMAT:
        raise located(source, None, f"has format {found!r}; this release reads format {FORMAT}")
    return document
