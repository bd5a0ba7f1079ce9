"""armtrim press_train"""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli.options import (
    Json,
    Minutes,
    Profile,
    Seed,
    Steps,
)

app = Typer(add_completion=False)


ArmModel = Annotated[
    str | None,
    Option(
        "--model",
        help="A model folder, or '' for the URDF alone.",
        show_default="ur5e on ur5e_reference",
    ),
]


@app.command()
def command(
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
