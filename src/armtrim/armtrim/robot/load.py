"""Builds a `Robot` from a built-in name, a profile or a bare URDF."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array, frozen
from armtrim.errors import error_at, suggestion
from armtrim.files import expand_home, shipped
from armtrim.limits import JointLimits
from armtrim.robot.hardware import read_hardware, reported_effort
from armtrim.robot.naming import complete_names, with_full_names
from armtrim.robot.profile import PER_JOINT_KEYS, Effort, Profile
from armtrim.robot.profile_file import Place, ProfileSource, read_profile
from armtrim.robot.robot import Robot, coupling_matrix, with_effort
from armtrim.robot.tree import bodies_and_links
from armtrim.robot.urdf import Description, Element, Reader, parse_file, parse_text

PROFILE_SUFFIXES = (".yaml", ".yml")
DEFAULT_TORQUE_RISE_S = 0.02  # from zero to the torque limit
DEFAULT_ACCELERATION_RISE_S = 0.01  # from zero to the acceleration limit
DECELERATION_RAD_S2 = 10.0
# Planners use up to 20 rad/s^2, and closing a gap or moving the speed slider adds to that.
ACCELERATION_RAD_S2 = 40.0


def load_robot(robot: str | os.PathLike[str]) -> Robot:
    """Load a built-in robot by name, a profile (YAML), or a bare URDF or xacro file.

    A bare description controls every joint that is neither fixed nor a mimic, from the base
    outward. It serves for analysis; driving an arm needs a profile.

    Raises:
        InputError: With the file, the line and the cause.
    """
    path = _resolve(os.fspath(robot))
    if path.suffix.lower() in PROFILE_SUFFIXES:
        profile, source = read_profile(path)
    else:
        profile = Profile(urdf=path.name)
        source = ProfileSource(path)
    for key in ("prefix", "suffix"):
        if getattr(profile, key) and not profile.joints:
            raise source.error([key], f"'{key}' needs 'joints', named without it")
    return _with_reported_effort(_assemble(with_full_names(profile), source), profile.effort)


def with_joints(robot: Robot, joints: tuple[str, ...]) -> Robot:
    """Return the same arm with only `joints` controlled. The others are locked, with their mass."""
    profile = robot.profile.model_copy(update={"joints": joints})
    if joints == robot.joints:
        return replace(robot, profile=profile)
    reader, root = elements_of(robot)
    narrowed = _build(profile, ProfileSource(robot.source), reader, root)
    return replace(narrowed, received=robot.received, stated_effort=robot.stated_effort)


def with_locked(robot: Robot, positions: Mapping[str, float]) -> Robot:
    """Return the same arm with its uncontrolled joints at `positions`, within their limits."""
    others = positions.keys() - set(robot.joints)
    if not others:
        return robot
    reader, root = elements_of(robot)
    description = reader.description(root)
    locked = dict(robot.profile.locked)
    for name in others.intersection(description.independent_joints):
        joint = description.joints[name]
        locked[name] = min(max(positions[name], joint.lower), joint.upper)
    bodies, links = bodies_and_links(description, robot.joints, locked)
    return replace(robot, bodies=bodies, links=links)


def with_description(robot: Robot, urdf: str, topic: str) -> Robot:
    """Return the robot that the same profile gives with the URDF from `topic`, not its file."""
    profile = robot.profile.model_copy(update={"urdf": topic, "joints": robot.joints})
    reader, root = parse_text(urdf, topic)
    built = _build(profile, ProfileSource(robot.source), reader, root)
    return _with_reported_effort(replace(built, received=urdf), robot.stated_effort)


def elements_of(robot: Robot) -> tuple[Reader, Element]:
    """Parse the robot's description again, for what a `Robot` leaves out, such as geometry."""
    profile = robot.profile
    if robot.received is not None:
        return parse_text(robot.received, profile.urdf)
    return _parse_urdf(robot.source.parent / expand_home(profile.urdf), profile)


def _parse_urdf(path: Path, profile: Profile) -> tuple[Reader, Element]:
    reader, root = parse_file(path, profile.xacro_args)
    if profile.prefix or profile.suffix:
        complete_names(root, profile)
    return reader, root


def _with_reported_effort(robot: Robot, stated: Effort | None) -> Robot:
    """Take the meaning of effort from the description if it tells, and else from `stated`."""
    effort = reported_effort(robot.hardware) or stated
    return replace(with_effort(robot, effort), stated_effort=stated)


def _resolve(robot: str) -> Path:
    """Return the file that a built-in name or a path stands for. An existing file wins."""
    built_in = {path.stem: path for path in sorted(shipped("config").glob("*.yaml"))}
    path = expand_home(robot)
    if robot in built_in and not os.path.isfile(path):  # noqa: PTH113 (never raises)
        return built_in[robot]
    if not (path.suffix or os.path.isfile(path) or os.sep in robot):  # noqa: PTH113
        hint = suggestion(robot, built_in)
        raise error_at(repr(robot), None, f"is neither a file nor a built-in robot; {hint}")
    return path


def _assemble(profile: Profile, source: ProfileSource) -> Robot:
    urdf = source.path.parent / expand_home(profile.urdf)
    if source.document and not os.path.exists(urdf):  # noqa: PTH110 (never raises)
        raise source.error(["urdf"], f"'urdf' names {urdf}, which does not exist")
    reader, root = _parse_urdf(urdf, profile)
    return _build(profile, source, reader, root)


def _build(profile: Profile, source: ProfileSource, reader: Reader, root: Element) -> Robot:
    """Check a profile against its description, and join the two."""
    description = reader.description(root)
    unlocked = (name for name in description.independent_joints if name not in profile.locked)
    joints = profile.joints or tuple(unlocked)
    if not joints:
        raise error_at(reader.path, None, "has no joint that moves")
    _check_joint_names(joints, profile, description, source)
    _check_lengths(len(joints), profile, source)
    _check_locked(profile, description, source)
    _check_coupling(joints, profile, description, source)
    limits = _limits(joints, profile, description)
    home = _home(joints, profile, limits, source)
    bodies, links = bodies_and_links(description, joints, profile.locked)
    return Robot(
        name=description.name,
        joints=joints,
        source=source.path,
        profile=profile,
        bodies=bodies,
        links=links,
        limits=limits,
        home=home,
        hardware=read_hardware(root, joints),
    )


def _home(
    joints: tuple[str, ...], profile: Profile, limits: JointLimits, source: ProfileSource
) -> Array:
    """Return the profile's home pose. The default is zero, or mid-range if zero is not inside."""
    default = [
        0.0 if lower < 0 < upper else (lower + upper) / 2
        for lower, upper in zip(limits.lower, limits.upper, strict=True)
    ]
    home = frozen(profile.home or default)
    outside = (home < limits.lower) | (home > limits.upper)
    if outside.any():
        index = int(np.argmax(outside))
        raise source.error(["home", index], f"'home' is outside the limits of {joints[index]}")
    return home


def _check_joint_names(
    joints: tuple[str, ...], profile: Profile, description: Description, source: ProfileSource
) -> None:
    named: list[tuple[Place, str]] = [(("joints", i), name) for i, name in enumerate(joints)]
    named += [(("locked", name), name) for name in profile.locked]
    seen = set()
    for place, name in named:
        joint = description.joints.get(name)
        if joint is None:
            hint = suggestion(name, description.independent_joints)
            raise source.error(place, f"joint '{name}' is not in {profile.urdf}; {hint}")
        if joint.kind == "fixed":
            raise source.error(place, f"joint '{name}' is fixed")
        if joint.mimic:
            raise source.error(place, f"joint '{name}' mimics '{joint.mimic.joint}'; name that one")
        if name in seen:
            raise source.error(place, f"joint '{name}' appears twice in 'joints' and 'locked'")
        seen.add(name)


def _check_locked(profile: Profile, description: Description, source: ProfileSource) -> None:
    for name, position in profile.locked.items():
        lower = description.joints[name].lower
        upper = description.joints[name].upper
        if lower < upper and not lower <= position <= upper:
            cause = f"is locked at {position:g}, outside its limits of {lower:g} to {upper:g}"
            raise source.error(["locked", name], f"joint '{name}' {cause}")


def _check_coupling(
    joints: tuple[str, ...], profile: Profile, description: Description, source: ProfileSource
) -> None:
    for motor, ratios in profile.coupling.items():
        for name in (motor, *ratios):
            if name not in description.independent_joints:
                hint = suggestion(name, description.independent_joints)
                raise source.error(["coupling", motor, name], f"unknown joint '{name}'; {hint}")
    try:
        coupling_matrix(joints, profile.coupling)
    except ValueError as error:
        raise source.error(["coupling"], str(error)) from None


def _check_lengths(count: int, profile: Profile, source: ProfileSource) -> None:
    for place in PER_JOINT_KEYS:
        values: object = profile
        for key in place:
            values = getattr(values, key, None)
        if not isinstance(values, tuple):
            continue
        name = ".".join(place)
        if profile.joints is None:
            raise source.error(place, f"'{name}' needs 'joints', to say which value is whose")
        if len(values) != count:
            raise source.error(place, f"'{name}' has {len(values)} values for {count} joints")
    if profile.effort and not np.all(profile.effort.scale):
        raise source.error(["effort", "scale"], "'effort.scale' must not be zero")


def _limits(joints: tuple[str, ...], profile: Profile, description: Description) -> JointLimits:
    """Return the URDF's limits, overridden by those that the profile states."""
    described = [description.joints[name] for name in joints]
    velocity = tuple(joint.max_velocity for joint in described)
    torque = tuple(joint.max_torque for joint in described)
    torque_rate = None
    stated_acceleration = None
    jerk = None
    deceleration = (DECELERATION_RAD_S2,) * len(joints)
    if profile.limits:
        velocity = profile.limits.velocity or velocity
        torque = profile.limits.torque
        torque_rate = profile.limits.torque_rate
        deceleration = profile.limits.deceleration or deceleration
        stated_acceleration = profile.limits.acceleration
        jerk = profile.limits.jerk
    acceleration = frozen(stated_acceleration or np.maximum(deceleration, ACCELERATION_RAD_S2))
    return JointLimits(
        lower=frozen([joint.lower for joint in described]),
        upper=frozen([joint.upper for joint in described]),
        velocity=frozen(velocity),
        acceleration=acceleration,
        jerk=frozen(jerk or acceleration / DEFAULT_ACCELERATION_RISE_S),
        torque=frozen(torque),
        torque_rate=frozen(torque_rate or np.array(torque) / DEFAULT_TORQUE_RISE_S),
        deceleration=frozen(np.minimum(deceleration, acceleration)),
        continuous=np.array([joint.kind == "continuous" for joint in described]),
    )
