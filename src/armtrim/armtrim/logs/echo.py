"""Reads a topic as `rostopic echo -p` or `ros2 topic echo --csv` printed it.

Each line is a message, with its own joint names. So the lines are collected as a bag's messages
are, and joints are matched by name in every line.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from armtrim.errors import error_at
from armtrim.logs.bag_streams import POINT_ENDINGS, Bag
from armtrim.logs.csv import Lines, Table, ends_in_short_number
from armtrim.logs.decoding import CONTROLLER_STATE, JOINT_STATE, MEASURED, POINT_FIELDS
from armtrim.logs.mapped import MappedReader
from armtrim.logs.query import Query
from armtrim.logs.repair import MAX_LOST_FRACTION, Recording
from armtrim.logs.topics import recordings_of, wanted_fields

_TOPIC = "the topic"  # whose name the text does not give
_ROS1_TITLES = ["%time", "field.header.seq", "field.header.stamp", "field.header.frame_id"]
_ROS1_ARRAY = re.compile(r"field\.(?:(\w+)\.)?(position|velocit|effort)(?:s|y|ies)?\d+")
_ROS1_POINTS = {None: "", "desired": "reference", "actual": "feedback"}
_ROS2_START = re.compile(r"\d{1,10},\d{1,9},(?![-+.\d]+,)[^,]*,")  # seconds, nanoseconds, frame
# Python prints every float with a point or an exponent, which tells it from a joint called "1".
_FLOAT = re.compile(r"-?(\d+\.\d*|\d+(\.\d*)?e[-+]?\d+|nan|inf)", re.IGNORECASE)
_NUMBER = re.compile(rf"{_FLOAT.pattern}|-?\d+", re.IGNORECASE)
_DELIMITERS = ",;\t"
_CONTROLLER_POINTS = ("reference", "feedback", "error", "output")
_COMPARED_LINES = 20


class _Layout(NamedTuple):
    """What the cells of one line are: its names, and the first cell of each point's each field."""

    names: tuple[str, ...]
    width: int
    starts: tuple[tuple[str, str, int], ...]

    @property
    def kind(self) -> str:
        """The type of the message."""
        return CONTROLLER_STATE if self.starts[0][0] else JOINT_STATE


class Echo:
    """A text that may be an echoed topic.

    Attributes:
        first: The layout of its first message, or None if the text is something else.
    """

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._titles: list[str] = []  # which only ROS 1 prints
        self._skipped = 0
        self.first: _Layout | None = None
        self._delimiter = ","
        for number, line in enumerate(lines.head):
            if not self._titles:
                self._delimiter = max(_DELIMITERS, key=line.count)
            cells = self._cells(line)
            titles = [cell.lower() for cell in cells]
            if titles[:4] == _ROS1_TITLES:
                self._titles = titles
                self._skipped = number + 1
            elif self._titles or _ROS2_START.match(",".join(cells)):
                self.first = self._layout(cells)
                if self.first is not None:
                    return
            elif sum(map(bool, cells)) > len(_ROS1_TITLES):  # a line of some other table
                return

    @property
    def is_recognised(self) -> bool:
        """Whether the text is an echo of joint states, or of a trajectory controller's state."""
        return self.first is not None

    def read(self, query: Query) -> Iterator[Recording]:
        """Yield the recording, in pieces if the query allows it."""
        query = replace(query, topic=None)
        bag = Bag(self._lines.path)
        for recording in recordings_of(bag, self._collect(bag, query), query):
            if len(recording.lost) * recording.done > MAX_LOST_FRACTION * recording.samples:
                line = min(recording.lost)
                raise error_at(bag.path, line, recording.lost[line])
            recording.topic = None
            recording.others = tuple(f"{name}.position" for name in recording.others)
            yield recording

    def columns(self) -> dict[str, tuple[str, int]]:
        """Return the field and the joint's index for the title and the number of each column."""
        columns: dict[str, tuple[str, int]] = {}
        if self.first is None or self.first.kind != JOINT_STATE or not self.first.names:
            return columns
        for _, field, start in self.first.starts:
            for index in range(self.first.width):
                columns[str(start + index + 1)] = (field, index)
                columns[f"field.{field}{index}"] = (field, index)
        return columns

    def read_mapped(self, reader: MappedReader) -> Iterator[Recording]:
        """Yield the recording by a map whose signals are all among `columns`.

        The map picks the joints and converts their units. The time is the messages' whole stamp,
        and a column stands for the joint that it has in the first message.
        """
        assert self.first is not None
        names = self.first.names
        columns = self.columns()
        column_map = reader.column_map
        mapped = tuple(names[columns[name][1]] for name in reader.entries["position"].columns)
        stated = column_map.joints
        if stated and stated != mapped and set(stated) & set(mapped):
            cause = (
                f"names its joints {', '.join(mapped)}, but the column map says {', '.join(stated)}"
            )
            raise error_at(self._lines.path, None, cause)
        changes = {"joints": stated or mapped, "time": None, "rate_hz": 1.0}
        reader = replace(reader, column_map=column_map.model_copy(update=changes))
        for whole in self.read(replace(reader.query, joints=names, signals=MEASURED)):
            cells = {name: whole.signals[field][:, at] for name, (field, at) in columns.items()}
            units = dict.fromkeys(cells, "")
            table = Table(whole.source, list(cells), cells, whole.places, units, {}, {})
            found = reader.recording(table, list(reader.entries))
            whole.joints = found.joints
            whole.signals = found.signals
            whole.others = found.others
            yield whole

    def _collect(self, bag: Bag, query: Query) -> Iterator[float]:
        """Add the lines to `bag` as messages whose numbers are those of the lines."""
        assert self.first is not None
        kind = self.first.kind
        bag.kinds[_TOPIC] = kind
        fields = wanted_fields(_TOPIC, kind, query)
        states = _TOPIC + POINT_ENDINGS["" if kind == JOINT_STATE else "feedback"]
        lines = self._lines
        for first_line, block in lines.blocks(self._skipped):
            if lines.is_unfinished and ends_in_short_number(
                block[-_COMPARED_LINES:], self._delimiter
            ):
                block = block[:-1]
                cause = "the file ends inside its last number"
                bag.stream(states).lose([first_line + len(block)], cause)
            alike: dict[tuple[_Layout, str], list[list[float]]] = {}
            for number, line in enumerate(block, first_line):
                cells = self._cells(line)
                if not any(cells[1:]):  # the tool's remarks, such as that a message was lost
                    continue
                try:
                    layout, frame, row = self._parse(cells, kind)
                except ValueError:
                    bag.stream(states).lose(
                        [number], f"it is not a whole {kind.rpartition('/')[2]}"
                    )
                else:
                    alike.setdefault((layout, frame), []).append([number, *row])
            for (layout, frame), rows in alike.items():
                _add_rows(bag, layout, frame, np.array(rows), fields)
            yield lines.done

    def _cells(self, line: str) -> list[str]:
        """Split a line, which a spreadsheet may have saved again with quotes or spaces."""
        return [cell.strip('" ') for cell in line.split(self._delimiter)]

    def _parse(self, cells: list[str], kind: str) -> tuple[_Layout, str, list[float]]:
        """Return a line's layout and frame, and its stamp, receive time and arrays in one list."""
        layout = self._layout(cells)
        if layout is None or layout.kind != kind:
            raise ValueError("the line is no message")
        if self._titles:
            frame = cells[3]
            row = [float(cells[2]) / 1e9, float(cells[0]) / 1e9]
        else:
            frame = cells[2]
            row = [int(cells[0]) + int(cells[1]) / 1e9] * 2
        for _, _, start in layout.starts:
            row += map(float, cells[start : start + layout.width])
        return layout, frame, row

    def _layout(self, cells: list[str]) -> _Layout | None:
        start = 4 if self._titles else 3
        end = start
        # Unless the joints are called by numbers, a whole number is a value too.
        is_numbered = start < len(cells) and cells[start].isdecimal()
        value = _FLOAT if is_numbered else _NUMBER
        while end < len(cells) and not value.fullmatch(cells[end]):
            end += 1
        names = tuple(cells[start:end]) if any(cells[start:end]) else ()
        if self._titles:
            layout = self._ros1_layout(cells, names, end)
        else:
            layout = _ros2_layout(cells, names, end)
        return layout if layout and layout.width and layout.starts else None

    def _ros1_layout(self, cells: list[str], names: tuple[str, ...], at: int) -> _Layout | None:
        """ROS 1 prints nothing for an empty array, and titles only for the first message."""
        titles = self._titles
        starts: dict[tuple[str, str], list[int]] = {}
        if len(cells) == len(titles) and at < len(titles) and titles[at].endswith("0"):
            for index, title in enumerate(titles):
                array = _ROS1_ARRAY.fullmatch(title)
                if array and array[1] in _ROS1_POINTS:
                    field = "velocity" if array[2] == "velocit" else array[2]
                    starts.setdefault((_ROS1_POINTS[array[1]], field), []).append(index)
            width = len(names) or max(map(len, starts.values()), default=0)
            whole = [(*key, found[0]) for key, found in starts.items() if len(found) == width]
            return _Layout(names, width, tuple(whole))
        # This is another publisher's message. If it has two arrays, nothing tells what the second
        # one is.
        if not names or (len(cells) - at) % len(names):
            return None
        count = (len(cells) - at) // len(names)
        fields = MEASURED if count == len(MEASURED) else MEASURED[: min(count, 1)]
        found = [("", field, at + index * len(names)) for index, field in enumerate(fields)]
        return _Layout(names, len(names), tuple(found))


def _ros2_layout(cells: list[str], names: tuple[str, ...], at: int) -> _Layout | None:
    """ROS 2 prints one empty cell for an empty array, and has no titles."""
    rest = cells[at:]
    empty = rest.count("")
    width = len(names) or (len(rest) - empty) // max(len(MEASURED) - empty, 1)
    is_joint_state = len(rest) == empty + (len(MEASURED) - empty) * width
    starts = []
    for point in ("",) if is_joint_state else _CONTROLLER_POINTS:
        if point == "output" and not (at < len(cells) and cells[at : at + 4] != [""] * 4):
            break  # Releases before Humble have none.
        for field in MEASURED if is_joint_state else POINT_FIELDS:
            if at >= len(cells) or (cells[at] and at + width > len(cells)):
                return None
            if cells[at] and point != "error":
                starts.append((point, field, at))
            at += width if cells[at] else 1
        if not is_joint_state:
            duration = cells[at : at + 2]
            if len(duration) < 2 or not all(cell.lstrip("-").isdecimal() for cell in duration):
                return None
            at += 2
    return _Layout(names, width, tuple(starts))


def _add_rows(
    bag: Bag, layout: _Layout, frame: str, rows: np.ndarray, fields: dict[str, tuple[str, ...]]
) -> None:
    """Add parsed lines to the bag. Each row has the three times, and then the layout's arrays."""
    arrays = np.split(rows[:, 3:], len(layout.starts), axis=1)
    points: dict[str, dict[str, np.ndarray]] = {}
    for (point, field, _), values in zip(layout.starts, arrays, strict=True):
        if field in fields[point]:
            points.setdefault(point, {})[field] = values
    for point, found in points.items():
        bag.add(_TOPIC + POINT_ENDINGS[point], layout.names, frame, rows[:, :3], found)
