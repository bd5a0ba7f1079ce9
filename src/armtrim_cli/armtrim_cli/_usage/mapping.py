"""Maps from depth images."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim_cli._usage.options import BEYOND, Json

app = Typer()


@app.command("map", rich_help_panel=BEYOND)
def build_map(
    source: Annotated[Path, Argument(help="A folder of depth frames and poses, or a bag.")],
    out: Annotated[Path, Option(help="The map to write, a .npz file.")],
    voxel: Annotated[float | None, Option(help="The voxels' size, in m. Usually 0.02.")] = None,
    field: Annotated[
        float | None, Option(help="The field's cells: 1, 2 or 4 voxels, in m.")
    ] = None,
    shadow: Annotated[
        float | None, Option(help="How far behind a surface is solid, in m. Usually 0.5.")
    ] = None,
    workspace: Annotated[str | None, Option(metavar="X0,Y0,Z0,X1,Y1,Z1", help="In m.")] = None,
    cameras: Annotated[Path | None, Option(help="The mapper node's file, for a bag.")] = None,
    robot: Annotated[str | None, Option(help="Masks this arm, by the bag's joint states.")] = None,
    scene: Annotated[Path | None, Option(help="Known shapes to add: a MoveIt scene.")] = None,
    frame: Annotated[str, Option(help="The map's tf frame. Without it: the tree's root.")] = "",
    every: Annotated[int, Option(min=1, help="Take one frame in so many.")] = 1,
    depth_unit: Annotated[float, Option(help="One count of a PNG file, in m.")] = 0.001,
    picture: Annotated[bool, Option(help="Draw it, in an HTML page beside the map.")] = True,
    as_json: Json = False,
) -> None:
    """Build a distance map from depth images, for `armtrim plan --map`."""
    from armtrim._errors import require_extra

    require_extra("motion", "numba")
    from armtrim_cli._commands.map import Job, run_map

    job = Job(source, cameras, robot, scene, frame, workspace, every, depth_unit)
    run_map(job, {"voxel_m": voxel, "field_m": field, "shadow_m": shadow}, out, picture, as_json)
