"""Checks a running system. `check_system` runs every check, in the order of the report.

The checks of the description, the command topic, the robot's own signals, MoveIt and the
middleware are here too.
"""

from collections.abc import Iterator
from dataclasses import replace

from armtrim.arrays import rms
from armtrim.commissioning.check_controllers import check_controllers, check_release
from armtrim.commissioning.check_effort import check_effort
from armtrim.commissioning.check_files import check_torque_mode, check_urdf
from armtrim.commissioning.check_states import check_joints, check_publishers
from armtrim.commissioning.check_timing import (
    check_clock,
    check_delay,
    check_rate,
    check_simulated_clock,
    in_simulated_time,
    is_paused,
    on_simulated_time,
    paused_finding,
)
from armtrim.commissioning.control_system import Settings
from armtrim.commissioning.findings import (
    Finding,
    Middleware,
    Snapshot,
    TopicSeen,
    listed,
    or_ok,
    samples_of,
)
from armtrim.commissioning.gains import sample_poses
from armtrim.commissioning.names import renaming
from armtrim.errors import InputError
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import Version, require_fit
from armtrim.robot.load import with_description
from armtrim.robot.robot import Drive, Robot

_SIMPLE = "moveit_simple_controller_manager"
MOVEIT_PARAMETERS = ("moveit_controller_manager", f"{_SIMPLE}.")  # how their names start
SAME_GRAVITY_FRACTION = 0.03
_MAX_NAMED = 6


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
        return robot.drive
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
    """Compare the gravity of the published description with that of the profile's URDF."""
    poses = sample_poses(robot)
    from_file = RigidBody(robot).gravity(poses)
    published = RigidBody(described).gravity(poses)
    difference = rms(from_file - published)
    if difference <= SAME_GRAVITY_FRACTION * rms(published) + 1e-9:
        yield Finding("ok", "description", f"{topic} agrees with the profile's URDF on gravity")
        return
    yield Finding(
        "warning",
        "description",
        f"{topic} and the profile's URDF differ by {difference:.2g} N m RMS in gravity; the nodes "
        "use the first, but identify and the simulator the second",
        "save the published URDF to a file and name that in 'urdf'",
    )
    for finding in check_urdf(described):
        if finding.level != "ok":
            yield replace(finding, subject="description")


def check_command_topic(drive: Drive, topic: TopicSeen) -> list[Finding]:
    """Judge whether commands would reach the controller, and who else can send them."""
    # The controller node only overhears this topic, to notice other programs on it.
    takers = tuple(end for end in topic.subscribers if not end.node.endswith("/armtrim_controller"))
    topic = replace(topic, subscribers=takers)
    listeners = listed(end.node for end in topic.subscribers)
    summary = f"{topic.name} reaches {listeners}, with a matching type and QoS"
    return or_ok(_command_topic(drive, topic), "command", summary)


def _command_topic(drive: Drive, topic: TopicSeen) -> Iterator[Finding]:
    kind = "JointTrajectory" if drive.streams else "Float64MultiArray"
    if not topic.subscribers:
        fix = "load and configure the controller, or correct 'command.topic'"
        yield Finding("error", "command", f"nothing subscribes to {topic.name}", fix)
    for end in topic.subscribers:
        if end.kind != kind:
            message = f"{end.node} takes {end.kind} on {topic.name}, and armtrim sends {kind}"
            yield Finding("error", "command", message, "correct 'command.kind' or 'command.topic'")
        elif end.latched:  # armtrim publishes reliably, so only durability can mismatch
            message = f"{end.node} demands transient-local QoS, so no command would reach it"
            yield Finding("error", "command", message, "make its subscription volatile")
    other_publishers = [end.node for end in topic.publishers if "/armtrim_" not in end.node]
    if other_publishers:
        message = f"{listed(other_publishers)} can also command the arm on {topic.name}"
        fix = "stop it before going live, or have it publish armtrim/joint_trajectory"
        yield Finding("warning", "command", message, fix)


def check_robot_signals(robot: Robot, seen: Snapshot) -> Iterator[Finding]:
    """Judge the speed scaling, and whether the robot's own program takes commands."""
    for key in ("speed_scaling", "running"):
        topic = seen.topics.get(key)
        if topic is None:
            continue
        if key == "running" and topic.last is None and topic.publishers:
            yield _not_started(robot, topic)
        elif topic.last is None:
            fix = f"start what publishes it, or correct or remove 'topics.{key}'"
            yield Finding("warning", "robot", f"nothing came on {topic.name}", fix)
        elif key == "speed_scaling":
            yield _speed(topic, robot.profile.topics.full_speed)
        elif topic.last:
            yield Finding("ok", "robot", "it takes commands")
        else:
            message = f"{topic.name} is false: the robot ignores commands"
            yield Finding("warning", "robot", message, "start its external control program")


def _not_started(robot: Robot, topic: TopicSeen) -> Finding:
    """Explain a silent `running` topic. UR's driver publishes nothing until the program runs."""
    if any(plugin.startswith("mock_components/") for plugin in robot.hardware):
        message = f"nothing came on {topic.name}, which mock hardware never publishes"
        fix = "leave 'topics.running' out of a copy of the profile that is only for mock hardware"
        return Finding("warning", "robot", message, fix)
    message = f"nothing has come on {topic.name} yet: the robot's program has not been started"
    return Finding("warning", "robot", message, "start its external control program (press Play)")


def _speed(topic: TopicSeen, full_speed: float) -> Finding:
    message = f"{topic.name} is {topic.last:g}, where {full_speed:g} is full speed"
    if not 0 <= topic.last <= 1.01 * full_speed:
        return Finding("error", "robot", message, "set 'topics.full_speed': 100 for percent")
    if topic.last == 0:
        fix = "start or resume its program, and release any safeguard stop"
        return Finding(
            "warning", "robot", f"{topic.name} is 0: the robot is paused or stopped", fix
        )
    if topic.last < 0.99 * full_speed:
        fix = "motions will slow to match; if the slider is at its top, correct 'topics.full_speed'"
        return Finding("warning", "robot", message, fix)
    return Finding("ok", "robot", "its speed is not scaled down")


def check_moveit(robot: Robot, seen: Snapshot) -> Iterator[Finding]:
    """Report each running move_group whose goals for this arm would go past armtrim."""
    for node, settings in seen.move_groups.items():
        if "moveit_ros_control_interface" in str(settings.get("moveit_controller_manager")):
            message = (
                f"{node} uses moveit_ros_control_interface, which sends goals to the trajectory "
                "controller, where armtrim silently overwrites them"
            )
            fix = f"use {_SIMPLE}, with armtrim as the arm's controller (docs/guides/moveit.md)"
            yield Finding("warning", "moveit", message, fix)
        else:
            yield from _simple_manager(robot, node, settings)


def _simple_manager(robot: Robot, node: str, settings: Settings) -> Iterator[Finding]:
    names = [
        name
        for name in settings.get(f"{_SIMPLE}.controller_names", ())
        if set(settings.get(f"{_SIMPLE}.{name}.joints", ())) & set(robot.joints)
    ]
    ours = [name for name in names if name.rpartition("/")[2] == "armtrim"]
    others = [name for name in names if name not in ours]
    defaults = [name for name in names if settings.get(f"{_SIMPLE}.{name}.default")]
    if others and not (ours and defaults == ours):
        message = (
            f"{node} can send the arm's goals to {listed(others)}, which cannot follow them while "
            "armtrim is enabled"
        )
        fix = "make armtrim the arm's controller, and keep the gripper's (docs/guides/moveit.md)"
        yield Finding("warning", "moveit", message, fix)
    elif ours:
        yield Finding("ok", "moveit", f"{node} sends the arm's goals to {ours[0]}")


def check_middleware(seen: Snapshot) -> list[Finding]:
    """Report what this RMW implementation does that can isolate or stall the arm's nodes."""
    if seen.middleware is None:
        return []
    problems = _middleware(seen.middleware, seen)
    return or_ok(problems, "middleware", f"{seen.middleware.name} is in use")


def _middleware(middleware: Middleware, seen: Snapshot) -> Iterator[Finding]:
    if "zenoh" in middleware.name:
        if not seen.state_topics:
            message = "no joint states were discovered, and Zenoh finds nothing without its router"
            fix = (
                "see that `ros2 run rmw_zenoh_cpp rmw_zenohd` runs, and that the driver uses Zenoh"
            )
            yield Finding("warning", "middleware", message, fix)
        if middleware.limits_discovery:
            message = "Zenoh ignores the discovery range, so other hosts may still reach the arm"
            fix = "limit the router's endpoints in its configuration, and unset the range"
            yield Finding("warning", "middleware", message, fix)
    elif middleware.shared_memory_users:
        users = middleware.shared_memory_users
        names = listed(users[:_MAX_NAMED])
        if len(users) > _MAX_NAMED:
            names += f" and {len(users) - _MAX_NAMED} more"
        message = (
            f"Fast DDS's shared memory is used by {names}; the start of such a process can stall "
            "the driver for 0.33 s, which is a fault when live"
        )
        fix = (
            "source the armtrim workspace in every shell, and restart them "
            "(docs/guides/safety.md#shared-memory)"
        )
        yield Finding("warning", "middleware", message, fix)
