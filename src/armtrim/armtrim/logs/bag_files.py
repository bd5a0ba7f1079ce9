"""Reads the messages of a ROS 2 or ROS 1 bag without ROS, and reports what was lost from it.

MCAP, sqlite3 and ROS 1 files are read from front to back. The usual readers start from the index
at the end of a file, which a recorder that was killed never wrote. The readers here need no index,
and yield every message up to the damage before they raise.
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
from typing import IO, Any, NamedTuple

import lz4.frame

from armtrim.documents import content_of, read_nodes
from armtrim.errors import InputError, error_at
from armtrim.files import MEGABYTE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# The bytes that each format starts with.
MCAP = b"\x89MCAP0\r\n"
SQLITE = b"SQLite format 3\0"
ROS1 = b"#ROSBAG V2.0\n"
ZSTD = b"(\xb5/\xfd"

MAX_RECORD_BYTES = 512 * MEGABYTE
MAX_UNPACKED_BYTES = 32 * 1024 * MEGABYTE
_METADATA = "metadata.yaml"
_MAX_METADATA_BYTES = 16 * MEGABYTE
_MAX_METADATA_VALUES = 500_000
_BAG_FILE = re.compile(r".*\.(mcap|db3|bag|bag\.active)(\.zstd)?")

# The opcodes of records.
_MCAP_FOOTER = 2
_MCAP_SCHEMA = 3
_MCAP_CHANNEL = 4
_MCAP_MESSAGE = 5
_MCAP_CHUNK = 6
_ROS1_MESSAGE = b"\2"
_ROS1_CHUNK = b"\5"
_ROS1_CONNECTION = b"\7"

_DECOMPRESSORS: dict[bytes, Any] = {
    b"zstd": zstd.ZstdDecompressor,
    b"bz2": bz2.BZ2Decompressor,
    b"lz4": lz4.frame.LZ4FrameDecompressor,
}
# What a cut or corrupt file makes the readers raise; lz4 uses RuntimeError.
DAMAGE = (EOFError, struct.error, sqlite3.Error, zstd.ZstdError, RuntimeError, OSError)


class Channel(NamedTuple):
    """A topic, its message type as in `sensor_msgs/msg/JointState`, and "cdr" or "ros1"."""

    topic: str
    kind: str
    encoding: str


Message = tuple[Channel, int, bytes]  # the channel, the receive time in ns, and the content


def is_bag(path: Path) -> bool:
    """Return whether a path should be read as a bag, by its name or its first bytes."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 (never raises)
    if is_folder or path.name == _METADATA or _BAG_FILE.fullmatch(path.name):
        return True
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return file.read(len(SQLITE)).startswith((MCAP, SQLITE, ROS1, ZSTD))
    except OSError:
        return False


def messages(path: Path, warnings: list[str]) -> Iterator[Message]:
    """Yield every readable message from a bag's folder, or from one of its files.

    Whatever is wrong with the bag is appended to `warnings`.
    """
    folder = path.parent if path.name == _METADATA else path
    try:
        is_folder = stat.S_ISDIR(folder.stat().st_mode)
        parts = _bag_files(folder) if is_folder else [path]
    except OSError as error:
        raise error_at(path, None, f"cannot be read: {error.strerror}") from None
    expected = _check_metadata(folder, parts, warnings) if is_folder else 0
    total = 0
    for part in parts:
        count = 0
        try:
            for message in _walk(part):
                count += 1
                yield message
        except DAMAGE as error:
            cause = getattr(error, "strerror", None) or error
            warnings.append(
                f"{part.name} is cut short or damaged ({cause}); {count} messages of it were read."
            )
        total += count
    if total < expected:
        warnings.append(f"{expected - total} of the {expected} messages in {_METADATA} are lost.")


def unpack(method: bytes, content: bytes) -> bytes:
    """Decompress as much as `content` yields, even when it is cut short."""
    if method in (b"", b"none"):
        return content
    if method not in _DECOMPRESSORS:
        raise EOFError(f"unknown compression {method!r:.20}")
    return _DECOMPRESSORS[method]().decompress(content, MAX_RECORD_BYTES)


def _bag_files(folder: Path) -> list[Path]:
    """Return the files of a bag's folder, in the order in which they were recorded."""
    # macOS leaves a ._name beside each file that it copies.
    names = {entry.name for entry in folder.iterdir() if not entry.name.startswith("._")}
    names = set(filter(_BAG_FILE.fullmatch, names))
    # `ros2 bag play` leaves the unpacked file beside the compressed one.
    names -= {f"{name}.zstd" for name in names}
    if not names:
        inner = sorted(entry.parent.name for entry in folder.glob(f"*/{_METADATA}"))
        hint = f"one of the bags in it: {', '.join(inner):.300}" if inner else "each log's own file"
        raise error_at(folder, None, f"is a folder with no .mcap, .db3 or .bag file; name {hint}")
    return [folder / name for name in sorted(names, key=_with_padded_numbers)]


def _with_padded_numbers(name: str) -> str:
    """Return a key by which bag_2 sorts before bag_10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _check_metadata(folder: Path, parts: list[Path], warnings: list[str]) -> int:
    """Warn of missing files, and return how many messages were recorded, or 0 if unknown."""
    if all(".bag" in part.suffixes for part in parts):
        return 0
    path = folder / _METADATA
    try:
        document = read_nodes(path, _MAX_METADATA_BYTES, _MAX_METADATA_VALUES)
        content = content_of(path, document) if document else {}
        stated = content["rosbag2_bagfile_information"]
        listed = {Path(name).name.removesuffix(".zstd") for name in stated["relative_file_paths"]}
        expected = int(stated["message_count"])
    except (InputError, LookupError, TypeError, ValueError, OverflowError):
        state = "cannot be read" if os.path.lexists(path) else "is missing"
        warnings.append(f"{_METADATA} {state}; the bag's files were read without it.")
        return 0
    missing = sorted(listed - {part.name.removesuffix(".zstd") for part in parts})
    if missing:
        warnings.append(f"Listed in {_METADATA} but missing: {', '.join(missing):.300}.")
    return expected


def _walk(path: Path) -> Iterator[Message]:
    """Yield the messages of one file in any of the formats, and raise `DAMAGE` where it is bad."""
    with path.open("rb") as file:
        start = file.read(len(SQLITE))
        if start.startswith(ZSTD):
            yield from _walk_compressed(path)
        elif start.startswith(SQLITE):
            yield from _walk_sqlite(path)
        elif start.startswith(MCAP):
            file.seek(len(MCAP))
            yield from _walk_mcap(file, {}, {}, in_chunk=False)
        elif start.startswith(ROS1):
            file.seek(len(ROS1))
            yield from _walk_ros1(file, {}, in_chunk=False)
        else:
            raise EOFError("it does not start as a bag does")


def _walk_compressed(path: Path) -> Iterator[Message]:
    """Decompress as much of a file as possible into a temporary one, and read that."""
    with tempfile.NamedTemporaryFile() as plain:
        damage: Exception | None = None
        try:
            _decompress_file(path, plain)
        except (EOFError, zstd.ZstdError) as error:
            damage = error
        plain.flush()
        try:
            yield from _walk(Path(plain.name))
        except DAMAGE as error:
            damage = damage or error
        if damage:
            raise damage


def _decompress_file(path: Path, plain: IO[bytes]) -> None:
    with zstd.open(path) as packed:
        block = packed.read1(1 << 16)
        if block.startswith(ZSTD):
            raise EOFError("it is compressed twice")
        while block:
            plain.write(block)
            if plain.tell() > MAX_UNPACKED_BYTES:
                raise EOFError(f"it unpacks past the limit of {MAX_UNPACKED_BYTES >> 30} GB")
            block = packed.read1(1 << 16)


def _is_torn(content: bytes, following: bytes) -> bool:
    """Return whether a record runs into the zeros that a power cut leaves from some byte on.

    No record starts with zeros, so the bytes that follow it tell.
    """
    return content.endswith(b"\0") and bool(following) and not any(following)


def _read(file: IO[bytes], size: int, whole: bool = True) -> bytes:
    """Read `size` bytes. Fewer count as damage, unless `whole` is false."""
    content = file.read(min(size, MAX_RECORD_BYTES))
    return _require_size(content, size) if whole else content


def _require_size(content: bytes, size: int) -> bytes:
    if len(content) < size:
        raise EOFError("it ends inside a record")
    return content


def _read_prefixed(file: IO[bytes], whole: bool = True) -> bytes:
    """Read a 32-bit length, and then that many bytes."""
    (size,) = struct.unpack("<I", _read(file, 4))
    return _read(file, size, whole)


def _read_string(file: IO[bytes]) -> str:
    return _read_prefixed(file).decode(errors="replace")


def _walk_mcap(
    file: IO[bytes], kinds: dict[int, str], channels: dict[int, Channel], in_chunk: bool
) -> Iterator[Message]:
    """Read MCAP records, and add the schemas and channels among them to `kinds` and `channels`."""
    closed = False
    corrupt_chunks = 0
    header = file.read(9)
    while header and not closed:
        opcode, size = struct.unpack("<BQ", _require_size(header, 9))
        content = _read(file, size, whole=opcode != _MCAP_CHUNK)
        header = file.read(9)
        if opcode == _MCAP_MESSAGE and not _is_torn(content, header):
            channel_id, _, received_ns = struct.unpack_from("<HIQ", content)
            if channel_id in channels:
                yield channels[channel_id], received_ns, content[22:]
        elif opcode == _MCAP_SCHEMA:
            name = _read_string(io.BytesIO(content[2:]))
            (schema_id,) = struct.unpack_from("<H", content)
            kinds[schema_id] = name
        elif opcode == _MCAP_CHANNEL:
            channel_id, schema_id = struct.unpack_from("<HH", content)
            rest = io.BytesIO(content[4:])
            topic = _read_string(rest)
            encoding = _read_string(rest)
            channels[channel_id] = Channel(topic, kinds.get(schema_id, "unknown"), encoding)
        elif opcode == _MCAP_CHUNK and not in_chunk:
            # A chunk that is cut short has no valid checksum, but its first messages are good.
            complete = len(content) == size
            (checksum,) = struct.unpack_from("<I", content, 24)
            try:
                records = _mcap_chunk_records(content, checksum if complete else 0)
                yield from _walk_mcap(io.BytesIO(records), kinds, channels, in_chunk=True)
            except DAMAGE:
                if complete:
                    corrupt_chunks += 1
        elif opcode == _MCAP_FOOTER:
            closed = True
        elif opcode == 0:
            raise EOFError("it runs into zeros")
    if corrupt_chunks:
        raise EOFError(f"{corrupt_chunks} chunk(s) are corrupt")
    if not (in_chunk or closed):
        raise EOFError("it has no end marker")


def _mcap_chunk_records(chunk: bytes, checksum: int) -> bytes:
    """Decompress a chunk's records. As in the format, a checksum of zero is not checked."""
    rest = io.BytesIO(chunk[28:])  # after two times, the uncompressed size and the checksum
    compression = _read_prefixed(rest)
    records = unpack(compression, rest.read()[8:])
    if checksum and zlib.crc32(records) != checksum:
        raise EOFError("a chunk has the wrong checksum")
    return records


def _walk_sqlite(path: Path) -> Iterator[Message]:
    with _open_database(path) as database:
        database.execute("PRAGMA writable_schema = ON")  # or a short file is refused outright
        topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
        channels = {
            topic_id: Channel(str(name), str(kind), str(encoding))
            for topic_id, name, kind, encoding in topics
        }
        query = "SELECT topic_id, timestamp, data FROM messages NOT INDEXED"
        for topic_id, received_ns, content in database.execute(query):
            if topic_id in channels and isinstance(content, bytes) and isinstance(received_ns, int):
                yield channels[topic_id], received_ns, content


@contextlib.contextmanager
def _open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a database without changing it, even if it is cut short or has a journal left over."""
    with path.open("rb") as file:
        page_bytes, pages = struct.unpack(">16xH10xI", file.read(32))
    if page_bytes < 512:  # the header writes the largest page size as 1
        page_bytes = 65536
    size = path.stat().st_size
    journal = Path(f"{path}-wal")
    with contextlib.ExitStack() as stack:
        address = f"{path.resolve().as_uri()}?immutable=1"
        if size < page_bytes * pages or (journal.exists() and journal.stat().st_size):
            # Recovery writes, so it works on a copy.
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "bag.db3"
            shutil.copyfile(path, copy)
            os.truncate(copy, size - size % page_bytes)
            if journal.exists():
                shutil.copyfile(journal, f"{copy}-wal")
            address = copy.as_uri()
        yield stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))


def _ros1_fields(content: bytes) -> dict[bytes, bytes]:
    """Parse the `name=value` fields of a ROS 1 header."""
    file = io.BytesIO(content)
    fields = {}
    while file.tell() < len(content):
        name, _, value = _read_prefixed(file).partition(b"=")
        fields[name] = value
    return fields


def _walk_ros1(
    file: IO[bytes], channels: dict[bytes, Channel], in_chunk: bool
) -> Iterator[Message]:
    """Read ROS 1 records, and add the connections among them to `channels`."""
    has_index = False
    corrupt_chunks = 0
    length = file.read(4)
    while length:
        (header_size,) = struct.unpack("<I", _require_size(length, 4))
        fields = _ros1_fields(_read(file, header_size))
        if not fields:
            raise EOFError("it runs into zeros")
        opcode = fields.get(b"op")
        connection = fields.get(b"conn", b"")
        content = _read_prefixed(file, whole=opcode != _ROS1_CHUNK)
        length = file.read(4)
        if opcode == _ROS1_MESSAGE and connection in channels and not _is_torn(content, length):
            seconds, nanoseconds = struct.unpack("<II", fields.get(b"time", b""))
            yield channels[connection], seconds * 1_000_000_000 + nanoseconds, content
        elif opcode == _ROS1_CONNECTION:
            topic = fields.get(b"topic", b"").decode(errors="replace")
            kind = _ros1_fields(content).get(b"type", b"").decode(errors="replace")
            channels[connection] = Channel(topic, kind.replace("/", "/msg/"), "ros1")
            has_index = True  # outside a chunk, connections stand in the index
        elif opcode == _ROS1_CHUNK and not in_chunk:
            try:
                records = unpack(fields.get(b"compression", b""), content)
                yield from _walk_ros1(io.BytesIO(records), channels, in_chunk=True)
            except DAMAGE:
                if not length:  # the file ends here, so it was cut and is not corrupt
                    raise
                corrupt_chunks += 1
    if corrupt_chunks:
        raise EOFError(f"{corrupt_chunks} chunk(s) are corrupt")
    if not (in_chunk or has_index):
        raise EOFError("it has no index")
