"""Depth frames in a folder, laid out as 7-Scenes and many fusion tools have them."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from armtrim._arrays import Array
from armtrim._errors import InputError, located
from armtrim._files import MEGABYTE, read_bytes, read_text
from armtrim_motion._map.frame import MAX_DEPTH_M, MAX_PIXELS, MIN_DEPTH_M, in_metres, rigid
from armtrim_motion._map.rig import Shot

INTRINSICS = "camera-intrinsics.txt"
_MAX_IMAGE_BYTES = 8 * MAX_PIXELS + MEGABYTE


def depth_files(folder: Path) -> list[Path]:
    found = [*folder.glob("[!.]*.depth.png"), *folder.glob("[!.]*.depth.npy")]
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))


def folder_shots(
    folder: Path, every: int, unit_m: float, warnings: list[str]
) -> Iterator[tuple[str, Shot]]:
    """Each with its place, for messages. `unit_m` is that of the PNG files."""
    intrinsics = _matrix(folder / INTRINSICS, 3)
    if (spare := len([*folder.glob("[!.]*.pose.txt")]) - len(paths := depth_files(folder))) > 0:
        warnings.append(f"{spare} pose(s) have no image.")
    for path in paths[::every]:
        pose_file = path.with_name(f"{path.name[: -len('.depth.png')]}.pose.txt")
        pose = _matrix(pose_file, 4)
        try:
            rigid("pose", pose)
        except InputError as error:
            raise located(pose_file, None, str(error)) from None
        yield str(path), Shot(_image(path, unit_m), intrinsics, pose)


def _matrix(path: Path, size: int) -> Array:
    rows = []
    for line, text in enumerate(read_text(path, MEGABYTE).splitlines(), 1):
        if words := re.findall(r"[^\s,;]+", text.partition("#")[0]):
            try:
                rows.append(np.array(words, float).reshape(size))
            except ValueError:
                raise located(path, line, f"should hold {size} numbers: {text!r:.80}") from None
    if len(rows) != size:
        raise located(path, None, f"has {len(rows)} rows; expected a {size} x {size} matrix")
    return np.array(rows)


def _image(path: Path, unit_m: float) -> Array:
    content = io.BytesIO(read_bytes(path, _MAX_IMAGE_BYTES))
    try:
        if path.suffix == ".npy":
            return np.lib.format.read_array(content)
        image = Image.open(content, formats=["PNG"])
        sound = image.mode.startswith("I") and image.width * image.height <= MAX_PIXELS
        counts = np.asarray(image) if sound else None
    except Exception:  # Pillow and NumPy let through whatever the damage makes them raise
        raise located(path, None, "cannot be read as a depth image") from None
    if counts is None:
        raise located(path, None, f"is not a 16-bit grey image of up to {MAX_PIXELS} pixels")
    depth_m = in_metres(counts, unit_m)
    readings = depth_m[::4, ::4][depth_m[::4, ::4] > 0]
    if len(readings) and not MIN_DEPTH_M <= (median := np.median(readings)) <= MAX_DEPTH_M:
        cause = f"has a median depth of {median:.4g} m, at {unit_m:g} m a count: set --depth-unit"
        raise located(path, None, cause)
    return depth_m
