"""armtrim status"""

import contextlib
import os
import time
from dataclasses import asdict
from typing import Annotated

from rich import box
from rich.live import Live
from rich.table import Table
from rich.text import Text
from typer import Option, Typer

from armtrim.errors import ArmtrimError
from armtrim_cli.console import console, printable, show
from armtrim_cli.options import (
    Json,
    Namespace,
)
from armtrim_ros.network import prepare_ros
from armtrim_ros.tools.status import Row, StatusTable

app = Typer(add_completion=False)

REFRESH_S = 0.25
LISTEN_S = 3.0  # once a node is found, for the others to be found too
_STYLES = {
    "ok": "green",
    "waiting": "dim",
    "warning": "yellow",
    "error": "bold red",
    "silent": "bold red",
}


def run_status(namespace: str, once: bool, as_json: bool) -> None:
    prepare_ros()
    from armtrim_ros.read_only_client import DISCOVERY_S, read_only_client
    from armtrim_ros.topics import DIAGNOSTICS

    terminal = console()
    with read_only_client("status", namespace) as onlooker:
        board, node = StatusTable(namespace), onlooker.node
        node.create_subscription(
            DIAGNOSTICS.kind,
            DIAGNOSTICS.name,
            lambda message: board.hear(message.status, time.monotonic()),
            DIAGNOSTICS.receiving(lockstep=False),
        )

        def rows() -> list[Row]:
            found = node.get_node_names_and_namespaces()
            return board.rows(time.monotonic(), (f"{ns.rstrip('/')}/{name}" for name, ns in found))

        if terminal.is_terminal and not (once or as_json):
            with (
                contextlib.suppress(KeyboardInterrupt),
                Live(console=terminal, auto_refresh=False) as live,
            ):
                while True:
                    onlooker.wait(REFRESH_S)
                    live.update(_table(rows()), refresh=True)
            return
        if onlooker.wait(DISCOVERY_S, rows):
            onlooker.wait(LISTEN_S)
            onlooker.wait(2 * DISCOVERY_S, lambda: all(row.level != "waiting" for row in rows()))
        last = rows()
    if as_json:
        show({"nodes": [asdict(row) for row in last]}, as_json)
    elif last:
        terminal.print(_table(last))
    if not last:
        raise ArmtrimError(_nobody())
    if failing := [row.node for row in last if row.level in ("error", "silent")]:
        raise ArmtrimError(f"silent or in error: {', '.join(failing)}")


def _table(rows: list[Row]) -> Table | Text:
    if not rows:
        return Text(_nobody())
    table = Table(box=box.SIMPLE_HEAD)
    for title in ("Node", "State", "Heard", "Last report"):
        table.add_column(title, no_wrap=title != "Last report")
    for row in rows:
        values = "  ".join(f"{key}={value}" for key, value in row.values.items())
        table.add_row(
            Text(printable(row.node)),
            Text(row.level, _STYLES[row.level]),
            "" if row.age_s is None else f"{row.age_s:.0f} s ago",
            Text.assemble(printable(row.message), (values and printable(f"\n{values}"), "dim")),
        )
    return table


def _nobody() -> str:
    domain = os.environ.get("ROS_DOMAIN_ID") or "0"
    return f"no armtrim node reports on ROS domain {domain}: check ROS_DOMAIN_ID and --namespace"


@app.command()
def command(
    namespace: Namespace = "",
    once: Annotated[bool, Option("--once", help="Print one table and exit.")] = False,
    as_json: Json = False,
) -> None:
    """Show what each running node reports, and which have gone silent."""
    run_status(namespace, once, as_json)
