"""Checks depth frames, and fuses them into a truncated signed distance field (TSDF)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_motion.arguments import MAX_SIZE_M, numbers
from armtrim_motion.mapping.blocks import Blocks
from armtrim_motion.mapping.grid import Grid
from armtrim_motion.mapping.kernels.layout import SDF_UNIT, TRUNCATION, UNSEEN
from armtrim_motion.mapping.kernels.pinhole import mask_spheres
from armtrim_motion.mapping.kernels.tsdf import fuse, locate_points, mark_visited, update_visibility

MAX_PIXELS = 2**24
# The range in which a frame's median depth must lie.
MIN_DEPTH_M = 0.02
MAX_DEPTH_M = 30.0
_SATURATED_M = 65.53  # 65535 mm, by which some cameras mean no reading.
_RIGID_TOLERANCE = 5e-3  # Poses from tracking, or from a text file, are seldom more exact.
_MAX_VIEW = 6.0  # Half the image over the focal length, for a field of view of 160 degrees.
_FRINGE_PIXELS = 2  # Pixels at an outline mix the arm's depth with the background's.
_BLOCKS_AT_ONCE = 4096
# A shadow ends half a cell before its first cell, and interpolation loses up to 0.87 of one more.
_VISIT_CELLS = 1.4


@dataclass(frozen=True, eq=False)
class CheckedFrame:
    """One depth image with its camera, in the form that the kernels take.

    Attributes:
        depth_m: A float32 copy, (H, W). Zero is no reading, and infinity is nothing within range.
        lens: The intrinsics fx, fy, cx and cy.
        pose: The transform from the camera to the world, (4, 4).
    """

    depth_m: Array
    lens: Array
    pose: Array

    def points(self, stride: int = 1) -> Array:
        """Return the points, (N, 3) in the world, of every `stride`th row and column."""
        depth = self.depth_m[::stride, ::stride]
        v, u = np.nonzero((depth > 0) & (depth < np.inf))
        rays = np.c_[(stride * np.c_[u, v] - self.lens[2:]) / self.lens[:2], np.ones(len(u))]
        return (rays * depth[v, u, None]) @ self.pose[:3, :3].T + self.pose[:3, 3]

    def mask_out(self, spheres: Array) -> None:
        """Remove the readings within `spheres`, (S, 4) in the world, and a fringe around them."""
        centres = (spheres[:, :3] - self.pose[:3, 3]) @ self.pose[:3, :3]
        masked = np.zeros(self.depth_m.shape, bool)
        mask_spheres(self.depth_m, self.lens, np.c_[centres, spheres[:, 3]], masked)
        for _ in range(_FRINGE_PIXELS):
            for view in (masked, masked.T):
                view[1:] |= view[:-1]
                view[:-1] |= view[1:]
        self.depth_m[masked] = 0


class DepthChannel:
    """The part of a map that is fused from depth frames, and that may fade.

    Attributes:
        blocks: The voxels near the surfaces.
        visibility: Whether each cell was seen free, or hidden. None for a map without shadows.
    """

    def __init__(self, grid: Grid, view_decay: float, shadow_m: float) -> None:
        self._grid = grid
        self._keep = 1 - view_decay
        self._shadow_m = shadow_m
        self.blocks = Blocks(grid.blocks)
        self.visibility = np.full(grid.padded, UNSEEN, np.uint8) if shadow_m else None

    def add(self, frame: CheckedFrame) -> None:
        """Allocate blocks around a frame's points, fuse it, and release the blocks left empty."""
        grid = self._grid
        depth = frame.depth_m
        grid_to_world = np.diag([grid.voxel_m, grid.voxel_m, grid.voxel_m, 1.0])
        grid_to_world[:3, 3] = grid.lower
        to_grid = np.linalg.inv(grid_to_world) @ frame.pose
        to_camera = np.linalg.inv(frame.pose) @ grid_to_world

        wanted = np.zeros(grid.blocks, np.int8)
        hits = np.empty(depth.size, np.int64)
        count = locate_points(depth, frame.lens, to_grid, grid.voxel_m, wanted, hits)
        self.blocks.allocate(np.flatnonzero(wanted))
        fuse(
            depth,
            frame.lens,
            to_camera,
            grid.voxel_m,
            self._keep,
            hits[:count],
            self.blocks.table,
            self.blocks.pool,
            wanted,
        )
        self.blocks.release(np.flatnonzero(wanted < 0))

        if self.visibility is not None:
            to_camera[:, :3] *= grid.step
            update_visibility(
                depth,
                frame.lens,
                to_camera,
                grid.cell_m,
                self._shadow_m,
                self._keep,
                self.visibility,
            )

    def visit(self, spheres: Array) -> None:
        """Note that the arm fills these spheres, (S, 4), so that nothing can be hidden in them.

        They are grown by what the planner and the field's cells take off again, or the arm would
        be in collision where it stands.
        """
        if self.visibility is None:
            return
        grid = self._grid
        radii_m = spheres[:, 3] + grid.error_m + _VISIT_CELLS * grid.cell_m
        in_cells = np.column_stack([spheres[:, :3] - grid.lower, radii_m]) / grid.cell_m
        mark_visited(in_cells, self.visibility)

    def fade(self, keep: float) -> None:
        """Multiply every weight by `keep`, and release the blocks that are left with no surface."""
        blocks = self.blocks
        allocated = blocks.allocated()
        faded = (np.arange(256) * keep).astype(np.uint8)
        for first in range(0, len(allocated), _BLOCKS_AT_ONCE):
            indices = allocated[first : first + _BLOCKS_AT_ONCE]
            rows = blocks.table.ravel()[indices]
            weights = faded[blocks.pool["weight"][rows]]
            blocks.pool["weight"][rows] = weights
            near_surface = blocks.pool["sdf"][rows] < (TRUNCATION - 1) * SDF_UNIT
            has_surface = (near_surface & (weights > 0)).any(axis=1)
            blocks.release(indices[~has_surface])


def in_metres(counts: np.ndarray, unit_m: float) -> Array:
    """Convert 16-bit depth to metres. The highest count means no reading."""
    return np.where(counts == 65535, 0, counts.astype(np.float32) * np.float32(unit_m))


def checked_frame(
    depth_m: ArrayLike, intrinsics: ArrayLike, camera_to_world: ArrayLike
) -> CheckedFrame:
    """Check the arguments of `DistanceMap.add_depth`, and copy them into a frame."""
    depth = _checked_depth(depth_m)
    lens = _checked_lens(intrinsics, depth.shape)
    return CheckedFrame(depth, lens, checked_pose("camera's pose", camera_to_world))


def checked_pose(name: str, values: ArrayLike) -> Array:
    """Check that a matrix is nearly a rigid transform, and return it with an exact rotation."""
    pose = np.array(numbers(name, values))
    refusal = f"the {name} is not a rigid transform"
    if pose.shape != (4, 4):
        raise InputError(f"the {name} has the shape {pose.shape}; expected (4, 4)")
    if not np.isfinite(pose).all():
        raise InputError(f"{refusal}: it holds NaN or infinity")
    left, scales, right = np.linalg.svd(pose[:3, :3])
    if np.abs(pose[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise InputError(f"{refusal}: its last row is not 0, 0, 0, 1; is it transposed?")
    if np.abs(scales - 1).max() > _RIGID_TOLERANCE:
        raise InputError(f"{refusal}: it scales or shears, by {scales[2]:.4g} to {scales[0]:.4g}")
    if np.linalg.det(left @ right) < 0:
        raise InputError(f"{refusal}: it mirrors")
    if np.abs(pose[:3, 3]).max() > MAX_SIZE_M:
        raise InputError(f"the {name} is beyond {MAX_SIZE_M:g} m: is it in millimetres?")
    pose[:3, :3] = left @ right
    return pose


def _checked_depth(values: ArrayLike) -> Array:
    given = values if isinstance(values, np.ndarray) else numbers("depth image", values)
    if given.shape[2:] == (1,):
        given = given[..., 0]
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
    _require_valid_pixels(depth)
    _require_metres(depth)
    if depth.max() > _SATURATED_M:
        depth[(depth > _SATURATED_M) & (depth < np.inf)] = 0
    return depth


def _require_valid_pixels(depth: Array) -> None:
    least = depth.min()
    if least >= 0:
        return
    kind = "NaN" if np.isnan(least) else "negative"
    bad = np.isnan(depth) if np.isnan(least) else depth < 0
    row, column = np.argwhere(bad)[0]
    raise InputError(
        f"the depth image has {bad.sum()} {kind} pixel(s), the first at row {row}, column "
        f"{column}: 0 marks no reading, as in np.where(depth > 0, depth, 0)"
    )


def _require_metres(depth: Array) -> None:
    """Refuse an image whose median reading suggests another unit."""
    # A sample is enough. Its stride is odd, so that it does not keep to a few columns.
    stride = max(depth.size // 2000, 1) | 1
    readings = _readings(depth.ravel()[::stride])
    if len(readings) <= 20:
        readings = _readings(depth)
    if not len(readings):
        return
    median = float(np.median(readings))
    if not MIN_DEPTH_M <= median <= MAX_DEPTH_M:
        hint = "is its unit millimetres?" if median > 1 else "was it divided by 1000 twice?"
        raise InputError(
            f"the depth image should be in metres, but its median is {median:.4g}: {hint}"
        )


def _readings(depth: Array) -> Array:
    return depth[(depth > 0) & (depth < np.inf) & (np.abs(depth - _SATURATED_M) > 0.01)]


def _checked_lens(intrinsics: ArrayLike, shape: tuple[int, ...]) -> Array:
    matrix = numbers("intrinsics", intrinsics)
    if matrix.shape != (3, 3) or not np.isfinite(matrix).all():
        raise InputError("the intrinsics should be a 3 x 3 matrix of finite numbers")
    height, width = shape
    size = np.array([width, height])
    focal = np.diag(matrix)[:2]
    centre = matrix[:2, 2]
    should_be_zero = np.r_[matrix[0, 1] / width, matrix[1, 0], matrix[2] - (0, 0, 1)]
    if np.abs(should_be_zero).max() > 1e-3 or not ((focal > 0) & (focal < 1e6)).all():
        form = "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]], with fx and fy positive"
        raise InputError(f"the intrinsics should be {form}, not {matrix.round(3).tolist()}")
    if (size / 2 > _MAX_VIEW * focal).any() or ((centre < -0.5) | (centre > size - 0.5)).any():
        raise InputError(
            f"the intrinsics do not suit an image of {width} x {height}: the focal lengths are "
            f"{focal.round(3).tolist()} and the centre {centre.round(3).tolist()}, in its pixels"
        )
    return np.r_[focal, centre]
