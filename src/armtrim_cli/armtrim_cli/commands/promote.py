"""armtrim promote"""

from typing import Annotated

from typer import Typer

from armtrim_cli.options import Json, Kept, count

app = Typer(add_completion=False)


@app.command()
def command(
    model: Kept,
    version: Annotated[
        int | None, count("The version to activate.", default="the waiting candidate")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make the candidate that online learning left the active version."""
    from armtrim_cli.commands.models import run_promote

    run_promote(model, version, as_json)
