"""The benchmarks."""

from typing import Annotated

from typer import Argument, Typer

from armtrim_bench import NAMES
from armtrim_cli.usage.options import MEASURE, Json

app = Typer()


@app.command(rich_help_panel=MEASURE)
def bench(
    name: Annotated[str, Argument(metavar="NAME", help=f"One of {', '.join(NAMES)}.")],
    as_json: Json = False,
) -> None:
    """Measure a part of armtrim, beside its rivals where it has any."""
    from armtrim_cli.commands.bench import run_bench

    run_bench(name, as_json)
