"""The command topic's two ends, and the robot's own signals."""

from collections.abc import Iterator

from armtrim._check.finding import Finding, listed, or_ok
from armtrim._check.snapshot import Snapshot, TopicSeen
from armtrim._robot.robot import Drive, Robot


def check_command_topic(drive: Drive, topic: TopicSeen) -> list[Finding]:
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
    rivals = [end.node for end in topic.publishers if "/armtrim_" not in end.node]
    if rivals:
        message = f"{listed(rivals)} can also command the arm on {topic.name}"
        fix = "stop it before going live, or have it publish armtrim/joint_trajectory"
        yield Finding("warning", "command", message, fix)


def check_robot_signals(robot: Robot, seen: Snapshot) -> Iterator[Finding]:
    """Judge the speed scaling, and whether the robot's own program takes commands."""
    for key in ("speed_scaling", "running"):
        if (topic := seen.topics.get(key)) is None:
            continue
        if key == "running" and topic.last is None and topic.publishers:
            yield _not_started(robot, topic)
        elif topic.last is None:
            fix = f"start what publishes it, or correct or remove 'topics.{key}'"
            yield Finding("warning", "robot", f"nothing came on {topic.name}", fix)
        elif key == "speed_scaling":
            yield _speed(topic, robot._profile.topics.full_speed)
        elif topic.last:
            yield Finding("ok", "robot", "it takes commands")
        else:
            message = f"{topic.name} is false: the robot ignores commands"
            yield Finding("warning", "robot", message, "start its external control program")


def _not_started(robot: Robot, topic: TopicSeen) -> Finding:
    """UR's driver publishes only changes, so it is silent until the program first runs."""
    if any(plugin.startswith("mock_components/") for plugin in robot._hardware):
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
