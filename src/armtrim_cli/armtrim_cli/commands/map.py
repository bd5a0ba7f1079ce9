"""armtrim map"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option, Typer

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, require_extra
from armtrim.files import write_atomically
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.commands.outputs import report_beside, require_result
from armtrim_cli.console import note, show
from armtrim_cli.options import Json, NoReport, SceneFile, count, number
from armtrim_motion import DistanceMap, read_scene
from armtrim_motion.arguments import require_number
from armtrim_motion.mapping import datasets
from armtrim_motion.mapping.cameras import Camera, Config, DepthFrame, read_config
from armtrim_motion.mapping.grid import point_text
from armtrim_motion.mapping.mapper import workspace_of
from armtrim_motion.mapping.tsdf import checked

app = Typer(add_completion=False)

_STRIDE, _STRAYS, _AROUND_M = 4, 1e-3, 0.1
Shots = Callable[[list[str]], Iterator[tuple[str, DepthFrame]]]


@dataclass(frozen=True)
class Job:
    source: Path
    cameras: Path | None
    robot: str | None
    scene: Path | None
    frame: str
    workspace: str | None
    every: int
    unit_m: float


def run_map(
    job: Job, sizes: dict[str, float | None], out: Path, with_report: bool, as_json: bool
) -> None:
    """`sizes` are `DistanceMap`'s. For one that is None, the file of cameras counts."""
    inputs = (job.source, job.cameras, job.scene)
    require_result(out, *inputs)
    if out.suffix != ".npz":
        raise error_at(out, None, "should end in .npz")
    report = report_beside(out, *inputs) if with_report else None
    if job.scene and not job.robot:
        raise InputError("--scene needs a bag and --robot; `armtrim plan` takes one beside any map")
    robot = load_robot(job.robot) if job.robot else None
    config = read_config(job.cameras, robot) if job.cameras else Config.model_construct(cameras=())
    shots, warnings = _shots(job, config.cameras, robot), list[str]()
    options: dict = {k: getattr(config, k) if size is None else size for k, size in sizes.items()}
    lower, upper = _workspace(job, config, robot, shots)
    world = DistanceMap(lower, upper, robot=robot, mask_margin_m=config.mask_margin_m, **options)
    if job.scene and robot:
        world.set_geometry(read_scene(job.scene, robot))
    note("Fusing ...")
    path, depths = [], []
    for place, shot in shots(warnings):
        try:
            world.add_depth(**vars(shot))
        except InputError as error:
            raise error_at(place, None, str(error)) from None
        path.append(shot.camera_to_world[:3, 3])
        some = shot.depth_m[::_STRIDE, ::_STRIDE]
        depths += [np.median(found)] if len(found := some[(some > 0) & (some < np.inf)]) else []
    box = f"{point_text(lower)} to {point_text(upper)} m"
    if not len(world.depth_channel.blocks):
        raise error_at(job.source, None, f"has no reading{f' from {box}' if depths else ''}")
    world.save(out)
    lines = [
        f"Fused {len(path)} frames at {options['voxel_m']:g} m, in {world.nbytes / 1e6:.3g} MB.",
        f"The field has cells of {world.field_m:g} m, from {box}.",
        f"The median depth is {np.median(depths or 0):.3g} m, and the cameras stand around "
        f"{point_text(np.mean(path, axis=0))} m.",
        f"Unseen space is free, except for {options['shadow_m']:g} m behind a surface.",
        *warnings,
    ]
    result = {"out": str(out), "frames": len(path), "lower_m": [*lower], "upper_m": [*upper]}
    result |= {"field_m": world.field_m, "bytes": world.nbytes, "warnings": warnings}
    result["report"], written = report and str(report), [f"Wrote {out}"]
    if report:
        from armtrim_cli.reports.map import map_report

        write_atomically(
            report, map_report(job.source.name, world.distance_field(), np.array(path), lines)
        )
        written.append(f"Report: {report}")
    show(result, as_json, *lines, *written)


def _shots(job: Job, cameras: tuple[Camera, ...], robot: Robot | None) -> Shots:
    if job.source.is_dir() and (datasets.depth_files(job.source) or any(job.source.glob("*.png"))):
        if not datasets.depth_files(job.source):
            raise error_at(job.source, None, "has no NAME.depth.png or NAME.depth.npy")
        if robot or cameras or job.frame:
            cause = "is a folder of frames: --robot, --cameras and --frame are for a bag"
            raise error_at(job.source, None, cause)
        unit_m = require_number("depth unit", job.unit_m, 1e-6, 1)
        return partial(datasets.folder_frames, job.source, job.every, unit_m)
    bags = (path for kind in ("mcap", "db3", "bag") for path in job.source.glob(f"*.{kind}*"))
    if job.source.is_dir() and not any(bags):
        raise error_at(job.source, None, "has no NAME.depth.png or NAME.depth.npy, and is no bag")
    if robot and job.frame:
        raise InputError("with --robot the map is in its root link's frame: leave out --frame")
    found = cameras or datasets.find_cameras(job.source)
    on_tf = not all(camera.position or camera.pose for camera in found)
    frame = job.frame.lstrip("/") or (
        datasets.root_frame(job.source) if on_tf and not robot else ""
    )
    return partial(datasets.bag_shots, job.source, found, robot, frame, job.every)


def _workspace(job: Job, config: Config, robot: Robot | None, shots: Shots) -> Array:
    """(2, 3): as stated; or the robot's reach; or around the cameras and what they saw."""
    if job.workspace is not None:
        try:
            return np.array(job.workspace.split(","), float).reshape(2, 3)
        except ValueError:
            raise InputError("--workspace should be six numbers: x0,y0,z0,x1,y1,z1") from None
    if config.workspace:
        return np.array([config.workspace.lower, config.workspace.upper])
    if robot:
        return workspace_of(robot)
    ends = []
    for place, shot in shots([]):
        try:
            frame = checked(shot.depth_m, shot.intrinsics, shot.camera_to_world)
        except InputError as error:
            raise error_at(place, None, str(error)) from None
        ends.append(frame.pose[:3, 3])
        if len(points := frame.points(_STRIDE)):
            ends.extend(np.quantile(points, [_STRAYS, 1 - _STRAYS], axis=0))
    return np.array([np.min(ends, axis=0) - _AROUND_M, np.max(ends, axis=0) + _AROUND_M])


@app.command()
def command(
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
    job = Job(source, cameras, robot, scene, frame, workspace, every, depth_unit)
    run_map(
        job, {"voxel_m": voxel, "field_m": field, "shadow_m": shadow}, out, not no_report, as_json
    )
