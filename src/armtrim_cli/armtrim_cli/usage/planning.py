"""Motion planning."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import require_extra
from armtrim_cli.usage.options import (
    BEYOND,
    Clearance,
    CsvOut,
    Description,
    Json,
    Model,
    NoReport,
    SceneFile,
    Seed,
    Srdf,
    number,
)

app = Typer()


@app.command(rich_help_panel=BEYOND)
def plan(
    robot: Description,
    request: Annotated[Path, Option(help="A MoveIt motion plan request, in YAML.")],
    out: CsvOut,
    scene: SceneFile = None,
    world: Annotated[Path | None, Option("--map", help="Obstacles from `armtrim map`.")] = None,
    srdf: Srdf = None,
    model: Model = "",
    payload: Annotated[float, number("A point mass at the tool, in kg.", 0)] = 0.0,
    tool: Annotated[str | None, Option(help="The link that holds the payload.")] = None,
    acceleration: Annotated[float, number("Each joint's limit, in rad/s².")] = 15.0,
    jerk: Annotated[float, number("Each joint's limit, in rad/s³.")] = 500.0,
    torque_share: Annotated[float, number("How much of each torque limit to use.")] = 1.0,
    clearance: Clearance = 0.0,
    time_limit: Annotated[
        float | None, number("When to give up, in s.", 0, default="the request's, or 10")
    ] = None,
    no_report: NoReport = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Plan a collision-free motion within the torque limits. It moves nothing."""
    require_extra("motion", "numba")
    # Planning takes milliseconds. Collecting among the libraries' objects would take longer.
    gc.set_threshold(200_000)
    from armtrim_cli.commands.plan import Job, run_plan

    job = Job(robot, request, scene, srdf, model, payload, tool, time_limit, seed, world)
    limits = {"max_acceleration": acceleration, "max_jerk": jerk, "torque_share": torque_share}
    run_plan(job, {**limits, "clearance_m": clearance}, out, not no_report, as_json)
    gc.freeze()
