"""`armtrim map` fuses depth images into a distance map."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Argument, Option, Typer

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, require_extra
from armtrim.files import write_atomically
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.commands.outputs import report_beside, require_result
from armtrim_cli.console import note, show
from armtrim_cli.options import Json, NoReport, SceneFile, count_option, float_option

if TYPE_CHECKING:
    from armtrim_motion import DistanceMap
    from armtrim_motion.mapping.cameras import Camera, DepthFrame, MapperConfig

_PIXEL_STRIDE = 4  # statistics use one pixel in this many, each way
_OUTLIER_FRACTION = 1e-3  # of a frame's points, which the workspace may leave out at each side
_WORKSPACE_MARGIN_M = 0.1
_BAG_PATTERNS = ("*.mcap*", "*.db3*", "*.bag*")

# Reads a source from its start. It yields each frame with the name that an error should give it,
# and appends its warnings to the list that it is given.
FrameReader = Callable[[list[str]], Iterator[tuple[str, "DepthFrame"]]]

app = Typer(add_completion=False)


@app.command()
def run_map(
    source: Annotated[
        Path, Argument(metavar="SOURCE", help="A folder of depth frames and poses, or a bag.")
    ],
    out: Annotated[Path, Option(help="The map to write, a .npz file.")],
    voxel: Annotated[
        float | None, float_option("The voxels' size, in m.", default="as in --cameras, or 0.02")
    ] = None,
    field: Annotated[
        float | None,
        float_option(
            "The size of the distance field's cells, in m: 1, 2 or 4 voxels.",
            default="the finest that fits",
        ),
    ] = None,
    shadow: Annotated[
        float | None,
        float_option("How far behind a surface is solid, in m.", default="as in --cameras, or all"),
    ] = None,
    workspace: Annotated[
        str | None,
        Option(
            metavar="BOX",
            help="Two corners, in m: x0,y0,z0,x1,y1,z1.",
            show_default="as in --cameras, or around the arm or what is seen",
        ),
    ] = None,
    cameras: Annotated[Path | None, Option(help="The mapper node's file, for a bag.")] = None,
    robot_name: Annotated[
        str | None, Option("--robot", help="Mask out this arm, by the bag's joint states.")
    ] = None,
    scene: SceneFile = None,
    frame: Annotated[str, Option(help="The map's tf frame.", show_default="the tree's root")] = "",
    every: Annotated[int, count_option("Use every Nth frame.")] = 1,
    depth_unit: Annotated[float, float_option("One count of a PNG file, in m.")] = 0.001,
    no_report: NoReport = False,
    as_json: Json = False,
) -> None:
    """Build a distance map from depth images, for `armtrim plan --map`."""
    require_extra("motion", "numba")
    from armtrim_motion import DistanceMap, read_scene
    from armtrim_motion.geometry.field import point_text
    from armtrim_motion.mapping.cameras import MapperConfig, read_config

    require_result(out, source, cameras, scene)
    if out.suffix != ".npz":
        raise error_at(out, None, "should end in .npz")
    report = None if no_report else report_beside(out, source, cameras, scene)
    if scene and not robot_name:
        raise InputError("--scene needs a bag and --robot; `armtrim plan` takes one beside any map")
    robot = load_robot(robot_name) if robot_name else None
    config = read_config(cameras, robot) if cameras else MapperConfig.model_construct(cameras=())
    if _holds_images(source):
        has_bag_options = bool(robot or config.cameras or frame)
        read_frames = _folder_reader(source, every, depth_unit, has_bag_options)
    else:
        read_frames = _bag_reader(source, config.cameras, robot, frame, every)

    lower, upper = _workspace(workspace, config, robot, read_frames)
    voxel_m = config.voxel_m if voxel is None else voxel
    field_m = config.field_m if field is None else field
    shadow_m = config.shadow_m if shadow is None else shadow
    if shadow_m is None:
        shadow_m = math.inf
    distance_map = DistanceMap(
        lower,
        upper,
        voxel_m,
        field_m=field_m,
        shadow_m=shadow_m,
        robot=robot,
        mask_margin_m=config.mask_margin_m,
    )
    if scene and robot:
        distance_map.set_geometry(read_scene(scene, robot))

    note("Fusing ...")
    warnings: list[str] = []
    camera_positions, depths_m = _fuse(distance_map, read_frames(warnings))
    box = f"{point_text(lower)} to {point_text(upper)} m"
    if len(distance_map.depth_channel.blocks) == 0:
        raise error_at(source, None, f"has no reading from {box}" if depths_m else "has no reading")
    distance_map.save(out)

    frame_count = len(camera_positions)
    extent = f" for {shadow_m:g} m behind a surface" if shadow_m < math.inf else ""
    lines = [
        f"Fused {frame_count} frames at {voxel_m:g} m, in {distance_map.nbytes / 1e6:.3g} MB.",
        f"The field has cells of {distance_map.field_m:g} m, from {box}.",
        f"The median depth is {np.median(depths_m or 0):.3g} m, and the cameras stand around "
        f"{point_text(camera_positions.mean(axis=0))} m.",
        f"Hidden space is solid{extent}. Space that no camera had in view is free.",
        *warnings,
    ]
    written = [f"Wrote {out}"]
    if report:
        from armtrim_cli.reports.map import map_report

        page = map_report(source.name, distance_map.distance_field(), camera_positions, lines)
        write_atomically(report, page)
        written.append(f"Report: {report}")
    result = {
        "out": str(out),
        "frames": frame_count,
        "lower_m": list(lower),
        "upper_m": list(upper),
        "field_m": distance_map.field_m,
        "bytes": distance_map.nbytes,
        "warnings": warnings,
        "report": str(report) if report else None,
    }
    show(result, as_json, *lines, *written)


def _holds_images(source: Path) -> bool:
    from armtrim_motion.mapping import datasets

    if not source.is_dir():
        return False
    return bool(datasets.depth_files(source)) or any(source.glob("*.png"))


def _folder_reader(folder: Path, every: int, unit_m: float, has_bag_options: bool) -> FrameReader:
    from armtrim_motion.arguments import require_number
    from armtrim_motion.mapping import datasets

    if not datasets.depth_files(folder):
        raise error_at(folder, None, "has no NAME.depth.png or NAME.depth.npy")
    if has_bag_options:
        cause = "is a folder of frames: --robot, --cameras and --frame are for a bag"
        raise error_at(folder, None, cause)
    unit_m = require_number("depth unit", unit_m, 1e-6, 1)
    return partial(datasets.folder_frames, folder, every, unit_m)


def _bag_reader(
    bag: Path, cameras: "tuple[Camera, ...]", robot: Robot | None, frame: str, every: int
) -> FrameReader:
    from armtrim_motion.mapping import datasets

    if bag.is_dir() and not any(any(bag.glob(pattern)) for pattern in _BAG_PATTERNS):
        raise error_at(bag, None, "has no NAME.depth.png or NAME.depth.npy, and is no bag")
    if robot and frame:
        raise InputError("with --robot the map is in its root link's frame: leave out --frame")
    found = cameras or datasets.find_cameras(bag)
    needs_tf = not all(camera.position or camera.pose for camera in found)
    frame = frame.lstrip("/")
    if needs_tf and not frame and not robot:
        frame = datasets.root_frame(bag)
    return partial(datasets.bag_frames, bag, found, robot, frame, every)


def _workspace(
    stated: str | None, config: "MapperConfig", robot: Robot | None, read_frames: FrameReader
) -> Array:
    """Return the map's lower and upper corners, (2, 3).

    They are as stated, or else around the robot's reach, or else around what the cameras saw.
    """
    from armtrim_motion.mapping.mapper import workspace_of

    if stated is not None:
        try:
            return np.array(stated.split(","), float).reshape(2, 3)
        except ValueError:
            raise InputError("--workspace should be six numbers: x0,y0,z0,x1,y1,z1") from None
    if config.workspace:
        return np.array([config.workspace.lower, config.workspace.upper])
    if robot:
        return workspace_of(robot)
    return _box_around(read_frames([]))  # fusing reads them again, and collects the warnings


def _box_around(frames: "Iterator[tuple[str, DepthFrame]]") -> Array:
    """Return the corners of a box around the cameras and what they saw, (2, 3)."""
    from armtrim_motion.mapping.tsdf import checked_frame

    extremes = []
    for name, frame in frames:
        try:
            image = checked_frame(frame.depth_m, frame.intrinsics, frame.camera_to_world)
        except InputError as error:
            raise error_at(name, None, str(error)) from None
        extremes.append(image.pose[:3, 3])
        points = image.points(_PIXEL_STRIDE)
        if len(points):
            extremes.extend(np.quantile(points, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION], axis=0))
    lower = np.min(extremes, axis=0) - _WORKSPACE_MARGIN_M
    upper = np.max(extremes, axis=0) + _WORKSPACE_MARGIN_M
    return np.array([lower, upper])


def _fuse(
    distance_map: "DistanceMap", frames: "Iterator[tuple[str, DepthFrame]]"
) -> tuple[Array, list[float]]:
    """Add the frames to the map.

    Returns:
        The camera's position at each frame, (frames, 3), and the median depth of each frame that
        has a reading, in m.
    """
    camera_positions = []
    median_depths_m = []
    for name, frame in frames:
        try:
            distance_map.add_depth(**vars(frame))
        except InputError as error:
            raise error_at(name, None, str(error)) from None
        camera_positions.append(frame.camera_to_world[:3, 3])
        depths_m = frame.depth_m[::_PIXEL_STRIDE, ::_PIXEL_STRIDE]
        readings_m = depths_m[(depths_m > 0) & np.isfinite(depths_m)]
        if len(readings_m):
            median_depths_m.append(float(np.median(readings_m)))
    return np.array(camera_positions), median_depths_m
