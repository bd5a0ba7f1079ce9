"""Keeps fitted spheres in the user's cache, since those of a humanoid take seconds to fit."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.files import cached
from armtrim_motion.geometry.shapes import Shape
from armtrim_motion.geometry.spheres import Fit, spheres_around


def cached_spheres(shapes: Sequence[Shape], fit: Fit) -> Array:
    """Return the result of `spheres_around`, from the cache if it has been computed before."""
    if all(shape.kind == "sphere" for shape in shapes):
        return spheres_around(shapes, fit)
    key = [_fitting_source(), repr(fit).encode()]
    for shape in shapes:
        key.append(f"{shape.kind}{shape.size.shape}".encode())
        key.append(shape.size.tobytes())
        key.append(shape.pose.tobytes())

    def compute() -> bytes:
        return spheres_around(shapes, fit).astype("<f8").tobytes()

    content = cached("spheres", b"".join(key), compute)
    return np.frombuffer(content, "<f8").reshape(-1, 4).copy()


@functools.cache
def _fitting_source() -> bytes:
    """Return the code that fits spheres, so that a change to it invalidates the cache."""
    folder = Path(__file__).parent
    return (folder / "shapes.py").read_bytes() + (folder / "spheres.py").read_bytes()
