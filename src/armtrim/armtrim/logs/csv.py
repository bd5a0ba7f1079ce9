"""Reads a table of numbers from CSV, as programs and spreadsheets save it."""

import csv
import math
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Literal, TextIO
from unicodedata import normalize

import numpy as np
from pydantic import BeforeValidator, Field

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import MEGABYTE, open_text
from armtrim.logs.repair import MAX_LOST_SHARE, MAX_ROWS, Recording
from armtrim.robot.profile import Number, Section
from armtrim.robot.profile_file import read_document

MAX_CSV_BYTES = 4096 * MEGABYTE
_BLOCK_VALUES = 1 << 16
_HOPELESS_ROWS = 1000
_HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"
_EMPTY = {"", "na", "n/a", "#n/a", "null", "none"}
_SPREADSHEET_ERROR = re.compile(r"#(#+|N/A|NV|[A-Z/0]+[!?])")
_NUMERIC = re.compile(r"[-+\N{MINUS SIGN}]?([\d.,]+(e[-+]?\d+)?|nan)", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d")


class NoHeaderError(InputError):
    """The key column was not found; another key may do."""


class _BadRowError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    header: list[str]  # every column's name, in lower case
    columns: dict[str, Array]  # the wanted ones; an empty cell is NaN
    lines: Array  # the line of each row
    units: dict[str, str]  # as the header gives them in brackets, or empty
    spelling: dict[str, str]  # of each wanted name in the file
    lost: dict[int, str]  # the few lines that could not be read, and why


def read_table(
    path: Path, key: str | None, wanted: Callable[[str], bool], limit: int = MAX_CSV_BYTES
) -> Table:
    """The header is the line that has a column called `key`. Only wanted cells are parsed.

    Without a key the columns are called "1", "2", ..., and start at the first line of numbers.
    """
    with open_text(path, limit) as file:
        lines = _bounded_lines(path, file)
        head = list(islice(lines, _HEADER_WITHIN_LINES))
        if not "".join(head).strip():
            raise error_at(path, None, "is empty")
        found = _find_header(path, head, key, wanted) if key else _find_numbers(path, head)
        skipped, delimiter, titles = found
        header = _keys(titles)
        chosen = {name: index for index, name in enumerate(header) if wanted(name)}
        for name, count in Counter(header).items():
            if count > 1 and name in chosen:
                raise error_at(path, skipped, f"column '{name}' appears twice")
        units = {name: titles[index][len(name) :].strip(" ()[]") for name, index in chosen.items()}
        spelling = {name: titles[index] for name, index in chosen.items()}
        table = Table(path, header, {}, np.empty(0), units, spelling, {})
        return _fill(table, chain(head[skipped:], lines), skipped, delimiter, chosen)


def _fill(
    table: Table, lines: Iterator[str], skipped: int, delimiter: str, chosen: dict[str, int]
) -> Table:
    path, width, indices = table.path, len(table.header), list(chosen.values())
    columns, block, numbers = [array("d") for _ in chosen], array("d"), array("d")
    ended = False

    def rows() -> Iterator[str]:
        nonlocal ended
        # Comments are blanked first: a quote in one would otherwise swallow the rows after it.
        yield from ("" if _is_comment(line, delimiter) else line for line in lines)
        ended = True

    def flush() -> None:
        for place, column in enumerate(columns):
            column.extend(block[place :: len(columns)])
        del block[:]
        if len(numbers) > MAX_ROWS:
            raise error_at(path, None, f"has more than the limit of {MAX_ROWS} rows")

    reader, end = csv.reader(rows(), delimiter=delimiter, skipinitialspace=True), skipped
    try:
        for cells in reader:
            line, end = end + 1, skipped + reader.line_num
            if ended:
                raise error_at(path, line, "has a quote that is never closed")
            if not "".join(cells).strip():
                continue
            try:
                if len(cells) < width or "".join(cells[width:]).strip():
                    raise _BadRowError(f"has {len(cells)} cells for {width} columns")
                try:
                    block.extend([float(cells[index]) for index in indices])
                except ValueError:
                    block.extend([_number(cells[i], k, delimiter) for k, i in chosen.items()])
                numbers.append(line)
            except _BadRowError as error:
                table.lost[line] = str(error)
                if len(table.lost) > _HOPELESS_ROWS + len(numbers):
                    break
            if len(block) > _BLOCK_VALUES:
                flush()
    except csv.Error as error:
        raise error_at(path, end + 1, f"is not CSV, or has an open quote: {error}") from None
    flush()
    if len(table.lost) > MAX_LOST_SHARE * (len(numbers) + len(table.lost)):
        raise error_at(path, *next(iter(table.lost.items())))
    if not numbers:
        raise error_at(path, skipped, "has a header but no rows")
    table.columns.update(zip(chosen, map(np.frombuffer, columns), strict=True))
    return replace(table, lines=np.frombuffer(numbers))


def _bounded_lines(path: Path, file: TextIO) -> Iterator[str]:
    while line := file.readline(MEGABYTE):
        if "\0" in line:  # a power cut leaves any number of them
            line = re.sub("\0+", "?", line)
        if len(line) == MEGABYTE:
            raise error_at(path, None, "has a line longer than the limit of 1 MB")
        yield line.rstrip("\n")


def _find_header(
    path: Path, lines: list[str], key: str, wanted: Callable[[str], bool]
) -> tuple[int, str, list[str]]:
    candidates = [
        (number, delimiter, names)
        for number, line in enumerate(lines, 1)
        for delimiter in _DELIMITERS
        if key in line.lower() and len(names := _names(line, delimiter)) > 1 and key in _keys(names)
    ]
    if not candidates:
        cause = f"has no header with a '{key}' column in its first {_HEADER_WITHIN_LINES} lines"
        raise NoHeaderError(f"{path}: {cause}; other layouts need a column map (--columns)")
    # A title such as "Time;14:02" has the key too, but none of the other columns.
    return max(candidates, key=lambda found: sum(map(wanted, set(_keys(found[2])))))


def _find_numbers(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for delimiter in ";\t|, ":  # commas late: they may be decimal
        rows = [_names(line, delimiter) for line in lines]
        widths = [len(r) * (2 * sum(bool(_NUMERIC.fullmatch(c)) for c in r) > len(r)) for r in rows]
        if counts := Counter(width for width in widths if width > 1):
            width = counts.most_common(1)[0][0]
            return widths.index(width), delimiter, [str(k + 1) for k in range(width)]
    raise error_at(path, None, f"has no row of numbers in its first {_HEADER_WITHIN_LINES} lines")


def _keys(titles: list[str]) -> list[str]:
    """In lower case, and without a unit as in "time [ms]". The "(5)" of "pos (5)" is no unit."""
    return [re.sub(r"\s*[(\[][^\d()\[\]]+[)\]]$", "", title).lower() for title in titles]


def _is_comment(line: str, delimiter: str) -> bool:
    if not line.startswith("#"):
        return False
    first, more, _ = line.partition(delimiter)
    return not (more and _SPREADSHEET_ERROR.fullmatch(first))


def _names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    names = [cell.strip("\"'# \t\xa0") for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _number(cell: str, column: str, delimiter: str) -> float:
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


# MERGED: A column map: which columns of a CSV hold which signal, and in what unit.

_ANGLES = {"rad": 1.0, "deg": math.pi / 180, "°": math.pi / 180, "rev": math.tau, "mrad": 1e-3}
_PLACES = {**_ANGLES, "m": 1.0, "mm": 1e-3}
_WORDS = {
    "second": "s",
    "sec": "s",
    "utc": "s",
    "millisecond": "ms",
    "radian": "rad",
    "degree": "deg",
}
_EFFORTS = {"nm": 1.0, "n": 1.0, "ncm": 1e-2, "nmm": 1e-3}
UNITS = {
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9},
    "position": _PLACES,
    "velocity": {**{f"{unit}/s": k for unit, k in _PLACES.items()}, "rpm": math.tau / 60},
    "effort": _EFFORTS,
    "target": _PLACES,
    "command": {**_EFFORTS, **_PLACES},
    "authority": {"%": 0.01},
}


def to_si(signal: str, unit: str) -> float:
    """Raises ValueError for a unit that `signal` cannot have."""
    if "\N{REPLACEMENT CHARACTER}" in unit:
        raise ValueError(f"the unit '{unit}' is not Unicode; save the file as UTF-8")
    spelt = re.sub(r"[\s.*·]", "", unit.lower())
    spelt = _WORDS.get(spelt.removesuffix("s"), spelt)
    if spelt and spelt not in UNITS[signal]:
        raise ValueError(f"'{unit}' is not a unit of {signal}; {suggestion(spelt, UNITS[signal])}")
    return UNITS[signal].get(spelt, 1.0)


def _as_names(value: object) -> object:
    """Accepts one column, a list, or a range such as "2-7"."""
    if isinstance(value, str) and (ends := re.fullmatch(r"(\d{1,4}) ?- ?(\d{1,4})", value)):
        value = list(range(int(ends[1]), int(ends[2]) + 1))
    return [str(name).strip().lower() for name in (value if isinstance(value, list) else [value])]


class Columns(Section):
    """value in SI = (cell - zero) * scale * unit"""

    columns: Annotated[tuple[str, ...], BeforeValidator(_as_names), Field(min_length=1)]
    unit: str = ""
    scale: Number | tuple[Number, ...] = 1.0
    zero: Number | tuple[Number, ...] = 0.0

    def convert(self, signal: str, cells: Array) -> Array:
        """In place, on (T, columns)."""
        with np.errstate(over="ignore", invalid="ignore"):
            cells -= np.array(self.zero)
            cells *= np.array(self.scale) * to_si(signal, self.unit)
        return cells


class ColumnMap(Section):
    format: Literal[1] = 1
    joints: tuple[str, ...] | None = None
    time: Columns
    position: Columns
    velocity: Columns | None = None
    effort: Columns | None = None
    target: Columns | None = None
    command: Columns | None = None

    @property
    def entries(self) -> dict[str, Columns]:
        return {signal: entry for signal, entry in self if isinstance(entry, Columns)}


def read_column_map(path: Path) -> ColumnMap:
    found, source = read_document(path, ColumnMap, "column map", "time: {columns: 1, unit: s}")
    count = len(found.joints or found.position.columns)
    if found.joints and len(set(found.joints)) < count:
        raise source.error(["joints"], "'joints' names a joint twice")
    for signal, entry in found.entries.items():
        needed = 1 if signal == "time" else count
        for key in ("columns", "scale", "zero"):
            if isinstance(values := getattr(entry, key), tuple) and len(values) != needed:
                cause = f"'{signal}.{key}' has {len(values)} values, and should have {needed}"
                raise source.error([signal, key], cause)
        if not np.all(entry.scale):
            raise source.error([signal, "scale"], f"'{signal}.scale' must not be zero")
        try:
            to_si(signal, entry.unit)
        except ValueError as error:
            raise source.error([signal, "unit"], str(error)) from None
    if len({name.isdecimal() for entry in found.entries.values() for name in entry.columns}) > 1:
        raise error_at(path, None, "gives some columns by number and some by name; choose one way")
    return found


# MERGED: A recording from CSV: `time` and `<joint>.<signal>` columns, or those that a map names.


def read_csv(
    path: Path, joints: tuple[str, ...] | None, signals: tuple[str, ...], columns: Path | None
) -> Recording:
    signals = tuple(dict.fromkeys(("position", *signals)))
    if columns is not None:
        return _read_mapped(path, joints, signals, columns)
    lowered = {joint.lower() for joint in joints or ()}

    def wanted(name: str) -> bool:
        joint, _, signal = name.rpartition(".")
        known = bool(joint) and (joints is None or joint in lowered)
        return name in ("time", "simulated") or (known and signal in signals)

    table = read_table(path, "time", wanted)
    positions = (name for name in table.columns if name.endswith(".position"))
    logged = dict.fromkeys(name.rpartition(".")[0] for name in positions)
    if joints is None:
        if not logged:
            cause = "has no '<joint>.position' column; other layouts need a column map (--columns)"
            raise error_at(path, None, cause)
        joints = tuple(table.spelling[f"{name}.position"][: len(name)] for name in logged)
    joints = tuple(joint for joint in joints if joint.lower() in logged)
    found = {}
    for signal in signals:
        names = [f"{joint}.{signal}".lower() for joint in joints]
        if any(name in table.columns for name in names):
            found[signal] = take(table, signal, names)
    return _recording(table, joints, take(table, "time", ["time"])[:, 0], found)


def take(table: Table, signal: str, names: list[str]) -> Array:
    """Moves columns out of the table, into SI from any unit that the header states."""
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
    path: Path, joints: tuple[str, ...] | None, signals: tuple[str, ...], columns: Path
) -> Recording:
    layout = read_column_map(columns)
    entries = {k: v for k, v in layout.entries.items() if k in ("time", *signals)}
    needed = [name for entry in entries.values() for name in entry.columns]
    key = layout.time.columns[0]
    table = read_table(path, None if key.isdecimal() else key, {*needed, "simulated"}.__contains__)
    for name in needed:
        if name not in table.columns:
            width = f"it has {len(table.header)}"
            hint = width if name.isdecimal() else suggestion(name, table.header)
            raise error_at(
                path, None, f"has no column '{name}', which {columns} names; {hint:.300}"
            )
    count = len(layout.position.columns)
    if not layout.joints and joints and len(joints) != count:
        cause = f"maps {count} joints and the robot has {len(joints)}; say which with 'joints'"
        raise error_at(columns, None, cause)
    names = layout.joints or joints or tuple(f"joint_{k + 1}" for k in range(count))
    lowered = [name.lower() for name in names]
    joints = tuple(joint for joint in joints or names if joint.lower() in lowered)
    order, found = [lowered.index(joint.lower()) for joint in joints], {}
    for signal, entry in entries.items():
        cells = entry.convert(signal, np.column_stack([table.columns[k] for k in entry.columns]))
        if not entry.model_fields_set & {"unit", "scale"}:
            cells *= [_header_factor(table, signal, name) for name in entry.columns]
        found[signal] = cells[:, 0] if signal == "time" else cells[:, order]
        for name in entry.columns:
            needed.remove(name)
            if name not in needed:
                del table.columns[name]
    recording = _recording(table, joints, found.pop("time"), found)
    recording.others = tuple(f"{name}.position" for name in names)
    return recording


def _header_factor(table: Table, signal: str, name: str) -> float:
    """For a map that states no unit. Effort may stay in the driver's: a profile scales that."""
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
        table.path,
        joints,
        time,
        signals,
        table.lines,
        samples=len(time) + len(table.lost),
        simulated=bool(np.nansum(table.columns.get("simulated", 0.0))),
        others=tuple(table.header),
        lost=table.lost,
    )
