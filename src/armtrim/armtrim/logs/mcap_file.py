"""Reads an MCAP file from front to back, using its index where there is one.

The index lets the reader skip unwanted messages, such as images, without reading them. A recorder
that was killed wrote no summary, so its file is read record by record, up to the damage.
"""

import contextlib
import io
import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np

from armtrim.logs.bag_records import (
    DAMAGE,
    MAX_RECORD_BYTES,
    Batch,
    Channel,
    Record,
    Scan,
    byte_rows,
    is_torn,
    read_prefixed,
    read_sized,
    require_size,
    unpack,
)

MAGIC = b"\x89MCAP0\r\n"

# The opcodes of records.
_FOOTER = 2
_SCHEMA = 3
_CHANNEL = 4
_MESSAGE = 5
_CHUNK = 6
_MESSAGE_INDEX = 7

_RECORD_HEADER = struct.Struct("<BQ")  # the opcode and the length of the rest
_FOOTER_RECORD = struct.Struct("<BQQ12x8s")  # with the summary's offset, and the closing magic
_CHUNK_HEADER = struct.Struct("<16xQII")  # the records' size and checksum, the compression's length
_MESSAGE_HEADER = np.dtype(
    [
        ("opcode", "u1"),
        ("length", "<u8"),
        ("channel", "<u2"),
        ("sequence", "<u4"),
        ("received_ns", "<u8"),
        ("published_ns", "<u8"),
    ]
)
_MIN_SKIP_BYTES = 1 << 15  # reading less than this is quicker than skipping it


class McapReader:
    """Yields the wanted messages of one open file, and raises one of `DAMAGE` where it is bad."""

    def __init__(self, file: IO[bytes], scan: Scan) -> None:
        self._file = file
        self._scan = scan
        self._size = os.fstat(file.fileno()).st_size
        self._kinds: dict[int, str] = {}  # by the file's number for the schema
        self._channels: dict[int, int] = {}  # the scan's number, by the file's
        self._has_summary = False

    def __iter__(self) -> Iterator[Record | Batch]:
        with contextlib.suppress(*DAMAGE):
            self._read_summary()
        self._file.seek(len(MAGIC))
        corrupt_chunks = 0
        closed = False
        for opcode, size, content in self._records(self._file):
            start = self._file.tell()
            self._scan.file_done = start / self._size
            if opcode == _MESSAGE:
                yield from self._message(content)
            elif opcode == _CHUNK:
                try:
                    yield from self._chunk(size)
                except DAMAGE:
                    if start + size <= self._size:  # or else the file was cut here
                        corrupt_chunks += 1
                self._file.seek(min(start + size, self._size))
            elif opcode == _FOOTER:
                closed = True
                break
        if corrupt_chunks:
            raise EOFError(f"{corrupt_chunks} chunk(s) are corrupt")
        if not closed:
            raise EOFError("it has no end marker")

    def _read_summary(self) -> None:
        """Learn the channels from the end of the file, since their chunks may be skipped."""
        self._file.seek(-_FOOTER_RECORD.size, os.SEEK_END)
        opcode, _, start, magic = _FOOTER_RECORD.unpack(self._file.read())
        if opcode != _FOOTER or magic != MAGIC or not 0 < start < self._size:
            return
        self._file.seek(start)
        for opcode, _, _ in self._records(self._file):
            if opcode in (_CHUNK, _FOOTER):
                self._has_summary = opcode == _FOOTER
                return

    def _records(self, file: IO[bytes]) -> Iterator[tuple[int, int, bytes]]:
        """Yield each record's opcode, size and content, and take note of schemas and channels.

        A chunk comes without its content. The caller reads that, and leaves the file at its end.
        """
        header = file.read(_RECORD_HEADER.size)
        while header:
            opcode, size = _RECORD_HEADER.unpack(require_size(header, _RECORD_HEADER.size))
            if opcode == 0:
                raise EOFError("it runs into zeros")
            if opcode == _CHUNK and file is self._file:
                yield opcode, size, b""
                header = file.read(_RECORD_HEADER.size)
                continue
            content = read_sized(file, size)
            header = file.read(_RECORD_HEADER.size)
            if opcode == _SCHEMA:
                name = _read_string(io.BytesIO(content[2:]))
                (schema,) = struct.unpack_from("<H", content)
                self._kinds[schema] = name
            elif opcode == _CHANNEL:
                self._add_channel(content)
            elif opcode != _MESSAGE or not is_torn(content, header):
                yield opcode, size, content

    def _add_channel(self, content: bytes) -> None:
        channel, schema = struct.unpack_from("<HH", content)
        rest = io.BytesIO(content[4:])
        topic = _read_string(rest)
        encoding = _read_string(rest)
        kind = self._kinds.get(schema, "unknown")
        self._channels[channel] = self._scan.number(Channel(topic, kind, encoding))

    def _message(self, content: bytes) -> tuple[Record, ...]:
        """Count a message, and return it if it is wanted."""
        channel, _, received_ns = struct.unpack_from("<HIQ", content)
        number = self._channels.get(channel)
        if number is None:
            return ()
        self._scan.counts[number] += 1
        return ((number, received_ns, content[22:]),) if self._scan.wanted[number] else ()

    def _chunk(self, size: int) -> Iterator[Record | Batch]:
        """Yield the messages of the chunk that the file stands at."""
        start = self._file.tell()
        index = self._index_at(start + size) if self._has_summary else {}
        if index:
            try:
                batches = self._indexed_messages(start, size, index)
            except DAMAGE:
                pass  # The fault may lie in the index, so the chunk is read without it.
            else:
                for channel, offsets in index.items():
                    self._scan.counts[self._channels[channel]] += len(offsets)
                yield from batches
                return
        for opcode, _, content in self._records(io.BytesIO(self._unpacked(start, size))):
            if opcode == _MESSAGE:
                yield from self._message(content)

    def _index_at(self, position: int) -> dict[int, np.ndarray]:
        """Return the offsets of a chunk's messages by channel, or none if its index is unusable."""
        index: dict[int, np.ndarray] = {}
        self._file.seek(min(position, self._size))
        try:
            while True:
                opcode, size = _RECORD_HEADER.unpack(self._file.read(_RECORD_HEADER.size))
                if opcode != _MESSAGE_INDEX:
                    return index
                content = read_sized(self._file, size)
                channel, length = struct.unpack_from("<HI", content)
                if channel in index or channel not in self._channels or length != size - 6:
                    return {}
                if length >= 16:
                    times_and_offsets = np.frombuffer(content, "<i8", length // 16 * 2, 6)
                    index[channel] = times_and_offsets[1::2]
        except DAMAGE:
            return {}

    def _indexed_messages(self, start: int, size: int, index: dict[int, np.ndarray]) -> list[Batch]:
        """Return the wanted messages of a chunk as one batch, if it has any."""
        numbers = [self._channels[channel] for channel in index]
        is_wanted = [self._scan.wanted[number] for number in numbers]
        if not any(is_wanted):
            return []
        offsets = np.concatenate(list(index.values()))
        order = np.argsort(offsets)
        offsets = offsets[order]
        entry = np.repeat(np.arange(len(index)), [len(each) for each in index.values()])[order]
        wanted = np.array(is_wanted)[entry]

        self._file.seek(start)
        header = self._file.read(_CHUNK_HEADER.size)
        records_size, checksum, is_compressed = _CHUNK_HEADER.unpack(header)
        if offsets[0] < 0 or not int(offsets[-1]) < records_size <= MAX_RECORD_BYTES:
            raise EOFError("the index does not fit its chunk")
        starts = offsets[wanted]
        rooms = np.diff(offsets, append=records_size)[wanted]
        if is_compressed or checksum:
            data = require_size(self._unpacked(start, size), records_size)
        else:
            data, starts = self._read_spans(start + _CHUNK_HEADER.size + 8, starts, rooms)

        if rooms.min() < _MESSAGE_HEADER.itemsize:
            raise EOFError("the index does not fit its chunk")
        headers = byte_rows(data, starts, _MESSAGE_HEADER.itemsize).view(_MESSAGE_HEADER)[:, 0]
        sizes = headers["length"].astype(np.int64) + _RECORD_HEADER.size - _MESSAGE_HEADER.itemsize
        fits = (sizes >= 0) & (sizes <= rooms - _MESSAGE_HEADER.itemsize)
        fits &= headers["opcode"] == _MESSAGE
        fits &= headers["channel"] == np.array(list(index))[entry[wanted]]
        if not fits.all():
            raise EOFError("the index does not fit its chunk")
        channels = np.array(numbers)[entry[wanted]]
        received_ns = headers["received_ns"].astype(float)
        return [Batch(data, channels, received_ns, starts + _MESSAGE_HEADER.itemsize, sizes)]

    def _read_spans(
        self, base: int, starts: np.ndarray, sizes: np.ndarray
    ) -> tuple[bytes, np.ndarray]:
        """Read spans of the file from `base` on. Return their bytes, and where each is in those."""
        stops = starts + sizes
        breaks = np.flatnonzero(starts[1:] - stops[:-1] > _MIN_SKIP_BYTES) + 1
        parts = []
        moved = np.empty_like(starts)
        length = 0
        for first, end in zip([0, *breaks], [*breaks, len(starts)], strict=True):
            self._file.seek(base + int(starts[first]))
            parts.append(read_sized(self._file, int(stops[end - 1] - starts[first])))
            moved[first:end] = starts[first:end] - starts[first] + length
            length += len(parts[-1])
        return b"".join(parts), moved

    def _unpacked(self, start: int, size: int) -> bytes:
        """Return a chunk's records. As in the format, a checksum of zero is not checked."""
        self._file.seek(start)
        chunk = read_sized(self._file, size, whole=False)
        _, checksum, length = _CHUNK_HEADER.unpack_from(chunk)
        after_name = _CHUNK_HEADER.size + length
        records = unpack(chunk[_CHUNK_HEADER.size : after_name], chunk[after_name + 8 :])
        # A chunk that is cut short has no valid checksum, but its first messages are good.
        if checksum and len(chunk) == size and zlib.crc32(records) != checksum:
            raise EOFError("a chunk has the wrong checksum")
        return records


def _read_string(file: IO[bytes]) -> str:
    return read_prefixed(file).decode(errors="replace")
