"""Keeps fitted spheres beside the compiled kernels, since a humanoid's take seconds to fit."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.files import cached
from armtrim_motion.geometry import shapes as shapes_module
from armtrim_motion.geometry import spheres as spheres_module
from armtrim_motion.geometry.shapes import Shape
from armtrim_motion.geometry.spheres import Fit, spheres_around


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
    return b"".join(
        Path(str(module.__file__)).read_bytes() for module in (shapes_module, spheres_module)
    )
