"""A map as a file: a NumPy archive of its settings and its blocks."""

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from armtrim._errors import InputError
from armtrim._files import MEGABYTE, write_atomically
from armtrim._npz import unpack_arrays
from armtrim_motion._map.blocks import MAX_BYTES, Blocks
from armtrim_motion._map.kernels.layout import BLOCK, SOLID

FORMAT = 1
_MAX_UNPACKED_BYTES = 2 * MAX_BYTES + 256 * MEGABYTE
Arrays = Mapping[str, np.ndarray]


def write_arrays(path: Path, arrays: Arrays) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, values in {"format": np.array(FORMAT), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
    write_atomically(path, content.getvalue())


def parse_arrays(content: bytes) -> Arrays:
    try:
        arrays = unpack_arrays(content, _MAX_UNPACKED_BYTES)
    except InputError:
        raise InputError("is not a map that `armtrim map` wrote, or is damaged") from None
    if (version := entry(arrays, "format", np.int64, ())) != FORMAT:
        raise InputError(f"is a map of format {version}; this armtrim reads format {FORMAT}")
    return arrays


def entry(arrays: Arrays, name: str, kind: type, shape: tuple[int, ...] | None) -> np.ndarray:
    """A `shape` of None is a list of any length."""
    found = arrays.get(name, np.array(None))
    if found.dtype != kind or found.shape != ((found.size,) if shape is None else shape):
        raise InputError(f"is not a whole map: '{name}' is missing, or of another shape")
    return found


def arrays_of(channel: str, blocks: Blocks) -> dict[str, np.ndarray]:
    rows = blocks.table.ravel()[places := blocks.places()]
    parts = {"places": places, "solid": np.flatnonzero(blocks.table == SOLID)}
    parts |= {name: blocks.pool[name][rows] for name in ("sdf", "weight")}
    return {f"{channel}_{name}": values for name, values in parts.items()}


def blocks_of(channel: str, arrays: Arrays, shape: tuple[int, ...]) -> Blocks:
    places, solid = (entry(arrays, f"{channel}_{k}", np.int64, None) for k in ("places", "solid"))
    used = np.r_[places, solid]
    if len(np.unique(used)) < len(used) or ((used < 0) | (used >= math.prod(shape))).any():
        raise InputError(f"is damaged: its {channel} blocks repeat, or lie outside its workspace")
    kinds, size = {"sdf": np.int16, "weight": np.uint8}, (len(places), BLOCK)
    voxels = {name: entry(arrays, f"{channel}_{name}", kind, size) for name, kind in kinds.items()}
    blocks = Blocks(shape)
    rows = blocks.claim(places)
    blocks.table.reshape(-1)[solid] = SOLID
    for name, values in voxels.items():
        blocks.pool[name][rows] = values
    return blocks
