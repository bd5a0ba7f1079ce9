"""`armtrim check` compares a profile and a model with the running system."""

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
from armtrim.registry.store import load_version
from armtrim_cli.commands.arms import load_robot_of_model
from armtrim_cli.console import console, note, printable, show_json
from armtrim_cli.options import Description, Json, Namespace, OptionalModel, float_option
from armtrim_ros.network import prepare_ros

# The levels of a finding, worst first, and how each is printed.
_STYLES = {"error": "bold red", "warning": "yellow", "skipped": "dim", "ok": "green"}

app = Typer(add_completion=False)


@app.command()
def run_check(
    robot_name: Description,
    model: OptionalModel = "",
    namespace: Namespace = "",
    seconds: Annotated[float, float_option("How long to listen.", 0.2, 60)] = 2.0,
    files_only: Annotated[bool, Option("--files-only", help="Do not join ROS.")] = False,
    as_json: Json = False,
) -> None:
    """Look at the files and the running system, and say what to fix. It commands nothing."""
    robot = load_robot_of_model(robot_name, model)
    version = load_version(robot, model)
    findings = check_files(robot, version)
    if not files_only:
        prepare_ros()
        from armtrim_ros.tools.snapshot import observe

        note("Listening to the running system ...")
        findings += check_system(robot, version, observe(robot, namespace, seconds))

    counts: Counter[str] = Counter(finding.level for finding in findings)
    passed = counts["error"] == 0
    if as_json:
        show_json({"passed": passed, "findings": [asdict(finding) for finding in findings]})
    else:
        console().print(_findings_table(findings))
    summary = ", ".join(f"{level}: {counts[level]}" for level in _STYLES)
    if not passed:
        raise ArmtrimError(f"the check failed ({summary})")
    note(f"The check passed ({summary}).")


def _findings_table(findings: list[Finding]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column("Level", no_wrap=True, overflow="fold")
    table.add_column("Subject", no_wrap=True, overflow="fold")
    table.add_column("Message", overflow="fold")
    for finding in findings:
        message = Text(printable(finding.message))
        if finding.fix:
            message.append(printable(f"\nFix: {finding.fix}"), "cyan")
        table.add_row(Text(finding.level, _STYLES[finding.level]), finding.subject, message)
    return table
