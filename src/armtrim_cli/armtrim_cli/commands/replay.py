"""armtrim replay"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import ArmtrimError, InputError
from armtrim.files import write_atomically
from armtrim.registry.store import ModelStore
from armtrim.replay.compare import compare, failures, junit, read_stored
from armtrim.replay.run import load_script, replay
from armtrim.robot.robot import drive_of
from armtrim_cli.commands.outputs import model_files, require_result
from armtrim_cli.console import progress, show
from armtrim_cli.options import (
    Columns,
    CsvOut,
    Description,
    Json,
    LogIn,
    Model,
    Topic,
    number,
)

app = Typer(add_completion=False)


def run_replay(
    robot_name: str,
    model: str,
    log_path: Path,
    out: Path,
    against: Path | None,
    tolerance: float | None,
    junit_path: Path | None,
    adapt: bool,
    columns: Path | None,
    topic: str | None,
    as_json: bool,
) -> None:
    if against is None and (junit_path or tolerance is not None):
        raise InputError("--junit and --tolerance need --against, a stored run to compare with")
    inputs = [log_path, Path(robot_name), columns, against, *model_files(model)]
    require_result(out, *inputs)
    if junit_path:
        require_result(junit_path, *inputs)
        if junit_path.resolve() == out.resolve():
            raise InputError("--junit and --out name the same file")
    robot, version, log = load_script(robot_name, model, log_path, columns, topic, adapt)
    folder = ModelStore.for_reading(model) if model else None
    number = folder.index().active if folder else None
    source = f"version {number} of {model}" if model else "the URDF alone"
    stored = None if against is None else read_stored(against)
    with progress(f"Replaying {len(log.time)} rows") as report:
        run = replay(robot, version, log, adapt, report)
    checks = [] if stored is None else compare(run, stored, tolerance)
    run.write(out)
    if junit_path:
        write_atomically(junit_path, junit(log_path.name, checks, run.cautions, source))
    drive, notes = drive_of(robot), [*log.warnings, *run.cautions]
    if log.target is None:
        notes.append("The log has no targets, so its measured motion is the reference.")
    if drive.interface != "position" and not any(drive.gains.kp):
        notes.append("The robot has no gains, so the output is feedforward alone.")
    found = failures(checks)
    result = {
        "out": str(out),
        "rows": len(log.time),
        "joints": run.joints,
        "model": folder and str(folder.path),
        "version": number,
        "command": run.interface,
        "faults": run.faults,
        "warnings": notes,
        "matches": None if against is None else not found,
        "checks": [asdict(check) for check in checks],
    }
    lines = [
        *notes,
        f"Wrote {len(log.time)} rows of {run.interface} commands from {source} to {out}",
        *found,
    ]
    show(result, as_json, *lines, *[f"It matches {against}"] * bool(against and not found))
    if found:
        raise ArmtrimError(f"the replay differs from {against}")


@app.command()
def command(
    log: LogIn,
    robot: Description,
    out: CsvOut,
    model: Model = "",
    against: Annotated[
        Path | None, Option(help="A stored run. Exit with status 1 if this one differs.")
    ] = None,
    tolerance: Annotated[
        float | None,
        number("For --against, in the command's unit.", 0, default="1e-3 N m or 1e-6 rad"),
    ] = None,
    junit: Annotated[Path | None, Option(help="Write the comparison as JUnit XML.")] = None,
    adapt: Annotated[bool, Option("--adapt", help="Let the loop learn as it goes.")] = False,
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Give the control loop's commands for a log, the same every time. Needs no ROS."""
    run_replay(robot, model, log, out, against, tolerance, junit, adapt, columns, topic, as_json)
