"""Measures the distance map's speed, memory and recall, with Open3D and SciPy as baseline."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import distance_transform_edt

from armtrim.arrays import Array
from armtrim_bench.baselines.open3d_scipy import Open3dMap
from armtrim_bench.support.requirements import data_path, install_command
from armtrim_cli.console import note
from armtrim_motion import DistanceMap
from armtrim_motion.mapping.cameras import DepthFrame
from armtrim_motion.mapping.datasets import folder_frames
from armtrim_motion.mapping.tsdf import checked_frame

VOXEL_M = 0.02
FINE_M = 0.005
NEAR_M = 2.5
RECALLED_M = 0.05
TIMED_FRAMES = 3
# The simulated stream shows a ball in front of a wall.
STREAM_FRAMES = 1000
BALL_RADIUS_M = 0.1
WALL_M = 2.0
IMAGE_SHAPE = (120, 160)
INTRINSICS = np.array([[150.0, 0, 79.5], [0, 150.0, 59.5], [0, 0, 1]])
METHOD = f"""\
Real Kinect frames (7-Scenes), in a workspace around all their points. Every second frame is fused \
at {VOXEL_M:g} m. `recall` is the fraction of the other frames' points nearer than {NEAR_M:g} m \
that read under {RECALLED_M:g} m, `recall_swapped` the same with the halves swapped, and \
`path_free` the fraction of all camera positions that read free. `speed` is the baseline's CPU \
time from a frame to a dense signed field over ours: the medians of the last {TIMED_FRAMES} \
frames, in turns. The baseline is Open3D's VoxelBlockGrid, with our voxels, blocks and truncation, \
and one SciPy distance transform. \
Without Open3D, `speed_scipy_alone` times that transform on our surface. `memory` is a dense \
grid's size over ours at {FINE_M:g} m, both at 4 bytes a voxel. The rest is simulated: a ball \
wanders through {STREAM_FRAMES} frames at {FINE_M:g} m with a view decay of 0.5. `stream_growth` \
is the memory at the end over that after a tenth of them, and `frames_to_fade` counts from its \
removal until it is gone from the field."""


def measure() -> dict:
    """Fuse half of the recorded frames and test on the rest, then run the simulated stream."""
    frames = _read_frames()
    even_frames = frames[::2]
    odd_frames = frames[1::2]
    cameras = np.array([frame.camera_to_world[:3, 3] for frame in frames])
    seen = np.concatenate([cameras, _points(frames, every=8)])
    lower = seen.min(axis=0) - 0.1
    upper = seen.max(axis=0) + 0.1
    held_out = _near_points(odd_frames)

    note("Timing ...")
    install = install_command({"open3d": "open3d"})
    # Without shadows, the field is the distance to the surfaces, as the baseline's is.
    world = DistanceMap(lower, upper, VOXEL_M, shadow_m=0.0)
    baseline = None if install else Open3dMap(lower, upper, VOXEL_M)
    times_s = _fuse_and_time(world, baseline, even_frames)

    note(f"Fusing at {FINE_M:g} m ...")
    swapped = DistanceMap(lower, upper, VOXEL_M, shadow_m=0.0)
    _fuse(swapped, odd_frames)
    fine = DistanceMap(lower, upper, FINE_M, shadow_m=0.0)
    _fuse(fine, even_frames)
    dense_bytes = 4 * np.prod((upper - lower) / FINE_M)

    ratios = {}
    if baseline:
        ratios["speed"] = times_s["open3d_scipy"] / times_s["armtrim"]
    else:
        ratios["speed_scipy_alone"] = times_s["scipy_alone"] / times_s["armtrim"]
    ratios["memory"] = dense_bytes / fine.nbytes
    ratios["recall"] = _recall(world, held_out)
    ratios["recall_swapped"] = _recall(swapped, _near_points(even_frames))
    ratios["path_free"] = float(np.mean(world.distance(cameras) > 0))
    if baseline:
        ratios["rival_recall"] = _recall(baseline, held_out)
    note("Streaming ...")
    ratios |= _measure_stream()

    method = METHOD
    if install:
        method += f" Open3D was not measured: {install}."
    return {
        "ratios": {name: float(value) for name, value in ratios.items()},
        "method": method,
        "seconds": times_s,
        "cells": world.grid.cells.tolist(),
        "fine_megabytes": {"armtrim": fine.nbytes / 1e6, "dense": dense_bytes / 1e6},
        "path_clearance_m": float(world.distance(cameras).min()),
    }


def _read_frames() -> list[DepthFrame]:
    """Read the recorded frames, in the single precision that Open3D needs."""
    recorded = folder_frames(data_path("depth"), every=1, unit_m=1e-3, warnings=[])
    return [replace(frame, depth_m=frame.depth_m.astype(np.float32)) for _, frame in recorded]


def _points(frames: Sequence[DepthFrame], every: int) -> Array:
    """Return the world points, (N, 3), of every `every`th row and column of the frames."""
    clouds = []
    for frame in frames:
        checked = checked_frame(frame.depth_m, frame.intrinsics, frame.camera_to_world)
        clouds.append(checked.points(every))
    return np.concatenate(clouds)


def _near_points(frames: Sequence[DepthFrame]) -> Array:
    """Return a sample of the frames' points whose depth is less than NEAR_M."""
    near_frames = [
        replace(frame, depth_m=np.where(frame.depth_m < NEAR_M, frame.depth_m, 0))
        for frame in frames
    ]
    return _points(near_frames, every=3)


def _recall(world: DistanceMap | Open3dMap, points: Array) -> float:
    """Return the fraction of these surface points that a map finds close to a surface."""
    return float(np.mean(world.distance(points) < RECALLED_M))


def _fuse(world: DistanceMap | Open3dMap, frames: Sequence[DepthFrame]) -> None:
    for frame in frames:
        world.add_depth(frame.depth_m, frame.intrinsics, frame.camera_to_world)


def _fuse_and_time(
    world: DistanceMap, baseline: Open3dMap | None, frames: Sequence[DepthFrame]
) -> dict[str, float]:
    """Fuse the frames into both maps, and return the median CPU time from a frame to a field."""
    _fuse(world, frames[:-TIMED_FRAMES])
    if baseline:
        _fuse(baseline, frames[:-TIMED_FRAMES])
    world.distance_field()  # The first call compiles the kernels.

    ours_s = []
    baseline_s = []
    for frame in frames[-TIMED_FRAMES:]:
        started = time.process_time()
        _fuse(world, [frame])
        field = world.distance_field()
        ours_s.append(time.process_time() - started)

        if baseline:
            started = time.process_time()
            _fuse(baseline, [frame])
            baseline.update_field()
        else:
            free = ~field.at_surface()
            started = time.process_time()
            distance_transform_edt(free)
        baseline_s.append(time.process_time() - started)

    baseline_name = "open3d_scipy" if baseline else "scipy_alone"
    return {"armtrim": float(np.median(ours_s)), baseline_name: float(np.median(baseline_s))}


def _measure_stream() -> dict[str, float]:
    """Return how the map's memory grows as a ball wanders, and how soon a removed ball fades."""
    world = DistanceMap((-0.5, -0.4, 0.7), (0.5, 0.4, 1.5), FINE_M, view_decay=0.5, shadow_m=0.0)
    rows, columns = np.indices(IMAGE_SHAPE)
    pixels = np.stack([columns, rows, np.ones(IMAGE_SHAPE)], axis=-1)
    rays = pixels @ np.linalg.inv(INTRINSICS).T

    def show_ball(centre: Array) -> None:
        world.add_depth(_depth_of_ball(rays, centre), INTRINSICS, np.eye(4))

    middle = np.array([0, 0, 1.1])
    amplitudes_m = np.array([0.3, 0.2, 0.25])
    frequencies = np.sqrt([3, 5, 7])  # Their ratios are irrational, so the path never repeats.
    sizes = []
    for step in range(STREAM_FRAMES):
        show_ball(middle + amplitudes_m * np.sin(step * frequencies / 40))
        sizes.append(world.nbytes)

    for _ in range(20):
        show_ball(middle)
    out_of_view = np.array([9.0, 0, 1])
    frames_to_fade = 0
    while world.distance(middle) < 2 * BALL_RADIUS_M and frames_to_fade < STREAM_FRAMES:
        show_ball(out_of_view)
        frames_to_fade += 1
    growth = sizes[-1] / sizes[STREAM_FRAMES // 10]
    return {"stream_growth": growth, "frames_to_fade": frames_to_fade}


def _depth_of_ball(rays: Array, centre: Array) -> Array:
    """Return the depth z along each ray at which |z ray - centre| is the radius, or the wall's."""
    a = np.sum(rays**2, axis=-1)
    b = rays @ centre
    discriminant = b**2 - a * (centre @ centre - BALL_RADIUS_M**2)
    nearer_root = (b - np.sqrt(np.abs(discriminant))) / a
    return np.where(discriminant > 0, nearer_root, WALL_M)
