"""`armtrim drill` injects faults into the running nodes, over the simulated arm."""

import tempfile
from dataclasses import asdict
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import ArmtrimError, InputError, require_extra, suggestion
from armtrim.robot.load import load_robot
from armtrim_cli.console import Grid, note, show
from armtrim_cli.options import Json, OptionalModel, Profile
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import prepare_ros
from armtrim_ros.tools.drills import drills

app = Typer(add_completion=False)


@app.command()
def run_drill(
    robot_name: Profile,
    model: OptionalModel = "",
    only: Annotated[
        list[str] | None, Option(metavar="DRILL", help="Run just this drill. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Kill, freeze and starve the running nodes, and measure how the simulated arm stops."""
    robot = load_robot(robot_name)
    settings = Settings(robot_name, model, simulated=True)
    processes(settings)  # refuses bad settings before any work
    known = {drill.name: drill for drill in drills(robot.drive)}
    names = only or list(known)
    for name in names:
        if name not in known:
            raise InputError(f"unknown drill '{name}'; {suggestion(name, known)}")
    require_extra("sim", "mujoco")
    prepare_ros()
    from armtrim_ros.tools.fault_injector import fault_injector

    outcomes = []
    rows = []
    with tempfile.TemporaryFile() as log, fault_injector(robot, settings, log) as injector:
        for name in names:
            outcome = injector.run(known[name])
            outcomes.append(outcome)
            verdict = "passed" if outcome.passed else "FAILED"
            note(f"{name}: {verdict}. {outcome.detail}")
            expected = "stop" if known[name].stops else "go on"
            stop_time = f"{outcome.stop_s:.2f}"
            rows.append([name, expected, stop_time, f"{outcome.travel_rad:.3f}", verdict])

    grid = Grid(["Simulated drill", "Must", "At rest after, s", "Travel, rad", "Result"], rows)
    result = {"simulated": True, "drills": [asdict(outcome) for outcome in outcomes]}
    show(result, as_json, grid)
    failed = [outcome.name for outcome in outcomes if not outcome.passed]
    if failed:
        raise ArmtrimError(f"failed drills: {', '.join(failed)}")
