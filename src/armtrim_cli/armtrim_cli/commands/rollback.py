"""armtrim rollback"""

from typer import Typer

from armtrim_cli.options import Json, Kept

app = Typer(add_completion=False)


@app.command()
def command(model: Kept, as_json: Json = False) -> None:
    """Make the version before active again. Each call goes further back."""
    from armtrim_cli.commands.models import run_rollback

    run_rollback(model, as_json)
