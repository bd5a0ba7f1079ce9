"""One version of a model, and whether it suits an arm."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from armtrim.arrays import Array
from armtrim.documents import first_problem, parse_versioned
from armtrim.errors import ArmtrimError, InputError, error_at
from armtrim.model.dynamics import Physics
from armtrim.model.friction import (
    COULOMB,
    FRICTION_GROUPS,
    GROUPS,
    LOAD,
    MAX_DELAY_S,
    SHAPES,
    SIZES,
    STRIBECK,
    TERMS,
    VISCOUS,
    WIDTH,
    Actuators,
    without_negative_load_friction,
)
from armtrim.model.policy import SPACING_TOLERANCE_M, Policy, spacing_of
from armtrim.model.servo import MAX_RECOVERY_PER_S, SERVO_TERMS, Servos
from armtrim.robot.robot import Robot, coupling_matrix, drive_of

DataSource = Literal["unseen", "recorded", "simulated"]
ONLINE_LEARNING = "online learning"  # how the stored format marks the trainer's versions


@dataclass(frozen=True, eq=False)
class Version:
    """Physical parameters, and one policy trained on top of exactly those."""

    joints: tuple[str, ...]
    bodies: tuple[str, ...]  # the joint that carries each row of `physics.inertias`
    spacing_m: Array  # from each of those joints to its parent's: it tells arms apart
    physics: Physics
    policy: Policy
    arm: DataSource  # what it learned from; "unseen" is the URDF alone
    made_by: str
    # (n, 2): friction and backlash before any was learned online. None: as in `physics`.
    when_new: Array | None = None

    @property
    def learned_online(self) -> bool:
        """Whether the trainer made this version, on a running arm or from a log."""
        return ONLINE_LEARNING in self.made_by


def new_version(robot: Robot, physics: Physics, arm: DataSource, made_by: str) -> Version:
    """A version whose policy adds nothing yet."""
    from armtrim.model.onnx_graph import silent_actor, to_policy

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
            theirs = f"{robot.source.name} has {', '.join(described)}"
            raise error_at(source, None, f"is a model of the {kind} {', '.join(stored)}; {theirs}")
    for body, then, now in zip(version.bodies, version.spacing_m, spacing_of(robot), strict=True):
        if abs(then - now) > SPACING_TOLERANCE_M:
            cause = f"its {body} is {then:.3f} m from the joint before"
            theirs = f"in {robot.source.name}, {now:.3f} m"
            raise error_at(source, None, f"is a model of another arm: {cause}; {theirs}")
    if misfit := version.policy.purpose.misfit(robot):
        raise error_at(source, None, f"its policy {misfit}")


def _bodies(robot: Robot) -> tuple[str, ...]:
    return tuple(body.joint for body in robot.bodies)


# MERGED: The two files that hold a version.

RECORD_FILE, POLICY_FILE = "version.json", "policy.onnx"
MAX_SIZE = 1e9  # no arm comes near it; far beyond, a torque overflows and no limit catches NaN


def _within_size(value: float) -> float:
    if abs(value) > MAX_SIZE:
        raise ValueError(f"it should be within {MAX_SIZE:g} of zero")
    return value


_Number = Annotated[float, AfterValidator(_within_size)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Spring(_Strict):
    compliance_rad_nm: _Number = Field(ge=0)
    damping_s: _Number = Field(ge=0, le=1)


class _Integral(_Strict):
    give_rad_nm: _Number = Field(ge=0)
    recovery_per_s: _Number = Field(gt=0, le=MAX_RECOVERY_PER_S)
    gravity_share: _Number = Field(ge=0, le=1)


class _Joint(_Strict):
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
    compliance_rad_nm: _Number
    lag_s: _Number
    lag_s2: _Number
    deadband_rad: _Number
    play_rad: _Number
    bias_rad: _Number


class _Body(_Strict):
    spacing_m: _Number
    inertia: list[_Number] = Field(min_length=10, max_length=10)


class _Record(_Strict):
    format: Literal[1] = 1
    arm: DataSource
    made_by: str
    policy_sha256: str
    joints: dict[str, _Joint] = Field(min_length=1)
    bodies: dict[str, _Body]
    servos: dict[str, _Servo] = {}
    payload: tuple[_Number, _Number, _Number, _Number] = (0.0, 0.0, 0.0, 0.0)


def encode(version: Version) -> dict[str, bytes]:
    try:
        text = _record_of(version).model_dump_json(indent=2, exclude_none=True) + "\n"
    except ValidationError as error:
        raise ArmtrimError(f"the model cannot be stored: {first_problem(error)}") from None
    return {RECORD_FILE: text.encode(), POLICY_FILE: version.policy.content}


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


def decode(files: Mapping[str, bytes], source: object) -> Version:
    record_name, policy_name = (f"{source}/{name}" for name in (RECORD_FILE, POLICY_FILE))
    record = parse_versioned(_Record, files[RECORD_FILE], record_name)
    if hashlib.sha256(files[POLICY_FILE]).hexdigest() != record.policy_sha256:
        raise error_at(policy_name, None, f"is damaged: its checksum is not {RECORD_FILE}'s")
    joints = tuple(record.joints)
    try:
        policy = Policy(files[POLICY_FILE], joints)
    except InputError as error:
        raise error_at(policy_name, None, str(error)) from None
    try:
        physics = _physics(record)
    except ValueError as error:
        raise error_at(record_name, None, str(error)) from None
    spacing_m = np.array([body.spacing_m for body in record.bodies.values()])
    origin = (record.arm, record.made_by, _if_on_every_joint(record, "when_new"))
    return Version(joints, tuple(record.bodies), spacing_m, physics, policy, *origin)


def _physics(record: _Record) -> Physics:
    """Raises ValueError for parts that contradict each other."""
    actuators = Actuators(
        np.column_stack([_column(record, key) for key in TERMS]),
        *(_column(record, key) for key in SHAPES),
    )
    springs = _table([joint.spring for joint in record.joints.values()], _Spring)
    actuators = replace(
        actuators, refinements=_refinements(record), coupling=_coupling(record), springs=springs
    )
    return Physics(
        np.array([body.inertia for body in record.bodies.values()]),
        actuators,
        _servos(record),
        np.array(record.payload),
        _if_on_every_joint(record, "residual_nm"),
        _table([joint.servo_integral for joint in record.joints.values()], _Integral),
    )


def _column(record: _Record, key: str) -> Array:
    return np.array([getattr(joint, key) for joint in record.joints.values()])


def _if_on_every_joint(record: _Record, key: str) -> Array | None:
    given = all(getattr(joint, key) is not None for joint in record.joints.values())
    return _column(record, key) if given else None


def _table(parts: Sequence[_Strict | None], kind: type[_Strict]) -> Array | None:
    """A row for each joint, of zeros where it has no such part. None if no joint has."""
    rows = [[getattr(part, key) if part else 0.0 for key in kind.model_fields] for part in parts]
    return np.array(rows) if any(parts) else None


def _coupling(record: _Record) -> Array | None:
    shares = {name: joint.coupling for name, joint in record.joints.items()}
    for name, others in shares.items():
        for other in sorted(others.keys() - shares.keys()):
            raise ValueError(f"'joints.{name}.coupling' names '{other:.100}', which is no joint")
    return coupling_matrix(tuple(shares), shares)


def _servos(record: _Record) -> Servos | None:
    if not record.servos:
        return None
    if list(record.servos) != list(record.joints):
        raise ValueError("'servos' should name the same joints as 'joints'")
    return Servos(np.array([[getattr(s, k) for k in SERVO_TERMS] for s in record.servos.values()]))


def _refinements(record: _Record) -> Array | None:
    weights = np.zeros((len(record.joints), WIDTH))
    for row, joint in zip(weights, record.joints.values(), strict=True):
        for name, values in joint.refinements.items():
            if len(values) != SIZES.get(name):
                raise ValueError(f"there is no refinement '{name}' of {len(values)} values")
            row[GROUPS[name]] = values
    return weights if weights.any() else None


# MERGED: A robot that compensates its own friction needs only the rest of it from us.


def link_side(robot: Robot) -> bool:
    effort = robot.profile.effort
    return effort is not None and effort.link_side


def commanded_share(robot: Robot) -> Array:
    """Of each actuator term, (n, TERMS): the share that the robot does not add itself."""
    command, share = drive_of(robot).command, np.ones((len(robot.joints), len(TERMS)))
    if link_side(robot):  # a model of it never held the friction that the robot cancels
        return share
    share[:, [COULOMB, LOAD, STRIBECK]] -= np.reshape(command.robot_adds_coulomb or 0.0, (-1, 1))
    share[:, [VISCOUS]] -= np.reshape(command.robot_adds_viscous or 0.0, (-1, 1))
    return share


def commanded(physics: Physics, robot: Robot) -> Physics:
    """The physics with the friction that the robot adds taken out."""
    actuators, share = physics.actuators, commanded_share(robot)
    coefficients = actuators.coefficients * share
    refinements = None if actuators.refinements is None else actuators.refinements.copy()
    if refinements is not None:
        for name in FRICTION_GROUPS:
            refinements[:, GROUPS[name]] *= share[:, [COULOMB]]
        refinements = without_negative_load_friction(refinements, coefficients[:, LOAD])
    actuators = replace(actuators, coefficients=coefficients, refinements=refinements)
    return replace(physics, actuators=actuators)


def as_commanded(version: Version, robot: Robot) -> Version:
    return replace(version, physics=commanded(version.physics, robot))
