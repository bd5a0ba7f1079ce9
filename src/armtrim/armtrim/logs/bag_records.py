"""What the readers of the bag formats share: channels, batches of messages, and guarded reads."""

import bz2
import sqlite3
import struct
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import lz4.frame
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from armtrim.files import MEGABYTE

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZSTD = b"(\xb5/\xfd"  # the bytes that compressed data starts with
MAX_RECORD_BYTES = 512 * MEGABYTE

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


Record = tuple[int, int, bytes]  # the channel's number in a `Scan`, receive time in ns, and content


class Scan:
    """One pass over a bag: which channels are wanted, and what has been met so far.

    Attributes:
        channels: Every channel of the bag's files. Its place in this list is its number.
        wanted: Whether to read the messages of each of those.
        counts: How many messages were read or skipped, by the number of their channel.
        file_done: The fraction of the present file that has been passed.
    """

    def __init__(self, is_wanted: Callable[[Channel], bool]) -> None:
        self.channels: list[Channel] = []
        self.wanted: list[bool] = []
        self.counts = Counter[int]()
        self.file_done = 0.0
        self._is_wanted = is_wanted
        self._numbers: dict[Channel, int] = {}

    def number(self, channel: Channel) -> int:
        """Return a channel's number, which is the same in every file of the bag."""
        if channel not in self._numbers:
            self._numbers[channel] = len(self.channels)
            self.channels.append(channel)
            self.wanted.append(self._is_wanted(channel))
        return self._numbers[channel]


@dataclass(frozen=True, eq=False)
class Batch:
    """Many messages in the order of the bag, as places in one buffer. Each array is (T,).

    Attributes:
        data: The buffer.
        channels: The number of each message's channel.
        received_ns: When each was recorded.
        starts: Where each starts in the buffer.
        sizes: The length of each.
    """

    data: bytes
    channels: np.ndarray
    received_ns: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @staticmethod
    def of(records: Sequence[Record]) -> "Batch":
        """Return the batch of some single messages."""
        channels, received_ns, contents = zip(*records, strict=True)
        sizes = np.fromiter(map(len, contents), np.int64, len(contents))
        times = np.array(received_ns, dtype=float)
        return Batch(b"".join(contents), np.array(channels), times, sizes.cumsum() - sizes, sizes)

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """Return one batch with the messages of several."""
        if len(batches) == 1:
            return batches[0]
        offsets = np.cumsum([0, *(len(batch.data) for batch in batches[:-1])])
        starts = [batch.starts + offset for batch, offset in zip(batches, offsets, strict=True)]
        return Batch(
            b"".join(batch.data for batch in batches),
            np.concatenate([batch.channels for batch in batches]),
            np.concatenate([batch.received_ns for batch in batches]),
            np.concatenate(starts),
            np.concatenate([batch.sizes for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.starts)

    def part(self, rows: np.ndarray) -> "Batch":
        """Return some of the messages, in the same buffer."""
        return Batch(
            self.data,
            self.channels[rows],
            self.received_ns[rows],
            self.starts[rows],
            self.sizes[rows],
        )

    def records(self) -> Iterator[Record]:
        """Yield the messages one by one."""
        columns = (self.channels, self.received_ns, self.starts, self.sizes)
        for channel, received_ns, start, size in zip(*(c.tolist() for c in columns), strict=True):
            yield channel, int(received_ns), self.data[start : start + size]


def byte_rows(data: bytes, starts: np.ndarray, size: int) -> np.ndarray:
    """Return a copy of the `size` bytes at each of `starts`, as (T, size)."""
    return sliding_window_view(np.frombuffer(data, np.uint8), size)[starts]


def unpack(method: bytes, content: bytes) -> bytes:
    """Decompress as much as `content` yields, even when it is cut short."""
    if method in (b"", b"none"):
        return content
    if method not in _DECOMPRESSORS:
        raise EOFError(f"unknown compression {method!r:.20}")
    return _DECOMPRESSORS[method]().decompress(content, MAX_RECORD_BYTES)


def is_torn(content: bytes, following: bytes) -> bool:
    """Return whether a record runs into the zeros that a power cut leaves from some byte on.

    No record starts with zeros, so the bytes that follow it tell.
    """
    return content.endswith(b"\0") and bool(following) and not any(following)


def read_sized(file: IO[bytes], size: int, whole: bool = True) -> bytes:
    """Read `size` bytes. Fewer count as damage, unless `whole` is false."""
    content = file.read(min(size, MAX_RECORD_BYTES))
    return require_size(content, size) if whole else content


def require_size(content: bytes, size: int) -> bytes:
    """Return `content`, and raise `EOFError` if it is shorter than `size`."""
    if len(content) < size:
        raise EOFError("it ends inside a record")
    return content


def read_prefixed(file: IO[bytes]) -> bytes:
    """Read a 32-bit length, and then that many bytes."""
    (size,) = struct.unpack("<I", read_sized(file, 4))
    return read_sized(file, size)
