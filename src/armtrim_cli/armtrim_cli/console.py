"""Output to the terminal. Results go to standard output, and progress to standard error."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

PLAIN_PROGRESS_PERIOD_S = 60.0
_PIPED_COLUMNS = 200
# Control codes, and the bytes of a file name that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

_has_shown_json = False


@dataclass(frozen=True)
class Grid:
    """A table of text, for the terminal or a report. The first column names the row."""

    header: list[str]
    rows: list[list[str]]

    @classmethod
    def of_numbers(
        cls, title: str, names: Sequence[str], columns: Mapping[str, Any], decimals: int
    ) -> "Grid":
        """Return a table with a row for each of `names`, under the heading `title`.

        `columns` maps the other headings to their numbers, one for each name.
        """
        rows = []
        for index, name in enumerate(names):
            cells = [f"{values[index]:.{decimals}f}" for values in columns.values()]
            rows.append([name, *cells])
        return cls([title, *columns], rows)


def printable(text: str) -> str:
    """Replace control codes, so that a name from a user's file cannot steer the terminal."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def console() -> Console:
    """Return a Rich console on standard output that prints text as it is, without markup."""
    width = None if sys.stdout.isatty() else _PIPED_COLUMNS
    return Console(markup=False, highlight=False, emoji=False, width=width)


def note(text: str) -> None:
    """Print a remark to standard error, where it stays out of a piped result."""
    print(printable(text), file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield a function that takes the fraction that is done.

    Without a terminal, one line is printed at the start, and then at most one a minute.
    """
    terminal = Console(stderr=True)
    if not terminal.is_terminal:
        yield _plain_progress(description)
        return
    columns = (
        TextColumn("{task.description:<48}", markup=False),
        BarColumn(24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=terminal, refresh_per_second=4) as bars:
        task = bars.add_task(description, total=1.0)
        yield lambda fraction: bars.update(task, completed=fraction)
        bars.update(task, completed=1.0)


@contextlib.contextmanager
def progress_if_long(description: str) -> Iterator[Callable[[float], None]]:
    """Do as `progress`, but show nothing for work whose first report says that it is all done."""
    with contextlib.ExitStack() as stack:
        shown: Callable[[float], None] | None = None

        def report(fraction: float) -> None:
            nonlocal shown
            if shown is None and fraction < 1:
                shown = stack.enter_context(progress(description))
            if shown is not None:
                shown(fraction)

        yield report


def _plain_progress(description: str) -> Callable[[float], None]:
    note(f"{description} ...")
    printed_at = time.monotonic()

    def report(fraction: float) -> None:
        nonlocal printed_at
        now = time.monotonic()
        if now - printed_at >= PLAIN_PROGRESS_PERIOD_S:
            printed_at = now
            note(f"{description} ... {fraction:.0%}")

    return report


def show(result: dict, as_json: bool, *parts: str | Grid) -> None:
    """Print a command's outcome: `result` if JSON was asked for, and otherwise `parts`."""
    if as_json:
        show_json(result)
    else:
        show_text(*parts)


def show_json(result: dict) -> None:
    """Print `result` as one JSON document. JSON has no NaN or infinity, so they become null."""
    global _has_shown_json
    _has_shown_json = True
    finite = json.loads(json.dumps(result), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2))


def show_text(*parts: str | Grid) -> None:
    """Print lines and tables, in the order given."""
    for part in parts:
        if isinstance(part, str):
            print(printable(part))
        else:
            console().print(_rich_table(part))


def show_failure(message: str, as_json: bool) -> None:
    """Print why a command failed. That is also the JSON document, unless one was printed."""
    note(f"armtrim: {message}")
    if as_json and not _has_shown_json:
        show_json({"error": message})


def _rich_table(grid: Grid) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    # Cells fold on a narrow terminal, because a number that is cut short would read as another.
    table.add_column(printable(grid.header[0]), justify="left", overflow="fold")
    for title in grid.header[1:]:
        table.add_column(printable(title), justify="right", overflow="fold")
    for row in grid.rows:
        table.add_row(*map(printable, row))
    return table
