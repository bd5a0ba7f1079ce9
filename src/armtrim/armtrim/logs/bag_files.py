"""Walks MCAP, sqlite3 and ROS 1 bag files from front to back.

The usual readers start from the index at the end of a file, which a recorder that was killed
never wrote. These need none, and give every message up to the damage before they raise.
"""

import bz2
import contextlib
import io
import os
import re
import shutil
import sqlite3
import stat
import struct
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import lz4.frame

from armtrim.documents import content_of, read_nodes
from armtrim.errors import InputError, error_at
from armtrim.files import MEGABYTE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MCAP, SQLITE, ROS1, ZSTD = b"\x89MCAP0\r\n", b"SQLite format 3\0", b"#ROSBAG V2.0\n", b"(\xb5/\xfd"
MAX_RECORD_BYTES = 512 * MEGABYTE
MAX_UNPACKED_BYTES = 32 * 1024 * MEGABYTE
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = 2, 3, 4, 5, 6
_ROS1_MESSAGE, _ROS1_CHUNK, _ROS1_CONNECTION = b"\2", b"\5", b"\7"
_UNPACKERS = {b"zstd": zstd.ZstdDecompressor, b"bz2": bz2.BZ2Decompressor}
_UNPACKERS[b"lz4"] = lz4.frame.LZ4FrameDecompressor
# What a cut or corrupt file makes the walkers raise; lz4 uses RuntimeError.
DAMAGE = (EOFError, struct.error, sqlite3.Error, zstd.ZstdError, RuntimeError, OSError)


class Channel(NamedTuple):
    topic: str
    kind: str  # as in sensor_msgs/msg/JointState
    encoding: str  # "cdr" or "ros1"


Message = tuple[Channel, int, bytes]  # with the receive time in nanoseconds


def walk(path: Path) -> Iterator[Message]:
    with path.open("rb") as file:
        start = file.read(len(SQLITE))
        if start.startswith(ZSTD):
            yield from _walk_compressed(path)
        elif start.startswith(SQLITE):
            yield from _walk_sqlite(path)
        elif start.startswith(MCAP):
            file.seek(len(MCAP))
            yield from _walk_mcap(file, {}, {}, inner=False)
        elif start.startswith(ROS1):
            file.seek(len(ROS1))
            yield from _walk_ros1(file, {})
        else:
            raise EOFError("it does not start as a bag does")


def unpack(method: bytes, content: bytes) -> bytes:
    """As much as `content` yields, even when it is cut short."""
    if method in (b"", b"none"):
        return content
    if method not in _UNPACKERS:
        raise EOFError(f"unknown compression {method!r:.20}")
    return _UNPACKERS[method]().decompress(content, MAX_RECORD_BYTES)


def _walk_compressed(path: Path) -> Iterator[Message]:
    with tempfile.NamedTemporaryFile() as plain:
        damage: Exception | None = None
        try:
            with zstd.open(path) as packed:
                while block := packed.read1(1 << 16):
                    if not plain.tell() and block.startswith(ZSTD):
                        raise EOFError("it is compressed twice")
                    plain.write(block)
                    if plain.tell() > MAX_UNPACKED_BYTES:
                        raise EOFError(
                            f"it unpacks past the limit of {MAX_UNPACKED_BYTES >> 30} GB"
                        )
        except (EOFError, zstd.ZstdError) as error:
            damage = error
        plain.flush()
        try:
            yield from walk(Path(plain.name))
        except DAMAGE as error:
            damage = damage or error
        if damage:
            raise damage


def _is_torn(content: bytes, following: bytes) -> bool:
    """A power cut leaves zeros from some byte on, and no record starts with those."""
    return content.endswith(b"\0") and bool(following) and not any(following)


def _read(file: IO[bytes], size: int, whole: bool = True) -> bytes:
    content = file.read(min(size, MAX_RECORD_BYTES))
    return _whole(content, size) if whole else content


def _whole(content: bytes, size: int) -> bytes:
    if len(content) < size:
        raise EOFError("it ends inside a record")
    return content


def _sized(file: IO[bytes], whole: bool = True) -> bytes:
    return _read(file, struct.unpack("<I", _read(file, 4))[0], whole)


def _walk_mcap(
    file: IO[bytes], kinds: dict[int, str], channels: dict[int, Channel], inner: bool
) -> Iterator[Message]:
    closed, spoilt, head = False, 0, file.read(9)
    while head and not closed:
        code, size = struct.unpack("<BQ", _whole(head, 9))
        content = _read(file, size, whole=code != _CHUNK)
        head = file.read(9)
        if code == _MESSAGE and not _is_torn(content, head):
            number, _, received_ns = struct.unpack_from("<HIQ", content)
            if number in channels:
                yield channels[number], received_ns, content[22:]
        elif code == _SCHEMA:
            name = _sized(io.BytesIO(content[2:])).decode(errors="replace")
            kinds[struct.unpack_from("<H", content)[0]] = name
        elif code == _CHANNEL:
            (number, schema), rest = struct.unpack_from("<HH", content), io.BytesIO(content[4:])
            topic, encoding = (_sized(rest).decode(errors="replace") for _ in range(2))
            channels[number] = Channel(topic, kinds.get(schema, "unknown"), encoding)
        elif code == _CHUNK and not inner:
            (checksum,), rest = struct.unpack_from("<I", content, 24), io.BytesIO(content[28:])
            try:
                records = unpack(_sized(rest), rest.read()[8:])
                if checksum and len(content) == size and zlib.crc32(records) != checksum:
                    raise EOFError
                yield from _walk_mcap(io.BytesIO(records), kinds, channels, inner=True)
            except DAMAGE:
                spoilt += len(content) == size
        elif code == _FOOTER:
            closed = True
        elif code == 0:
            raise EOFError("it runs into zeros")
    if spoilt:
        raise EOFError(f"{spoilt} chunk(s) are corrupt")
    if not (inner or closed):
        raise EOFError("it has no end marker")


def _walk_sqlite(path: Path) -> Iterator[Message]:
    with contextlib.ExitStack() as stack:
        with path.open("rb") as file:
            page, pages = struct.unpack(">16xH10xI", file.read(32))
        page, size = 65536 if page < 512 else page, path.stat().st_size
        journal, cut = Path(f"{path}-wal"), size < page * pages
        address = f"{path.resolve().as_uri()}?immutable=1"
        if cut or (journal.exists() and journal.stat().st_size):
            # Recovery writes, so it works on a copy.
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "bag.db3"
            with shutil.copyfile(path, copy).open("r+b") as plain:
                plain.truncate(size - size % page)
            if journal.exists():
                shutil.copyfile(journal, f"{copy}-wal")
            address = copy.as_uri()
        database = stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))
        database.execute("PRAGMA writable_schema = ON")  # or a short file is refused outright
        topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
        channels = {number: Channel(*map(str, rest)) for number, *rest in topics}
        query = "SELECT topic_id, timestamp, data FROM messages NOT INDEXED"
        for number, received_ns, content in database.execute(query):
            if number in channels and isinstance(content, bytes) and type(received_ns) is int:
                yield channels[number], received_ns, content


def _fields(content: bytes) -> dict[bytes, bytes]:
    file, fields = io.BytesIO(content), {}
    while file.tell() < len(content):
        key, _, value = _sized(file).partition(b"=")
        fields[key] = value
    return fields


def _walk_ros1(
    file: IO[bytes], channels: dict[bytes, Channel], inner: bool = False
) -> Iterator[Message]:
    closed, spoilt, head = inner, 0, file.read(4)
    while head:
        if not (fields := _fields(_read(file, *struct.unpack("<I", _whole(head, 4))))):
            raise EOFError("it runs into zeros")
        code, number = fields.get(b"op"), fields.get(b"conn", b"")
        content = _sized(file, whole=code != _ROS1_CHUNK)
        head = file.read(4)
        if code == _ROS1_MESSAGE and number in channels and not _is_torn(content, head):
            whole, nano = struct.unpack("<II", fields.get(b"time", b""))
            yield channels[number], whole * 1_000_000_000 + nano, content
        elif code == _ROS1_CONNECTION:
            topic, kind = fields.get(b"topic", b""), _fields(content).get(b"type", b"")
            names = (topic, kind.replace(b"/", b"/msg/"), b"ros1")
            channels[number] = Channel(*(name.decode(errors="replace") for name in names))
            closed = True  # outside a chunk, connections stand in the index
        elif code == _ROS1_CHUNK and not inner:
            try:
                records = unpack(fields.get(b"compression", b""), content)
                yield from _walk_ros1(io.BytesIO(records), channels, inner=True)
            except DAMAGE:
                if not head:
                    raise
                spoilt += 1
    if spoilt:
        raise EOFError(f"{spoilt} chunk(s) are corrupt")
    if not closed:
        raise EOFError("it has no index")


# MERGED: The messages of a ROS 2 or ROS 1 bag, with no ROS, and whatever was lost from it.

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
        raise error_at(path, None, f"cannot be read: {error.strerror}") from None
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
        raise error_at(folder, None, f"is a folder with no .mcap, .db3 or .bag file; name {hint}")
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
