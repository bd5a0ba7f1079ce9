"""Commands that follow an arm as it changes."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli._usage.options import KEEP, Columns, Description, Folder, Json, LogIn, Topic

app = Typer()


@app.command(rich_help_panel=KEEP)
def adapt(
    robot: Description,
    model: Folder,
    log: LogIn,
    out: Annotated[
        Path | None, Option(help="The report. Without it: in the model's reports folder.")
    ] = None,
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Run online learning over a log: find payload, wear and collisions; activate what passes."""
    from armtrim_cli._commands.adapt import run_adapt

    run_adapt(robot, model, log, out, columns, topic, as_json)


@app.command(rich_help_panel=KEEP)
def history(
    model: Annotated[Path, Option(help="The model folder that the arm has run with.")],
    out: Annotated[Path, Option(help="The page to write.")] = Path("out/history.html"),
    as_json: Json = False,
) -> None:
    """Plot how friction, backlash, delay and payload have drifted while the arm worked."""
    from armtrim_cli._commands.adapt import run_history

    run_history(model, out, as_json)
