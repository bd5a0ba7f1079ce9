"""Finds the files of a ROS 2 or ROS 1 bag, reads their messages, and reports what was lost.

The usual readers start from the index at the end of a file, which a recorder that was killed never
wrote. The readers here need no index, and yield every message up to the damage before they raise.
"""

import contextlib
import os
import re
import shutil
import sqlite3
import stat
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from armtrim.documents import content_of, read_nodes
from armtrim.errors import ArmtrimError, InputError, error_at
from armtrim.files import MEGABYTE, is_disk_full
from armtrim.logs import mcap_file, ros1_file
from armtrim.logs.bag_records import DAMAGE, ZSTD, Batch, Channel, Record, Scan, zstd

MAX_UNPACKED_BYTES = 32 * 1024 * MEGABYTE
_SQLITE = b"SQLite format 3\0"
_METADATA = "metadata.yaml"
_MAX_METADATA_BYTES = 16 * MEGABYTE
_MAX_METADATA_VALUES = 500_000
_BAG_FILE = re.compile(r".*\.(mcap|db3|bag|bag\.active)(\.zstd)?")
_BATCH_BYTES = MEGABYTE
_BATCH_RECORDS = 4096


def is_bag(path: Path) -> bool:
    """Return whether a path should be read as a bag, by its name or its first bytes."""
    is_folder = os.path.isdir(path)  # noqa: PTH112 (never raises)
    if is_folder or path.name == _METADATA or _BAG_FILE.fullmatch(path.name):
        return True
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        starts = (mcap_file.MAGIC, _SQLITE, ros1_file.MAGIC, ZSTD)
        with path.open("rb") as file:
            return file.read(len(_SQLITE)).startswith(starts)
    except OSError:
        return False


def whole_bag(path: Path) -> Path:
    """Return the folder of the ROS 2 bag that a file is a part of, and otherwise the path itself.

    The metadata tells or, if a killed recorder left none, the name that rosbag2 gives each part.
    """
    folder = path.parent
    if path.name == _METADATA:
        return folder
    if not _BAG_FILE.fullmatch(path.name) or not os.path.isfile(path):  # noqa: PTH113 (never raises)
        return path
    stated = _stated(folder)
    if stated is not None:
        listed, _ = stated
        is_part = len(listed) > 1 and path.name.removesuffix(".zstd") in listed
    else:
        numbered = re.escape(folder.resolve().name) + r"_\d+\.(mcap|db3)(\.zstd)?"
        is_part = re.fullmatch(numbered, path.name) is not None
    return folder if is_part else path


class BagReader:
    """Yields every readable message of some of a bag's channels, in batches of about a megabyte.

    Args:
        path: The bag's folder, or one of its files.
        warnings: Whatever is wrong with the bag is appended to this list.
        is_wanted: Says whether to read a channel's messages.

    Attributes:
        scan: The channels, which a batch gives by their numbers.
        done: The fraction of the bag that has been passed.
    """

    def __init__(
        self, path: Path, warnings: list[str], is_wanted: Callable[[Channel], bool]
    ) -> None:
        self.scan = Scan(is_wanted)
        self.done = 0.0
        self._warnings = warnings
        whole = whole_bag(path)
        try:
            is_folder = stat.S_ISDIR(whole.stat().st_mode)
            self._files = _bag_files(whole) if is_folder else [path]
        except OSError as error:
            raise error_at(path, None, f"cannot be read: {error.strerror}") from None
        self._expected = _check_metadata(whole, self._files, warnings) if is_folder else 0

    def __iter__(self) -> Iterator[Batch]:
        counts = self.scan.counts
        for index, path in enumerate(self._files):
            before = counts.total()
            self.scan.file_done = 0.0
            for batch in _batched(self._walk_to_damage(path, before)):
                self.done = (index + self.scan.file_done) / len(self._files)
                yield batch
        lost = self._expected - counts.total()
        if lost > 0:
            warning = f"{lost} of the {self._expected} messages in {_METADATA} are lost."
            self._warnings.append(warning)

    def _walk_to_damage(self, path: Path, count_before: int) -> Iterator[Record | Batch]:
        try:
            yield from _walk(path, self.scan)
        except DAMAGE as error:
            cause = getattr(error, "strerror", None) or error
            count = self.scan.counts.total() - count_before
            self._warnings.append(
                f"{path.name} is cut short or damaged ({cause}); {count} messages of it were read."
            )


def messages(path: Path, warnings: list[str]) -> Iterator[tuple[Channel, int, bytes]]:
    """Yield the channel, the receive time in ns and the content of each message in a bag.

    Whatever is wrong with the bag is appended to `warnings`.
    """
    reader = BagReader(path, warnings, lambda _: True)
    for batch in reader:
        for number, received_ns, content in batch.records():
            yield reader.scan.channels[number], received_ns, content


def _batched(found: Iterable[Record | Batch]) -> Iterator[Batch]:
    """Gather single messages and small batches into large batches, in their order."""
    batches: list[Batch] = []
    records: list[Record] = []
    size = 0
    for item in found:
        if isinstance(item, Batch):
            batches += [Batch.of(records), item] if records else [item]
            records = []
            size += len(item.data)
        else:
            records.append(item)
            size += len(item[2])
        if size >= _BATCH_BYTES or len(records) >= _BATCH_RECORDS:
            yield _joined(batches, records)
            batches = []
            records = []
            size = 0
    if batches or records:
        yield _joined(batches, records)


def _joined(batches: list[Batch], records: list[Record]) -> Batch:
    return Batch.joined([*batches, Batch.of(records)] if records else batches)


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


def _stated(folder: Path) -> tuple[set[str], int] | None:
    """Return the files and the number of messages that a bag's metadata states, if it has any."""
    path = folder / _METADATA
    try:
        document = read_nodes(path, _MAX_METADATA_BYTES, _MAX_METADATA_VALUES)
        content = content_of(path, document) if document else {}
        stated = content["rosbag2_bagfile_information"]
        listed = {Path(name).name.removesuffix(".zstd") for name in stated["relative_file_paths"]}
        return listed, int(stated["message_count"])
    except (InputError, LookupError, TypeError, ValueError, OverflowError):
        return None


def _check_metadata(folder: Path, parts: list[Path], warnings: list[str]) -> int:
    """Warn of missing files, and return how many messages were recorded, or 0 if unknown."""
    if all(".bag" in part.suffixes for part in parts):
        return 0
    stated = _stated(folder)
    if stated is None:
        state = "cannot be read" if os.path.lexists(folder / _METADATA) else "is missing"
        warnings.append(f"{_METADATA} {state}; the bag's files were read without it.")
        return 0
    listed, expected = stated
    missing = sorted(listed - {part.name.removesuffix(".zstd") for part in parts})
    if missing:
        warnings.append(f"Listed in {_METADATA} but missing: {', '.join(missing):.300}.")
    return expected


def _walk(path: Path, scan: Scan) -> Iterator[Record | Batch]:
    """Yield the messages of one file in any of the formats, and raise `DAMAGE` where it is bad."""
    with path.open("rb") as file:
        start = file.read(len(_SQLITE))
        if start.startswith(ZSTD):
            yield from _walk_compressed(path, scan)
        elif start.startswith(_SQLITE):
            yield from _walk_sqlite(path, scan)
        elif start.startswith(mcap_file.MAGIC):
            yield from mcap_file.McapReader(file, scan)
        elif start.startswith(ros1_file.MAGIC):
            yield from ros1_file.Ros1Reader(file, scan)
        else:
            raise EOFError("it does not start as a bag does")


@contextlib.contextmanager
def _temporary_folder(bag_file: Path) -> Iterator[Path]:
    """Yield a folder for a copy of a bag's file. If it fills up, that is no damage to the bag."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
    except OSError as error:
        # Where no temporary folder takes a single byte, Python reports that it found none.
        if not is_disk_full(error) and tempfile.tempdir is not None:
            raise
        where = tempfile.tempdir or os.environ.get("TMPDIR", "/tmp")
        raise ArmtrimError(
            f"{bag_file}: the temporary folder {where} is too full to unpack it "
            f"({error.strerror}); free some space, or name another folder in TMPDIR"
        ) from None


def _walk_compressed(path: Path, scan: Scan) -> Iterator[Record | Batch]:
    """Decompress as much of a file as possible into a temporary one, and read that."""
    with _temporary_folder(path) as folder:
        damage: Exception | None = None
        with (folder / "bag").open("wb") as plain:
            try:
                _decompress_file(path, plain)
            except (EOFError, zstd.ZstdError) as error:
                damage = error
        try:
            yield from _walk(folder / "bag", scan)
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


def _walk_sqlite(path: Path, scan: Scan) -> Iterator[Record]:
    """Yield a database's wanted messages. SQLite does not read the content of the others."""
    with _open_database(path) as database:
        database.execute("PRAGMA writable_schema = ON")  # or a short file is refused outright
        topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
        numbers = {
            topic_id: scan.number(Channel(str(name), str(kind), str(encoding)))
            for topic_id, name, kind, encoding in topics
        }
        total = 0
        with contextlib.suppress(sqlite3.Error):  # the end of a file that is cut short
            (total,) = database.execute("SELECT max(rowid) FROM messages").fetchone()
        wanted = [topic_id for topic_id, number in numbers.items() if scan.wanted[number]]
        content = f"CASE WHEN topic_id IN ({', '.join('?' * len(wanted))}) THEN data END"
        query = f"SELECT rowid, topic_id, timestamp, {content} FROM messages NOT INDEXED"
        for row, topic_id, received_ns, data in database.execute(query, wanted):
            if topic_id not in numbers:
                continue
            scan.counts[numbers[topic_id]] += 1
            if isinstance(data, bytes) and isinstance(received_ns, int):
                scan.file_done = row / total if total else 0.0
                yield numbers[topic_id], received_ns, data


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
            copy = stack.enter_context(_temporary_folder(path)) / "bag.db3"
            shutil.copyfile(path, copy)
            os.truncate(copy, size - size % page_bytes)
            if journal.exists():
                shutil.copyfile(journal, f"{copy}-wal")
            address = copy.as_uri()
        yield stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))
