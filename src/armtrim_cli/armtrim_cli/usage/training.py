"""Commands that train and judge a policy."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli.usage.options import (
    LEARN,
    Description,
    Folder,
    Json,
    Minutes,
    Model,
    Seed,
    Steps,
    number,
)

app = Typer()


class Kind(str, Enum):
    feedforward = "feedforward"
    reactive = "reactive"


@app.command(rich_help_panel=LEARN)
def train(
    robot: Description,
    model: Folder,
    minutes: Minutes = 5.0,
    steps: Steps = None,
    kind: Annotated[
        Kind, Option(help="A reactive policy also sees the tracking error.")
    ] = Kind.feedforward,
    twin_critics: Annotated[
        bool, Option("--twin-critics", help="TD3's two critics, in place of DDPG's one.")
    ] = False,
    no_resume: Annotated[
        bool, Option("--no-resume", help="Start afresh, if the same command was interrupted.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a DDPG residual on a twin of the arm. It becomes active only if it helps."""
    from armtrim_cli.commands.train import run_train

    settings = {"steps": steps, "seed": seed, "kind": kind.value, "twin_critics": twin_critics}
    run_train(robot, model, minutes, not no_resume, as_json, **settings)


@app.command(rich_help_panel=LEARN)
def evaluate(
    robot: Description,
    model: Model = "",
    seconds: Annotated[float, number("How long the motion lasts.", 4, 600)] = 12.0,
    out: Annotated[
        Path | None, Option(help="The HTML report to write.", show_default="none")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compare PID, the URDF, a disturbance observer and the model, in simulation."""
    from armtrim_cli.commands.evaluate import run_evaluate

    run_evaluate(robot, model, seconds, out, seed, as_json)
