"""Human motion to a robot's."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim.errors import require_extra
from armtrim_cli.usage.options import (
    BEYOND,
    Clearance,
    CsvOut,
    Description,
    Json,
    NoReport,
    SceneFile,
    Seed,
    SpeedShare,
    Srdf,
    number,
)

app = Typer()


@app.command(rich_help_panel=BEYOND)
def retarget(
    clip: Annotated[Path, Argument(metavar="CLIP", help="A BVH file, or keypoints in CSV.")],
    robot: Description,
    out: CsvOut,
    mapping: Annotated[
        Path | None, Option(help="YAML that overrides what is found by name and shape.")
    ] = None,
    up: Annotated[
        str | None, Option(help="The clip's up axis, such as y or -z.", show_default="by the spine")
    ] = None,
    srdf: Srdf = None,
    scene: SceneFile = None,
    clearance: Clearance = 0.0,
    slow: Annotated[float, number("Takes this many times as long.", 1, 100)] = 1.0,
    speed_share: SpeedShare = 1.0,
    smooth: Annotated[float, number("Motion faster than this is damped, in Hz.", 0.5, 15)] = 10.0,
    no_report: NoReport = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Turn human motion into an arm's or a humanoid's. It moves nothing."""
    require_extra("motion", "numba")
    from armtrim_cli.commands.retarget import Job, run_retarget

    job = Job(clip, robot, mapping, up, srdf, scene, speed_share, smooth, seed, clearance, slow)
    run_retarget(job, out, not no_report, as_json)
