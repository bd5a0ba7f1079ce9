"""armtrim bench map"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.ndimage import distance_transform_edt

from armtrim.arrays import Array
from armtrim_bench.support.needs import data_path, missing
from armtrim_bench.support.open3d_scipy import Rival
from armtrim_cli.console import note
from armtrim_motion import DistanceMap
from armtrim_motion.mapping.datasets import folder_frames
from armtrim_motion.mapping.tsdf import checked_frame

VOXEL_M, FINE_M, NEAR_M, RECALLED_M = 0.02, 0.005, 2.5, 0.05
TIMED, STREAM, RADIUS_M = 3, 1000, 0.1
_LENS = np.array([[150.0, 0, 79.5], [0, 150.0, 59.5], [0, 0, 1]])
METHOD = f"""\
Real Kinect frames (7-Scenes), in a workspace around all their points. Every second frame is fused \
at {VOXEL_M:g} m. `recall` is the share of the other frames' points nearer than {NEAR_M:g} m that \
read under {RECALLED_M:g} m, `recall_swapped` the same with the halves swapped, and `path_free` \
the share of all camera positions that read free. `speed` is the rival's CPU time from a frame to \
a dense signed field over ours: the medians of the last {TIMED} frames, in turns. The rival is \
Open3D's VoxelBlockGrid, with our voxels, blocks and truncation, and one SciPy distance transform. \
Without Open3D, `speed_scipy_alone` times that transform on our surface. `memory` is a dense \
grid's size over ours at {FINE_M:g} m, both at 4 bytes a voxel. The rest is simulated: a ball \
wanders through {STREAM} frames at {FINE_M:g} m with a view decay of 0.5. `stream_growth` is the \
memory at the end over that after a tenth of them, and `frames_to_fade` counts from its removal \
until it is gone from the field."""


def measure() -> dict:
    shots = [shot for _, shot in folder_frames(data_path("depth"), 1, 1e-3, [])]
    frames = [(np.float32(it.depth_m), it.intrinsics, it.camera_to_world) for it in shots]
    cameras = np.array([pose[:3, 3] for *_, pose in frames])
    points = np.concatenate([cameras, *(checked_frame(*frame).points(8) for frame in frames)])
    box = (points.min(axis=0) - 0.1, points.max(axis=0) + 0.1)
    near = [checked_frame(np.where(z < NEAR_M, z, 0), *rest).points(3) for z, *rest in frames]
    held_out = np.concatenate(near[1::2])
    install = missing({"open3d": "open3d"})
    note("Timing ...")
    world, rival = DistanceMap(*box, VOXEL_M), None if install else Rival(*box, VOXEL_M)
    times, field = _race(world, rival, frames[::2])
    swapped, fine = DistanceMap(*box, VOXEL_M), DistanceMap(*box, FINE_M)
    note(f"Fusing at {FINE_M:g} m ...")
    for target, half in ((swapped, frames[1::2]), (fine, frames[::2])):
        for frame in half:
            target.add_depth(*frame)
    dense_bytes = 4 * np.prod((box[1] - box[0]) / FINE_M)
    speed, theirs = ("speed", "open3d_scipy") if rival else ("speed_scipy_alone", "scipy_alone")
    ratios = {
        speed: times[theirs] / times["armtrim"],
        "memory": dense_bytes / fine.nbytes,
        "recall": np.mean(world.distance(held_out) < RECALLED_M),
        "recall_swapped": np.mean(swapped.distance(np.concatenate(near[::2])) < RECALLED_M),
        "path_free": np.mean(world.distance(cameras) > 0),
    }
    if rival:
        ratios["rival_recall"] = np.mean(rival.distance(field, held_out) < RECALLED_M)
    note("Streaming ...")
    ratios |= _stream()
    omission = f" Open3D was not measured: {install}." if install else ""
    return {
        "ratios": {name: float(value) for name, value in ratios.items()},
        "method": METHOD + omission,
        "seconds": times,
        "cells": world.grid.cells.tolist(),
        "fine_megabytes": {"armtrim": fine.nbytes / 1e6, "dense": dense_bytes / 1e6},
        "path_clearance_m": float(world.distance(cameras).min()),
    }


def _race(world: DistanceMap, rival: Rival | None, frames: list[tuple]) -> tuple[dict, Any]:
    """Each contender's median time, and the rival's last field."""
    times: dict[str, list[float]] = {}

    def timed(name: str, *steps: Callable[[], Any]) -> Any:
        started = time.process_time()
        *_, last = (step() for step in steps)
        times.setdefault(name, []).append(time.process_time() - started)
        return last

    for frame in frames[:-TIMED]:
        world.add_depth(*frame)
        if rival:
            rival.add_depth(*frame)
    world.distance_field()  # compiles
    theirs = None
    for frame in frames[-TIMED:]:
        ours = timed("armtrim", partial(world.add_depth, *frame), world.distance_field)
        if rival:
            theirs = timed("open3d_scipy", partial(rival.add_depth, *frame), rival.field)
        else:
            free = ~ours.at_surface()
            timed("scipy_alone", partial(distance_transform_edt, free))
    return {name: float(np.median(taken)) for name, taken in times.items()}, theirs


def _stream() -> dict[str, float]:
    world, sizes = DistanceMap((-0.5, -0.4, 0.7), (0.5, 0.4, 1.5), FINE_M, view_decay=0.5), []
    rays = np.stack([*np.indices((120, 160))[::-1], np.ones((120, 160))], -1)
    rays = rays @ np.linalg.inv(_LENS).T

    def look(centre: Array) -> None:
        a, b = np.sum(rays**2, axis=-1), rays @ centre
        root = b**2 - a * (centre @ centre - RADIUS_M**2)
        depth = np.where(root > 0, (b - np.sqrt(np.abs(root))) / a, 2.0)
        world.add_depth(depth, _LENS, np.eye(4))

    for step in range(STREAM):
        look(np.array([0, 0, 1.1]) + (0.3, 0.2, 0.25) * np.sin(step * np.sqrt([3, 5, 7]) / 40))
        sizes.append(world.nbytes)
    for _ in range(20):
        look(centre := np.array([0, 0, 1.1]))
    frames = 0
    while world.distance(centre) < 2 * RADIUS_M and frames < STREAM:
        look(np.array([9.0, 0, 1]))
        frames += 1
    return {"stream_growth": sizes[-1] / sizes[STREAM // 10], "frames_to_fade": frames}
