"""Reads tables of numbers from CSV, as programs and spreadsheets save it."""

import contextlib
import csv
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import chain, islice
from pathlib import Path
from unicodedata import normalize

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.files import MEGABYTE, open_text
from armtrim.logs.column_map import to_si
from armtrim.logs.repair import MAX_LOST_FRACTION, MAX_ROWS, Recording

MAX_CSV_BYTES = 4096 * MEGABYTE
MAX_PIECEWISE_BYTES = 64 * 1024 * MEGABYTE  # of a file that is never held whole
_BLOCK_LINES = 2048
_MAX_BLOCK_CHARACTERS = 16 * MEGABYTE
_COMPARED_LINES = 20  # with the last one, to tell whether that was cut
_WHOLE_DECIMALS = 10  # Floats that are printed in full differ in length, and none is cut.
_MAX_LABELS = 256
_HOPELESS_ROWS = 1000  # reading stops once bad rows outnumber good ones by this many
_HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t| "
_EMPTY = {"", "na", "n/a", "#n/a", "null", "none"}
_SPREADSHEET_ERROR = re.compile(r"#(#+|N/A|NV|[A-Z/0]+[!?])")
_NUMERIC = re.compile(r"[-+\N{MINUS SIGN}]?([\d.,]+(e[-+]?\d+)?|nan)", re.IGNORECASE)
_ARRAY = re.compile(r"\[([^\[\]]*)\]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d")


class NoHeaderError(InputError):
    """No line has the key column. The caller may try another key."""


class _BadRowError(Exception):
    """One row cannot be read. The message is the cause."""


@dataclass(frozen=True, eq=False)
class Table:
    """The wanted columns of a file, or of a piece of it.

    Names are in lower case, and without their units.

    Attributes:
        path: The file.
        header: The name of every column, wanted or not.
        columns: The wanted columns, (T,) each or, for arrays, (T, k). An empty cell is NaN.
        lines: The line of each row, (T,).
        units: Each wanted column's unit as the header gives it in brackets, or an empty string.
        spelling: Each wanted column's title as the file has it.
        lost: Why a line could not be read, by its number. There are only a few.
        labels: The texts of a column of names. That column holds each row's index in this list.
        ends_cut: Whether the file seems to stop inside the last row's last number.
        done: The fraction of the file that has been read, which is 1 for the last piece.
    """

    path: Path
    header: list[str]
    columns: dict[str, Array]
    lines: Array
    units: dict[str, str]
    spelling: dict[str, str]
    lost: dict[int, str]
    labels: list[str] = field(default_factory=list)
    ends_cut: bool = False
    done: float = 1.0


@dataclass(frozen=True)
class _Header:
    """How many lines come before a file's first row, its delimiter, and its columns' titles."""

    line_count: int
    delimiter: str
    titles: list[str]


class Lines:
    """The lines of a text without their ends. The first of them may be looked at beforehand.

    Args:
        path: The file.
        source: Its lines, with their ends.
        size: About how many characters it has, or zero if that is unknown.

    Attributes:
        head: The lines among which a header must be.
        is_unfinished: Whether the latest line had no end.
    """

    def __init__(self, path: Path, source: Iterable[str], size: int = 0) -> None:
        self.path = path
        self.is_unfinished = False
        self._size = size
        self._characters = 0
        self._rest = self._read(source)
        self.head = list(islice(self._rest, _HEADER_WITHIN_LINES))
        if not "".join(self.head).strip():
            raise error_at(path, None, "is empty")

    @property
    def done(self) -> float:
        """About what fraction of the text has been read. It stays below 1."""
        return self._characters / (max(self._size, self._characters) + 1)

    def blocks(self, skipped: int) -> Iterator[tuple[int, list[str]]]:
        """Yield all but the first `skipped` lines in blocks, each after its first line's number."""
        number = skipped + 1
        block: list[str] = []
        quotes = 0
        start = self._characters
        for line in chain(self.head[skipped:], self._rest):
            # A block is left to grow, within reason, while a quoted cell runs over several lines.
            is_full = len(block) >= (2 * _BLOCK_LINES if quotes % 2 else _BLOCK_LINES)
            if block and (is_full or self._characters - start > _MAX_BLOCK_CHARACTERS):
                yield number, block
                number += len(block)
                block = []
                quotes = 0
                start = self._characters
            block.append(line)
            quotes += line.count('"')
        if block:
            yield number, block

    def _read(self, source: Iterable[str]) -> Iterator[str]:
        for line in source:
            self._characters += len(line)
            if "\0" in line:  # a power cut leaves any number of them
                line = re.sub("\0+", "?", line)
            if len(line) >= MEGABYTE:
                raise error_at(self.path, None, "has a line longer than the limit of 1 MB")
            self.is_unfinished = not line.endswith("\n")
            yield line.rstrip("\n")


@contextlib.contextmanager
def open_lines(path: Path, limit: int = MAX_CSV_BYTES) -> Iterator[Lines]:
    """Open a file of text that has at most `limit` bytes."""
    with open_text(path, limit) as file:
        yield Lines(path, iter(lambda: file.readline(MEGABYTE), ""), path.stat().st_size)


def read_table(
    path: Path, key: str | None, wanted: Callable[[str], bool], limit: int = MAX_CSV_BYTES
) -> Table:
    """Read some columns of a CSV file of at most `limit` bytes, as `tables` describes."""
    with open_lines(path, limit) as lines:
        (table,) = tables(lines, key, wanted, takes_arrays=False)
    return table


def tables(
    lines: Lines,
    key: str | None,
    wanted: Callable[[str], bool],
    piece_values: int | None = None,
    label: str | None = None,
    takes_arrays: bool = True,
) -> Iterator[Table]:
    """Read some columns of CSV text. No other cells are parsed.

    Args:
        lines: The text.
        key: The name of a column, by which the header line is found. If it is None, the columns
            are called "1", "2" and so on, and start at the first line of numbers.
        wanted: Says from a column's name whether to read it.
        piece_values: About how many numbers make a table, or None for one table of everything.
        label: The name of a wanted column that holds names and not numbers.
        takes_arrays: Whether a cell may hold an array, as in "[0.1, 0.2]".

    Raises:
        NoHeaderError: If no line has the key.
        InputError: If the file cannot be read, or has more than a few bad rows.
    """
    path = lines.path
    header = _find_header(path, lines.head, key, wanted) if key else _find_numbers(path, lines.head)
    names = _keys(header.titles)
    indices = {name: index for index, name in enumerate(names) if wanted(name)}
    for name, count in Counter(names).items():
        if count > 1 and name in indices:
            raise error_at(path, header.line_count, f"column '{name}' appears twice")
    rows = _Rows(path, header, indices, label, takes_arrays)
    last_lines: list[str] = []
    for number, block in lines.blocks(header.line_count):
        if piece_values is not None and rows.values >= piece_values:
            yield rows.table(ends_cut=False, done=lines.done)
        rows.add(number, block)
        last_lines = (last_lines + block)[-_COMPARED_LINES:]
    ends_cut = lines.is_unfinished and len(names) - 1 in indices.values()
    yield rows.table(ends_cut and ends_in_short_number(last_lines, header.delimiter), done=1.0)


def header_names(lines: Lines, key: str) -> list[str]:
    """Return the names of all columns in the header that has `key`, or none if no line has it."""
    try:
        return _keys(_find_header(lines.path, lines.head, key, lambda _: True).titles)
    except NoHeaderError:
        return []


def ends_in_short_number(lines: list[str], delimiter: str) -> bool:
    """Return whether the last line's last number has fewer decimals than is usual above it."""
    cells = [line.rpartition(delimiter)[2].strip() for line in lines if line.strip()]
    if len(cells) < _COMPARED_LINES // 2:
        return False
    *usual, last = [len(re.sub(r"^[^.,]*", "", cell)) for cell in cells]
    exponents = sum("e" in cell.lower() for cell in cells)
    if last > _WHOLE_DECIMALS and 2 * exponents < len(cells):  # no exponent can have been lost
        return False
    return last < statistics.median_low(usual)


class _Rows:
    """Parses blocks of lines, and gathers their wanted cells until a table is made of them."""

    def __init__(
        self,
        path: Path,
        header: _Header,
        indices: dict[str, int],
        label: str | None,
        takes_arrays: bool,
    ) -> None:
        self.values = 0
        self._path = path
        self._header = header
        self._indices = indices
        self._label = label if label in indices else None
        self._labels: list[str] = []
        # How many numbers each column of arrays has in a cell. The first good row tells.
        self._widths: dict[str, int] | None = None if takes_arrays else {}
        self._blocks: list[Array] = []
        self._line_numbers: list[np.ndarray] = []
        self._lost: dict[int, str] = {}
        self._held = 0
        self._good_total = 0
        self._lost_total = 0

    def add(self, first_line: int, block: list[str]) -> None:
        """Parse lines, and refuse the file at once if they show it to be hopeless or too long."""
        values, line_numbers = self._parse_plain(first_line, block) or self._parse(
            first_line, block
        )
        if len(values):
            self._blocks.append(values)
            self._line_numbers.append(line_numbers)
        self.values += values.size
        self._held += len(values)
        self._good_total += len(values)
        if self._lost and self._lost_total > _HOPELESS_ROWS + self._good_total:
            raise self._first_loss()
        if self._held > MAX_ROWS:
            raise error_at(self._path, None, f"has more than the limit of {MAX_ROWS} rows")

    def table(self, ends_cut: bool, done: float) -> Table:
        """Return the rows since the last table."""
        allowed = MAX_LOST_FRACTION * (self._good_total + self._lost_total)
        if self._lost and self._lost_total * done > allowed:
            raise self._first_loss()
        if not self._good_total:
            raise error_at(self._path, self._header.line_count, "has a header but no rows")
        widths = self._widths or {}
        blocks = self._blocks or [np.empty((0, sum(widths.get(n, 1) for n in self._indices)))]
        columns = {}
        start = 0
        for name in self._indices:
            cells = slice(start, start + widths[name]) if name in widths else start
            columns[name] = np.concatenate([block[:, cells] for block in blocks])
            start += widths.get(name, 1)
        lines = np.concatenate([np.empty(0), *self._line_numbers])
        titles = self._header.titles
        spelling = {name: titles[index] for name, index in self._indices.items()}
        units = {name: title[len(name) :].strip(" ()[]") for name, title in spelling.items()}
        lost = self._lost
        ends_cut = ends_cut and len(lines) > 0 and lines[-1] > max(lost, default=0)
        self._blocks = []
        self._line_numbers = []
        self._lost = {}
        self._held = 0
        self.values = 0
        names = _keys(titles)
        return Table(
            self._path, names, columns, lines, units, spelling, lost, self._labels, ends_cut, done
        )

    def _first_loss(self) -> InputError:
        first = min(self._lost)
        return error_at(self._path, first, self._lost[first])

    def _parse_plain(self, first_line: int, block: list[str]) -> tuple[Array, np.ndarray] | None:
        """Parse lines that hold nothing but plain numbers quickly. Return None for any others."""
        delimiter = self._header.delimiter
        counts = np.array([line.count(delimiter) if line else -1 for line in block])
        filled = np.flatnonzero(counts >= 0)
        is_even = len(filled) > 0 and (counts[filled] == len(self._header.titles) - 1).all()
        text = "".join(block)
        if not is_even or self._label or self._widths or '"' in text or "#" in text:
            return None
        try:
            columns = list(self._indices.values())
            values = np.loadtxt(block, delimiter=delimiter, usecols=columns, ndmin=2)
        except ValueError:
            return None
        self._widths = {}
        return values, first_line + filled

    def _parse(self, first_line: int, block: list[str]) -> tuple[Array, np.ndarray]:
        rows = []
        line_numbers = []
        if self._widths != {}:  # A program that prints its arrays leaves them without quotes.
            block = [line if '"' in line else _ARRAY.sub(r'"\g<0>"', line) for line in block]
        for line, cells in _split_rows(self._path, first_line, block, self._header.delimiter):
            try:
                rows.append(self._parse_row(cells))
                line_numbers.append(line)
            except _BadRowError as error:
                self._lost[line] = str(error)
                self._lost_total += 1
        return np.array(rows, dtype=float), np.array(line_numbers)

    def _parse_row(self, cells: list[str]) -> list[float]:
        width = len(self._header.titles)
        if len(cells) < width or "".join(cells[width:]).strip():
            raise _BadRowError(f"has {len(cells)} cells for {width} columns")
        row: list[float] = []
        widths = {}
        for name, index in self._indices.items():
            cell = cells[index]
            if name == self._label:
                row.append(self._label_index(cell.strip()))
            elif "[" in cell and self._widths != {}:
                numbers = _array(cell, name)
                widths[name] = len(numbers)
                row += numbers
            else:
                row.append(_number(cell, name, self._header.delimiter))
        if self._widths is None:
            self._widths = widths
        if widths != self._widths:
            raise _BadRowError("its arrays have other lengths than those of the first row")
        return row

    def _label_index(self, text: str) -> int:
        if text not in self._labels:
            if not text or len(self._labels) >= _MAX_LABELS:
                raise _BadRowError(f"'{self._label}' is empty, or has over {_MAX_LABELS} names")
            self._labels.append(text)
        return self._labels.index(text)


def _split_rows(
    path: Path, first_line: int, lines: Iterable[str], delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is neither blank nor a comment."""
    ended = False

    def without_comments() -> Iterator[str]:
        nonlocal ended
        # Comments are blanked first: a quote in one would otherwise swallow the rows after it.
        for text in lines:
            yield "" if _is_comment(text, delimiter) else text
        ended = True

    reader = csv.reader(without_comments(), delimiter=delimiter, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if ended:  # The reader looks past the last line only to finish a quoted cell.
                raise error_at(path, line, "has a quote that is never closed")
            if "".join(cells).strip():
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise error_at(path, line, f"is not CSV, or has an open quote: {error}") from None


def _find_header(path: Path, lines: list[str], key: str, wanted: Callable[[str], bool]) -> _Header:
    """Return the line and the delimiter that give the key column and the most wanted ones."""
    candidates = []
    for number, line in enumerate(lines, 1):
        if key not in line.lower():
            continue
        for delimiter in _DELIMITERS:
            titles = _titles(line, delimiter)
            # Spaces also stand between the words of a title, and around other delimiters.
            is_prose = delimiter == " " and any(other in line for other in _DELIMITERS[:-1])
            if len(titles) > 1 and key in _keys(titles) and not is_prose:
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
    """Parse a cell, which may also be empty, be a date, or have a decimal comma."""
    try:
        return float(cell or "nan")
    except ValueError:
        pass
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


def _array(cell: str, column: str) -> list[float]:
    """Parse an array as Python, NumPy, JSON or MATLAB prints it."""
    inner = _ARRAY.search(cell)
    words = re.split(r"[\s,;]+", inner[1].strip()) if inner else [cell]
    return [_number(re.sub(r"^np\.\w+\((.*)\)$", r"\1", word), column, ";") for word in words]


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


def read_csv(path: Path, joints: tuple[str, ...] | None, signals: tuple[str, ...]) -> Recording:
    """Read a whole file of `time` and `<joint>.<signal>` columns, as armtrim writes them.

    Args:
        path: The file.
        joints: The joints to read if the file has them, or None for all that it has.
        signals: The signals to read besides the positions, if the file has them.
    """
    table = read_table(path, "time", plain_columns(joints, signals))
    return plain_recording(table, joints, signals)


def plain_columns(
    joints: tuple[str, ...] | None, signals: tuple[str, ...]
) -> Callable[[str], bool]:
    """Return a test for the columns that `plain_recording` needs."""
    lowered = {joint.lower() for joint in joints or ()}

    def wanted(name: str) -> bool:
        joint, _, signal = name.rpartition(".")
        known = bool(joint) and (joints is None or joint in lowered)
        return name in ("time", "simulated") or (known and signal in ("position", *signals))

    return wanted


def plain_recording(
    table: Table, joints: tuple[str, ...] | None, signals: tuple[str, ...]
) -> Recording:
    """Return the recording in a table of `time` and `<joint>.<signal>` columns."""
    logged = [name.rpartition(".")[0] for name in table.columns if name.endswith(".position")]
    if joints is None:
        if not logged:
            cause = "has no '<joint>.position' column; other layouts need a column map (--columns)"
            raise error_at(table.path, None, cause)
        joints = tuple(table.spelling[f"{name}.position"][: len(name)] for name in logged)
    joints = tuple(joint for joint in joints if joint.lower() in logged)
    found = plain_signals(table, joints, ("position", *signals))
    return recording_of(table, joints, take(table, "time", ["time"])[:, 0], found)


def plain_signals(
    table: Table, joints: tuple[str, ...], signals: tuple[str, ...]
) -> dict[str, Array]:
    """Take those of the signals that have a `<joint>.<signal>` column out of a table."""
    found = {}
    for signal in dict.fromkeys(signals):
        names = [f"{joint}.{signal}".lower() for joint in joints]
        if any(name in table.columns for name in names):
            found[signal] = take(table, signal, names)
    return found


def recording_of(
    table: Table, joints: tuple[str, ...], time: Array, signals: dict[str, Array]
) -> Recording:
    """Return a recording with one row for each row of a table."""
    return Recording(
        source=table.path,
        joints=joints,
        stamps=time,
        signals=signals,
        places=table.lines,
        samples=len(time) + len(table.lost),
        simulated=bool(np.nansum(table.columns.get("simulated", 0.0))),
        others=tuple(table.header),
        done=table.done,
        lost=table.lost,
    )
