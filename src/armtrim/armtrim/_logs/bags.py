"""The messages of a ROS 2 or ROS 1 bag, with no ROS, and whatever was lost from it."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from armtrim._errors import InputError, located
from armtrim._files import MEGABYTE
from armtrim._logs.containers import DAMAGE, MCAP, ROS1, SQLITE, ZSTD, Message, walk
from armtrim._yaml import content_of, read_nodes

_METADATA = "metadata.yaml"
_MAX_METADATA_VALUES = 500_000
_PART = re.compile(r".*\.(mcap|db3|bag|bag\.active)(\.zstd)?")


def is_bag(path: Path) -> bool:
    if os.path.isdir(path) or path.name == _METADATA or _PART.fullmatch(path.name):  # noqa: PTH112
        return True
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return file.read(len(SQLITE)).startswith((MCAP, SQLITE, ROS1, ZSTD))
    except OSError:
        return False


def messages(path: Path, warnings: list[str]) -> Iterator[Message]:
    """From a bag's folder or one of its files. Adds what is wrong with it to `warnings`."""
    folder = path.parent if path.name == _METADATA else path
    try:
        is_folder = stat.S_ISDIR(folder.stat().st_mode)
        parts = _parts(folder) if is_folder else [path]
    except OSError as error:
        raise located(path, None, f"cannot be read: {error.strerror}") from None
    promised = _check_metadata(folder, parts, warnings) if is_folder else 0
    total = 0
    for part in parts:
        count = 0
        try:
            for message in walk(part):
                count += 1
                yield message
        except DAMAGE as error:
            cause = getattr(error, "strerror", None) or error
            warnings.append(
                f"{part.name} is cut short or damaged ({cause}); {count} messages of it were read."
            )
        total += count
    if total < promised:
        warnings.append(f"{promised - total} of the {promised} messages in {_METADATA} are lost.")


def _parts(folder: Path) -> list[Path]:
    # macOS leaves a ._name beside each file that it copies.
    names = {entry.name for entry in folder.iterdir() if not entry.name.startswith("._")}
    names = set(filter(_PART.fullmatch, names))
    # `ros2 bag play` leaves the unpacked file beside the compressed one.
    names -= {f"{name}.zstd" for name in names}
    if not names:
        inner = sorted(entry.parent.name for entry in folder.glob(f"*/{_METADATA}"))
        hint = f"one of the bags in it: {', '.join(inner):.300}" if inner else "each log's own file"
        raise located(folder, None, f"is a folder with no .mcap, .db3 or .bag file; name {hint}")
    in_order = sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    return [folder / name for name in in_order]


def _check_metadata(folder: Path, parts: list[Path], warnings: list[str]) -> int:
    """The number of messages that the recorder wrote, or zero if that is unknown."""
    if all(".bag" in part.suffixes for part in parts):
        return 0
    path = folder / _METADATA
    try:
        document = read_nodes(path, 16 * MEGABYTE, _MAX_METADATA_VALUES)
        stated = (content_of(path, document) if document else {})["rosbag2_bagfile_information"]
        listed = {Path(name).name.removesuffix(".zstd") for name in stated["relative_file_paths"]}
        promised = int(stated["message_count"])
    except (InputError, LookupError, TypeError, ValueError, OverflowError):
        state = "cannot be read" if os.path.lexists(path) else "is missing"
        warnings.append(f"{_METADATA} {state}; the bag's files were read without it.")
        return 0
    if missing := sorted(listed - {part.name.removesuffix(".zstd") for part in parts}):
        warnings.append(f"Listed in {_METADATA} but missing: {', '.join(missing):.300}.")
    return promised
