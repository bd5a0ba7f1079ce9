"""The file of a saved map: a NumPy archive of its settings and its channels' blocks."""

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from armtrim.errors import InputError
from armtrim.files import MEGABYTE, unpack_arrays, write_atomically
from armtrim_motion.mapping.blocks import MAX_BYTES, Blocks
from armtrim_motion.mapping.kernels.layout import BLOCK_VOXELS, SOLID

FORMAT = 1
_MAX_UNPACKED_BYTES = 2 * MAX_BYTES + 256 * MEGABYTE
Arrays = Mapping[str, np.ndarray]


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write the archive, with its format number and the fastest compression."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, values in {"format": np.array(FORMAT), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
    write_atomically(path, content.getvalue())


def parse_arrays(content: bytes) -> Arrays:
    """Unpack an archive, and check its format number."""
    try:
        arrays = unpack_arrays(content, _MAX_UNPACKED_BYTES)
    except InputError:
        raise InputError("is not a map that `armtrim map` wrote, or is damaged") from None
    version = require_array(arrays, "format", np.int64, ())
    if version != FORMAT:
        raise InputError(f"is a map of format {version}; this armtrim reads format {FORMAT}")
    return arrays


def require_array(
    arrays: Arrays, name: str, dtype: type, shape: tuple[int, ...] | None
) -> np.ndarray:
    """Return an array that must have this type and shape. A `shape` of None is any vector."""
    array = arrays.get(name)
    if array is not None and array.dtype == dtype:
        expected = (array.size,) if shape is None else shape
        if array.shape == expected:
            return array
    raise InputError(f"is not a whole map: '{name}' is missing, or of another shape")


def blocks_to_arrays(channel: str, blocks: Blocks) -> dict[str, np.ndarray]:
    """Return the arrays that store one channel's blocks."""
    indices = blocks.allocated()
    rows = blocks.table.ravel()[indices]
    return {
        f"{channel}_places": indices,
        f"{channel}_solid": np.flatnonzero(blocks.table == SOLID),
        f"{channel}_sdf": blocks.pool["sdf"][rows],
        f"{channel}_weight": blocks.pool["weight"][rows],
    }


def blocks_from_arrays(channel: str, arrays: Arrays, shape: tuple[int, ...]) -> Blocks:
    """Check one channel's arrays, and rebuild its blocks in a table of the given shape."""
    indices = require_array(arrays, f"{channel}_places", np.int64, None)
    solid = require_array(arrays, f"{channel}_solid", np.int64, None)
    used = np.r_[indices, solid]
    if len(np.unique(used)) < len(used) or ((used < 0) | (used >= math.prod(shape))).any():
        raise InputError(f"is damaged: its {channel} blocks repeat, or lie outside its workspace")
    sdf = require_array(arrays, f"{channel}_sdf", np.int16, (len(indices), BLOCK_VOXELS))
    weight = require_array(arrays, f"{channel}_weight", np.uint8, (len(indices), BLOCK_VOXELS))

    blocks = Blocks(shape)
    rows = blocks.allocate(indices)
    blocks.table.reshape(-1)[solid] = SOLID
    blocks.pool["sdf"][rows] = sdf
    blocks.pool["weight"][rows] = weight
    return blocks
