"""Keeps fitted spheres beside the compiled kernels, since a humanoid's take seconds to fit."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._cache import cached
from armtrim_motion import _shapes, _sphere_fit
from armtrim_motion._shapes import Shape
from armtrim_motion._sphere_fit import Fit, spheres_around


def cached_spheres(shapes: Sequence[Shape], fit: Fit) -> Array:
    """As `spheres_around`."""
    if all(shape.kind == "sphere" for shape in shapes):
        return spheres_around(shapes, fit)
    recipe = [_code(), repr(fit).encode()]
    for shape in shapes:
        recipe += [f"{shape.kind}{shape.size.shape}".encode(), shape.size.tobytes()]
        recipe += [shape.pose.tobytes()]
    numbers = cached(
        "spheres", b"".join(recipe), lambda: spheres_around(shapes, fit).astype("<f8").tobytes()
    )
    return np.frombuffer(numbers, "<f8").reshape(-1, 4).copy()


@functools.cache
def _code() -> bytes:
    return b"".join(Path(str(module.__file__)).read_bytes() for module in (_shapes, _sphere_fit))
