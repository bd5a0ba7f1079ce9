"""Every judgement of the running system, in the order of the report."""

from collections.abc import Iterator
from dataclasses import replace

from armtrim._arrays import rms
from armtrim._check.controllers import check_controllers, check_release
from armtrim._check.effort import check_effort
from armtrim._check.files import check_urdf
from armtrim._check.finding import Finding
from armtrim._check.snapshot import Snapshot, TopicSeen, samples_of
from armtrim._check.states import check_joints, check_publishers
from armtrim._check.timing import check_clock, check_delay, check_rate
from armtrim._check.topics import check_command_topic, check_robot_signals
from armtrim._errors import InputError
from armtrim._model.rigid import RigidBody
from armtrim._model.version import Version, require_fit
from armtrim._robot.load import with_description
from armtrim._robot.robot import Drive, Robot, drive_of
from armtrim._setup.gains import sample_poses

SAME_GRAVITY_SHARE = 0.03


def check_system(robot: Robot, version: Version, seen: Snapshot) -> list[Finding]:
    drive = _drive_or_none(robot)
    findings = check_joints(robot, seen)
    if not seen.states and seen.controllers is None and seen.settings is None:
        return findings  # nothing runs: the rest would only say so again
    if "description" in seen.topics:
        robot, about = _described(robot, version, seen.topics["description"])
        findings += about
    samples = samples_of(seen.states, robot.joints)
    if len(samples.stamp_s) > 1:
        findings += check_publishers(robot, seen, samples)
        findings += check_rate(robot, seen, samples)
        findings += check_clock(drive, samples)
        findings += check_effort(robot, version, samples)
        findings += check_delay(robot, drive, version, samples) if drive else []
    findings += check_robot_signals(robot._profile.topics, seen)
    if drive:
        findings += check_command_topic(drive, seen.topics["command"])
        findings += check_controllers(robot, drive, seen)
        findings += check_release(drive, seen)
    return findings


def _drive_or_none(robot: Robot) -> Drive | None:
    try:
        return drive_of(robot)
    except InputError:  # a finding about the files has said why
        return None


def _described(robot: Robot, version: Version, topic: TopicSeen) -> tuple[Robot, list[Finding]]:
    """The robot that the nodes would use."""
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
        return robot, [Finding("error", "description", str(error), fix)]
    return described, list(_compare(robot, described, topic.name))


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
