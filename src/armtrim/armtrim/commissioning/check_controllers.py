"""Checks the state and settings of ros2_control's controllers, and what the ROS release allows."""

from collections.abc import Iterator, Mapping

import numpy as np

from armtrim.commissioning.control_system import Controller, Settings
from armtrim.commissioning.findings import Finding, Level, LoadedController, Snapshot, listed, or_ok
from armtrim.commissioning.names import renaming
from armtrim.errors import suggestion
from armtrim.robot.robot import Drive, Robot

FEEDFORWARD_SINCE = (4, 22)  # of ros2_controllers
_RELEASES = ("humble", "jazzy", "kilted", "lyrical")
_FROM_DESIRED = "interpolate_from_desired_state"
_FROM_LAST_COMMAND = "set_last_command_interface_value_as_state_on_activation"
_UR_SCALED = "scaled_joint_trajectory_controller"


def check_controllers(robot: Robot, drive: Drive, seen: Snapshot) -> list[Finding]:
    """Judge the state of the profile's controllers, their settings, and their manager's."""
    findings = list(_states(drive, seen))
    if seen.settings is None:
        message = f"{drive.controller} gave no parameters"
        findings.append(Finding("skipped", "settings", message, "load it and check again"))
    else:
        loaded = (seen.controllers or {}).get(drive.controller)
        controller = Controller(drive.controller, loaded.kind if loaded else "", seen.settings)
        problems = settings_problems(robot, drive, controller)
        summary = f"{drive.controller} has the joints and settings that armtrim needs"
        findings += or_ok(problems, "settings", summary)
    if seen.stock_settings is not None:
        findings += _stock(robot, drive, seen, seen.stock_settings)
    if seen.manager_settings and seen.manager_settings.get("enforce_command_limits"):
        message = (
            f"{seen.manager} enforces the URDF's limits, so near them it changes commands without "
            "armtrim knowing"
        )
        fix = "keep the profile's limits inside the URDF's, or set enforce_command_limits: false"
        findings.append(Finding("warning", "settings", message, fix))
    return findings


def settings_problems(robot: Robot, drive: Drive, controller: Controller) -> list[Finding]:
    """Return what is wrong with the settings of the controller that armtrim commands."""
    if drive.streams:
        return [*_streaming(robot, drive, controller.settings), *_scaling(drive, controller)]
    return list(_forward(robot, drive, controller.settings))


def stock_in_use(
    candidates: tuple[str, ...], loaded: Mapping[str, LoadedController] | None
) -> str | None:
    """Return the active one of the candidates, else the first loaded one, else the first."""
    loaded = loaded or {}
    present = [name for name in candidates if name in loaded]
    active = [name for name in present if loaded[name].state == "active"]
    return next(iter([*active, *present, *candidates]), None)


def _states(drive: Drive, seen: Snapshot) -> Iterator[Finding]:
    if not seen.can_ask_manager:
        message = "controller_manager_msgs does not import, so its state is unknown"
        yield Finding("skipped", "controller", message, "source the ROS that has ros2_control")
        return
    loaded = seen.controllers
    if loaded is None:
        fix = "start it, or correct 'topics.controller_manager'"
        level: Level = "error" if drive.stock_controllers else "warning"
        yield Finding(level, "controller", f"{seen.manager} does not answer", fix)
        return
    stock = stock_in_use(drive.stock_controllers, loaded)
    names = [drive.controller, stock] if stock else [drive.controller]
    absent = [name for name in names if name not in loaded]
    if absent:
        yield from (_not_loaded(name, loaded) for name in absent)
        return
    replaced = [name for name in drive.command.replaces if name in _active(loaded)]
    states = {name: loaded[name].state for name in names + replaced}
    message = ", ".join(f"{name} is {state}" for name, state in states.items())
    unready = [name for name in names if states[name] not in ("active", "inactive")]
    if unready:
        fix = f"ros2 control set_controller_state {unready[0]} inactive"
        yield Finding("error", "controller", message, fix)
    elif "active" not in states.values():
        yield Finding("error", "controller", message, _activation(drive, seen, names[-1]))
    elif replaced and states[drive.controller] == "inactive":
        yield Finding("ok", "controller", f"{message}; enabling armtrim switches between them")
    else:
        yield Finding("ok", "controller", message)


def _active(loaded: Mapping[str, LoadedController]) -> list[str]:
    return [name for name, controller in loaded.items() if controller.state == "active"]


def _trajectory_controllers(loaded: Mapping[str, LoadedController]) -> list[str]:
    return [name for name, entry in loaded.items() if Controller(name, entry.kind).streams]


def _not_loaded(name: str, loaded: Mapping[str, LoadedController]) -> Finding:
    message = f"{name} is not loaded"
    fix = f"spawn it, or correct the profile; {suggestion(name, loaded)}"
    if name == _UR_SCALED and _trajectory_controllers(loaded):
        message += ", and UR's driver no longer has it from Lyrical on"
        fix = f"in the profile, name one of {listed(_trajectory_controllers(loaded))} in its place"
    return Finding("error", "controller", message, fix)


def _activation(drive: Drive, seen: Snapshot, name: str) -> str:
    """Say how to get an active controller, when none of the profile's is."""
    loaded = seen.controllers or {}
    switch = (
        f"ros2 control switch_controllers --activate {name}, and deactivate any other controller "
        "of these joints"
    )
    others = [other for other in _trajectory_controllers(loaded) if other in _active(loaded)]
    if others:
        key = "command.replaces" if drive.streams else "safety.stock_controller"
        return f"if {listed(others)} holds this arm, name it in '{key}'; or {switch}"
    running = seen.topics.get("running")
    if running and running.publishers and not running.last:
        return f"start the robot's program, which activates the driver's controller; or {switch}"
    return switch


def _scaling(drive: Drive, controller: Controller) -> Iterator[Finding]:
    if controller.scales:
        message = (
            f"{drive.controller} scales its speed and restarts its clock with each streamed "
            "trajectory, so the arm jerks whenever the speed slider is down"
        )
        fix = (
            "set 'command.topic' to a JointTrajectoryController that has no "
            f"speed_scaling.state_interface, and name {drive.controller} in 'command.replaces'"
        )
        if controller.settings.get("speed_scaling.state_interface"):
            fix += "; or empty that parameter, if only armtrim is to command it"
        yield Finding("error", "settings", message, fix)


def _stock(robot: Robot, drive: Drive, seen: Snapshot, settings: Settings) -> Iterator[Finding]:
    name = str(stock_in_use(drive.stock_controllers, seen.controllers))
    interface = str(drive.safety.stock_interface)
    yield from _trajectory_controller(robot, name, interface, settings)
    if (
        settings.get(_FROM_LAST_COMMAND)
        and interface == "position"
        and drive.interface != interface
    ):
        message = f"{name} may take the arm back from its position command of before the hand-over"
        yield Finding("warning", "settings", message, f"set {_FROM_LAST_COMMAND}: false")


def _forward(robot: Robot, drive: Drive, settings: Settings) -> Iterator[Finding]:
    joints = tuple(settings.get("joints", ()))
    if joints != robot.joints:
        message = f"{drive.controller} takes its values in the order {listed(joints)}"
        fix = "commands carry no names: give its 'joints' and the profile's the same order"
        yield Finding("error", "settings", message, fix)
    interface = settings.get("interface_name") or drive.interface
    if interface != drive.interface:
        message = (
            f"{drive.controller} commands {interface}, and armtrim would send {drive.interface}"
        )
        yield Finding("error", "settings", message, "correct 'command.kind' or 'command.topic'")


def _trajectory_controller(
    robot: Robot, name: str, interface: str, settings: Settings
) -> Iterator[Finding]:
    """Report a trajectory controller whose joints or interface differ from the profile's."""
    joints = set(settings.get("joints", ()))
    ours = set(robot.joints)
    others = listed(sorted(joints - ours))
    split = f"give {others} a controller of its own"
    if not joints >= ours:
        message = f"{name} controls {listed(sorted(joints))}, so it rejects armtrim's trajectories"
        fix = renaming(robot, sorted(joints)) or "give it the profile's joints"
        yield Finding("error", "settings", message, fix)
    elif joints > ours and not settings.get("allow_partial_joints_goal"):
        message = f"{name} also holds {others}, so it rejects armtrim's trajectories"
        yield Finding("error", "settings", message, f"{split}, or set allow_partial_joints_goal")
    elif joints > ours:
        message = f"{name} also holds {others}, whose goals armtrim's trajectories overwrite"
        yield Finding("warning", "settings", message, split)
    interfaces = list(settings.get("command_interfaces", ()))
    if interface not in interfaces or (interface == "effort" and "position" in interfaces):
        message = f"{name} commands {listed(interfaces)}, and the profile says {interface}"
        yield Finding("error", "settings", message, "correct the interface in the profile")


def _streaming(robot: Robot, drive: Drive, settings: Settings) -> Iterator[Finding]:
    """Report the settings of a trajectory controller that spoil streamed trajectories."""
    name = drive.controller
    sends_torque = drive.interface == "effort"
    mismatches = list(_trajectory_controller(robot, name, drive.interface, settings))
    yield from mismatches
    if any(finding.level == "error" for finding in mismatches):
        return
    if sends_torque and not (settings.get(_FROM_DESIRED) or settings.get("open_loop_control")):
        message = (
            f"{name} starts each new trajectory from the measured state, so streamed torque jumps"
        )
        yield Finding("error", "settings", message, f"set {_FROM_DESIRED}: true")
    if settings.get("allow_trajectory_replacement"):
        message = (
            f"{name} starts each streamed trajectory on arrival, which adds 22 ms and makes "
            "commands jump"
        )
        yield Finding("error", "settings", message, "set allow_trajectory_replacement: false")
    if settings.get("cmd_timeout"):
        message = (
            f"{name} has a cmd_timeout, after which it drops armtrim's last correction and the "
            "arm sags"
        )
        level: Level = "error" if sends_torque else "warning"
        yield Finding(level, "settings", message, "set cmd_timeout: 0.0")
    if settings.get("interpolation_method") == "none":
        message = f"{name} steps from point to point"
        yield Finding("error", "settings", message, "set interpolation_method: splines")
    tolerances = [settings.get(f"constraints.{joint}.trajectory", 0) for joint in robot.joints]
    if any(0 < tolerance < drive.safety.max_error_rad for tolerance in tolerances):
        message = (
            f"{name} has a path tolerance under 'safety.max_error_rad', so it gives up before "
            "armtrim does"
        )
        fix = "raise constraints.<joint>.trajectory, or set it to 0.0"
        yield Finding("warning", "settings", message, fix)
    if not sends_torque:
        return
    if any(settings.get(f"gains.{joint}.ff_velocity_scale") for joint in robot.joints):
        message = f"{name} feeds velocity forward, which counts viscous friction twice"
        yield Finding("warning", "settings", message, "set gains.<joint>.ff_velocity_scale: 0.0")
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
    """Judge whether this ROS release supports the profile's command mode."""
    release = seen.release
    if drive.streams and drive.interface == "effort" and _too_old_for_effort(seen):
        message = "this trajectory controller is too old to take effort in a trajectory"
        fix = "use ros2_controllers 4.22 or later (Jazzy), or another command mode"
        return [Finding("error", "release", message, fix)]
    if not release:
        return [Finding("skipped", "release", "ROS_DISTRO is not set", "source the robot's ROS")]
    if release not in _RELEASES:
        message = f"armtrim is written for {listed(_RELEASES)}, not {release}"
        return [Finding("warning", "release", message, "run `armtrim drill` before going live")]
    problems = []
    if release == "humble" and not drive.streams:
        message = "on Humble a forward controller passes NaN from any publisher to the hardware"
        fix = "let nothing else publish its commands"
        problems.append(Finding("warning", "release", message, fix))
    if release == "humble" and not seen.reads_mcap:
        message = "this `ros2 bag` has no MCAP plugin, so it cannot open armtrim's bags"
        fix = "install ros-humble-rosbag2-storage-mcap"
        problems.append(Finding("warning", "release", message, fix))
    return or_ok(problems, "release", f"{release} supports this command mode")


def _too_old_for_effort(seen: Snapshot) -> bool:
    # The controller may run on another computer, so its parameters are the best sign of its age.
    if seen.settings is not None and _FROM_DESIRED not in seen.settings:
        return True
    if seen.controllers_version:
        return seen.controllers_version < FEEDFORWARD_SINCE
    return seen.release == "humble"
