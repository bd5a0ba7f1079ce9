"""Results go to standard output, and progress to standard error."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

QUIET_S = 60.0


@dataclass(frozen=True)
class Grid:
    """A table of text, for the terminal or a report. The first column names the row."""

    header: list[str]
    rows: list[list[str]]


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share that is done. Without a terminal: a line a minute."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _plain_progress(description)
        return
    label = TextColumn("{task.description:<48}", markup=False)
    columns = (label, BarColumn(24), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, refresh_per_second=4) as bars:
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
    if as_json:
        print(json.dumps(result, indent=2))
        return
    console = Console(markup=False, highlight=False, emoji=False)
    for part in parts:
        if isinstance(part, str):
            print(part)
            continue
        table = Table(box=box.SIMPLE_HEAD)
        for index, title in enumerate(part.header):
            table.add_column(title, justify="right" if index else "left", no_wrap=not index)
        for row in part.rows:
            table.add_row(*row)
        console.print(table)
