"""Keeps fitted spheres beside the compiled kernels, since a humanoid's take seconds to fit."""

import contextlib
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import ArmtrimError
from armtrim._files import cache_folder, write_atomically
from armtrim_motion import _shapes, _sphere_fit
from armtrim_motion._shapes import Shape
from armtrim_motion._sphere_fit import Fit, spheres_around

_SEAL_BYTES = hashlib.sha256().digest_size


def cached_spheres(shapes: Sequence[Shape], fit: Fit) -> Array:
    """As `spheres_around`. A file is named by all that decides its numbers, and sealed with them,
    so one that is stale, cut short or misplaced is only fitted again."""
    if all(shape.kind == "sphere" for shape in shapes):
        return spheres_around(shapes, fit)
    key = hashlib.sha256(_code() + repr(fit).encode())
    for shape in shapes:
        key.update(f"{shape.kind}{shape.size.shape}".encode())
        key.update(shape.size.tobytes() + shape.pose.tobytes())
    path = cache_folder() / "spheres" / key.hexdigest()

    def sealed(numbers: bytes) -> bytes:
        return hashlib.sha256(key.digest() + numbers).digest() + numbers

    with contextlib.suppress(OSError):
        if (content := path.read_bytes()) == sealed(content[_SEAL_BYTES:]):
            return np.frombuffer(content, "<f8", offset=_SEAL_BYTES).reshape(-1, 4).copy()
    spheres = spheres_around(shapes, fit)
    with contextlib.suppress(ArmtrimError):  # nowhere to write: each start fits anew
        write_atomically(path, sealed(spheres.astype("<f8").tobytes()))
    return spheres


@functools.cache
def _code() -> bytes:
    return b"".join(Path(str(module.__file__)).read_bytes() for module in (_shapes, _sphere_fit))
