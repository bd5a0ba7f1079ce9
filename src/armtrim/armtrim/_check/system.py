"""Every judgement of the running system, in the order of the report."""

from collections.abc import Iterator
from dataclasses import replace

from armtrim._arrays import rms
from armtrim._check.controllers import check_controllers, check_release
from armtrim._check.effort import check_effort
from armtrim._check.files import check_torque_mode, check_urdf
from armtrim._check.finding import Finding
from armtrim._check.simulated_time import (
    check_simulated_clock,
    in_simulated_time,
    is_paused,
    on_simulated_time,
    paused_finding,
)
from armtrim._check.snapshot import Snapshot, samples_of
from armtrim._check.states import check_joints, check_publishers
from armtrim._check.surroundings import check_middleware, check_moveit
from armtrim._check.timing import check_clock, check_delay, check_rate
from armtrim._check.topics import check_command_topic, check_robot_signals
from armtrim._errors import InputError
from armtrim._model.rigid import RigidBody
from armtrim._model.version import Version, require_fit
from armtrim._robot.load import with_description
from armtrim._robot.robot import Drive, Robot, drive_of
from armtrim._setup.gains import sample_poses
from armtrim._setup.names import renaming

SAME_GRAVITY_SHARE = 0.03


def check_system(robot: Robot, version: Version, seen: Snapshot) -> list[Finding]:
    """Judge a snapshot of the running system against the profile and the model."""
    drive = drive_or_none(robot)
    paused = is_paused(seen)
    about_description: list[Finding] = []
    if "description" in seen.topics:
        robot, about_description = _described(robot, version, seen)
    findings = [paused_finding()] if paused else check_joints(robot, seen)
    if not seen.states and seen.controllers is None and seen.settings is None:
        return findings + check_middleware(seen)  # nothing runs: the rest would only say so again
    findings += about_description
    if not paused:
        findings += _check_states(robot, drive, version, seen)
        findings += check_robot_signals(robot, seen)
    if drive:
        findings += check_command_topic(drive, seen.topics["command"])
        findings += check_controllers(robot, drive, seen)
        findings += check_release(drive, seen)
        findings += check_moveit(robot, seen)
    return findings + check_middleware(seen)


def _check_states(
    robot: Robot, drive: Drive | None, version: Version, seen: Snapshot
) -> list[Finding]:
    simulated = on_simulated_time(seen)
    judged = in_simulated_time(seen) if simulated else seen
    samples = samples_of(judged.states, robot.joints)
    if len(samples.stamp_s) < 2:
        return []
    findings = check_publishers(robot, judged, samples)
    findings += check_rate(robot, judged, samples)
    findings += check_simulated_clock(seen) if simulated else check_clock(samples)
    findings += check_effort(robot, version, samples)
    if drive:
        findings += check_delay(robot, drive, version, judged, samples)
    return findings


def drive_or_none(robot: Robot) -> Drive | None:
    """Return the robot's drive, or None if its profile does not say enough to move it."""
    try:
        return drive_of(robot)
    except InputError:  # a finding about the files has said why
        return None


def _described(robot: Robot, version: Version, seen: Snapshot) -> tuple[Robot, list[Finding]]:
    """Return the robot that the nodes would use, and the findings about its description."""
    topic = seen.topics["description"]
    if topic.last is None:
        message = f"no URDF came on {topic.name}, so live mode refuses to start"
        fix = "start robot_state_publisher, or correct or remove 'topics.description'"
        if topic.publishers and not any(end.latched for end in topic.publishers):
            fix = f"{topic.publishers[0].node} must publish it with transient-local durability"
        return robot, [Finding("error", "description", message, fix)]
    try:
        described = with_description(robot, topic.last, topic.name)
        if version.made_by != "urdf":
            require_fit(version, described, "the model")
    except InputError as error:
        fix = "make the profile, the model and the driver describe the same arm"
        reported = sorted({name for state in seen.states for name in state.names})
        fix = renaming(robot, reported) or fix
        return robot, [Finding("error", "description", str(error), fix)]
    findings = list(_compare(robot, described, topic.name))
    if not check_torque_mode(robot):  # or else a finding about the files has said it
        findings += check_torque_mode(described)
    return described, findings


def _compare(robot: Robot, described: Robot, topic: str) -> Iterator[Finding]:
    poses = sample_poses(robot)
    ours, theirs = RigidBody(robot).gravity(poses), RigidBody(described).gravity(poses)
    if (gap := rms(ours - theirs)) <= SAME_GRAVITY_SHARE * rms(theirs) + 1e-9:
        yield Finding("ok", "description", f"{topic} agrees with the profile's URDF on gravity")
        return
    yield Finding(
        "warning",
        "description",
        f"{topic} and the profile's URDF differ by {gap:.2g} N m RMS in gravity; the nodes use the "
        "first, but identify and the simulator the second",
        "save the published URDF to a file and name that in 'urdf'",
    )
    for finding in check_urdf(described):
        if finding.level != "ok":
            yield replace(finding, subject="description")
