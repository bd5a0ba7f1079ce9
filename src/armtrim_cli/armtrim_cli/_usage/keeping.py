"""Commands that show and keep what a model achieves."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli._usage.options import KEEP, Columns, Json, LogIn, Topic

app = Typer()


@app.command(rich_help_panel=KEEP)
def report(
    log: LogIn,
    out: Annotated[Path, Option(help="The page to write.")] = Path("out/tracking.html"),
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Give each joint's tracking error, lag and reversal error, from a log with targets."""
    from armtrim_cli._commands.report import run_report

    run_report(log, out, columns, topic, as_json)
