"""Motion planning."""

import gc
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli._usage.options import BEYOND, CsvOut, Description, Json, Model, Seed

app = Typer()
Srdf = Annotated[Path | None, Option(help="Which links may touch. Without it: found by sampling.")]
SceneFile = Annotated[Path | None, Option("--scene", help="A MoveIt planning scene, in YAML.")]
Clearance = Annotated[float, Option(min=0, max=1, help="The least distance to obstacles, in m.")]


@app.command(rich_help_panel=BEYOND)
def plan(
    robot: Description,
    request: Annotated[Path, Option(help="A MoveIt motion plan request, in YAML.")],
    out: CsvOut,
    scene: SceneFile = None,
    world: Annotated[Path | None, Option("--map", help="Obstacles from `armtrim map`.")] = None,
    srdf: Srdf = None,
    model: Model = "",
    payload: Annotated[float, Option(min=0, help="A point mass at the tool, in kg.")] = 0.0,
    tool: Annotated[str | None, Option(help="The link that holds the payload.")] = None,
    acceleration: Annotated[float, Option(help="The limit, in rad/s².")] = 15.0,
    jerk: Annotated[float, Option(help="The limit, in rad/s³.")] = 500.0,
    torque_share: Annotated[float, Option(help="How much of each torque limit to use.")] = 1.0,
    clearance: Clearance = 0.0,
    seconds: Annotated[
        float | None, Option(min=0, help="When to give up. Without it: the request's, or 10.")
    ] = None,
    picture: Annotated[bool, Option(help="Draw it, in an HTML page beside the CSV.")] = True,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Plan a collision-free motion within the torque limits. It moves nothing."""
    from armtrim._errors import require_extra

    require_extra("motion", "numba")
    # Planning takes milliseconds. Collecting among the libraries' objects would take longer.
    gc.set_threshold(200_000)
    from armtrim_cli._commands.plan import Job, run_plan

    job = Job(robot, request, scene, srdf, model, payload, tool, seconds, seed, world)
    limits = {"max_acceleration": acceleration, "max_jerk": jerk, "torque_share": torque_share}
    run_plan(job, {**limits, "clearance_m": clearance}, out, picture, as_json)
    gc.freeze()
