"""Commands that train and judge a policy."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli._usage.options import LEARN, Folder, Json, Model, Profile, Seed

app = Typer()


class Kind(str, Enum):
    FEEDFORWARD = "feedforward"
    REACTIVE = "reactive"


@app.command(rich_help_panel=LEARN)
def train(
    robot: Profile,
    model: Folder,
    minutes: Annotated[float, Option(min=0.01, max=1440, help="How long to learn.")] = 5.0,
    steps: Annotated[
        int | None, Option(min=1, help="Learn for this many steps instead: the run then repeats.")
    ] = None,
    kind: Annotated[
        Kind, Option(help="A reactive policy also sees the tracking error.")
    ] = Kind.FEEDFORWARD,
    twin_critics: Annotated[
        bool, Option("--twin-critics", help="TD3's two critics, in place of DDPG's one.")
    ] = False,
    resume: Annotated[
        bool, Option(help="Go on from where the same command was interrupted.")
    ] = True,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a DDPG residual on a twin of the arm. It becomes active only if it helps."""
    from armtrim_cli._commands.train import run_train

    settings = {"steps": steps, "seed": seed, "kind": kind.value, "twin_critics": twin_critics}
    run_train(robot, model, minutes, resume, as_json, **settings)


@app.command(rich_help_panel=LEARN)
def evaluate(
    robot: Profile,
    model: Model = "",
    seconds: Annotated[float, Option(min=4, max=600, help="The length of the motion.")] = 12.0,
    out: Annotated[Path | None, Option(help="Write a report to this HTML file.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compare PID, the URDF, a disturbance observer and the model, in simulation."""
    from armtrim_cli._commands.evaluate import run_evaluate

    run_evaluate(robot, model, seconds, out, seed, as_json)
