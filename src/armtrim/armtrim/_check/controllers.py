"""The state and settings of ros2_control's controllers, and what the ROS release allows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from armtrim._check.finding import Finding, Level, listed, or_ok
from armtrim._check.snapshot import Snapshot
from armtrim._errors import suggestion
from armtrim._robot.robot import Drive, Robot

Settings = Mapping[str, Any]
FEEDFORWARD_SINCE = (4, 22)  # of ros2_controllers
_RELEASES = ("humble", "jazzy", "kilted")
_FROM_DESIRED = "interpolate_from_desired_state"


def check_controllers(robot: Robot, drive: Drive, seen: Snapshot) -> list[Finding]:
    findings = list(_states(drive, seen))
    if seen.settings is None:
        message = f"{drive.controller} gave no parameters"
        findings.append(Finding("skipped", "settings", message, "load it and check again"))
    else:
        judge = _streaming if drive.streams else _forward
        summary = f"{drive.controller} has the joints and settings that armtrim needs"
        findings += or_ok(judge(robot, drive, seen.settings), "settings", summary)
    if seen.stock_settings is not None:
        name, interface = drive.safety.stock_controller, drive.safety.stock_interface
        findings += _trajectory_controller(robot, str(name), str(interface), seen.stock_settings)
    return findings


def _states(drive: Drive, seen: Snapshot) -> Iterator[Finding]:
    if not seen.can_ask_manager:
        message = "controller_manager_msgs does not import, so its state is unknown"
        yield Finding("skipped", "controller", message, "source the ROS that has ros2_control")
        return
    if seen.controllers is None:
        fix = "start it, or correct 'topics.controller_manager'"
        level: Level = "error" if drive.safety.stock_controller else "warning"
        yield Finding(level, "controller", f"{seen.manager} does not answer", fix)
        return
    names = [name for name in (drive.controller, drive.safety.stock_controller) if name]
    if absent := [name for name in names if name not in seen.controllers]:
        for name in absent:
            fix = f"spawn it, or correct the profile; {suggestion(name, seen.controllers)}"
            yield Finding("error", "controller", f"{name} is not loaded", fix)
        return
    states = {name: seen.controllers[name].state for name in names}
    message = ", ".join(f"{name} is {state}" for name, state in states.items())
    if unready := [name for name in names if states[name] not in ("active", "inactive")]:
        fix = f"ros2 control set_controller_state {unready[0]} inactive"
        yield Finding("error", "controller", message, fix)
    elif "active" not in states.values():
        fix = f"ros2 control switch_controllers --activate {names[-1]}, and deactivate its rivals"
        yield Finding("error", "controller", message, fix)
    else:
        yield Finding("ok", "controller", message)


def _forward(robot: Robot, drive: Drive, settings: Settings) -> Iterator[Finding]:
    if (joints := tuple(settings.get("joints", ()))) != robot.joints:
        message = f"{drive.controller} takes its values in the order {listed(joints)}"
        fix = "commands carry no names: give its 'joints' and the profile's the same order"
        yield Finding("error", "settings", message, fix)
    if (interface := settings.get("interface_name") or drive.interface) != drive.interface:
        message = (
            f"{drive.controller} commands {interface}, and armtrim would send {drive.interface}"
        )
        yield Finding("error", "settings", message, "correct 'command.kind' or 'command.topic'")


def _trajectory_controller(
    robot: Robot, name: str, interface: str, settings: Settings
) -> Iterator[Finding]:
    joints, ours = set(settings.get("joints", ())), set(robot.joints)
    if joints != ours and not (joints > ours and settings.get("allow_partial_joints_goal")):
        message = f"{name} controls {listed(sorted(joints))}, so it rejects armtrim's trajectories"
        fix = "give it the profile's joints, or more with allow_partial_joints_goal: true"
        yield Finding("error", "settings", message, fix)
    interfaces = list(settings.get("command_interfaces", ()))
    if interface not in interfaces or (interface == "effort" and "position" in interfaces):
        message = f"{name} commands {listed(interfaces)}, and the profile says {interface}"
        yield Finding("error", "settings", message, "correct the interface in the profile")


def _streaming(robot: Robot, drive: Drive, settings: Settings) -> Iterator[Finding]:
    name, torque = drive.controller, drive.interface == "effort"
    if mismatches := list(_trajectory_controller(robot, name, drive.interface, settings)):
        yield from mismatches
        return
    tolerances = [settings.get(f"constraints.{joint}.trajectory", 0) for joint in robot.joints]
    rules: tuple[tuple[object, Level, str, str], ...] = (
        (
            torque and not (settings.get(_FROM_DESIRED) or settings.get("open_loop_control")),
            "error",
            "starts each new trajectory from the measured state, so streamed torque jumps",
            f"set {_FROM_DESIRED}: true",
        ),
        (
            settings.get("cmd_timeout"),
            "error" if torque else "warning",
            "has a cmd_timeout, after which it drops armtrim's last correction and the arm sags",
            "set cmd_timeout: 0.0",
        ),
        (
            settings.get("interpolation_method") == "none",
            "error",
            "steps from point to point",
            "set interpolation_method: splines",
        ),
        (
            any(0 < tolerance < drive.safety.max_error_rad for tolerance in tolerances),
            "warning",
            "has a path tolerance under 'safety.max_error_rad', so it gives up before armtrim does",
            "raise constraints.<joint>.trajectory, or set it to 0.0",
        ),
        (
            torque and any(settings.get(f"gains.{j}.ff_velocity_scale") for j in robot.joints),
            "warning",
            "feeds velocity forward, which counts viscous friction twice",
            "set gains.<joint>.ff_velocity_scale: 0.0",
        ),
    )
    for broken, level, message, fix in rules:
        if broken:
            yield Finding(level, "settings", f"{name} {message}", fix)
    if torque:
        yield from _gains(robot, drive, settings)


def _gains(robot: Robot, drive: Drive, settings: Settings) -> Iterator[Finding]:
    differing = []
    for term in "pdi":
        theirs = [settings.get(f"gains.{joint}.{term}") for joint in robot.joints]
        ours = getattr(drive.gains, f"k{term}")
        # A controller declares its gains only once it is configured.
        if None not in theirs and not np.allclose(np.array(theirs), ours, rtol=0.02):
            differing.append(f"k{term}: {theirs}")
    if differing:
        message = f"{drive.controller} has other gains than the profile"
        yield Finding("warning", "settings", message, f"under 'gains', write {listed(differing)}")


def check_release(drive: Drive, seen: Snapshot) -> list[Finding]:
    release, version = seen.release, seen.controllers_version
    if drive.streams and drive.interface == "effort":
        # The controller may run on another computer: its parameters tell of its own age.
        old = seen.settings is not None and _FROM_DESIRED not in seen.settings
        if old or (version < FEEDFORWARD_SINCE if version else release == "humble"):
            message = "this trajectory controller is too old to take effort in a trajectory"
            fix = "use ros2_controllers 4.22 or later (Jazzy), or another command path"
            return [Finding("error", "release", message, fix)]
    if not release:
        return [Finding("skipped", "release", "ROS_DISTRO is not set", "source the robot's ROS")]
    if release not in _RELEASES:
        message = f"armtrim is written for {listed(_RELEASES)}, not {release}"
        return [Finding("warning", "release", message, "run `armtrim drill` before going live")]
    if release == "humble" and not drive.streams:
        message = "on Humble a forward controller passes NaN from any publisher to the hardware"
        return [Finding("warning", "release", message, "let nothing else publish its commands")]
    return [Finding("ok", "release", f"{release} supports this command path")]
