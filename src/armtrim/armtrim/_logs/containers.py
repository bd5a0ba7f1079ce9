"""Walks MCAP, sqlite3 and ROS 1 bag files from front to back.

The usual readers start from the index at the end of a file, which a recorder that was killed
never wrote. These need none, and give every message up to the damage before they raise.
"""

import bz2
import contextlib
import io
import shutil
import sqlite3
import struct
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import lz4.frame

from armtrim._files import MEGABYTE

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
