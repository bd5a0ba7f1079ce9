"""Reads a recording from a ROS 2 or ROS 1 bag, decoding only the topics that it needs."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from armtrim.errors import InputError
from armtrim.files import MEGABYTE, read_text
from armtrim.logs import FAULT_FILE
from armtrim.logs.bag_files import BagReader
from armtrim.logs.bag_records import DAMAGE, ZSTD, Batch, Channel, byte_rows, unpack
from armtrim.logs.bag_streams import DESCRIPTION, POINT_ENDINGS, Bag
from armtrim.logs.decoding import STRING, decode_states, decoded, is_kind
from armtrim.logs.query import Query
from armtrim.logs.repair import Recording
from armtrim.logs.topics import recordings_of, wanted_fields


def read_bag(path: Path, query: Query) -> Iterator[Recording]:
    """Yield a bag as one recording or, if the query allows it, in pieces."""
    fault = None
    with contextlib.suppress(InputError, OSError):
        folder = path if path.is_dir() else path.parent
        fault = read_text(folder / FAULT_FILE, MEGABYTE).strip()
    bag = Bag(path, fault=fault)
    return recordings_of(bag, _collect(bag, query), query)


def _collect(bag: Bag, query: Query) -> Iterator[float]:
    """Add the bag's messages to `bag`, and yield the fraction that is done after each batch."""

    def is_wanted(channel: Channel) -> bool:
        return _is_description(channel) or bool(wanted_fields(channel.topic, channel.kind, query))

    reader = BagReader(bag.path, bag.warnings, is_wanted)
    scan = reader.scan
    numbered = Counter[str]()

    def note_kinds() -> None:
        for number in scan.counts:
            bag.kinds[scan.channels[number].topic] = scan.channels[number].kind

    for batch in reader:
        note_kinds()
        for number in np.unique(batch.channels).tolist():
            channel = scan.channels[number]
            own = _unpacked(batch.part(batch.channels == number))
            if _is_description(channel):
                _add_descriptions(bag, channel, own)
            else:
                _add_states(bag, channel, own, numbered[channel.topic] + 1, query)
                numbered[channel.topic] += len(own)
        yield reader.done
    note_kinds()


def _is_description(channel: Channel) -> bool:
    return channel.topic.endswith(DESCRIPTION) and is_kind(channel.kind, STRING)


def _unpacked(batch: Batch) -> Batch:
    """Undo the compression of single messages, if they have any."""
    if not batch.data.startswith(ZSTD, int(batch.starts[0])):
        return batch
    records = []
    for number, received_ns, content in batch.records():
        with contextlib.suppress(*DAMAGE):  # It then counts as an invalid message.
            content = unpack(b"zstd", content)
        records.append((number, received_ns, content))
    return Batch.of(records)


def _add_descriptions(bag: Bag, channel: Channel, batch: Batch) -> None:
    for _, _, content in batch.records():
        try:
            bag.descriptions[channel.topic] = decoded(content, channel.encoding, STRING).data
        except Exception:  # the generated decoders raise whatever bad bytes lead them to
            warning = f"A message on {channel.topic} is not a valid String, and was ignored."
            bag.warnings.append(warning)


def _add_states(bag: Bag, channel: Channel, batch: Batch, first_number: int, query: Query) -> None:
    """Decode a batch of one topic's messages, and add the wanted fields to its streams."""
    topic = channel.topic
    fields = wanted_fields(topic, channel.kind, query)
    numbers = first_number + np.arange(len(batch))
    invalid = np.ones(len(batch), bool)
    for size in np.unique(batch.sizes[batch.sizes > 0]).tolist():
        of_size = np.flatnonzero(batch.sizes == size)
        contents = byte_rows(batch.data, batch.starts[of_size], size)
        for states in decode_states(contents, channel.encoding, channel.kind):
            rows = of_size[states.rows]
            invalid[rows] = False
            times = np.column_stack([numbers[rows], states.stamps, batch.received_ns[rows] / 1e9])
            used: slice | np.ndarray = slice(None)
            if "/armtrim/" in f"/{topic}":
                # An idle controller publishes what it would send, and that did not move the arm.
                used = states.frames != b"idle"
            frame = states.frames[0].decode(errors="replace")
            for point, arrays in states.points.items():
                values = {name: arrays[name][used] for name in fields[point] if name in arrays}
                if fields[point] and (values or not POINT_ENDINGS[point]):
                    bag.add(topic + POINT_ENDINGS[point], states.names, frame, times[used], values)
    bag.stream(topic).lose(numbers[invalid], f"it is not a valid {channel.kind.rpartition('/')[2]}")
