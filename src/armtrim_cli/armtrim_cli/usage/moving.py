"""The command that moves a running arm."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim_cli.usage.options import DEPLOY, Json, Namespace

app = Typer()


@app.command(rich_help_panel=DEPLOY)
def move(
    motion: Annotated[Path, Argument(metavar="MOTION.csv", help="A motion from excite or plan.")],
    approach: Annotated[
        bool,
        Option("--approach", help="First go slowly to its start, unchecked for collisions."),
    ] = False,
    yes: Annotated[bool, Option("--yes", help="Move without asking.")] = False,
    namespace: Namespace = "",
    as_json: Json = False,
) -> None:
    """Show a motion, ask, and play it on the enabled arm. Ctrl-C brakes."""
    from armtrim_cli.commands.move import run_move

    run_move(motion, approach, yes, namespace, as_json)
