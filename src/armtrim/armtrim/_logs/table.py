"""Reads a table of numbers from CSV, as programs and spreadsheets save it."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from itertools import chain, islice
from pathlib import Path
from typing import TextIO
from unicodedata import normalize

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError, located
from armtrim._files import MEGABYTE, open_text
from armtrim._logs.damage import MAX_LOST_SHARE
from armtrim._logs.recording import MAX_ROWS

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
            raise located(path, None, "is empty")
        found = _find_header(path, head, key, wanted) if key else _find_numbers(path, head)
        skipped, delimiter, titles = found
        header = _keys(titles)
        chosen = {name: index for index, name in enumerate(header) if wanted(name)}
        for name, count in Counter(header).items():
            if count > 1 and name in chosen:
                raise located(path, skipped, f"column '{name}' appears twice")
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
            raise located(path, None, f"has more than the limit of {MAX_ROWS} rows")

    reader, end = csv.reader(rows(), delimiter=delimiter, skipinitialspace=True), skipped
    try:
        for cells in reader:
            line, end = end + 1, skipped + reader.line_num
            if ended:
                raise located(path, line, "has a quote that is never closed")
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
        raise located(path, end + 1, f"is not CSV, or has an open quote: {error}") from None
    flush()
    if len(table.lost) > MAX_LOST_SHARE * (len(numbers) + len(table.lost)):
        raise located(path, *next(iter(table.lost.items())))
    if not numbers:
        raise located(path, skipped, "has a header but no rows")
    table.columns.update(zip(chosen, map(np.frombuffer, columns), strict=True))
    return replace(table, lines=np.frombuffer(numbers))


def _bounded_lines(path: Path, file: TextIO) -> Iterator[str]:
    while line := file.readline(MEGABYTE):
        if "\0" in line:  # a power cut leaves any number of them
            line = re.sub("\0+", "?", line)
        if len(line) == MEGABYTE:
            raise located(path, None, "has a line longer than the limit of 1 MB")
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
    raise located(path, None, f"has no row of numbers in its first {_HEADER_WITHIN_LINES} lines")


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
