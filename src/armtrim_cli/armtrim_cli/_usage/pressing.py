"""Commands for force control."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli._usage.options import BEYOND, Json, Profile, Seed

app = Typer()
ArmModel = Annotated[
    str | None,
    Option("--model", help="A model folder, or '' for the URDF alone. ur5e has a shipped one."),
]


@app.command(rich_help_panel=BEYOND)
def press(
    robot: Profile = "ur5e",
    model: ArmModel = None,
    out: Annotated[Path, Option(help="The folder for the report.")] = Path("out/press"),
    force: Annotated[float, Option(min=1, max=1000, help="In newtons.")] = 10.0,
    seconds: Annotated[float, Option(min=1, max=120, help="How long it slides.")] = 10.0,
    sensorless: Annotated[
        bool, Option("--sensorless", help="Take the force from the joint torques.")
    ] = False,
    policy: Annotated[Path | None, Option(help="A force policy, from press-train.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Press the simulated arm on a surface that it does not know, and slide along it."""
    from armtrim_cli._commands.press import run_press

    run_press(robot, model, out, force, seconds, sensorless, policy, seed, as_json)


@app.command(rich_help_panel=BEYOND)
def press_train(
    out: Annotated[Path, Option(help="The ONNX file to write, if the policy helps.")],
    robot: Profile = "ur5e",
    model: ArmModel = None,
    minutes: Annotated[float, Option(min=0.01, max=1440, help="How long to learn.")] = 5.0,
    steps: Annotated[
        int | None, Option(min=1, help="Learn for this many steps instead: the run then repeats.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a DDPG force policy in simulation. It is written only if it helps."""
    from armtrim_cli._commands.press import run_press_train

    run_press_train(robot, model, out, minutes, steps, seed, as_json)
