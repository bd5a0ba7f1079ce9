"""`armtrim status` shows the diagnostics of the running nodes."""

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
from armtrim_cli.console import console, printable, show_json
from armtrim_cli.options import Json, Namespace
from armtrim_ros.network import prepare_ros
from armtrim_ros.tools.status import Row, StatusTable

REFRESH_S = 0.25
LISTEN_S = 3.0  # once a node is found, for the others to be found too
_STYLES = {
    "ok": "green",
    "waiting": "dim",
    "warning": "yellow",
    "error": "bold red",
    "silent": "bold red",
}

app = Typer(add_completion=False)


@app.command()
def run_status(
    namespace: Namespace = "",
    once: Annotated[bool, Option("--once", help="Print one table and exit.")] = False,
    as_json: Json = False,
) -> None:
    """Show what each running node reports, and which have gone silent."""
    prepare_ros()
    from armtrim_ros.read_only_client import DISCOVERY_S, read_only_client
    from armtrim_ros.topics import DIAGNOSTICS

    terminal = console()
    with read_only_client("status", namespace) as client:
        status = StatusTable(namespace)
        client.node.create_subscription(
            DIAGNOSTICS.kind,
            DIAGNOSTICS.name,
            lambda message: status.hear(message.status, time.monotonic()),
            DIAGNOSTICS.receiving(lockstep=False),
        )

        def current_rows() -> list[Row]:
            nodes = client.node.get_node_names_and_namespaces()
            full_names = [f"{prefix.rstrip('/')}/{name}" for name, prefix in nodes]
            return status.rows(time.monotonic(), full_names)

        def all_have_reported() -> bool:
            return all(row.level != "waiting" for row in current_rows())

        if terminal.is_terminal and not (once or as_json):
            with (
                contextlib.suppress(KeyboardInterrupt),
                Live(console=terminal, auto_refresh=False) as live,
            ):
                while True:
                    client.wait(REFRESH_S)
                    live.update(_table(current_rows()), refresh=True)
            return
        if client.wait(DISCOVERY_S, current_rows):
            client.wait(LISTEN_S)
            client.wait(2 * DISCOVERY_S, all_have_reported)
        rows = current_rows()

    if as_json:
        show_json({"nodes": [asdict(row) for row in rows]})
    elif rows:
        terminal.print(_table(rows))
    if not rows:
        raise ArmtrimError(_no_nodes_message())
    failing = [row.node for row in rows if row.level in ("error", "silent")]
    if failing:
        raise ArmtrimError(f"silent or in error: {', '.join(failing)}")


def _table(rows: list[Row]) -> Table | Text:
    if not rows:
        return Text(_no_nodes_message())
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("Node", no_wrap=True)
    table.add_column("State", no_wrap=True)
    table.add_column("Heard", no_wrap=True)
    table.add_column("Last report")
    for row in rows:
        age = "" if row.age_s is None else f"{row.age_s:.0f} s ago"
        report = Text(printable(row.message))
        if row.values:
            values = "  ".join(f"{key}={value}" for key, value in row.values.items())
            report.append(printable(f"\n{values}"), "dim")
        table.add_row(Text(printable(row.node)), Text(row.level, _STYLES[row.level]), age, report)
    return table


def _no_nodes_message() -> str:
    domain = os.environ.get("ROS_DOMAIN_ID") or "0"
    return f"no armtrim node reports on ROS domain {domain}: check ROS_DOMAIN_ID and --namespace"
