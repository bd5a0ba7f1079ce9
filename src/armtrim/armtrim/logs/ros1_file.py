"""Reads a ROS 1 bag from front to back, so that it needs no index."""

import io
import os
import struct
from collections.abc import Iterator
from typing import IO

from armtrim.logs.bag_records import (
    DAMAGE,
    Channel,
    Record,
    Scan,
    is_torn,
    read_prefixed,
    read_sized,
    require_size,
    unpack,
)

MAGIC = b"#ROSBAG V2.0\n"

# The opcodes of records.
_MESSAGE = b"\2"
_CHUNK = b"\5"
_CONNECTION = b"\7"


class Ros1Reader:
    """Yields the wanted messages of one open file, and raises one of `DAMAGE` where it is bad.

    Unwanted messages are skipped without being read, unless their chunk is compressed.
    """

    def __init__(self, file: IO[bytes], scan: Scan) -> None:
        self._file = file
        self._scan = scan
        self._size = os.fstat(file.fileno()).st_size
        self._channels: dict[bytes, int] = {}  # the scan's number, by the file's
        self._has_index = False
        self._corrupt_chunks = 0

    def __iter__(self) -> Iterator[Record]:
        self._file.seek(len(MAGIC))
        yield from self._records(self._file, self._size, in_chunk=False)
        if self._corrupt_chunks:
            raise EOFError(f"{self._corrupt_chunks} chunk(s) are corrupt")
        if not self._has_index:
            raise EOFError("it has no index")

    def _records(self, file: IO[bytes], end: int, in_chunk: bool) -> Iterator[Record]:
        """Yield the messages from where the file stands up to the offset `end`."""
        while file.tell() < end:
            fields = _fields(read_prefixed(file))
            if not fields:
                raise EOFError("it runs into zeros")
            (size,) = struct.unpack("<I", read_sized(file, 4))
            stop = file.tell() + size
            opcode = fields.get(b"op")
            connection = fields.get(b"conn", b"")
            if opcode == _CHUNK and not in_chunk:
                yield from self._chunk(fields.get(b"compression", b""), size)
            elif stop > end:
                raise EOFError("it ends inside a record")
            elif opcode == _MESSAGE and connection in self._channels:
                yield from self._message(file, size, self._channels[connection], fields)
            elif opcode == _CONNECTION:
                topic = fields.get(b"topic", b"").decode(errors="replace")
                kind = _fields(read_sized(file, size)).get(b"type", b"").decode(errors="replace")
                channel = Channel(topic, kind.replace("/", "/msg/"), "ros1")
                self._channels[connection] = self._scan.number(channel)
                self._has_index |= not in_chunk  # Outside a chunk, connections stand in the index.
            file.seek(stop)

    def _message(
        self, file: IO[bytes], size: int, number: int, fields: dict[bytes, bytes]
    ) -> tuple[Record, ...]:
        """Count a message, and return it if it is wanted."""
        if not self._scan.wanted[number]:
            self._scan.counts[number] += 1
            return ()
        content = read_sized(file, size)
        if is_torn(content, file.read(4)):
            return ()
        seconds, nanoseconds = struct.unpack("<II", fields.get(b"time", b""))
        self._scan.counts[number] += 1
        return ((number, seconds * 1_000_000_000 + nanoseconds, content),)

    def _chunk(self, compression: bytes, size: int) -> Iterator[Record]:
        stop = self._file.tell() + size
        self._scan.file_done = min(stop / self._size, 1.0)
        try:
            if compression == b"none":
                yield from self._records(self._file, min(stop, self._size), in_chunk=True)
            else:
                records = unpack(compression, read_sized(self._file, size, whole=False))
                yield from self._records(io.BytesIO(records), len(records), in_chunk=True)
        except DAMAGE:
            if stop >= self._size:  # The file ends here, so it was cut and is not corrupt.
                raise
            self._corrupt_chunks += 1


def _fields(content: bytes) -> dict[bytes, bytes]:
    """Parse the `name=value` fields of a header."""
    fields = {}
    start = 0
    while start < len(content):
        (size,) = struct.unpack_from("<I", content, start)
        start += 4 + size
        name, _, value = require_size(content[start - size : start], size).partition(b"=")
        fields[name] = value
    return fields
