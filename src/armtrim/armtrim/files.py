"""Safe access to files: reads within a size limit, atomic writes, and a cache on disk."""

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
MAX_CACHE_ENTRY_BYTES = 64 * MEGABYTE
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def expand_home(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, leave an unknown user's `~name` alone."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)


def read_bytes(path: Path, limit: int) -> bytes:
    """Return a file's content, or raise `InputError` if it is unreadable or over `limit` bytes."""
    with _opened(path, limit) as file:
        content = file.read(limit + 1)  # a pipe or a device reports no size
    if len(content) > limit:
        raise too_large(path, limit)
    return content


def read_text(path: Path, limit: int) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, with or without a byte order mark.

    Any other byte becomes U+FFFD. That does no harm in a comment, and matches no name or number.
    """
    content = read_bytes(path, limit)
    return content.decode(_encoding(path, content), errors="replace")


@contextlib.contextmanager
def open_text(path: Path, limit: int) -> Iterator[TextIO]:
    """Open a file that is too large to hold in memory, decoding it as `read_text` does."""
    with _opened(path, limit) as file:
        yield io.TextIOWrapper(file, _encoding(path, file.peek()), errors="replace")


def too_large(source: object, limit: int) -> InputError:
    """Return the error for a file or a message that has more than `limit` bytes."""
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


def require_not_input(out: Path, *inputs: Path) -> None:
    """Refuse an output path that is a folder, or the same file as one of the inputs."""
    if out.is_dir():
        raise error_at(out, None, "is a folder; name a file to write")
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise error_at(out, None, "is also an input; name another file to write")


def scratch_beside(path: Path) -> Path:
    """Return an unused name on the same file system, from which a rename to `path` is atomic."""
    return path.with_name(f".{path.name:.40}.{uuid.uuid4().hex[:8]}.tmp")


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a file so that readers see the old content or the new, and never a part.

    Symbolic links are followed, and missing folders are created.
    """
    with atomic_writer(path) as append:
        append(content.encode() if isinstance(content, str) else content)


@contextlib.contextmanager
def atomic_writer(path: Path) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that appends to a file's new content, which is too large to hold at once.

    The content takes the place of the old as in `write_atomically`, if the block ends normally.
    """
    with _as_write_failure(path):
        if path.is_dir():
            raise error_at(path, None, "is a folder, not a file")
        in_place = path.exists() and not path.is_file()  # A rename would replace a pipe itself.
        target = path if in_place else Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = target if in_place else scratch_beside(target)
        file = scratch.open("wb")

    def append(content: bytes) -> None:
        with _as_write_failure(path):
            file.write(content)

    try:
        yield append
        with _as_write_failure(path):
            file.flush()
            if not in_place:
                os.fsync(file.fileno())
                scratch.replace(target)
                sync_folder(target.parent)
    finally:
        with contextlib.suppress(OSError):  # It would only fail to flush again.
            file.close()
        if not in_place:
            scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def _as_write_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ArmtrimError(f"{path}: cannot be written: {error.strerror}") from None


def is_disk_full(error: OSError) -> bool:
    """Return whether a write failed for want of room, on the disk or within a user's limits."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def spreadsheet_text(name: str) -> str:
    """Return a CSV title that a spreadsheet shows as text, even if it starts as a formula does."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def sync_folder(path: Path) -> None:
    """Flush a folder to the disk, so that a new name in it survives a power cut."""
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


def ament_prefixes() -> list[Path]:
    """Return the install prefixes of the sourced ROS workspaces, with overlays first."""
    prefixes = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
    return [Path(prefix) for prefix in prefixes if prefix]


def shipped(folder: str) -> Path:
    """Find one of armtrim_bringup's folders, in a checkout, a colcon workspace or a pip install."""
    here = Path(__file__).resolve()
    prefixes = [*ament_prefixes(), Path(sys.prefix), *here.parents]
    candidates = [here.parents[2] / "armtrim_bringup"]
    candidates += [prefix / "share" / "armtrim_bringup" for prefix in prefixes]
    found = next((path for path in candidates if (path / "config").is_dir()), candidates[-1])
    return (found / folder).resolve()


def cache_folder() -> Path:
    """Return the folder that keeps what is slow to make, such as compiled kernels, between runs."""
    return expand_home(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "armtrim" / "kernels"


def cached(kind: str, recipe: bytes, make: Callable[[], bytes]) -> bytes:
    """Return the result of `make()`, from the cache if it is there.

    An entry is named by the hash of its recipe, and starts with a checksum of that hash and its
    content. One that is stale, cut short or misplaced is therefore simply made again.

    Args:
        kind: The suffix of the entry's file.
        recipe: Everything that the result depends on.
        make: Computes the result.
    """
    key = hashlib.sha256(recipe)
    path = cache_folder() / f"{key.hexdigest()}.{kind}"

    def with_checksum(content: bytes) -> bytes:
        return hashlib.sha256(key.digest() + content).digest() + content

    with contextlib.suppress(ArmtrimError):
        entry = read_bytes(path, MAX_CACHE_ENTRY_BYTES)
        content = entry[_CHECKSUM_BYTES:]
        if entry == with_checksum(content):
            return content
    content = make()
    with contextlib.suppress(ArmtrimError):  # with nowhere to write, the next start is only slower
        write_atomically(path, with_checksum(content))
    return content


def unpack_arrays(content: bytes, max_unpacked_bytes: int) -> dict[str, np.ndarray]:
    """Return the arrays of a user's NumPy archive by name, without unpickling anything.

    Raises:
        InputError: If it is damaged or too large. The caller adds the file's name to the message.
    """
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
