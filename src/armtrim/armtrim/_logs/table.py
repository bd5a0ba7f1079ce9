"""Reads a table of numbers from CSV, as programs and spreadsheets save it."""

import csv
import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError, located
from armtrim._files import MEGABYTE, read_text

MAX_CSV_BYTES = 512 * MEGABYTE
_HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"
_EMPTY = {"", "na", "n/a", "#n/a", "null", "none"}
_SPREADSHEET_ERROR = re.compile(r"#(#+|N/A|NV|[A-Z/0]+[!?])")


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    header: list[str]  # every column's name, in lower case
    columns: dict[str, Array]  # the wanted ones; an empty cell is NaN
    lines: Array  # the line of each row

    def error(self, row: int | np.integer, cause: str) -> InputError:
        return located(self.path, int(self.lines[row]), cause)


def read_table(path: Path, key: str, wanted: Callable[[str], bool]) -> Table:
    """The header is the line that has a column called `key`. Only wanted cells are parsed."""
    lines = read_text(path, MAX_CSV_BYTES).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    start, delimiter, header = _find_header(path, lines, key, wanted)
    chosen = [index for index, name in enumerate(header) if wanted(name)]
    for index in chosen:
        if header.count(header[index]) > 1:
            raise located(path, start + 1, f"column '{header[index]}' appears twice")
    values, numbers = array("d"), array("d")
    # Comments are blanked first: a quote in one would otherwise swallow the rows after it.
    rows = ("" if _is_comment(line, delimiter) else line for line in lines[start + 1 :])
    # An open quote runs on into the extra line at the end.
    reader = csv.reader(chain(rows, [""]), delimiter=delimiter, skipinitialspace=True)
    end = start + 1
    try:
        for cells in reader:
            line, end = end + 1, start + 1 + reader.line_num
            if line <= len(lines) < end:
                raise located(path, line, "has a quote that is never closed")
            if not "".join(cells).strip():
                continue
            if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
                raise located(path, line, f"has {len(cells)} cells for {len(header)} columns")
            try:
                values.extend([float(cells[index]) for index in chosen])
            except ValueError:
                values.extend(_number(cells[i], header[i], delimiter, path, line) for i in chosen)
            numbers.append(line)
    except csv.Error as error:
        raise located(path, end + 1, f"is not CSV, or has an open quote: {error}") from None
    if not numbers:
        raise located(path, start + 1, "has a header but no rows")
    matrix = np.frombuffer(values).reshape(len(numbers), len(chosen))
    columns: dict[str, Array] = {
        header[index]: matrix[:, place] for place, index in enumerate(chosen)
    }
    return Table(path, header, columns, np.frombuffer(numbers))


def _find_header(
    path: Path, lines: list[str], key: str, wanted: Callable[[str], bool]
) -> tuple[int, str, list[str]]:
    candidates = [
        (index, delimiter, names)
        for index, line in enumerate(lines[:_HEADER_WITHIN_LINES])
        for delimiter in _DELIMITERS
        if key in line.lower() and key in (names := _names(line, delimiter)) and len(names) > 1
    ]
    if candidates:
        # A title such as "Time;14:02" has the key too, but none of the other columns.
        return max(candidates, key=lambda found: sum(map(wanted, set(found[2]))))
    if not "".join(lines).strip():
        raise located(path, None, "is empty")
    cause = f"has no header with a '{key}' column in its first {_HEADER_WITHIN_LINES} lines"
    raise located(path, None, cause)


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
    names = [cell.strip("\"'# \t\xa0").lower() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _number(cell: str, column: str, delimiter: str, path: Path, line: int) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in _EMPTY:
        return np.nan
    # Where commas separate cells, a quoted "1,234" could as well be a thousand and more.
    if delimiter != "," or not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        raise located(path, line, f"'{column}' is not a number: {cell!r:.40}") from None
