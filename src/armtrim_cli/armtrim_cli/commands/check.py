"""armtrim check"""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

from rich.table import Table
from rich.text import Text
from typer import Option, Typer

from armtrim.commissioning.check_files import check_files
from armtrim.commissioning.check_system import check_system
from armtrim.commissioning.findings import Finding
from armtrim.errors import ArmtrimError
from armtrim.registry.store import ModelStore, load_version, narrowed_to
from armtrim.robot.load import load_robot
from armtrim_cli.console import console, note, printable, show
from armtrim_cli.options import (
    Description,
    Json,
    Model,
    Namespace,
    number,
)
from armtrim_ros.network import prepare_ros

app = Typer(add_completion=False)

_STYLES = {"ok": "green", "skipped": "dim", "warning": "yellow", "error": "bold red"}


def run_check(
    robot_name: str, model: str, namespace: str, listen_s: float, files_only: bool, as_json: bool
) -> None:
    robot = load_robot(robot_name)
    if model:
        robot = narrowed_to(ModelStore.for_reading(model), robot)
    version = load_version(robot, model)
    findings = check_files(robot, version)
    if not files_only:
        prepare_ros()
        from armtrim_ros.tools.snapshot import observe

        note("Listening to the running system ...")
        findings += check_system(robot, version, observe(robot, namespace, listen_s))
    counts: Counter[str] = Counter(finding.level for finding in findings)
    if as_json:
        show({"passed": not counts["error"], "findings": list(map(asdict, findings))}, as_json)
    else:
        console().print(_table(findings))
    summary = ", ".join(f"{level}: {counts[level]}" for level in reversed(_STYLES))
    if counts["error"]:
        raise ArmtrimError(f"the check failed ({summary})")
    note(f"The check passed ({summary}).")


def _table(findings: list[Finding]) -> Table:
    table = Table.grid(padding=(0, 2))
    for wraps in (False, False, True):
        table.add_column(no_wrap=not wraps, overflow="fold")
    for f in findings:
        text = Text.assemble(printable(f.message), (f.fix and printable(f"\nFix: {f.fix}"), "cyan"))
        table.add_row(Text(f.level, _STYLES[f.level]), f.subject, text)
    return table


@app.command()
def command(
    robot: Description,
    model: Model = "",
    namespace: Namespace = "",
    seconds: Annotated[float, number("How long to listen.", 0.2, 60)] = 2.0,
    files_only: Annotated[bool, Option("--files-only", help="Do not join ROS.")] = False,
    as_json: Json = False,
) -> None:
    """Look at the files and the running system, and say what to fix. It commands nothing."""
    run_check(robot, model, namespace, seconds, files_only, as_json)
