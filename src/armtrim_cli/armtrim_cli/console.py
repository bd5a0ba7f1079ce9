"""Results go to standard output, and progress to standard error."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

QUIET_S = 60.0
_PIPED_COLUMNS = 200
# Control codes, and the bytes of a file name that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_has_shown_json = False


@dataclass(frozen=True)
class Grid:
    """A table of text, for the terminal or a report. The first column names the row."""

    header: list[str]
    rows: list[list[str]]


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def console() -> Console:
    """For standard output. It takes no text for markup."""
    width = None if sys.stdout.isatty() else _PIPED_COLUMNS
    return Console(markup=False, highlight=False, emoji=False, width=width)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share that is done. Without a terminal: a line a minute."""
    terminal = Console(stderr=True)
    if not terminal.is_terminal:
        yield _plain_progress(description)
        return
    label = TextColumn("{task.description:<48}", markup=False)
    columns = (label, BarColumn(24), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=terminal, refresh_per_second=4) as bars:
        task = bars.add_task(description, total=1.0)
        yield lambda share: bars.update(task, completed=share)
        bars.update(task, completed=1.0)


def _plain_progress(description: str) -> Callable[[float], None]:
    note(f"{description} ...")
    said_at = time.monotonic()

    def report(share: float) -> None:
        nonlocal said_at
        if (now := time.monotonic()) - said_at >= QUIET_S:
            said_at = now
            note(f"{description} ... {share:.0%}")

    return report


def show(result: dict, as_json: bool, *parts: str | Grid) -> None:
    global _has_shown_json
    if as_json:
        _has_shown_json = True
        # JSON has no NaN or infinity, so they become null.
        print(json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None), indent=2))
        return
    for part in parts:
        if isinstance(part, str):
            print(printable(part))
        else:
            console().print(_table(part))


def show_failure(message: str, as_json: bool) -> None:
    """It becomes the JSON document too, unless the command has printed its own."""
    note(f"armtrim: {message}")
    if as_json and not _has_shown_json:
        show({"error": message}, as_json)


def _table(grid: Grid) -> Table:
    """On a narrow terminal cells fold, since a number that is cut short would read as another."""
    table = Table(box=box.SIMPLE_HEAD)
    for index, title in enumerate(grid.header):
        table.add_column(printable(title), justify="right" if index else "left", overflow="fold")
    for row in grid.rows:
        table.add_row(*map(printable, row))
    return table
