"""Checks on what callers pass from Python. Each refusal names the argument."""

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError

MAX_SIZE_M = 1000.0  # of any length, or any distance from the origin
_RIGID = 1e-5


def numbers(name: str, values: ArrayLike) -> Array:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"the {name} should be an array of numbers") from None


def require_number(name: str, value: float, low: float, high: float) -> float:
    try:
        if not np.ndim(value) and low <= float(value) <= high:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"the {name} should be from {low:g} to {high:g}, not {value!s:.60}")


def one_or_each(name: str, values: ArrayLike, low: float, high: float, count: int) -> Array:
    found = numbers(name, values)
    if found.shape not in ((), (count,)) or not ((low <= found) & (found <= high)).all():
        wanted = f"from {low:g} to {high:g}, or {count} such numbers"
        raise InputError(f"the {name} should be {wanted}, not {found}")
    return found


def finite_numbers(name: str, values: ArrayLike, count: int) -> Array:
    found = numbers(name, values)
    if found.shape != (count,) or not (np.abs(found) < 1e6).all():
        raise InputError(f"the {name} should be {count} finite numbers")
    return found.copy()


def as_poses(owner: str, values: ArrayLike) -> Array:
    """Rigid transforms, (..., 4, 4), from themselves or from positions, (..., 3)."""
    name = f"pose of '{owner}'"
    poses = np.array(numbers(name, values))
    if poses.shape[-1:] == (3,):
        positions, poses = poses, np.tile(np.eye(4), (*poses.shape[:-1], 1, 1))
        poses[..., :3, 3] = positions
    if poses.shape[-2:] != (4, 4):
        raise InputError(f"the {name} has the shape {poses.shape}; expected (3,) or (4, 4)")
    if not (np.abs(poses) <= MAX_SIZE_M).all():
        raise InputError(f"the {name} is beyond {MAX_SIZE_M:g} m, or not a number")
    turn = poses[..., :3, :3]
    faults = turn @ turn.swapaxes(-1, -2) - np.eye(3), poses[..., 3, :] - (0, 0, 0, 1)
    if any((np.abs(fault) > _RIGID).any() for fault in faults) or (np.linalg.det(turn) < 0).any():
        raise InputError(f"the {name} is not a rigid transform")
    return poses
