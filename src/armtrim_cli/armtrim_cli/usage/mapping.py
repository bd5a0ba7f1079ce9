"""Maps from depth images."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim.errors import require_extra
from armtrim_cli.usage.options import BEYOND, Json, NoReport, SceneFile, count, number

app = Typer()


@app.command("map", rich_help_panel=BEYOND)
def build_map(
    source: Annotated[
        Path, Argument(metavar="SOURCE", help="A folder of depth frames and poses, or a bag.")
    ],
    out: Annotated[Path, Option(help="The map to write, a .npz file.")],
    voxel: Annotated[
        float | None, number("The voxels' size, in m.", default="as in --cameras, or 0.02")
    ] = None,
    field: Annotated[
        float | None,
        number(
            "The size of the field's cells, in m: 1, 2 or 4 voxels.", default="the finest that fits"
        ),
    ] = None,
    shadow: Annotated[
        float | None,
        number("How far behind a surface is solid, in m.", default="as in --cameras, or 0.5"),
    ] = None,
    workspace: Annotated[
        str | None,
        Option(
            help="Two corners, in m: x0,y0,z0,x1,y1,z1.",
            show_default="as in --cameras, or around the arm or what is seen",
        ),
    ] = None,
    cameras: Annotated[Path | None, Option(help="The mapper node's file, for a bag.")] = None,
    robot: Annotated[str | None, Option(help="Masks this arm, by the bag's joint states.")] = None,
    scene: SceneFile = None,
    frame: Annotated[str, Option(help="The map's tf frame.", show_default="the tree's root")] = "",
    every: Annotated[int, count("Take one frame in so many.")] = 1,
    depth_unit: Annotated[float, number("One count of a PNG file, in m.")] = 0.001,
    no_report: NoReport = False,
    as_json: Json = False,
) -> None:
    """Build a distance map from depth images, for `armtrim plan --map`."""
    require_extra("motion", "numba")
    from armtrim_cli.commands.map import Job, run_map

    job = Job(source, cameras, robot, scene, frame, workspace, every, depth_unit)
    run_map(
        job, {"voxel_m": voxel, "field_m": field, "shadow_m": shadow}, out, not no_report, as_json
    )
