"""Bounded reads and atomic writes."""

import contextlib
import errno
import hashlib
import io
import json
import os
import sys
import uuid
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from armtrim.errors import ArmtrimError, InputError, error_at

MEGABYTE = 1 << 20
_NEVER_A_RESULT = (".urdf", ".xacro", ".yaml", ".yml", ".mcap", ".db3", ".bag", ".active", ".zstd")


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Unlike `Path.expanduser`, leaves `~name` alone when there is no such user."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)


def read_bytes(path: Path, limit: int) -> bytes:
    with _opened(path, limit) as file:
        content = file.read(limit + 1)  # a pipe or a device reports no size
    if len(content) > limit:
        raise too_large(path, limit)
    return content


def read_text(path: Path, limit: int) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a mark.

    Any other byte becomes U+FFFD. That does no harm in a comment, and matches no name or number.
    """
    content = read_bytes(path, limit)
    return content.decode(_encoding(path, content), errors="replace")


@contextlib.contextmanager
def open_text(path: Path, limit: int) -> Iterator[TextIO]:
    """As `read_text`, for files too large to hold."""
    with _opened(path, limit) as file:
        yield io.TextIOWrapper(file, _encoding(path, file.peek()), errors="replace")


def too_large(source: object, limit: int) -> InputError:
    return error_at(source, None, f"is larger than the limit of {limit // MEGABYTE} MB")


@contextlib.contextmanager
def _opened(path: Path, limit: int) -> Iterator["io.BufferedReader[io.FileIO]"]:
    if "\0" in str(path):
        raise error_at(repr(str(path)), None, "is not a valid file name")
    try:
        if path.is_dir():
            raise error_at(path, None, "is a folder, not a file")
        if path.stat().st_size > limit:
            raise too_large(path, limit)
        with io.BufferedReader(io.FileIO(path), 1 << 16) as file:
            yield file
    except OSError as error:
        raise error_at(path, None, f"cannot be read: {error.strerror}") from None


def _encoding(path: Path, start: bytes) -> str:
    encoding = json.detect_encoding(start)
    if "\0" in start[:64].decode(encoding, errors="replace"):
        raise error_at(path, None, "is not a text file")
    return encoding


def require_output(out: Path, *inputs: Path) -> None:
    """A result may replace an earlier one, but no input, description, profile, map or bag."""
    require_not_input(out, *inputs)
    if out.suffix.lower() in _NEVER_A_RESULT and out.exists():
        raise error_at(out, None, "exists, and is no earlier result; name another file to write")


def require_not_input(out: Path, *inputs: Path) -> None:
    if out.is_dir():
        raise error_at(out, None, "is a folder; name a file to write")
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise error_at(out, None, "is also an input; name another file to write")


def scratch_beside(path: Path) -> Path:
    """An unused name on the same file system, from which a rename to `path` is atomic."""
    return path.with_name(f".{path.name:.40}.{uuid.uuid4().hex[:8]}.tmp")


def write_atomically(path: Path, content: bytes | str) -> None:
    """Readers see the old content or the new, never a part. Links are followed."""
    data = content.encode() if isinstance(content, str) else content
    try:
        if path.is_dir():
            raise error_at(path, None, "is a folder, not a file")
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a rename would replace the pipe or the device itself
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise ArmtrimError(f"{path}: cannot be written: {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_beside(path)
    try:
        with scratch.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """A new name outlives a power cut only once its folder is on the disk too."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Some shared folders cannot be synced, and a drop box cannot be opened.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


def shipped(folder: str) -> Path:
    """One of armtrim_bringup's folders, in a checkout, a colcon workspace or a pip install."""
    here = Path(__file__).resolve()
    sourced = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
    prefixes = [*map(Path, sourced), Path(sys.prefix), *here.parents]
    candidates = [here.parents[2] / "armtrim_bringup"]
    candidates += [prefix / "share" / "armtrim_bringup" for prefix in prefixes]
    found = next((path for path in candidates if (path / "config").is_dir()), candidates[-1])
    return (found / folder).resolve()


# MERGED: Keeps what is slow to make, such as compiled kernels, between runs.

MAX_ENTRY_BYTES = 64 * MEGABYTE
_SEAL_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return expand_home(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "armtrim" / "kernels"


def cached(kind: str, recipe: bytes, make: Callable[[], bytes]) -> bytes:
    """`recipe` is all that decides the result. An entry is named by it and sealed with it, so
    one that is stale, cut short or misplaced is only made again."""
    key = hashlib.sha256(recipe)
    path = cache_folder() / f"{key.hexdigest()}.{kind}"

    def sealed(content: bytes) -> bytes:
        return hashlib.sha256(key.digest() + content).digest() + content

    with contextlib.suppress(ArmtrimError):
        if (entry := read_bytes(path, MAX_ENTRY_BYTES)) == sealed(entry[_SEAL_BYTES:]):
            return entry[_SEAL_BYTES:]
    content = make()
    with contextlib.suppress(ArmtrimError):  # with nowhere to write, the next start is only slower
        write_atomically(path, sealed(content))
    return content


# MERGED: NumPy archives from users: bounded, and never unpickled.


def unpack_arrays(content: bytes, max_unpacked_bytes: int) -> dict[str, np.ndarray]:
    """Raises InputError with the cause alone: the caller knows the file."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_unpacked_bytes:
                raise ValueError("it unpacks to too much")
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except Exception as error:  # zip, its codecs and NumPy have no common root
        raise InputError(f"is damaged: {error!s:.200}") from None
