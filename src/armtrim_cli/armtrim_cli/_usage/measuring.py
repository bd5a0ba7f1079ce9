"""The benchmarks."""

from typing import Annotated

from typer import Argument, Typer

from armtrim_cli._usage.options import MEASURE, Json

app = Typer()


@app.command(rich_help_panel=MEASURE)
def bench(
    name: Annotated[str, Argument(metavar="NAME", help="Which benchmark, such as dynamics.")],
    as_json: Json = False,
) -> None:
    """Time a part of armtrim against its rivals, in one run."""
    from armtrim_cli._commands.bench import run_bench

    run_bench(name, as_json)
