"""Commands that train and judge a policy."""

from typing import Annotated

from typer import Option, Typer

from armtrim_cli._usage.options import LEARN, Folder, Json, Profile, Seed

app = Typer()


@app.command(rich_help_panel=LEARN)
def train(
    robot: Profile,
    model: Folder,
    minutes: Annotated[float, Option(min=0.01, max=1440, help="How long to learn.")] = 5.0,
    steps: Annotated[
        int | None, Option(min=1, help="Learn for this many steps instead: the run then repeats.")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a DDPG residual in simulation. It becomes active only if it helps."""
    from armtrim_cli._commands.train import run_train

    run_train(robot, model, minutes, steps, seed, as_json)
