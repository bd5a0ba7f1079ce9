"""Commands that need no arm."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli.usage.options import TRY, CsvOut, Json, Model, Profile, Seed, number

app = Typer()


@app.command(rich_help_panel=TRY)
def demo(
    robot: Profile = "ur5e_reference",
    out: Annotated[Path, Option(help="The folder to write to: a bag and a report.")] = Path(
        "out/demo"
    ),
    as_json: Json = False,
) -> None:
    """Trim a simulated arm, wear it out and adapt to it, with the real nodes."""
    from armtrim_cli.commands.demo import run_demo

    run_demo(robot, out, as_json)


@app.command(rich_help_panel=TRY)
def simulate(
    robot: Profile,
    out: CsvOut,
    model: Model = "",
    seconds: Annotated[float, number("How long the motion lasts.", 5, 1000)] = 60.0,
    actuator: Annotated[
        list[str] | None,
        Option(metavar="JOINT=JSON", help="Give a joint a fitted actuator. Repeatable."),
    ] = None,
    elastic: Annotated[
        bool, Option("--elastic", help="Make the joints flex, and shake them.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Log the simulated arm as it makes random moves."""
    from armtrim_cli.commands.simulate import run_simulate

    run_simulate(robot, model, out, seconds, seed, as_json, actuator or (), elastic)


@app.command(rich_help_panel=TRY)
def drill(
    robot: Profile,
    model: Model = "",
    only: Annotated[list[str] | None, Option(help="Run just this drill. Repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """Kill, freeze and starve the running nodes, and measure how the simulated arm stops."""
    from armtrim_cli.commands.drill import run_drill

    run_drill(robot, model, only or [], as_json)
