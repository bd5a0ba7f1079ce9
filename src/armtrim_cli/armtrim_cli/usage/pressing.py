"""Commands for force control."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli.usage.options import BEYOND, Json, Minutes, Profile, ReportOut, Seed, Steps, number

app = Typer()
ArmModel = Annotated[
    str | None,
    Option(
        "--model",
        help="A model folder, or '' for the URDF alone.",
        show_default="ur5e on ur5e_reference",
    ),
]


@app.command(rich_help_panel=BEYOND)
def press(
    robot: Profile = "ur5e_reference",
    model: ArmModel = None,
    out: ReportOut = Path("out/press.html"),
    force: Annotated[float, number("How hard it presses, in N.", 1, 1000)] = 10.0,
    seconds: Annotated[float, number("How long it slides.", 1, 120)] = 10.0,
    sensorless: Annotated[
        bool, Option("--sensorless", help="Take the force from the joint torques.")
    ] = False,
    policy: Annotated[Path | None, Option(help="A force policy, from press-train.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Press the simulated arm on a surface that it does not know, and slide along it."""
    from armtrim_cli.commands.press import run_press

    run_press(robot, model, out, force, seconds, sensorless, policy, seed, as_json)


@app.command(rich_help_panel=BEYOND)
def press_train(
    out: Annotated[Path, Option(help="The ONNX file to write, if the policy helps.")],
    robot: Profile = "ur5e_reference",
    model: ArmModel = None,
    minutes: Minutes = 5.0,
    steps: Steps = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a DDPG force policy in simulation. It is written only if it helps."""
    from armtrim_cli.commands.press import run_press_train

    run_press_train(robot, model, out, minutes, steps, seed, as_json)
