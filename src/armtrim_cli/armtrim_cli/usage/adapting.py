"""Commands that follow an arm as it changes."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli.usage.options import (
    KEEP,
    Columns,
    Description,
    Folder,
    Json,
    Kept,
    LogIn,
    ReportOut,
    Topic,
)

app = Typer()


@app.command(rich_help_panel=KEEP)
def adapt(
    robot: Description,
    model: Folder,
    log: LogIn,
    out: Annotated[
        Path | None, Option(help="The HTML report to write.", show_default="in the model's reports")
    ] = None,
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Run online learning over a log: find payload, wear and collisions; activate what passes."""
    from armtrim_cli.commands.adapt import run_adapt

    run_adapt(robot, model, log, out, columns, topic, as_json)


@app.command(rich_help_panel=KEEP)
def history(
    model: Kept,
    out: ReportOut = Path("out/history.html"),
    as_json: Json = False,
) -> None:
    """Plot how friction, backlash, delay and payload have drifted while the arm worked."""
    from armtrim_cli.commands.adapt import run_history

    run_history(model, out, as_json)
