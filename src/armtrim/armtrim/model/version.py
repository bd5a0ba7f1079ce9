"""One version of an arm's model: what it holds, whether it suits an arm, and its two files."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import ValidationError

from armtrim.arrays import Array
from armtrim.documents import first_problem, parse_versioned
from armtrim.errors import ArmtrimError, InputError, error_at
from armtrim.model.dynamics import Physics
from armtrim.model.friction import (
    COULOMB,
    FRICTION_GROUPS,
    LOAD,
    REFINEMENT_GROUPS,
    STRIBECK,
    TERMS,
    VISCOUS,
    without_negative_load_friction,
)
from armtrim.model.onnx_graph import to_policy, zero_actor
from armtrim.model.policy import SPACING_TOLERANCE_M, Policy, spacing_of
from armtrim.model.repeats import Repeats
from armtrim.model.repeats_record import repeats_fields
from armtrim.model.twin import Twin
from armtrim.model.twin_record import twin_fields
from armtrim.model.version_record import FORMAT, VersionRecord, joint_fields, servo_fields
from armtrim.robot.robot import Robot

RECORD_FILE = "version.json"
POLICY_FILE = "policy.onnx"
ONLINE_LEARNING = "online learning"  # how the stored `made_by` marks the trainer's versions

DataSource = Literal["unseen", "recorded", "simulated"]


@dataclass(frozen=True, eq=False)
class Version:
    """Physical parameters, and one policy that was trained on top of exactly those.

    Attributes:
        joints: The controlled joints, in order.
        bodies: The joint that carries each row of `physics.inertias`.
        spacing_m: The distance from each of those joints to its parent's, which tells arms apart.
        physics: The physical parameters.
        policy: The residual policy.
        arm: The kind of arm that it learned from. "unseen" stands for the URDF alone.
        made_by: The command or learner that made it, for people to read.
        when_new: (n, 2), the friction and backlash before any was learned online. None means that
            they are still those of `physics`.
        twin: What was fitted to simulate the arm, if its logs held the commands.
        repeats: The corrections of moves that the arm has repeated.
    """

    joints: tuple[str, ...]
    bodies: tuple[str, ...]
    spacing_m: Array
    physics: Physics
    policy: Policy
    arm: DataSource
    made_by: str
    when_new: Array | None = None
    twin: Twin | None = None
    repeats: Repeats | None = None

    @property
    def learned_online(self) -> bool:
        """Whether the trainer made this version, on a running arm or from a log."""
        return ONLINE_LEARNING in self.made_by


def new_version(
    robot: Robot, physics: Physics, arm: DataSource, made_by: str, twin: Twin | None = None
) -> Version:
    """Return a version with the given physics, whose policy adds nothing yet."""
    policy = to_policy(zero_actor(robot), robot.joints)
    bodies = _body_joints(robot)
    return Version(
        robot.joints, bodies, spacing_of(robot), physics, policy, arm, made_by, twin=twin
    )


def nominal_version(robot: Robot) -> Version:
    """Return the version that knows only the URDF."""
    return new_version(robot, Physics.nominal(robot), "unseen", "urdf")


def require_fit(version: Version, robot: Robot, source: object) -> None:
    """Raise an `InputError` that names `source`, unless the version is a model of this arm."""
    name = robot.source.name

    def require_same(kind: str, stored: tuple[str, ...], actual: tuple[str, ...]) -> None:
        if stored != actual:
            cause = f"is a model of the {kind} {', '.join(stored)}; {name} has {', '.join(actual)}"
            raise error_at(source, None, cause)

    require_same("joints", version.joints, robot.joints)
    require_same("moving and mimic joints", version.bodies, _body_joints(robot))
    spacings = zip(version.bodies, version.spacing_m, spacing_of(robot), strict=True)
    for body, stored_m, actual_m in spacings:
        if abs(stored_m - actual_m) > SPACING_TOLERANCE_M:
            place = f"its {body} is {stored_m:.3f} m from the joint before"
            cause = f"is a model of another arm: {place}; in {name}, {actual_m:.3f} m"
            raise error_at(source, None, cause)
    misfit = version.policy.purpose.misfit(robot)
    if misfit:
        raise error_at(source, None, f"its policy {misfit}")


def _body_joints(robot: Robot) -> tuple[str, ...]:
    return tuple(body.joint for body in robot.bodies)


def encode(version: Version) -> dict[str, bytes]:
    """Return the contents of the version's two files, by name."""
    physics = version.physics
    bodies = zip(version.bodies, version.spacing_m.tolist(), physics.inertias.tolist(), strict=True)
    fields = {
        "format": _oldest_format_for(version),
        "arm": version.arm,
        "made_by": version.made_by,
        "policy_sha256": hashlib.sha256(version.policy.content).hexdigest(),
        "joints": joint_fields(version.joints, physics, version.when_new),
        "bodies": {
            name: {"spacing_m": spacing_m, "inertia": inertia}
            for name, spacing_m, inertia in bodies
        },
        "servos": servo_fields(version.joints, physics.servos),
        "payload": physics.payload.tolist(),
        "twin": twin_fields(version.joints, version.twin),
        "repeats": repeats_fields(version.repeats) if version.repeats else None,
    }
    try:
        record = VersionRecord.model_validate(fields)
    except ValidationError as error:
        raise ArmtrimError(f"the model cannot be stored: {first_problem(error)}") from None
    text = record.model_dump_json(indent=2, exclude_none=True) + "\n"
    return {RECORD_FILE: text.encode(), POLICY_FILE: version.policy.content}


def _oldest_format_for(version: Version) -> int:
    servos = version.physics.servos
    has_shape = servos is not None and servos.shape is not None
    return FORMAT if has_shape or version.twin or version.repeats else 1


def decode(files: Mapping[str, bytes], source: object) -> Version:
    """Read a version from its two files. An `InputError` names the bad one under `source`."""
    record_name = f"{source}/{RECORD_FILE}"
    policy_name = f"{source}/{POLICY_FILE}"
    record = parse_versioned(VersionRecord, files[RECORD_FILE], record_name, FORMAT)
    if hashlib.sha256(files[POLICY_FILE]).hexdigest() != record.policy_sha256:
        raise error_at(policy_name, None, f"is damaged: its checksum is not {RECORD_FILE}'s")
    joints = tuple(record.joints)
    try:
        policy = Policy(files[POLICY_FILE], joints)
    except InputError as error:
        raise error_at(policy_name, None, str(error)) from None
    try:
        physics = record.physics()
        twin = record.twin.twin(joints) if record.twin else None
        repeats = record.repeats.repeats(len(joints)) if record.repeats else None
    except ValueError as error:
        raise error_at(record_name, None, str(error)) from None
    return Version(
        joints=joints,
        bodies=tuple(record.bodies),
        spacing_m=np.array([body.spacing_m for body in record.bodies.values()]),
        physics=physics,
        policy=policy,
        arm=record.arm,
        made_by=record.made_by,
        when_new=record.optional_column("when_new"),
        twin=twin,
        repeats=repeats,
    )


def as_commanded(version: Version, robot: Robot) -> Version:
    """Return the version without the friction that the robot compensates itself."""
    return replace(version, physics=commanded(version.physics, robot))


def commanded(physics: Physics, robot: Robot) -> Physics:
    """Return the physics without the friction that the robot compensates itself.

    A version stores all of an arm's friction, but a command needs to supply only the rest.
    """
    actuators = physics.actuators
    fraction = commanded_fraction(robot)
    coefficients = actuators.coefficients * fraction
    refinements = actuators.refinements
    if refinements is not None:
        refinements = refinements.copy()
        for name in FRICTION_GROUPS:
            refinements[:, REFINEMENT_GROUPS[name]] *= fraction[:, [COULOMB]]
        refinements = without_negative_load_friction(refinements, coefficients[:, LOAD])
    actuators = replace(actuators, coefficients=coefficients, refinements=refinements)
    return replace(physics, actuators=actuators)


def commanded_fraction(robot: Robot) -> Array:
    """Return the fraction of each actuator term that the robot leaves to us, (n, TERMS)."""
    command = robot.drive.command
    fraction = np.ones((len(robot.joints), len(TERMS)))
    if has_link_side_sensors(robot):
        return fraction  # A model of such an arm never held the friction that the robot cancels.
    fraction[:, [COULOMB, LOAD, STRIBECK]] -= np.reshape(command.robot_adds_coulomb or 0.0, (-1, 1))
    fraction[:, [VISCOUS]] -= np.reshape(command.robot_adds_viscous or 0.0, (-1, 1))
    return fraction


def has_link_side_sensors(robot: Robot) -> bool:
    """Return whether the effort is measured beyond the gears, where it shows little friction."""
    effort = robot.profile.effort
    return effort is not None and effort.link_side
