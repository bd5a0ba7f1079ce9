"""Reads tables of numbers from CSV as programs and spreadsheets save it, and logs from those."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import chain, islice
from pathlib import Path
from typing import TextIO
from unicodedata import normalize

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import MEGABYTE, open_text
from armtrim.logs.column_map import ColumnMap, read_column_map, to_si
from armtrim.logs.repair import MAX_LOST_FRACTION, MAX_ROWS, Recording, numbered_joints

MAX_CSV_BYTES = 4096 * MEGABYTE
_BLOCK_VALUES = 1 << 16
_HOPELESS_ROWS = 1000  # reading stops once bad rows outnumber good ones by this many
_HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"
_EMPTY = {"", "na", "n/a", "#n/a", "null", "none"}
_SPREADSHEET_ERROR = re.compile(r"#(#+|N/A|NV|[A-Z/0]+[!?])")
_NUMERIC = re.compile(r"[-+\N{MINUS SIGN}]?([\d.,]+(e[-+]?\d+)?|nan)", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d")


class NoHeaderError(InputError):
    """No line has the key column. The caller may try another key."""


class _BadRowError(Exception):
    """One row cannot be read. The message is the cause."""


@dataclass(frozen=True, eq=False)
class Table:
    """The wanted columns of a CSV file. Names are in lower case, and without their units.

    Attributes:
        path: The file.
        header: The name of every column, wanted or not.
        columns: The values of the wanted columns, (T,) each. An empty cell is NaN.
        lines: The line of each row, (T,).
        units: Each wanted column's unit as the header gives it in brackets, or an empty string.
        spelling: Each wanted column's title as the file has it.
        lost: Why a line could not be read, by its number. There are only a few.
    """

    path: Path
    header: list[str]
    columns: dict[str, Array]
    lines: Array
    units: dict[str, str]
    spelling: dict[str, str]
    lost: dict[int, str]


@dataclass(frozen=True)
class _Header:
    """How many lines come before a file's first row, its delimiter, and its columns' titles."""

    line_count: int
    delimiter: str
    titles: list[str]


def read_table(
    path: Path, key: str | None, wanted: Callable[[str], bool], limit: int = MAX_CSV_BYTES
) -> Table:
    """Read some columns of a CSV file. No other cells are parsed.

    Args:
        path: The file.
        key: The name of a column, by which the header line is found. If it is None, the columns
            are called "1", "2" and so on, and start at the first line of numbers.
        wanted: Says from a column's name whether to read it.
        limit: The file's largest size, in bytes.

    Raises:
        NoHeaderError: If no line has the key.
        InputError: If the file cannot be read, or has more than a few bad rows.
    """
    with open_text(path, limit) as file:
        lines = _bounded_lines(path, file)
        head = list(islice(lines, _HEADER_WITHIN_LINES))
        if not "".join(head).strip():
            raise error_at(path, None, "is empty")
        header = _find_header(path, head, key, wanted) if key else _find_numbers(path, head)
        names = _keys(header.titles)
        indices = {name: index for index, name in enumerate(names) if wanted(name)}
        for name, count in Counter(names).items():
            if count > 1 and name in indices:
                raise error_at(path, header.line_count, f"column '{name}' appears twice")
        body = chain(head[header.line_count :], lines)
        columns, line_numbers, lost = _read_rows(path, body, header, indices)
    spelling = {name: header.titles[index] for name, index in indices.items()}
    units = {name: title[len(name) :].strip(" ()[]") for name, title in spelling.items()}
    return Table(path, names, columns, line_numbers, units, spelling, lost)


def _read_rows(
    path: Path, lines: Iterable[str], header: _Header, indices: dict[str, int]
) -> tuple[dict[str, Array], Array, dict[int, str]]:
    """Return the wanted columns, the line of each row, and why the other lines were lost."""
    columns = [array("d") for _ in indices]
    block = array("d")  # Rows gather here, because one append per row is faster than one per cell.
    line_numbers = array("d")
    lost: dict[int, str] = {}

    def flush() -> None:
        for offset, column in enumerate(columns):
            column.extend(block[offset :: len(columns)])
        del block[:]
        if len(line_numbers) > MAX_ROWS:
            raise error_at(path, None, f"has more than the limit of {MAX_ROWS} rows")

    for line, cells in _split_rows(path, lines, header):
        try:
            block.extend(_parse_row(cells, header, indices))
            line_numbers.append(line)
        except _BadRowError as error:
            lost[line] = str(error)
            if len(lost) > _HOPELESS_ROWS + len(line_numbers):
                break
        if len(block) > _BLOCK_VALUES:
            flush()
    flush()
    if len(lost) > MAX_LOST_FRACTION * (len(line_numbers) + len(lost)):
        first = min(lost)
        raise error_at(path, first, lost[first])
    if not line_numbers:
        raise error_at(path, header.line_count, "has a header but no rows")
    arrays: dict[str, Array] = {
        name: np.frombuffer(column) for name, column in zip(indices, columns, strict=True)
    }
    return arrays, np.frombuffer(line_numbers), lost


def _split_rows(
    path: Path, lines: Iterable[str], header: _Header
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is neither blank nor a comment."""
    ended = False

    def without_comments() -> Iterator[str]:
        nonlocal ended
        # Comments are blanked first: a quote in one would otherwise swallow the rows after it.
        for text in lines:
            yield "" if _is_comment(text, header.delimiter) else text
        ended = True

    reader = csv.reader(without_comments(), delimiter=header.delimiter, skipinitialspace=True)
    line = header.line_count + 1
    try:
        for cells in reader:
            if ended:  # The reader looks past the last line only to finish a quoted cell.
                raise error_at(path, line, "has a quote that is never closed")
            if "".join(cells).strip():
                yield line, cells
            line = header.line_count + reader.line_num + 1
    except csv.Error as error:
        raise error_at(path, line, f"is not CSV, or has an open quote: {error}") from None


def _parse_row(cells: list[str], header: _Header, indices: dict[str, int]) -> list[float]:
    width = len(header.titles)
    if len(cells) < width or "".join(cells[width:]).strip():
        raise _BadRowError(f"has {len(cells)} cells for {width} columns")
    try:
        return [float(cells[index]) for index in indices.values()]
    except ValueError:
        return [_number(cells[index], name, header.delimiter) for name, index in indices.items()]


def _bounded_lines(path: Path, file: TextIO) -> Iterator[str]:
    while True:
        line = file.readline(MEGABYTE)
        if not line:
            return
        if "\0" in line:  # a power cut leaves any number of them
            line = re.sub("\0+", "?", line)
        if len(line) == MEGABYTE:
            raise error_at(path, None, "has a line longer than the limit of 1 MB")
        yield line.rstrip("\n")


def _find_header(path: Path, lines: list[str], key: str, wanted: Callable[[str], bool]) -> _Header:
    """Return the line and the delimiter that give the key column and the most wanted ones."""
    candidates = []
    for number, line in enumerate(lines, 1):
        if key not in line.lower():
            continue
        for delimiter in _DELIMITERS:
            titles = _titles(line, delimiter)
            if len(titles) > 1 and key in _keys(titles):
                candidates.append(_Header(number, delimiter, titles))
    if not candidates:
        cause = f"has no header with a '{key}' column in its first {_HEADER_WITHIN_LINES} lines"
        raise NoHeaderError(f"{path}: {cause}; other layouts need a column map (--columns)")

    def wanted_count(header: _Header) -> int:
        return sum(wanted(name) for name in set(_keys(header.titles)))

    # A title such as "Time;14:02" has the key too, but none of the other columns.
    return max(candidates, key=wanted_count)


def _find_numbers(path: Path, lines: list[str]) -> _Header:
    """Return numbered columns that start at the first row of numbers with the usual width."""
    for delimiter in ";\t|, ":  # commas come late, since they may be decimal
        widths = [_numeric_width(_titles(line, delimiter)) for line in lines]
        counts = Counter(width for width in widths if width > 1)
        if counts:
            width, _ = counts.most_common(1)[0]
            titles = [str(number) for number in range(1, width + 1)]
            return _Header(widths.index(width), delimiter, titles)
    raise error_at(path, None, f"has no row of numbers in its first {_HEADER_WITHIN_LINES} lines")


def _numeric_width(cells: list[str]) -> int:
    """Return the number of cells if most of them are numbers, and otherwise zero."""
    numbers = [cell for cell in cells if _NUMERIC.fullmatch(cell)]
    return len(cells) if 2 * len(numbers) > len(cells) else 0


def _keys(titles: list[str]) -> list[str]:
    """Return the titles in lower case, and without a unit as in "time [ms]".

    The "(5)" of "pos (5)" is no unit.
    """
    return [re.sub(r"\s*[(\[][^\d()\[\]]+[)\]]$", "", title).lower() for title in titles]


def _is_comment(line: str, delimiter: str) -> bool:
    """Return whether a line starts with #, unless that is a spreadsheet's error such as #N/A."""
    if not line.startswith("#"):
        return False
    first, more, _ = line.partition(delimiter)
    return not (more and _SPREADSHEET_ERROR.fullmatch(first))


def _titles(line: str, delimiter: str) -> list[str]:
    """Split a possible header line into clean titles, without empty ones at its end."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    names = [cell.strip("\"'# \t\xa0") for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _number(cell: str, column: str, delimiter: str) -> float:
    """Parse a cell that `float` refuses: an empty one, a date, or one with a decimal comma."""
    text = normalize("NFKC", cell).strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in _EMPTY:
        return np.nan
    try:
        if _DATE.match(text):
            moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
            return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
        # Where commas separate cells, a quoted "1,234" could as well be a thousand and more.
        if delimiter != "," or not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
            text = text.replace(",", ".")
        return float(text)
    except ValueError:
        raise _BadRowError(f"'{column}' is not a number: {cell!r:.40}") from None


def read_csv(
    path: Path, joints: tuple[str, ...] | None, signals: tuple[str, ...], columns: Path | None
) -> Recording:
    """Read a recording from `time` and `<joint>.<signal>` columns, or from those that a map names.

    Args:
        path: The file.
        joints: The joints to read if the file has them, or None for all that it has.
        signals: The signals to read besides the positions, if the file has them.
        columns: A column map, for a file in another layout.
    """
    signals = tuple(dict.fromkeys(("position", *signals)))
    if columns is not None:
        return _read_mapped(path, joints, signals, columns)
    lowered = {joint.lower() for joint in joints or ()}

    def wanted(name: str) -> bool:
        joint, _, signal = name.rpartition(".")
        known = bool(joint) and (joints is None or joint in lowered)
        return name in ("time", "simulated") or (known and signal in signals)

    table = read_table(path, "time", wanted)
    logged = [name.rpartition(".")[0] for name in table.columns if name.endswith(".position")]
    if joints is None:
        if not logged:
            cause = "has no '<joint>.position' column; other layouts need a column map (--columns)"
            raise error_at(path, None, cause)
        joints = tuple(table.spelling[f"{name}.position"][: len(name)] for name in logged)
    with_position = set(logged)
    joints = tuple(joint for joint in joints if joint.lower() in with_position)
    found = {}
    for signal in signals:
        names = [f"{joint}.{signal}".lower() for joint in joints]
        if any(name in table.columns for name in names):
            found[signal] = take(table, signal, names)
    time = take(table, "time", ["time"])[:, 0]
    return _recording(table, joints, time, found)


def take(table: Table, signal: str, names: list[str]) -> Array:
    """Remove columns from the table, and return them as (T, names) in SI units.

    The units are those that the header states. A column that the table lacks is NaN.
    """
    values = np.empty((len(table.lines), len(names)))
    for index, name in enumerate(names):
        try:
            factor = to_si(signal, table.units.get(name, ""))
        except ValueError as error:
            hint = "a column map (--columns) can state a scale"
            raise error_at(table.path, None, f"column '{name}': {error} ({hint})") from None
        values[:, index] = factor * table.columns.pop(name, np.nan)
    return values


def _read_mapped(
    path: Path, joints: tuple[str, ...] | None, signals: tuple[str, ...], map_path: Path
) -> Recording:
    column_map = read_column_map(map_path)
    entries = {
        signal: entry
        for signal, entry in column_map.entries.items()
        if signal == "time" or signal in signals
    }
    needed = [name for entry in entries.values() for name in entry.columns]
    table = _read_needed(path, column_map.time.columns[0], needed, map_path)
    mapped_joints = _mapped_joints(column_map, joints, map_path)
    lowered = [name.lower() for name in mapped_joints]
    joints = tuple(joint for joint in joints or mapped_joints if joint.lower() in lowered)
    order = [lowered.index(joint.lower()) for joint in joints]
    found = {}
    for signal, entry in entries.items():
        cells = np.column_stack([table.columns[name] for name in entry.columns])
        cells = entry.convert(signal, cells)
        if not entry.model_fields_set & {"unit", "scale"}:
            cells *= [_header_factor(table, signal, name) for name in entry.columns]
        found[signal] = cells[:, 0] if signal == "time" else cells[:, order]
        # A long log needs the memory, so each column is freed after its last use.
        for name in entry.columns:
            needed.remove(name)
            if name not in needed:
                del table.columns[name]
    time = found.pop("time")
    recording = _recording(table, joints, time, found)
    recording.others = tuple(f"{name}.position" for name in mapped_joints)
    return recording


def _read_needed(path: Path, time_column: str, needed: list[str], map_path: Path) -> Table:
    """Read the columns that a map names, all of which must exist."""
    wanted = {*needed, "simulated"}
    key = None if time_column.isdecimal() else time_column
    table = read_table(path, key, lambda name: name in wanted)
    for name in needed:
        if name not in table.columns:
            width = f"it has {len(table.header)}"
            hint = width if name.isdecimal() else suggestion(name, table.header)
            cause = f"has no column '{name}', which {map_path} names; {hint:.300}"
            raise error_at(path, None, cause)
    return table


def _mapped_joints(
    column_map: ColumnMap, joints: tuple[str, ...] | None, map_path: Path
) -> tuple[str, ...]:
    """Return the joint of each mapped column: the map's own names, or the robot's, or numbers."""
    if column_map.joints:
        return column_map.joints
    count = len(column_map.position.columns)
    if not joints:
        return numbered_joints(count)
    if len(joints) != count:
        cause = f"maps {count} joints and the robot has {len(joints)}; say which with 'joints'"
        raise error_at(map_path, None, cause)
    return joints


def _header_factor(table: Table, signal: str, name: str) -> float:
    """Return the factor to SI from the header's unit, for a map that states none.

    Effort may stay in the driver's own unit, since the profile scales it.
    """
    try:
        return to_si(signal, table.units[name])
    except ValueError as error:
        if signal == "effort":
            return 1.0
        hint = "state its 'unit' or 'scale' in the column map"
        raise error_at(table.path, None, f"column '{name}': {error} ({hint})") from None


def _recording(
    table: Table, joints: tuple[str, ...], time: Array, signals: dict[str, Array]
) -> Recording:
    return Recording(
        source=table.path,
        joints=joints,
        stamps=time,
        signals=signals,
        places=table.lines,
        samples=len(time) + len(table.lost),
        simulated=bool(np.nansum(table.columns.get("simulated", 0.0))),
        others=tuple(table.header),
        lost=table.lost,
    )
