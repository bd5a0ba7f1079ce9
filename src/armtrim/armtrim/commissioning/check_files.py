"""Checks the URDF, the profile and the model, without a running system."""

from collections.abc import Iterator

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim.commissioning.built_in import driver_of, reach_of
from armtrim.commissioning.findings import Finding, listed, or_ok
from armtrim.commissioning.gains import sample_poses
from armtrim.errors import InputError
from armtrim.model.policy import residual_limit, unit_of
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim.robot.tree import Body

MAX_REACH_M = 20.0
MIN_REACH_M = 0.3
# A link's mass over the square of the arm's reach: under 10 on cobots, and a thousand times that
# in grams. The limit leaves room for heavy industrial arms.
MAX_LINK_KG_M2 = 150.0
_WITHOUT_TORQUE_MODE = {
    "kinova": "Kinova's driver exports an effort interface, but ignores effort commands",
    "feetech": "Feetech's driver has no torque mode, and ignores effort commands",
}


def check_files(robot: Robot, version: Version) -> list[Finding]:
    """Return the findings about the URDF, the profile and the model."""
    return [*check_urdf(robot), *_profile(robot), *_model(version), *_offsets(robot, version)]


def check_urdf(robot: Robot) -> list[Finding]:
    """Judge whether the URDF's sizes, masses and inertias are those of a real arm."""
    reach_m = max(reach_of(robot), MIN_REACH_M)
    if reach_m > MAX_REACH_M:
        fix = "give every origin in metres, not millimetres"
        return [Finding("error", "urdf", f"the joints span {reach_m:.0f} m", fix)]
    problems: list[Finding] = []
    for index in range(len(robot.bodies)):
        problems += _link(robot, index, reach_m)
    without_range = np.array(robot.joints)[robot.limits.lower == robot.limits.upper]
    if len(without_range):
        message = f"no range of motion, as lower equals upper: {', '.join(without_range)}"
        fix = "give each <limit> its lower and upper; CAD exporters write zeros"
        problems.append(Finding("error", "urdf", message, fix))
    mass_kg = sum(body.inertia[0] for body in robot.bodies)
    summary = f"{len(robot.joints)} joints move {mass_kg:.3g} kg"
    return or_ok(problems or _weight(robot), "urdf", summary)


def _link(robot: Robot, index: int, reach_m: float) -> Iterator[Finding]:
    body = robot.bodies[index]
    mass_kg = body.inertia[0]
    link = f"link '{body.link}'"
    if mass_kg == 0:
        # Two joints in one place, as in a universal joint, need no mass between them.
        children = [child for child in robot.bodies if child.parent == index]
        pivot = children and not any(child.placement[:3, 3].any() for child in children)
        message = f"{link} has no <inertial>, so the model takes it for weightless"
        fix = "give it a mass, a centre of mass and an inertia"
        yield Finding("warning" if pivot else "error", "urdf", message, fix)
        return
    moments = _principal_moments(body)
    if mass_kg > MAX_LINK_KG_M2 * reach_m**2:
        message = (
            f"{link}, with what is fixed to it, weighs {mass_kg:.4g} kg on a {reach_m:.1f} m arm"
        )
        yield Finding("error", "urdf", message, "give masses in kilograms, not grams")
    elif moments[2] > mass_kg * reach_m**2:
        message = f"{link} has an inertia of {moments[2]:.3g} kg m^2, too much for {mass_kg:.3g} kg"
        yield Finding("warning", "urdf", message, "give its inertia in kg m^2")
    elif moments[0] + moments[1] < 0.9 * moments[2] - 1e-12 or moments[0] < -1e-12:
        message = f"{link} has an inertia that no real body can have"
        yield Finding("warning", "urdf", message, "export it again, about the centre of mass")


def _principal_moments(body: Body) -> Array:
    return np.linalg.eigvalsh(pin.Inertia.FromDynamicParameters(np.array(body.inertia)).inertia)


def _weight(robot: Robot) -> Iterator[Finding]:
    """Report each joint that cannot carry the arm. It is an error if that is so at home."""
    gravity = np.abs(RigidBody(robot).gravity(sample_poses(robot)))
    limit = robot.limits.torque
    for index in np.flatnonzero(gravity.max(axis=0) > limit):
        yield Finding(
            "error" if gravity[0, index] > limit[index] else "warning",
            "urdf",
            f"{robot.joints[index]} needs up to {gravity[:, index].max():.3g} N m to carry the "
            f"arm, and its limit is {limit[index]:g}",
            "correct the masses beyond that joint (kilograms, not grams), or its torque limit",
        )


def _profile(robot: Robot) -> Iterator[Finding]:
    if robot.profile.command is None:
        message = "no 'command' is stated: this serves to study the arm, not to drive it"
        yield Finding("skipped", "profile", message, "draft a profile with `armtrim init`")
        return
    try:
        drive = robot.drive
    except InputError as error:
        yield Finding(
            "error", "profile", str(error), "state it; docs/reference/profile.md has every key"
        )
        return
    summary = f"{drive.command.kind} commands at {1 / drive.period_s:g} Hz"
    yield from or_ok([*check_torque_mode(robot), *_driving(robot)], "profile", summary)


def check_torque_mode(robot: Robot) -> list[Finding]:
    """Report a profile that sends torque to a driver which takes none."""
    command = robot.profile.command
    cause = _WITHOUT_TORQUE_MODE.get(driver_of(robot))
    if cause is None or command is None or command.hardware_interface != "effort":
        return []
    fix = "command positions: set 'command.kind: trajectory' and 'command.interface: position'"
    return [Finding("error", "profile", f"{cause}, so the profile's torque does nothing", fix)]


def _driving(robot: Robot) -> Iterator[Finding]:
    """Warn of settings that are valid, but risky for driving a real arm."""
    drive = robot.drive
    command = drive.command
    if robot.profile.simulation_only:
        message = "it is marked 'simulation_only', so live hardware refuses it"
        fix = "use a profile that says what the real driver does"
        yield Finding("warning", "profile", message, fix)
    unstated = [
        key for key in ("robot_adds_coulomb", "robot_adds_viscous") if getattr(command, key) is None
    ]
    if drive.interface == "effort" and command.robot_adds_gravity and unstated:
        message = (
            f"the robot adds gravity, but {listed(unstated)} is unstated, so armtrim feeds all of "
            "that friction forward, even what the robot cancels itself"
        )
        fix = "under 'command', state the fraction of friction that the robot cancels, from 0 to 1"
        yield Finding("warning", "profile", message, fix)
    if drive.safety.state_timeout_s < 3 * drive.period_s:
        message = "'safety.state_timeout_s' is under three periods, so one late state is a fault"
        yield Finding("warning", "profile", message, f"raise it to {5 * drive.period_s:g} or more")
    if command.kind in ("effort", "velocity") and not drive.safety.stock_controller:
        message = (
            f"if armtrim dies, the forward controller keeps the last {command.kind} on, and there "
            "is no controller to hand the arm to"
        )
        fix = "state 'safety.stock_controller', or use command.kind 'trajectory'"
        yield Finding("warning", "profile", message, fix)


def _model(version: Version) -> Iterator[Finding]:
    if version.arm == "simulated":
        message = "it was learned on a simulated arm, so live hardware refuses it"
        yield Finding("warning", "model", message, "identify a model from the arm's own log")
    elif version.arm == "recorded":
        yield Finding("ok", "model", "it fits this arm, and was learned from a recording")


def _offsets(robot: Robot, version: Version) -> Iterator[Finding]:
    """Warn of a model that asks for larger position offsets than the profile allows."""
    limits = robot.profile.limits
    if limits is None or unit_of(robot) != "rad":
        return
    if version.physics.servos is not None:
        # A joint without a velocity limit has no top speed to judge.
        top_speed = np.where(np.isfinite(robot.limits.velocity), robot.limits.velocity, 0.0)
        lead_rad = np.abs(version.physics.servos.lag_s(top_speed)) * top_speed
        clipped = [robot.joints[index] for index in np.flatnonzero(lead_rad > limits.offset_rad)]
        if clipped:
            message = (
                f"at the velocity limit, the lag of {listed(clipped)} needs an offset of up to "
                f"{lead_rad.max():.3f} rad, and 'limits.offset_rad' clips it at "
                f"{limits.offset_rad:g}"
            )
            enough_rad = lead_rad.max() + limits.max_static_offset_rad
            fix = f"raise 'limits.offset_rad' to {enough_rad:.2f}, or lower 'limits.velocity'"
            yield Finding("warning", "model", message, fix)
    labels = version.policy.labels
    if labels.unit == "rad" and (np.array(labels.bound) > 1.001 * residual_limit(robot)).any():
        message = (
            f"its policy may add {max(labels.bound):.3g} rad, and the profile clips that at "
            f"{limits.max_static_offset_rad:g}"
        )
        fix = f"set 'limits.static_offset_rad' to {max(labels.bound):.3g}, or train it again"
        yield Finding("warning", "model", message, fix)
