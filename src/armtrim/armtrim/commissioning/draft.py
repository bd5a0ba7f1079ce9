"""Writes a commented profile. What nobody has stated is left blank, and a blank never loads."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import yaml
from pydantic import ValidationError

from armtrim.arrays import Array
from armtrim.commissioning.gains import (
    ASSUMED_DELAY_S,
    draft_gains,
    guess_rotor_inertia,
    identified_drives,
    mass_matrices,
)
from armtrim.documents import problem_cause
from armtrim.errors import InputError
from armtrim.model.dynamics import torque_scale
from armtrim.model.version import Version
from armtrim.robot.profile import PER_JOINT_KEYS, Command, Effort, Limits, Profile, Safety
from armtrim.robot.profile_file import BLANK
from armtrim.robot.robot import Robot

ASSUMED_RATE_HZ = 500.0
VELOCITY_LAG_RAD = 0.25  # any more, and a step would overshoot
# Every key that a draft can have, in the order in which they are written.
_KEYS = (
    "format",
    "urdf",
    "xacro_args",
    "simulator",
    "prefix",
    "suffix",
    "joints",
    "locked",
    "coupling",
    "gravity",
    "home",
    "rate_hz",
    "topics.states",
    "topics.description",
    "topics.speed_scaling",
    "topics.full_speed",
    "topics.running",
    "command.kind",
    "command.topic",
    "command.interface",
    "command.replaces",
    "command.robot_adds_gravity",
    "command.robot_adds_coulomb",
    "command.robot_adds_viscous",
    "command.stiffness",
    "effort.scale",
    "effort.includes_gravity",
    "effort.link_side",
    "limits.torque",
    "limits.torque_rate",
    "limits.velocity",
    "limits.acceleration",
    "limits.jerk",
    "limits.deceleration",
    "limits.offset_rad",
    "limits.static_offset_rad",
    "safety.on_fault",
    "safety.stock_controller",
    "safety.stock_interface",
    "safety.allow_effort",
    "safety.allow_velocity",
    "safety.on_collision",
    "safety.max_error_rad",
    "safety.deadband_rad",
    "safety.state_timeout_s",
    "gains.kp",
    "gains.kd",
    "gains.ki",
)
_HELP = {
    "urdf": "Relative to this file.",
    "joints": "In the order of the controller's own `joints`. Others stay locked, with their mass.",
    "simulator": "Whose driver the simulated arm imitates.",
    "home": "Where the simulated arm starts.",
    "rate_hz": "The controller manager's update_rate. Some drivers keep it in a file of its own.",
    "topics.description": "On hardware the URDF comes from here. Remove it to use the file above.",
    "topics.states": "The joint state broadcaster's own topic, and never a slower copy of it.",
    "topics.running": "It is false while the robot ignores commands.",
    "command.replaces": "These give way to that controller while armtrim is enabled.",
    "command.kind": "trajectory is the safest: if armtrim dies, the stock controller brakes.",
    "command.interface": "What that controller commands: position or effort. With position, "
    "delete the robot_adds keys and `gains`, and `effort` too if the arm reports none.",
    "command.topic": "<controller>/joint_trajectory, or <controller>/commands for a forward one.",
    "command.robot_adds_gravity": "true if the arm floats under zero torque, false if it falls.",
    "command.robot_adds_coulomb": "The fraction of dry friction that the robot cancels, 0 to 1.",
    "command.robot_adds_viscous": "The same for viscous friction.",
    "effort.scale": "N m for each unit of JointState.effort: drivers also send amperes or counts.",
    "effort.includes_gravity": "true if effort shows the arm's weight while it stands still.",
    "limits.torque": "The true limits, from the data sheet: many URDFs hold a placeholder.",
    "safety.on_fault": "hold, or hand_back to the stock controller.",
    "safety.stock_controller": "The trajectory controller to hand the arm back to.",
    "safety.stock_interface": "What that one commands: position or effort.",
    "safety.allow_effort": "true accepts that the last torque stays on if armtrim dies.",
    "safety.allow_velocity": "true accepts that the arm keeps moving if armtrim dies.",
    "safety.state_timeout_s": "Silence on the joint states for this long is a fault.",
}


@dataclass(frozen=True)
class Draft:
    """A drafted profile: its YAML, the keys that are still blank, and what its gains assume."""

    text: str
    unstated: list[str]
    assumptions: list[str]


def per_joint(name: str, values: list[float], count: int) -> list[float]:
    """Return one value for each of `count` joints, from that many or from one for all."""
    if len(values) not in (1, count):
        raise InputError(f"{name} has {len(values)} values for {count} joints")
    return values * (count // len(values))


def draft_profile(
    robot: Robot,
    stated: Mapping[str, Any],
    rotor_inertia: Array | None,
    delay_s: float | None,
    remarks: Sequence[str] = (),
) -> Draft:
    """Draft the text of a profile.

    Args:
        robot: The arm, with the joints that the profile is to have.
        stated: Values by dotted key, with `urdf` and `command.kind` among them. None stands for an
            absent key, and `BLANK` for one that the user has to fill in.
        rotor_inertia: At each joint, for the gains. None has it guessed.
        delay_s: From a command to its torque, for the gains. None has it guessed.
        remarks: Sentences for the comment at the top.
    """
    known = {key: value for key, value in stated.items() if value not in (None, BLANK)}
    blank = [key for key, value in stated.items() if value == BLANK]
    for key in known.keys() & {".".join(place) for place in PER_JOINT_KEYS}:
        if isinstance(known[key], list):
            known[key] = per_joint(f"'{key}'", known[key], len(robot.joints))
    _require_valid(known)
    known = _derived(robot, known.get("rate_hz")) | known
    written = {*_required_keys(known), *known, *blank}
    values = {key: known.get(key, BLANK) for key in _KEYS if key in written}
    notes = dict(_HELP)
    notes["limits.torque"] += f"\nThis one says {_flow(robot.limits.torque.tolist())}."
    assumptions: list[str] = []
    if "gains.kp" in known:
        notes["gains"] = "The trajectory controller's own: keep the two equal."
    elif known["command.kind"] == "velocity":
        gains, notes["gains"] = _velocity_gains(len(robot.joints), known.get("rate_hz"), delay_s)
        values |= gains
    elif _may_send_torque(known):
        gains, note, assumptions = _gains(robot, known, rotor_inertia, delay_s)
        values |= gains
        notes["gains"] = note
    head = (
        f"Drafted by `armtrim init`. Replace each {BLANK}; docs/reference/profile.md has every key."
    )
    head = "\n".join([head, *remarks])
    text = "\n".join([*_comment(head, ""), *_lines(values, notes), ""])
    return Draft(text, [key for key, value in values.items() if value is BLANK], assumptions)


def _derived(robot: Robot, rate_hz: float | None) -> dict[str, Any]:
    """Return the values that follow from the robot and the rate, which stated ones override."""
    profile = robot.profile
    values = profile.model_dump(
        mode="json", include={"xacro_args", "prefix", "suffix", "gravity"}, exclude_defaults=True
    )

    def plain(name: str) -> str:
        return name.removeprefix(profile.prefix).removesuffix(profile.suffix)

    if profile.locked:
        values["locked"] = {plain(name): position for name, position in profile.locked.items()}
    if profile.coupling:
        values["coupling"] = {
            plain(motor): {plain(name): ratio for name, ratio in ratios.items()}
            for motor, ratios in profile.coupling.items()
        }
    values["format"] = 1
    values["topics.description"] = "robot_description"
    values["joints"] = [plain(name) for name in robot.joints]
    values["home"] = robot.home.round(4).tolist()
    if rate_hz and rate_hz < 100:  # The default would be only a few periods on a slow arm.
        values["safety.state_timeout_s"] = round(10 / rate_hz, 3)
    return values


def _may_send_torque(known: Mapping[str, Any]) -> bool:
    kind = known["command.kind"]
    return kind == "effort" or (
        kind == "trajectory" and known.get("command.interface") != "position"
    )


def _required_keys(known: Mapping[str, Any]) -> list[str]:
    """Return the keys that a profile of this command mode must have."""
    kind = known["command.kind"]
    sends_torque = _may_send_torque(known)
    keys = ["joints", "rate_hz", "command.kind", "command.topic"]
    keys += ["limits.torque", "safety.on_fault"]
    if kind == "trajectory":
        keys.append("command.interface")
    elif known.get("safety.on_fault") == "hand_back":
        keys += ["safety.stock_controller", "safety.stock_interface"]
    if kind == "effort":
        keys.append("safety.allow_effort")
    if kind == "velocity":
        keys.append("safety.allow_velocity")
    if sends_torque:
        keys.append("command.robot_adds_gravity")
        # A robot that leaves gravity to armtrim leaves friction too.
        if known.get("command.robot_adds_gravity") is not False:
            keys += ["command.robot_adds_coulomb", "command.robot_adds_viscous"]
    if sends_torque or any(key.startswith("effort.") for key in known):
        keys += ["effort.scale", "effort.includes_gravity"]
    return keys


def _require_valid(known: Mapping[str, Any]) -> None:
    """Refuse a stated value that a profile could not have. Keys may still be missing."""
    nested: dict[str, Any] = {}
    for key, value in known.items():
        section, _, name = key.rpartition(".")
        parent = nested.setdefault(section, {}) if section else nested
        parent[name] = value
    try:
        Profile.model_validate(nested)
    except ValidationError as error:
        problems = [problem for problem in error.errors() if problem["type"] != "missing"]
        if problems:
            deepest = max(problems, key=lambda problem: len(problem["loc"]))
            key = ".".join(str(step) for step in deepest["loc"][:2])
            raise InputError(f"'{key}' {problem_cause(deepest)}") from None
    if "command.interface" in known and known["command.kind"] != "trajectory":
        raise InputError("only command.kind 'trajectory' takes a 'command.interface'")
    if not np.all(known.get("effort.scale", 1.0)):
        raise InputError("'effort.scale' must not be zero")
    if max(known.get("limits.torque", [0])) > 1e6:
        raise InputError("'limits.torque' should be at most 1e6")


def _gains(
    robot: Robot, known: Mapping[str, Any], rotor_inertia: Array | None, delay_s: float | None
) -> tuple[dict[str, Any], str, list[str]]:
    """Return the gains for sending torque by key, their comment, and what they assume.

    Gains that depend on a key which is still blank stay blank, and are proposed in the comment.
    """
    lacking = []
    assumed = []
    if "rate_hz" not in known:
        lacking.append(f"{ASSUMED_RATE_HZ:g} Hz (--rate)")
    if rotor_inertia is None:
        if "limits.torque" not in known:
            lacking.append("the URDF's torque limits (--torque-limit)")
        torque_limit = np.array(known.get("limits.torque", torque_scale(robot)))
        rotor_inertia = guess_rotor_inertia(torque_limit)
        guess = ", ".join(f"{value:.2g}" for value in rotor_inertia)
        assumed.append(f"geared drives with rotor inertia {guess} (--rotor-inertia or --model)")
    if delay_s is None:
        delay_s = ASSUMED_DELAY_S
        assumed.append(f"{1000 * delay_s:g} ms from command to torque (--delay or --model)")
    loop_delay_s = delay_s + 1 / known.get("rate_hz", ASSUMED_RATE_HZ)
    gains = draft_gains(mass_matrices(robot, rotor_inertia), loop_delay_s).model_dump(mode="json")
    note = f"For a loop delay of {1000 * loop_delay_s:.3g} ms."
    note += "".join(f"\nThey assume {assumption}." for assumption in lacking + assumed)
    if known["command.kind"] == "trajectory":
        note += "\nThey must equal the controller's own: give it these, or write its gains here."
    if lacking:
        proposal = "".join(f"\n  {name}: {_flow(values)}" for name, values in gains.items())
        return {"gains": BLANK}, f"{note}\nIf all that holds:{proposal}", lacking + assumed
    return {f"gains.{name}": values for name, values in gains.items()}, note, assumed


def _velocity_gains(
    count: int, rate_hz: float | None, delay_s: float | None
) -> tuple[dict[str, Any], str]:
    """Return the gains for sending velocity by key, and their comment."""
    note = f"kp is in 1/s: {VELOCITY_LAG_RAD} over the period plus the lag of the arm's velocity."
    if rate_hz is None or delay_s is None:
        return {"gains": BLANK}, f"{note} --rate and --delay fill it in. kd and ki are unused."
    kp = [round(VELOCITY_LAG_RAD / (delay_s + 1 / rate_hz), 2)] * count
    unused = [0] * count
    return {"gains.kp": kp, "gains.kd": unused, "gains.ki": unused}, note


def _lines(values: Mapping[str, Any], notes: Mapping[str, str]) -> Iterator[str]:
    """Yield the lines of YAML for values by dotted key, each under its comment."""
    current_section = ""
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        if section and section != current_section:
            yield from _comment(notes.get(section, ""), "")
            yield f"{section}:"
        current_section = section
        indent = "  " if section else ""
        yield from _comment(notes.get(key, ""), indent)
        yield f"{indent}{name}: {BLANK if value is BLANK else _flow(value)}"


def _comment(text: str, indent: str) -> Iterator[str]:
    for paragraph in text.splitlines():
        for line in textwrap.wrap(paragraph, 96, break_on_hyphens=False):
            yield f"{indent}# {line}"


def _flow(value: Any) -> str:
    """Return a value as one line of YAML, quoted wherever a name needs it."""
    return yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1]


def with_assumed_drive(robot: Robot, version: Version) -> Robot:
    """Return a robot that has only a description with a drive, so that it can be simulated.

    The drive takes raw torque, under the gains that `armtrim init` would draft from this model.
    """
    limit = torque_scale(robot)
    rotor_inertia, delay_s = identified_drives(version)
    if rotor_inertia is None:
        rotor_inertia = guess_rotor_inertia(limit)
    mass = mass_matrices(robot, rotor_inertia)
    drive = {
        "joints": robot.joints,
        "rate_hz": ASSUMED_RATE_HZ,
        "simulation_only": True,
        "command": Command(kind="effort", topic="unused", robot_adds_gravity=False),
        "effort": Effort(scale=1.0, includes_gravity=True),
        "limits": Limits.model_construct(torque=tuple(limit)),
        "safety": Safety(on_fault="hold", allow_effort=True),
        "gains": draft_gains(mass, (delay_s or ASSUMED_DELAY_S) + 1 / ASSUMED_RATE_HZ),
    }
    profile = robot.profile.model_copy(update=drive)
    return replace(robot, profile=profile, limits=replace(robot.limits, torque=limit))
