"""One depth image with its camera, checked."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim_motion._arguments import MAX_SIZE_M, numbers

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
