"""`armtrim init` drafts a profile from a URDF, a running driver or its controller files."""

import math
import os
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option, Typer

from armtrim.arrays import Array
from armtrim.commissioning.built_in import data_sheet
from armtrim.commissioning.control_system import ControlSystem
from armtrim.commissioning.controller_files import read_controller_files
from armtrim.commissioning.draft import draft_profile, per_joint
from armtrim.commissioning.from_system import Reading, arm_joints, choose_controller, read_system
from armtrim.commissioning.gains import identified_drives
from armtrim.commissioning.names import gripper_joints
from armtrim.errors import ArmtrimError, InputError, error_at
from armtrim.files import expand_home, write_atomically
from armtrim.registry.store import ModelStore, load_version, narrowed_to
from armtrim.robot.load import PROFILE_SUFFIXES, load_robot, with_description, with_joints
from armtrim.robot.profile_file import BLANK
from armtrim.robot.robot import Robot
from armtrim.robot.urdf import parse_text
from armtrim_cli.commands.outputs import require_writable
from armtrim_cli.console import note, show
from armtrim_cli.options import (
    Json,
    Namespace,
    float_option,
)
from armtrim_ros.network import prepare_ros

app = Typer(add_completion=False)


@dataclass(frozen=True)
class Sources:
    """The options that say where to learn about the arm. An empty one was not given."""

    robot: str
    running: bool
    controller_files: tuple[Path, ...]
    namespace: str
    controller: str


@app.command()
def run_init(
    out: Annotated[Path, Option(help="The profile to write. It must be new.")],
    robot_name: Annotated[
        str,
        Option(
            "--robot", help="A URDF or xacro, or a profile that names one. --running needs none."
        ),
    ] = "",
    running: Annotated[
        bool, Option("--running", help="Read the running driver. Nothing is commanded.")
    ] = False,
    controllers: Annotated[
        list[Path] | None, Option(help="Read a ros2_controllers.yaml. Repeat it for more files.")
    ] = None,
    controller: Annotated[str, Option(help="The controller to command, if several fit.")] = "",
    namespace: Namespace = "",
    joints: Annotated[str, Option(help="Names in command order, with commas between.")] = "",
    rate: Annotated[
        float | None, float_option("The controller manager's update rate, in Hz.")
    ] = None,
    kind: Annotated[
        str | None,
        Option(
            help="The command mode: trajectory, position, velocity or effort.",
            show_default="trajectory",
        ),
    ] = None,
    interface: Annotated[
        str | None, Option(help="What the trajectory controller commands: position or effort.")
    ] = None,
    command_topic: Annotated[str | None, Option(help="The controller's command topic.")] = None,
    robot_adds_gravity: Annotated[
        bool | None, Option(help="The driver adds gravity to each torque.")
    ] = None,
    robot_adds_coulomb: Annotated[
        str, Option(metavar="X,...", help="The fraction of Coulomb friction that the driver adds.")
    ] = "",
    robot_adds_viscous: Annotated[
        str, Option(metavar="X,...", help="The fraction of viscous friction that the driver adds.")
    ] = "",
    effort_scale: Annotated[
        str, Option(metavar="X,...", help="N m for each unit of JointState.effort.")
    ] = "",
    effort_includes_gravity: Annotated[
        bool | None, Option(help="JointState.effort includes gravity.")
    ] = None,
    torque_limit: Annotated[
        str, Option(metavar="X,...", help="The true limits, in N m: one, or a list.")
    ] = "",
    on_fault: Annotated[
        str | None, Option(metavar="ACTION", help="After a fault: hold or hand_back.")
    ] = None,
    allow_effort: Annotated[
        bool, Option("--allow-effort", help="Accept that a forward controller keeps its torque.")
    ] = False,
    allow_velocity: Annotated[
        bool,
        Option("--allow-velocity", help="Accept that a forward controller keeps its velocity."),
    ] = False,
    delay: Annotated[
        float | None,
        float_option("From a command to its torque, in s.", default="the model's, or 0.007"),
    ] = None,
    rotor_inertia: Annotated[
        str, Option(metavar="X,...", help="At the joint, in kg m²: one, or a list.")
    ] = "",
    model: Annotated[str, Option(help="A model folder, for its rotor inertia and delay.")] = "",
    as_json: Json = False,
) -> None:
    """Draft a profile for your arm. What it cannot find out is left for you to fill in.

    Options count first, then what the system says, and then a built-in profile of the same arm.
    """
    options = {
        "rate_hz": rate,
        "command.kind": kind,
        "command.interface": interface,
        "command.topic": command_topic,
        "command.robot_adds_gravity": robot_adds_gravity,
        "command.robot_adds_coulomb": _parse_numbers("--robot-adds-coulomb", robot_adds_coulomb),
        "command.robot_adds_viscous": _parse_numbers("--robot-adds-viscous", robot_adds_viscous),
        "effort.scale": _parse_numbers("--effort-scale", effort_scale),
        "effort.includes_gravity": effort_includes_gravity,
        "limits.torque": _parse_numbers("--torque-limit", torque_limit),
        "safety.on_fault": on_fault,
        "safety.allow_effort": allow_effort or None,
        "safety.allow_velocity": allow_velocity or None,
    }
    stated = {key: value for key, value in options.items() if value is not None}
    stated_rotor_inertia = _parse_numbers("--rotor-inertia", rotor_inertia)
    sources = Sources(robot_name, running, tuple(controllers or ()), namespace, controller)
    _require_usable(sources, out, delay)

    whole, system = _read(sources)
    names = tuple(joints.replace(",", " ").split())
    if not names and model:
        names = narrowed_to(ModelStore.for_reading(model), whole).joints
    robot, reading = _arm_of(whole, names, system, controller, stated)
    values = {"command.kind": "trajectory", **reading.values, **stated}
    built_in = _add_data_sheet(robot, values, reading.notes, with_topics=not running)
    rotor, delay_s = _rotor_inertia_and_delay(robot, model, stated_rotor_inertia, delay)

    if whole.received is None:
        urdf = (robot.source.parent / expand_home(robot.profile.urdf)).resolve()
    else:
        urdf = _unused_urdf(out.resolve())
        reading.notes.append(f"The driver's robot_description is saved as {urdf.name}.")
    values["urdf"] = os.path.relpath(urdf, out.resolve().parent)
    draft = draft_profile(robot, values, rotor, delay_s, reading.notes)
    if whole.received is not None:
        write_atomically(urdf, whole.received)
    write_atomically(out, draft.text)

    lines = [f"Wrote {out} for {', '.join(robot.joints)}."]
    left_out = [name for name in whole.joints if name not in robot.joints]
    if left_out:
        lines.append(f"Left out: {', '.join(left_out)}. --joints changes that.")
    lines += reading.notes
    lines += [f"The gains assume {assumption}." for assumption in draft.assumptions]
    if draft.unstated:
        blanks = ", ".join(draft.unstated)
        lines.append(f"It drives nothing until you replace each {BLANK}: {blanks}.")
    lines.append(f"Then: {_check_command(out, system)}")
    result = {
        "out": str(out),
        "joints": robot.joints,
        "unstated": draft.unstated,
        "assumptions": draft.assumptions,
        "built_in": built_in,
        "notes": reading.notes,
    }
    show(result, as_json, *lines)


def _parse_numbers(option: str, text: str) -> list[float] | None:
    """Read an option that holds one number or a list of them. An empty one gives None."""
    message = f"{option} should be one number or a list such as 1.5,2, not '{text:.60}'"
    words = text.strip("[] ").replace(",", " ").split()
    try:
        values = [float(word) for word in words]
    except ValueError:
        raise InputError(message) from None
    if not all(math.isfinite(value) for value in values):
        raise InputError(message)
    return values or None


def _require_usable(sources: Sources, out: Path, delay_s: float | None) -> None:
    if sources.running and sources.controller_files:
        raise InputError("give --running or --controllers, not both")
    if not (sources.robot or sources.running):
        raise InputError("give --robot with a URDF, or --running to take the driver's own")
    reads_system = sources.running or sources.controller_files
    if (sources.controller or sources.namespace) and not reads_system:
        raise InputError("--controller and --namespace need --running or --controllers")
    if delay_s is not None and not 0 <= delay_s <= 0.5:
        raise InputError(f"--delay should be from 0 to 0.5 seconds, not {delay_s:g}")
    if out.suffix.lower() not in PROFILE_SUFFIXES:
        raise error_at(out, None, "a profile's name should end in .yaml")
    if os.path.lexists(out):
        raise error_at(out, None, "exists already; name a new file")
    require_writable(out)


def _read(sources: Sources) -> tuple[Robot, ControlSystem | None]:
    """Return the whole description, and the ros2_control system if there is one to read."""
    if not sources.running:
        whole = load_robot(sources.robot)
        if not sources.controller_files:
            return whole, None
        paths = [expand_home(path) for path in sources.controller_files]
        return whole, read_controller_files(paths, sources.namespace, whole.joints)
    given = load_robot(sources.robot) if sources.robot else None
    prepare_ros()
    from armtrim_ros.tools.survey import survey

    note("Reading the running system ...")
    system, description = survey(sources.namespace)
    if given:
        return given, system
    if description is None:
        raise ArmtrimError(
            "no robot_description came: start robot_state_publisher, or give --robot"
        )
    return _published_robot(description), system


def _published_robot(description: str) -> Robot:
    topic = "robot_description"
    reader, root = parse_text(description, topic)
    reader.description(root)  # so that a complaint names the topic, and not the scratch file
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, f"{topic}.urdf")
        scratch.write_text(description, encoding="utf-8")
        return with_description(load_robot(scratch), description, topic)


def _arm_of(
    whole: Robot,
    names: tuple[str, ...],
    system: ControlSystem | None,
    controller_name: str,
    stated: dict[str, Any],
) -> tuple[Robot, Reading]:
    """Return the robot with only the arm's joints, and what the system tells about it."""
    if names:
        with_joints(whole, names)  # a misspelt joint is the cause, and not a missing controller
    controller = None
    if system:
        controller = choose_controller(system, whole, controller_name, names, stated)
    if not names and controller:
        names = arm_joints(controller, whole)
    elif not names and (whole.received or not whole.profile.joints):
        grippers = gripper_joints(whole)
        names = tuple(name for name in whole.joints if name not in grippers)
    robot = with_joints(whole, names) if names else whole
    if system is None:
        return robot, Reading()
    named = bool(controller_name) or "command.topic" in stated
    return robot, read_system(system, robot, controller, named=named)


def _add_data_sheet(
    robot: Robot, values: dict[str, Any], notes: list[str], *, with_topics: bool
) -> str | None:
    """Fill in what a built-in profile of the same arm knows, and return that profile's name."""
    kind = values["command.kind"]
    interface = values.get("command.interface") if kind == "trajectory" else kind
    sheet = data_sheet(robot, kind, interface, with_topics=with_topics)
    if sheet is None:
        return None
    taken = [key for key in sheet.values if key not in values]
    values.update({key: sheet.values[key] for key in taken})
    notes.append(
        f"The arm is a built-in one, and these come from {sheet.name}: {', '.join(taken)}."
    )
    return sheet.name


def _rotor_inertia_and_delay(
    robot: Robot, model: str, stated_inertia: list[float] | None, stated_delay_s: float | None
) -> tuple[Array | None, float | None]:
    """Return each as stated, or else as the model has it, or else None."""
    inertia = None
    delay_s = None
    if model:
        inertia, delay_s = identified_drives(load_version(robot, model))
    if stated_inertia is not None:
        inertia = np.array(per_joint("--rotor-inertia", stated_inertia, len(robot.joints)))
        if inertia.min() < 0 or inertia.max() > 1e6:
            raise InputError("--rotor-inertia should be from 0 to 1e6")
    if stated_delay_s is not None:
        delay_s = stated_delay_s
    return inertia, delay_s


def _unused_urdf(profile: Path) -> Path:
    """Return a name beside the profile that no file has yet."""
    urdf = profile.with_suffix(".urdf")
    number = 1
    while os.path.lexists(urdf):
        number += 1
        urdf = profile.with_name(f"{profile.stem}_{number}.urdf")
    return urdf


def _check_command(profile: Path, system: ControlSystem | None) -> str:
    """Return the command line that checks the new profile."""
    words = ["armtrim", "check", "--robot", str(profile)]
    if system and system.namespace:
        words += ["--namespace", system.namespace]
    return shlex.join(words)
