"""Soft bodies."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim_cli.usage.options import BEYOND, Json

app = Typer()


@app.command(rich_help_panel=BEYOND)
def elastic(
    scene: Annotated[
        str, Argument(metavar="SCENE", help="A YAML file, or finger, caterpillar or jumper.")
    ],
    out: Annotated[
        Path | None, Option(help="The folder to write to.", show_default="out/<scene's name>")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the muscle activations that move a soft body toward its goals, and animate it."""
    from armtrim_cli.commands.elastic import run_elastic

    run_elastic(scene, out, as_json)
