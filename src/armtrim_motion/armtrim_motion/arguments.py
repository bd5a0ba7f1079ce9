"""Checks on the arguments that callers pass from Python. Each error names the argument."""

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array, as_floats
from armtrim.errors import InputError

MAX_SIZE_M = 1000.0  # the limit on any length, and on any distance from the origin
_MAX_JOINT_VALUE = 1e6
_RIGID_TOLERANCE = 1e-5


def numbers(name: str, values: ArrayLike) -> Array:
    """Return a copy of an array of any shape, as floats."""
    return as_floats(f"the {name}", values)


def finite_numbers(name: str, values: ArrayLike, count: int) -> Array:
    """Return a copy of `count` joint values, which must be finite and of a plausible size."""
    return as_floats(f"the {name}", values, count, _MAX_JOINT_VALUE)


def require_number(name: str, value: float, low: float, high: float) -> float:
    """Return a single number as a float, if it is from `low` to `high`."""
    try:
        valid = np.ndim(value) == 0 and low <= float(value) <= high
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise InputError(f"the {name} should be from {low:g} to {high:g}, not {value!s:.60}")
    return float(value)


def one_or_each(name: str, values: ArrayLike, low: float, high: float, count: int) -> Array:
    """Return one number for all joints, or `count` numbers, if they are from `low` to `high`."""
    array = numbers(name, values)
    in_range = (low <= array) & (array <= high)
    if array.shape not in ((), (count,)) or not in_range.all():
        expected = f"from {low:g} to {high:g}, or {count} such numbers"
        raise InputError(f"the {name} should be {expected}, not {array}")
    return array


def as_poses(owner: str, values: ArrayLike) -> Array:
    """Return rigid transforms, (..., 4, 4), given either those or positions, (..., 3)."""
    name = f"pose of '{owner}'"
    poses = numbers(name, values)
    if poses.shape[-1:] == (3,):
        positions = poses
        poses = np.tile(np.eye(4), (*positions.shape[:-1], 1, 1))
        poses[..., :3, 3] = positions
    if poses.shape[-2:] != (4, 4):
        raise InputError(f"the {name} has the shape {poses.shape}; expected (3,) or (4, 4)")
    if not (np.abs(poses) <= MAX_SIZE_M).all():
        raise InputError(f"the {name} is beyond {MAX_SIZE_M:g} m, or not a number")
    if not _are_rigid(poses):
        raise InputError(f"the {name} is not a rigid transform")
    return poses


def _are_rigid(poses: Array) -> bool:
    rotation = poses[..., :3, :3]
    orthogonality_error = np.abs(rotation @ rotation.swapaxes(-1, -2) - np.eye(3))
    last_row_error = np.abs(poses[..., 3, :] - (0, 0, 0, 1))
    return bool(
        (orthogonality_error <= _RIGID_TOLERANCE).all()
        and (last_row_error <= _RIGID_TOLERANCE).all()
        and (np.linalg.det(rotation) >= 0).all()
    )
