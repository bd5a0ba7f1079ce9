"""Commands for one actuator on a bench."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim.errors import require_extra
from armtrim_cli.usage.options import LEARN, Columns, Json, number

app = Typer()
actuator = Typer(help="Model one actuator from bench logs.", no_args_is_help=True)
app.add_typer(actuator, name="actuator", rich_help_panel=LEARN)
BenchLogs = Annotated[list[Path], Argument(metavar="LOG...", help="BAM JSON or CSV bench logs.")]
Mass = Annotated[float, number("For CSV: the pendulum's weight, in kg.")]
Length = Annotated[float, number("For CSV: from the shaft to that weight, in m.")]
Kp = Annotated[float | None, number("For CSV: the firmware's position gain.")]
Vin = Annotated[float | None, number("For CSV: the supply, in V.")]


@actuator.command("fit")
def actuator_fit(
    logs: BenchLogs,
    out: Annotated[Path, Option(help="The JSON file to write.")],
    mass: Mass = 0.0,
    length: Length = 0.0,
    kp: Kp = None,
    vin: Vin = None,
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Fit the motor, friction, delay and backlash."""
    require_extra("actuator", "numba")
    from armtrim_cli.commands.actuator import rig_of, run_fit

    run_fit(logs, out, rig_of(mass=mass, length=length, kp=kp, vin=vin), columns, as_json)


@actuator.command("simulate")
def actuator_simulate(
    logs: BenchLogs,
    params: Annotated[Path, Option(help="A fitted actuator, or a published BAM file.")],
    out: Annotated[Path, Option(help="The folder to write to: a CSV file for each log.")],
    mass: Mass = 0.0,
    length: Length = 0.0,
    kp: Kp = None,
    vin: Vin = None,
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Replay the logs' targets open loop, from the first measured position."""
    require_extra("actuator", "numba")
    from armtrim_cli.commands.actuator import rig_of, run_simulate

    rig = rig_of(mass=mass, length=length, kp=kp, vin=vin)
    run_simulate(params, logs, out, rig, columns, as_json)
