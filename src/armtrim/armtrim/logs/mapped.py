"""Reads a recording from the columns that a column map names, in one file or in several."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.errors import error_at, suggestion
from armtrim.logs.binary_tables import binary_kind, column_names, open_excel, read_binary_table
from armtrim.logs.column_map import ColumnMap, Columns, to_si, wrong_length
from armtrim.logs.csv import (
    MAX_CSV_BYTES,
    MAX_PIECEWISE_BYTES,
    Lines,
    Table,
    header_names,
    open_lines,
    recording_of,
    tables,
)
from armtrim.logs.query import Query
from armtrim.logs.repair import Recording, numbered_joints
from armtrim.logs.series import at_times, join

PLOTJUGGLER_TIME = "__time"
_JOINT_COLUMNS = ("joint", "joint_name", "joint name", "name", "joint_id", "joint_index", "axis")
_RARE = 0.1  # A name with this fraction of the usual number of rows is a slip, and no joint.
_ELEMENT = re.compile(r"(.+)\[(\d{1,4})\]")


@contextlib.contextmanager
def open_table(path: Path, in_pieces: bool = False) -> Iterator[Lines | None]:
    """Open a CSV file or a workbook as lines. Parquet and MATLAB files have none."""
    kind = binary_kind(path)
    if kind is None:
        with open_lines(path, MAX_PIECEWISE_BYTES if in_pieces else MAX_CSV_BYTES) as lines:
            yield lines
    elif kind == "Excel":
        with open_excel(path) as lines:
            yield lines
    else:
        yield None


def without_cut_line(table: Table) -> Table:
    """Return a table without its last row, if the file stops inside that row's last number."""
    if not table.ends_cut:
        return table
    columns = {name: values[:-1] for name, values in table.columns.items()}
    lost = table.lost | {int(table.lines[-1]): "the file ends inside its last number"}
    return replace(table, columns=columns, lines=table.lines[:-1], lost=lost, ends_cut=False)


@dataclass(frozen=True)
class MappedReader:
    """Reads tables by a column map.

    Attributes:
        column_map: The map, which must have a position.
        query: What to read. Its `columns` is the map's file, if it has one.
    """

    column_map: ColumnMap
    query: Query

    @property
    def entries(self) -> dict[str, Columns]:
        """The map's entries for the wanted signals."""
        entries = self.column_map.entries
        return {signal: entries[signal] for signal in self.query.all_signals if signal in entries}

    @property
    def _has_a_row_for_each_topic(self) -> bool:
        """Whether the columns are those of PlotJuggler, which names them after their topics."""
        names = self.needed(["position"])
        return names[0] == PLOTJUGGLER_TIME or names[-1].startswith("/")

    def read_files(self, path: Path) -> Iterator[Recording]:
        """Yield the one recording of a map that names files. `path` is a file or their folder."""
        folder = path if path.is_dir() else path.parent
        by_file: dict[Path, list[str]] = {}
        for signal, entry in self.entries.items():
            by_file.setdefault(folder / entry.file if entry.file else path, []).append(signal)
        parts = []
        for file, signals in by_file.items():
            with open_table(file) as lines:
                (table,) = self._tables(file, lines, signals, None)
            parts.append((table, signals))
        (table, signals), *others = parts
        recording = self.recording(table, signals)
        for table, signals in others:
            time, found = self._signals(table, signals, 0)
            if table.labels:
                raise error_at(table.path, None, "has a row for each joint, and no positions")
            joints = self._joints(found[signals[0]].shape[1])
            order = [joints.index(joint) for joint in self._own_spelling(joints, recording.joints)]
            join(recording, table.path, time, {name: found[name][:, order] for name in signals})
        yield recording

    def read(self, path: Path, lines: Lines | None) -> Iterator[Recording]:
        """Yield the recording in one open file, in pieces if the query allows it."""
        signals = list(self.entries)
        first_row = 0
        for table in self._tables(path, lines, signals, self.query.piece_values):
            yield self.recording(table, signals, first_row)
            first_row += len(table.lines) + len(table.lost)

    def needed(self, signals: list[str]) -> list[str]:
        """Return the names of the columns that hold the time and these signals."""
        entries = [self.column_map.time, *(self.entries[signal] for signal in signals)]
        return [name for entry in entries if entry for name in entry.columns]

    def recording(self, table: Table, signals: list[str], first_row: int = 0) -> Recording:
        """Return some signals of a table, which starts at the file's row `first_row`."""
        time, found = self._signals(table, signals, first_row)
        mapped = tuple(table.labels) or self._joints(found["position"].shape[1])
        recording = recording_of(table, mapped, time, found)
        recording.others = tuple(f"{name}.position" for name in mapped)
        if table.labels:
            self._spread_joints(recording, table.columns[self._label(table.header) or ""])
        elif self._has_a_row_for_each_topic:
            _close_up(recording)
        elif len(mapped) == 1 and np.mean(np.diff(time) == 0) > 0.4:
            cause = "has several rows for each time; if a row holds one joint, name the column "
            raise error_at(table.path, None, f"{cause}that says which as 'joint_column' in the map")
        narrow(recording, self.query.joints)
        return recording

    def _tables(
        self, path: Path, lines: Lines | None, signals: list[str], piece_values: int | None
    ) -> Iterator[Table]:
        needed = self.needed(signals)
        wanted = {"simulated", *needed, *(_array_name(name) for name in needed)}
        if lines is None:
            kind = binary_kind(path)
            assert kind is not None
            label = self._label(column_names(path, kind)) if kind == "Parquet" else None
            yield read_binary_table(path, kind, (wanted | {label}).__contains__, label)
            return
        key = None if needed[0].isdecimal() else needed[0]
        if key and not header_names(lines, key):
            key = _array_name(key)
        if key and not header_names(lines, key):
            cause = f"has no header with the column '{key}', which {self.query.columns} names"
            raise error_at(path, None, cause)
        label = self._label(header_names(lines, key) if key else [])
        is_whole = label is not None or self._has_a_row_for_each_topic
        is_wanted = (wanted | {label}).__contains__
        for table in tables(lines, key, is_wanted, None if is_whole else piece_values, label):
            yield without_cut_line(table)

    def _label(self, header: list[str]) -> str | None:
        """Return the column that names each row's joint, if the table has a row for each joint."""
        if self.column_map.joint_column:
            return self.column_map.joint_column[0]
        if len(self.entries["position"].columns) > 1:
            return None
        return next((name for name in _JOINT_COLUMNS if name in header), None)

    def _signals(
        self, table: Table, signals: list[str], first_row: int
    ) -> tuple[Array, dict[str, Array]]:
        """Return the time and the signals of a table in SI units, in the map's order of joints."""
        column_map = self.column_map
        for name in column_map.joint_column or ():
            self._cells(table, name)
        found = {signal: self._values(table, signal, self.entries[signal]) for signal in signals}
        count = 1 if table.labels else len(column_map.joints or found[signals[0]].T)
        for signal, values in found.items():
            if values.shape[1] != count:
                cause = f"'{signal}.columns' has {values.shape[1]} values, and should have {count}"
                raise error_at(self.query.columns or table.path, None, cause)
        if column_map.time:
            return self._values(table, "time", column_map.time)[:, 0], found
        if not column_map.rate_hz:
            cause = "gives no 'time'; for a file that has none, state its rate, as in 'rate_hz: 50'"
            raise error_at(self.query.columns or table.path, None, cause)
        # A line that could not be read has still taken its time.
        rows = (
            first_row
            + np.arange(len(table.lines))
            + np.searchsorted(sorted(table.lost), table.lines)
        )
        return rows // max(len(table.labels), 1) / column_map.rate_hz, found

    def _values(self, table: Table, signal: str, entry: Columns) -> Array:
        parts = [self._cells(table, name) for name in entry.columns]
        cells = np.column_stack(parts)
        for key in ("scale", "zero"):
            problem = wrong_length(signal, key, getattr(entry, key), cells.shape[1])
            if problem:
                raise error_at(self.query.columns or table.path, None, problem)
        cells = entry.convert(signal, cells)
        if not entry.model_fields_set & {"unit", "scale"}:
            factors = [_header_factor(table, signal, name) for name in entry.columns]
            cells *= np.repeat(factors, [part.shape[1] for part in parts])
        return cells

    def _cells(self, table: Table, name: str) -> Array:
        """Return a column, a column of arrays, or one element of those as in "q[0]", (T, k)."""
        columns = table.columns
        if name in columns:
            return np.column_stack([columns[name]])
        element = _ELEMENT.fullmatch(name)
        if element and element[1] in columns:
            cells = np.column_stack([columns[element[1]]])
            if int(element[2]) < cells.shape[1]:
                return cells[:, int(element[2]), None]
            hint = f"'{element[1]}' has {cells.shape[1]} elements, which count from 0"
        elif name in table.header:
            hint = "it holds no numbers"
        else:
            hint = (
                f"it has {len(table.header)}"
                if name.isdecimal()
                else suggestion(name, table.header)
            )
        naming = f", which {self.query.columns} names" if self.query.columns else ""
        raise error_at(table.path, None, f"has no column '{name}'{naming}; {hint:.300}")

    def _joints(self, count: int) -> tuple[str, ...]:
        """Return the joint of each mapped column: the map's names, or the robot's, or numbers."""
        joints = self.query.joints
        if self.column_map.joints:
            return self.column_map.joints
        if not joints:
            return numbered_joints(count)
        if len(joints) != count:
            cause = f"maps {count} joints and the robot has {len(joints)}; say which with 'joints'"
            raise error_at(self.query.columns or "the log", None, cause)
        return joints

    @staticmethod
    def _own_spelling(mapped: tuple[str, ...], joints: tuple[str, ...]) -> list[str]:
        by_lower_case = {name.lower(): name for name in mapped}
        return [by_lower_case[joint.lower()] for joint in joints]

    def _spread_joints(self, recording: Recording, joint_of_row: Array) -> None:
        """Turn a row for each joint into a column for each, at the times of the fastest joint."""
        time = recording.stamps
        labels = recording.joints
        rows_of = [(joint_of_row == index) & np.isfinite(time) for index in range(len(labels))]
        counts = [int(rows.sum()) for rows in rows_of]
        if not any(counts):
            raise error_at(recording.source, None, "has no row with a time")
        lead = rows_of[int(np.argmax(counts))]
        usual = [index for index, count in enumerate(counts) if count > _RARE * max(counts)]
        rare = [label for index, label in enumerate(labels) if index not in usual]
        if rare:
            recording.warnings.append(f"Left out {', '.join(rare):.300}, which few rows name.")
        joints = tuple(labels[index] for index in usual)
        if all(joint.isdecimal() for joint in joints):
            usual.sort(key=lambda index: int(labels[index]))
            joints = self._joints(len(usual))
            if len(joints) != len(usual):
                cause = f"has rows for {len(usual)} joints, and the map names {len(joints)}"
                raise error_at(recording.source, None, cause)
        spread = {}
        for signal, values in recording.signals.items():
            columns = []
            for index in usual:
                column, near = at_times(time[lead], time[rows_of[index]], values[rows_of[index]])
                columns.append(np.where(near[:, None], column, np.nan))
            spread[signal] = np.hstack(columns)
        recording.keep_rows(lead)
        recording.signals = spread
        recording.joints = joints
        recording.others = tuple(f"{name}.position" for name in joints)
        recording.samples = max(counts) + len(recording.lost)


def narrow(recording: Recording, joints: tuple[str, ...] | None) -> None:
    """Keep those of `joints` that a recording has, in their order and spelling. Case is ignored."""
    if joints is None:
        return
    by_lower_case = {name.lower(): name for name in recording.joints}
    found = tuple(joint for joint in joints if joint.lower() in by_lower_case)
    recording.keep_joints([by_lower_case[joint.lower()] for joint in found])
    recording.joints = found


def _array_name(name: str) -> str:
    element = _ELEMENT.fullmatch(name)
    return element[1] if element else name


def _has_any(values: Array) -> Mask:
    return np.any(~np.isnan(values), axis=1)


def _close_up(recording: Recording) -> None:
    """Keep the rows that have positions, in a file where each row holds only one topic."""
    time = recording.stamps
    signals = dict(recording.signals)
    rows = _has_any(signals.pop("position"))
    if not rows.any():
        return
    recording.keep_rows(rows)
    recording.samples = len(recording.stamps) + len(recording.lost)
    for signal, values in signals.items():
        own = _has_any(values)
        if own.any():
            join(recording, recording.source, time[own], {signal: values[own]})


def _header_factor(table: Table, signal: str, name: str) -> float:
    """Return the factor to SI from the header's unit, for a map that states none.

    Effort may stay in the driver's own unit, since the profile scales it.
    """
    try:
        return to_si(signal, table.units[name if name in table.units else _array_name(name)])
    except ValueError as error:
        if signal == "effort":
            return 1.0
        hint = "state its 'unit' or 'scale' in the column map"
        raise error_at(table.path, None, f"column '{name}': {error} ({hint})") from None
