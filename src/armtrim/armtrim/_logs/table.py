"""Reads a table of numbers from CSV, as programs and spreadsheets save it."""

import csv
import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError, located
from armtrim._files import MEGABYTE, read_text

MAX_CSV_BYTES = 512 * MEGABYTE
_HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"
_EMPTY = {"", "na", "n/a", "#n/a", "null", "none"}


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    header: list[str]  # every column's name, in lower case
    columns: dict[str, Array]  # the wanted ones; an empty cell is NaN
    lines: Array  # the line of each row

    def error(self, row: int | np.integer, cause: str) -> InputError:
        return located(self.path, int(self.lines[row]), cause)


def read_table(path: Path, key: str, wanted: Callable[[str], bool]) -> Table:
    """The header is the first line that has a column called `key`. Only wanted cells are parsed."""
    lines = read_text(path, MAX_CSV_BYTES).splitlines()
    start, delimiter, header = _find_header(path, lines, key)
    chosen = [index for index, name in enumerate(header) if wanted(name)]
    for index in chosen:
        if header.count(header[index]) > 1:
            raise located(path, start + 1, f"column '{header[index]}' appears twice")
    values, numbers = array("d"), array("d")
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            line = start + 1 + reader.line_num
            if not "".join(cells).strip() or cells[0].startswith("#"):
                continue
            if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
                raise located(path, line, f"has {len(cells)} cells for {len(header)} columns")
            try:
                values.extend([float(cells[index]) for index in chosen])
            except ValueError:
                values.extend(_number(cells[i], header[i], delimiter, path, line) for i in chosen)
            numbers.append(line)
    except csv.Error as error:
        raise located(path, start + 1 + reader.line_num, f"is not CSV: {error}") from None
    if not numbers:
        raise located(path, start + 1, "has a header but no rows")
    matrix = np.frombuffer(values).reshape(len(numbers), len(chosen))
    columns: dict[str, Array] = {
        header[index]: matrix[:, place] for place, index in enumerate(chosen)
    }
    return Table(path, header, columns, np.frombuffer(numbers))


def _find_header(path: Path, lines: list[str], key: str) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        delimiter = max(_DELIMITERS, key=line.count)
        names = [cell.strip("\"'# \t\xa0").lower() for cell in line.split(delimiter)]
        while names and not names[-1]:
            names.pop()
        if key in names and len(names) > 1:
            return index, delimiter, names
    if not "".join(lines).strip():
        raise located(path, None, "is empty")
    cause = f"has no header with a '{key}' column in its first {_HEADER_WITHIN_LINES} lines"
    raise located(path, None, cause)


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
