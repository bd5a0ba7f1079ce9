"""The depth channel: a truncated signed distance, fused from frames, which may fade."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_motion.arguments import MAX_SIZE_M, numbers
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.mapping.grid import Blocks, Grid
from armtrim_motion.mapping.kernels import tsdf
from armtrim_motion.mapping.kernels.tsdf import (
    BLOCK,
    SIDE,
    SOLID,
    TRUNCATION,
    UNIT,
    UNSEEN,
    rasterise,
)

# MERGED: One depth image with its camera, checked.

MAX_PIXELS = 2**24
MIN_DEPTH_M, MAX_DEPTH_M = 0.02, 30.0  # of a frame's median
_SATURATED_M = 65.53  # 65535 mm, by which some cameras mean no reading
_RIGID = 5e-3  # poses from tracking, or from a text file, are seldom more exact
_MAX_VIEW = 6.0  # half the image over the focal length: 160 degrees


@dataclass(frozen=True, eq=False)
class Frame:
    depth_m: Array  # (H, W) float32, ours to change; 0: no reading, inf: nothing within range
    lens: Array  # fx, fy, cx, cy
    pose: Array  # (4, 4), camera to world

    def points(self, stride: int = 1) -> Array:
        """(N, 3), in the world."""
        depth = self.depth_m[::stride, ::stride]
        v, u = np.nonzero((depth > 0) & (depth < np.inf))
        rays = np.c_[(stride * np.c_[u, v] - self.lens[2:]) / self.lens[:2], np.ones(len(u))]
        return (rays * depth[v, u, None]) @ self.pose[:3, :3].T + self.pose[:3, 3]


def in_metres(counts: np.ndarray, unit_m: float) -> Array:
    """From 16 bits, of which the highest count is no reading."""
    return np.where(counts == 65535, 0, counts.astype(np.float32) * np.float32(unit_m))


def checked(depth_m: ArrayLike, intrinsics: ArrayLike, camera_to_world: ArrayLike) -> Frame:
    depth = _depth(depth_m)
    return Frame(depth, _lens(intrinsics, depth.shape), rigid("camera's pose", camera_to_world))


def _depth(values: ArrayLike) -> Array:
    given = values if isinstance(values, np.ndarray) else numbers("depth image", values)
    given = given[..., 0] if given.shape[2:] == (1,) else given
    if given.ndim != 2 or min(given.shape) < 2 or given.size > MAX_PIXELS:
        cause = f"has the shape {given.shape}; expected (height, width)"
        raise InputError(f"the depth image {cause}, of 2 x 2 to {MAX_PIXELS} pixels")
    if given.dtype.kind != "f":
        raise InputError(
            f"the depth image is of {given.dtype}, and should be in metres, as floats: if its unit "
            "is millimetres, divide it by 1000"
        )
    with np.errstate(over="ignore"):
        depth = np.array(np.ma.filled(given, 0), np.float32, order="C")
    if not depth.min() >= 0:
        kind, bad = ("NaN", np.isnan(depth)) if np.isnan(depth.min()) else ("negative", depth < 0)
        row, column = np.argwhere(bad)[0]
        raise InputError(
            f"the depth image has {bad.sum()} {kind} pixel(s), the first at row {row}, column "
            f"{column}: 0 marks no reading, as in np.where(depth > 0, depth, 0)"
        )
    some = depth.ravel()[:: max(depth.size // 2000, 1) | 1]
    readings = _readings(some) if len(_readings(some)) > 20 else _readings(depth)
    median = float(np.median(readings)) if len(readings) else 1.0
    if not MIN_DEPTH_M <= median <= MAX_DEPTH_M:
        hint = "is its unit millimetres?" if median > 1 else "was it divided by 1000 twice?"
        raise InputError(
            f"the depth image should be in metres, but its median is {median:.4g}: {hint}"
        )
    if depth.max() > _SATURATED_M:
        depth[(depth > _SATURATED_M) & (depth < np.inf)] = 0
    return depth


def _readings(depth: Array) -> Array:
    return depth[(depth > 0) & (depth < np.inf) & (np.abs(depth - _SATURATED_M) > 0.01)]


def _lens(intrinsics: ArrayLike, shape: tuple[int, ...]) -> Array:
    matrix, size = numbers("intrinsics", intrinsics), np.array(shape[::-1])
    if matrix.shape != (3, 3) or not np.isfinite(matrix).all():
        raise InputError("the intrinsics should be a 3 x 3 matrix of finite numbers")
    focal, centre = np.diag(matrix)[:2], matrix[:2, 2]
    others = np.r_[matrix[0, 1] / size[0], matrix[1, 0], matrix[2] - (0, 0, 1)]
    if np.abs(others).max() > 1e-3 or not ((focal > 0) & (focal < 1e6)).all():
        form = "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]], with fx and fy positive"
        raise InputError(f"the intrinsics should be {form}, not {matrix.round(3).tolist()}")
    if (size / 2 > _MAX_VIEW * focal).any() or ((centre < -0.5) | (centre > size - 0.5)).any():
        raise InputError(
            f"the intrinsics do not suit an image of {size[0]} x {size[1]}: the focal lengths are "
            f"{focal.round(3).tolist()} and the centre {centre.round(3).tolist()}, in its pixels"
        )
    return np.r_[focal, centre]


def rigid(name: str, values: ArrayLike) -> Array:
    """(4, 4), with its rotation made exact."""
    pose, refusal = np.array(numbers(name, values)), f"the {name} is not a rigid transform"
    if pose.shape != (4, 4):
        raise InputError(f"the {name} has the shape {pose.shape}; expected (4, 4)")
    if not np.isfinite(pose).all():
        raise InputError(f"{refusal}: it holds NaN or infinity")
    left, stretch, right = np.linalg.svd(pose[:3, :3])
    if np.abs(pose[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise InputError(f"{refusal}: its last row is not 0, 0, 0, 1; is it transposed?")
    if np.abs(stretch - 1).max() > _RIGID:
        raise InputError(f"{refusal}: it scales or shears, by {stretch[2]:.4g} to {stretch[0]:.4g}")
    if np.linalg.det(left @ right) < 0:
        raise InputError(f"{refusal}: it mirrors")
    if np.abs(pose[:3, 3]).max() > MAX_SIZE_M:
        raise InputError(f"the {name} is beyond {MAX_SIZE_M:g} m: is it in millimetres?")
    pose[:3, :3] = left @ right
    return pose


_FRINGE = 2  # pixels: those at an outline mix the arm's depth with the background's
_BLOCKS_AT_ONCE = 4096


class DepthChannel:
    def __init__(self, grid: Grid, view_decay: float, shadow_m: float) -> None:
        self._grid, self._keep, self._shadow_m = grid, 1 - view_decay, shadow_m
        self.blocks = Blocks(grid.blocks)
        self.seen = np.full(grid.padded, UNSEEN, np.uint8) if shadow_m else None

    def add(self, frame: Frame) -> None:
        grid, blocks, depth, lens = self._grid, self.blocks, frame.depth_m, frame.lens
        to_world = np.diag([*[grid.voxel_m] * 3, 1.0])
        to_world[:3, 3] = grid.lower
        to_grid = np.linalg.inv(to_world) @ frame.pose
        to_camera = np.linalg.inv(frame.pose) @ to_world
        wanted, hits = np.zeros(grid.blocks, np.int8), np.empty(depth.size, np.int64)
        hits = hits[: tsdf.locate(depth, lens, to_grid, grid.voxel_m, wanted, hits)]
        blocks.claim(np.flatnonzero(wanted))
        storage = (blocks.table, blocks.pool, wanted)
        tsdf.fuse(depth, lens, to_camera, grid.voxel_m, self._keep, hits, *storage)
        blocks.release(np.flatnonzero(wanted < 0))
        if self.seen is not None:
            to_camera[:, :3] *= grid.step
            tsdf.shade(depth, lens, to_camera, grid.cell_m, self._shadow_m, self._keep, self.seen)

    def fade(self, keep: float) -> None:
        """Multiplies every weight, and recycles the blocks that are left with no surface."""
        blocks, places = self.blocks, self.blocks.places()
        faded = (np.arange(256) * keep).astype(np.uint8)
        for first in range(0, len(places), _BLOCKS_AT_ONCE):
            some = places[first : first + _BLOCKS_AT_ONCE]
            rows = blocks.table.ravel()[some]
            blocks.pool["weight"][rows] = weights = faded[blocks.pool["weight"][rows]]
            near = blocks.pool["sdf"][rows] < (TRUNCATION - 1) * UNIT
            blocks.release(some[~(near & (weights > 0)).any(axis=1)])


def mask_out(frame: Frame, spheres: Array) -> None:
    """Takes from the frame its readings within `spheres`, (S, 4) in the world, and their fringe."""
    local = np.c_[(spheres[:, :3] - frame.pose[:3, 3]) @ frame.pose[:3, :3], spheres[:, 3]]
    masked = np.zeros(frame.depth_m.shape, bool)
    tsdf.mask(frame.depth_m, frame.lens, local, masked)
    for view in (masked, masked.T) * _FRINGE:
        view[1:] |= view[:-1]
        view[:-1] |= view[1:]
    frame.depth_m[masked] = 0


# MERGED: The geometry channel: known shapes, stamped into blocks one slab at a time.

_BAND = 1.0  # voxels. Distances are exact here, so the surface needs no more


def stamped(grid: Grid, shapes: Sequence[Shape]) -> Blocks:
    """Their union. A block that lies wholly inside is marked SOLID, and takes no memory."""
    blocks, (count, ny, nz) = Blocks(grid.blocks), grid.blocks
    stamps = [_Stamp(grid, shape) for shape in shapes]
    for slab in range(count):
        first = slab * SIDE
        if not (near := [it for it in stamps if it.low[0] < first + SIDE and first < it.high[0]]):
            continue
        sdf = np.full((SIDE, ny * SIDE, nz * SIDE), _BAND, np.float32)
        for stamp in near:
            part = sdf[:, stamp.low[1] : stamp.high[1], stamp.low[2] : stamp.high[2]]
            if part.size:
                corner = np.array([first, *stamp.low[1:]])
                np.minimum(part, stamp.distances(corner, part.shape), out=part)
        voxels = sdf.reshape(SIDE, ny, SIDE, nz, SIDE).transpose(1, 3, 0, 2, 4).reshape(-1, BLOCK)
        solid = voxels.max(axis=1) <= -_BAND
        mixed = np.flatnonzero(~solid & (voxels.min(axis=1) < _BAND))
        blocks.table[slab].reshape(-1)[solid] = SOLID
        rows = blocks.claim(slab * ny * nz + mixed)
        blocks.pool["sdf"][rows] = np.round(np.maximum(voxels[mixed], -_BAND) * UNIT)
        blocks.pool["weight"][rows] = 1
    return blocks


class _Stamp:
    """One shape, in voxels. It lies from `low` up to `high`."""

    def __init__(self, grid: Grid, shape: Shape) -> None:
        self._kind, self._size = shape.kind, shape.size / grid.voxel_m
        self._turn, self._middle = (
            shape.pose[:3, :3],
            (shape.pose[:3, 3] - grid.lower) / grid.voxel_m,
        )
        if shape.kind == "sphere":
            hull = self._middle + self._size * np.array([[[-1], [1]]])
        else:
            hull = self._triangles = (triangles_of(shape) - grid.lower) / grid.voxel_m
            self._from, self._to = hull[..., 0].min(axis=1), hull[..., 0].max(axis=1)
        self.low = np.maximum(np.floor(hull.min(axis=(0, 1)) - _BAND), 0).astype(int)
        self.high = np.maximum(np.ceil(hull.max(axis=(0, 1)) + _BAND) + 1, 0).astype(int)

    def distances(self, corner: Array, shape: tuple[int, ...]) -> Array:
        if self._kind == "mesh":
            return self._to_mesh(corner, shape)
        axes = np.ix_(
            *(np.arange(n) + x for n, x in zip(shape, corner - self._middle, strict=True))
        )
        x, y, z = (sum(a * k for a, k in zip(axes, column, strict=True)) for column in self._turn.T)
        if self._kind == "sphere":
            return np.sqrt(x * x + y * y + z * z) - self._size[0]
        if self._kind == "cylinder":
            beyond = np.array([np.hypot(x, y) - self._size[1], np.abs(z) - self._size[0] / 2])
        else:
            beyond = np.abs([x, y, z]) - self._size[:, None, None, None] / 2
        return np.linalg.norm(np.maximum(beyond, 0), axis=0) + np.minimum(beyond.max(axis=0), 0)

    def _to_mesh(self, corner: Array, shape: tuple[int, ...]) -> Array:
        """Inside is where a ray has entered more often than left, if it leaves as often in all."""
        near = (self._from < corner[0] + SIDE + _BAND) & (self._to > corner[0] - _BAND)
        distances, entries = np.full(shape, _BAND), np.zeros((*shape[:2], shape[2] + 1), np.int32)
        rasterise(self._triangles[near] - corner, _BAND, distances, entries)
        winding = entries.cumsum(axis=2)
        return np.where((winding[..., :-1] > 0) & (winding[..., -1:] == 0), -distances, distances)
