"""Commands that make and check a profile."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli.usage.options import SET_UP, Description, Json, Model, Namespace, number

app = Typer()


@app.command(rich_help_panel=SET_UP)
def init(
    out: Annotated[Path, Option(help="The profile to write. It must be new.")],
    robot: Annotated[
        str, Option(help="A URDF or xacro, or a profile that names one. --running needs none.")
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
    rate: Annotated[float | None, number("The controller manager's update rate, in Hz.")] = None,
    kind: Annotated[
        str | None,
        Option(
            help="The command path: trajectory, position, velocity or effort.",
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
        str, Option(help="The share of dry friction that the driver adds.")
    ] = "",
    robot_adds_viscous: Annotated[
        str, Option(help="The share of viscous friction that the driver adds.")
    ] = "",
    effort_scale: Annotated[str, Option(help="N m for each unit of JointState.effort.")] = "",
    effort_includes_gravity: Annotated[
        bool | None, Option(help="JointState.effort includes gravity.")
    ] = None,
    torque_limit: Annotated[str, Option(help="The true limits, in N m: one, or a list.")] = "",
    on_fault: Annotated[str | None, Option(help="After a fault: hold or hand_back.")] = None,
    allow_effort: Annotated[
        bool, Option("--allow-effort", help="Accept that a forward controller keeps its torque.")
    ] = False,
    delay: Annotated[
        float | None, number("From a command to its torque, in s.", default="the model's, or 0.007")
    ] = None,
    rotor_inertia: Annotated[str, Option(help="At the joint, in kg m²: one, or a list.")] = "",
    model: Annotated[str, Option(help="A model folder, for its rotor inertia and delay.")] = "",
    as_json: Json = False,
) -> None:
    """Draft a profile for your arm. What it cannot find out is left for you to fill in."""
    from armtrim_cli.commands.init import Sources, numbers, run_init

    stated = {
        "rate_hz": rate,
        "command.kind": kind,
        "command.interface": interface,
        "command.topic": command_topic,
        "command.robot_adds_gravity": robot_adds_gravity,
        "command.robot_adds_coulomb": numbers("--robot-adds-coulomb", robot_adds_coulomb),
        "command.robot_adds_viscous": numbers("--robot-adds-viscous", robot_adds_viscous),
        "effort.scale": numbers("--effort-scale", effort_scale),
        "effort.includes_gravity": effort_includes_gravity,
        "limits.torque": numbers("--torque-limit", torque_limit),
        "safety.on_fault": on_fault,
        "safety.allow_effort": allow_effort or None,
    }
    rotor = numbers("--rotor-inertia", rotor_inertia)
    sources = Sources(robot, running, tuple(controllers or ()), namespace, controller)
    run_init(sources, out, joints, stated, delay, rotor, model, as_json)


@app.command(rich_help_panel=SET_UP)
def check(
    robot: Description,
    model: Model = "",
    namespace: Namespace = "",
    seconds: Annotated[float, number("How long to listen.", 0.2, 60)] = 2.0,
    files_only: Annotated[bool, Option("--files-only", help="Do not join ROS.")] = False,
    as_json: Json = False,
) -> None:
    """Look at the files and the running system, and say what to fix. It commands nothing."""
    from armtrim_cli.commands.check import run_check

    run_check(robot, model, namespace, seconds, files_only, as_json)
