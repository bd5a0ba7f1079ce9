"""armtrim drill"""

import tempfile
from dataclasses import asdict
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import ArmtrimError, InputError, require_extra, suggestion
from armtrim.robot.load import load_robot
from armtrim.robot.robot import drive_of
from armtrim_cli.console import Grid, note, show
from armtrim_cli.options import (
    Json,
    Model,
    Profile,
)
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import prepare_ros
from armtrim_ros.tools.drills import drills

app = Typer(add_completion=False)


def run_drill(robot_name: str, model: str, only: list[str], as_json: bool) -> None:
    robot, settings = load_robot(robot_name), Settings(robot_name, model, simulated=True)
    processes(settings)
    known = {drill.name: drill for drill in drills(drive_of(robot))}
    for name in only:
        if name not in known:
            raise InputError(f"unknown drill '{name}'; {suggestion(name, known)}")
    require_extra("sim", "mujoco")
    prepare_ros()
    from armtrim_ros.tools.fault_injector import fault_injector

    outcomes = []
    with tempfile.TemporaryFile() as log, fault_injector(robot, settings, log) as ground:
        for name in only or known:
            outcomes.append(outcome := ground.run(known[name]))
            note(f"{name}: {'passed' if outcome.passed else 'FAILED'}. {outcome.detail}")
    grid = Grid(
        ["Simulated drill", "Must", "At rest after, s", "Travel, rad", "Result"],
        [
            [
                o.name,
                "stop" if known[o.name].stops else "go on",
                f"{o.stop_s:.2f}",
                f"{o.travel_rad:.3f}",
                "passed" if o.passed else "FAILED",
            ]
            for o in outcomes
        ],
    )
    show({"simulated": True, "drills": [asdict(outcome) for outcome in outcomes]}, as_json, grid)
    if failed := [outcome.name for outcome in outcomes if not outcome.passed]:
        raise ArmtrimError(f"failed drills: {', '.join(failed)}")


@app.command()
def command(
    robot: Profile,
    model: Model = "",
    only: Annotated[list[str] | None, Option(help="Run just this drill. Repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """Kill, freeze and starve the running nodes, and measure how the simulated arm stops."""
    run_drill(robot, model, only or [], as_json)
