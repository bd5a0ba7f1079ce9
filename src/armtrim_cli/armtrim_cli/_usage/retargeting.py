"""Human motion to a robot's."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim_cli._usage.options import BEYOND, CsvOut, Description, Json, Seed
from armtrim_cli._usage.planning import SceneFile, Srdf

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
        str | None, Option(help="The clip's up axis, such as y or -z. Without it: by the spine.")
    ] = None,
    srdf: Srdf = None,
    scene: SceneFile = None,
    clearance: Annotated[
        float, Option(min=0, max=1, help="The least distance to any obstacle, in m.")
    ] = 0.0,
    slow: Annotated[float, Option(min=1, max=100, help="Takes this many times as long.")] = 1.0,
    speed_share: Annotated[
        float, Option(min=0.001, max=1, help="How much of each speed limit to use.")
    ] = 1.0,
    smooth: Annotated[
        float, Option(min=0.5, max=15, help="Motion faster than this is damped, in Hz.")
    ] = 10.0,
    picture: Annotated[bool, Option(help="Draw it, in an HTML page beside the CSV.")] = True,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Turn human motion into an arm's or a humanoid's. It moves nothing."""
    from armtrim._errors import require_extra

    require_extra("motion", "numba")
    from armtrim_cli._commands.retarget import Job, run_retarget

    job = Job(clip, robot, mapping, up, srdf, scene, speed_share, smooth, seed, clearance, slow)
    run_retarget(job, out, picture, as_json)
