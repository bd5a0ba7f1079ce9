"""Chooses the controller that armtrim should command, and reads a profile's keys from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from armtrim.commissioning.control_system import Controller, ControlSystem, number_in
from armtrim.commissioning.names import gripper_joints, named_as_gripper
from armtrim.errors import InputError, suggestion
from armtrim.robot.profile_file import BLANK
from armtrim.robot.robot import Robot


@dataclass
class Reading:
    """Profile values by dotted key, and sentences that tell the user what to know about them."""

    values: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def choose_controller(
    system: ControlSystem, robot: Robot, name: str, joints: Sequence[str], stated: Mapping[str, Any]
) -> Controller | None:
    """Return the controller to command, or None if the system has none that fits.

    Without a name, it takes a controller of the stated kind, and a trajectory controller if no
    kind is stated. It prefers one that does not scale, then an active one, and then one that
    commands the same interface as the active one.

    Args:
        system: The controllers to choose from.
        robot: The whole description.
        name: The controller that the user named, or an empty string.
        joints: The joints that the user named, if any.
        stated: The profile's keys that the user stated.

    Raises:
        InputError: If the named controller does not fit, or if several fit equally well.
    """
    fitting = [c for c in _usable(system, robot) if set(joints) <= set(c.joints)]
    kind = stated.get("command.kind")
    if name:
        candidates = [c for c in fitting if c.name == name]
        if not candidates:
            hint = suggestion(name, (c.name for c in fitting))
            cause = "is no trajectory or forward controller of this arm's joints"
            raise InputError(f"--controller '{name}' {cause}; {hint}")
        if kind not in (None, candidates[0].kind):
            raise InputError(f"{name} needs --kind {candidates[0].kind}, not {kind}")
    elif "command.topic" in stated:
        candidates = [c for c in fitting if f"/{stated['command.topic']}".endswith(f"/{c.topic}")]
    else:
        candidates = [c for c in fitting if c.kind == (kind or "trajectory")]
        if "command.interface" in stated:
            candidates = [c for c in candidates if c.interface == stated["command.interface"]]
    arms = {frozenset(arm_joints(c, robot)) for c in candidates}
    if len(arms) > 1 and not joints:
        choices = "; ".join(f"{c.name} ({', '.join(c.joints)})" for c in candidates)
        raise InputError(f"there are several arms; give --controller or --joints: {choices}")
    in_use = {c.interface for c in fitting if c.active}

    def drawbacks(controller: Controller) -> tuple[bool, bool, bool]:
        return controller.scales, not controller.active, controller.interface not in in_use

    least = min(map(drawbacks, candidates), default=None)
    best = [c for c in candidates if drawbacks(c) == least]
    if len(best) > 1:
        choices = ", ".join(c.name for c in best)
        raise InputError(f"several controllers fit; give --controller with one of {choices}")
    return best[0] if best else None


def arm_joints(controller: Controller, robot: Robot) -> tuple[str, ...]:
    """Return the controller's joints in its own order, without a gripper's."""
    grippers = gripper_joints(robot)
    return tuple(
        name for name in controller.joints if name not in grippers and not named_as_gripper(name)
    )


def read_system(
    system: ControlSystem, robot: Robot, controller: Controller | None, *, named: bool
) -> Reading:
    """Return the keys that the system tells for `robot`, which has only the arm's joints.

    `named` says that the user chose the controller, which is then taken even if it scales.
    """
    reading = Reading(_topics(system))
    if system.rate_hz:
        reading.values["rate_hz"] = system.rate_hz
    if controller is None:
        others = [
            f"{c.name} (--kind {c.kind}, for {', '.join(c.joints) or 'no joints'})"
            for c in system.controllers
            if c.interface
        ]
        reading.notes.append("No controller of the wanted kind has this description's joints.")
        if others:
            reading.notes.append(f"The controllers are {'; '.join(others)}.")
        return reading
    reading.values["command.kind"] = controller.kind
    reading.values["command.topic"] = controller.topic
    alternatives = _alternatives(system, controller, robot)
    if controller.streams:
        _read_streaming(reading, controller, robot, alternatives, named=named)
    else:
        _read_forward(reading, controller, robot, alternatives)
    return reading


def _usable(system: ControlSystem, robot: Robot) -> list[Controller]:
    """Return those that armtrim can command, and that move more than a gripper."""
    usable = []
    for controller in system.controllers:
        joints = set(arm_joints(controller, robot))
        if controller.interface and joints and joints <= set(robot.joints):
            usable.append(controller)
    return usable


def _alternatives(system: ControlSystem, ours: Controller, robot: Robot) -> list[Controller]:
    """Return the other trajectory controllers of the arm's joints, with the active one first."""
    alternatives = [
        other
        for other in system.controllers
        if other.name != ours.name
        and other.streams
        and other.interface
        and set(other.joints) in (set(ours.joints), set(robot.joints))
    ]
    return sorted(alternatives, key=lambda other: not other.active)


def _topics(system: ControlSystem) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for controller in system.controllers:
        if controller.plugin == "ur_controllers/SpeedScalingStateBroadcaster":
            values["topics.speed_scaling"] = f"{controller.name}/speed_scaling"
            values["topics.full_speed"] = 100
        elif controller.plugin == "ur_controllers/GPIOController":
            values["topics.running"] = f"{controller.name}/robot_program_running"
        elif controller.plugin.endswith("/FrankaRobotStateBroadcaster"):
            # Franka's launch files remap the broadcaster, and put a slow copy on joint_states.
            values["topics.states"] = "franka/joint_states"
        elif controller.broadcasts_states and controller.settings.get("use_local_topics"):
            values["topics.states"] = f"{controller.name}/joint_states"
    if system.state_topics is not None:
        values["topics.states"] = system.state_topics[0] if len(system.state_topics) == 1 else BLANK
    return values


def _read_streaming(
    reading: Reading, ours: Controller, robot: Robot, alternatives: list[Controller], *, named: bool
) -> None:
    reading.values["command.interface"] = ours.interface
    if alternatives and ours.interface == "position":
        reading.values["command.replaces"] = [other.name for other in alternatives]
    if ours.scales:
        reading.notes.append(
            f"{ours.name} scales its speed, which makes a streamed motion jerk. Load a "
            "JointTrajectoryController without speed_scaling.state_interface, and command that."
        )
        if not named:
            reading.values["command.topic"] = BLANK
    others = [name for name in ours.joints if name not in robot.joints]
    if others:
        reading.notes.append(
            f"{ours.name} also holds {', '.join(others)}, which must get a controller of its own."
        )
    if ours.interface != "effort":
        return
    if any(number_in(ours.settings, f"gains.{joint}.p") in (None, 0) for joint in robot.joints):
        reading.notes.append(f"{ours.name} has no gains yet: give it the profile's.")
        return
    for term in "pdi":
        gains = [number_in(ours.settings, f"gains.{joint}.{term}") for joint in robot.joints]
        reading.values[f"gains.k{term}"] = [gain or 0.0 for gain in gains]


def _read_forward(
    reading: Reading, ours: Controller, robot: Robot, alternatives: list[Controller]
) -> None:
    if ours.joints != robot.joints:
        reading.values["command.topic"] = BLANK
        reading.notes.append(
            f"{ours.name} takes values for {', '.join(ours.joints)}, and its commands carry no "
            "names. Give it exactly the profile's joints, in the same order."
        )
    if alternatives:
        interface = alternatives[0].interface
        names = [other.name for other in alternatives if other.interface == interface]
        reading.values["safety.stock_controller"] = names if len(names) > 1 else names[0]
        reading.values["safety.stock_interface"] = interface
