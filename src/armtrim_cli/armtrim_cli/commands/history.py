"""armtrim history"""

from pathlib import Path

from typer import Typer

from armtrim_cli.options import (
    Json,
    Kept,
    ReportOut,
)

app = Typer(add_completion=False)


@app.command()
def command(
    model: Kept,
    out: ReportOut = Path("out/history.html"),
    as_json: Json = False,
) -> None:
    """Plot how friction, backlash, delay and payload have drifted while the arm worked."""
    from armtrim_cli.commands.adapt import run_history

    run_history(model, out, as_json)
