"""Array types and helpers. In shapes, T is the number of samples and n the number of joints."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from armtrim.errors import InputError

Array: TypeAlias = NDArray[np.floating]
Mask: TypeAlias = NDArray[np.bool_]


def as_floats(
    name: str, values: ArrayLike, count: int | None = None, bound: float | None = None
) -> Array:
    """Check a user's array argument, and return a copy of it as floats.

    Args:
        name: How the message names the argument, such as "the goal".
        values: What the user passed.
        count: If given, the array must have the shape (count,).
        bound: If given, every magnitude must be below it, which also rules out NaN and infinity.

    Raises:
        InputError: If the values are not numbers, or break one of the conditions.
    """
    amount = "an array of" if count is None else str(count)
    kind = "numbers" if bound is None else "finite numbers"
    message = f"{name} should be {amount} {kind}"
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise InputError(message) from None
    if count is not None and array.shape != (count,):
        raise InputError(message)
    if bound is not None and not (np.abs(array) < bound).all():
        raise InputError(message)
    return array


def frozen(values: ArrayLike) -> Array:
    """Return a read-only copy of `values` as floats."""
    array = np.array(values, dtype=float)
    array.flags.writeable = False
    return array


def rms(values: Array, axis: int | None = None) -> Array:
    """Return the root mean square along `axis`, or over all values."""
    return np.sqrt(np.mean(np.square(values), axis=axis))


def resample(new_time: Array, time: Array, values: Array) -> Array:
    """Interpolate (T, n) values linearly at `new_time`: (S,), or (S, n) for a time per joint."""
    joint_times = np.broadcast_to(new_time.T, (values.shape[1], len(new_time)))
    columns = [
        np.interp(joint_time, time, column)
        for joint_time, column in zip(joint_times, values.T, strict=True)
    ]
    return np.stack(columns, axis=1)
