"""Array helpers. Axes are named in comments: T samples, n joints."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[np.floating]
Mask: TypeAlias = NDArray[np.bool_]


def frozen(values: ArrayLike) -> Array:
    array = np.array(values, dtype=float)
    array.flags.writeable = False
    return array


def rms(values: Array, axis: int | None = None) -> Array:
    return np.sqrt(np.mean(np.square(values), axis=axis))


def wrapped(angle: Array) -> Array:
    """Into [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


def resample(new_time: Array, time: Array, values: Array) -> Array:
    """Interpolate (T, n) values at `new_time`: (S,), or (S, n) for a time per joint."""
    times = np.broadcast_to(new_time.T, (values.shape[1], len(new_time)))
    return np.stack([np.interp(t, time, v) for t, v in zip(times, values.T, strict=True)], axis=1)


def clamp(values: Array, low: Array, high: Array) -> Array:
    """np.clip costs several times as much on one cycle's arrays."""
    return np.minimum(np.maximum(values, low), high)
