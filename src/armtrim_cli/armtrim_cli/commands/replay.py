"""`armtrim replay` runs the control loop over a log, and compares it with a stored run."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import ArmtrimError, InputError
from armtrim.files import write_atomically
from armtrim.logs.read import log_writer
from armtrim.registry.store import ModelStore
from armtrim.replay.compare import FOLLOWING, Comparison, failures, junit, stored_pieces
from armtrim.replay.run import Replay, open_replay_inputs
from armtrim.robot.robot import Robot
from armtrim_cli.commands.outputs import model_files, require_result
from armtrim_cli.console import progress, show
from armtrim_cli.options import (
    Columns,
    CsvOut,
    Description,
    Json,
    LogIn,
    OptionalModel,
    Topic,
    float_option,
)

app = Typer(add_completion=False)


@app.command()
def run_replay(
    log_path: LogIn,
    robot_name: Description,
    out: CsvOut,
    model: OptionalModel = "",
    against: Annotated[
        Path | None,
        Option(metavar="CSV", help="A stored run. Exit with status 1 if this one differs."),
    ] = None,
    tolerance: Annotated[
        float | None,
        float_option("For --against, in the command's unit.", 0, default="1e-3 N m or 1e-6 rad"),
    ] = None,
    junit_path: Annotated[
        Path | None, Option("--junit", metavar="XML", help="Write the comparison as JUnit XML.")
    ] = None,
    adapt: Annotated[bool, Option("--adapt", help="Let the loop learn as it goes.")] = False,
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Compute the control loop's commands for a log, the same every time. It needs no ROS."""
    if against is None and (junit_path or tolerance is not None):
        raise InputError("--junit and --tolerance need --against, a stored run to compare with")
    inputs = [log_path, Path(robot_name), columns, against, *model_files(model)]
    require_result(out, *inputs)
    if junit_path:
        require_result(junit_path, *inputs)
        if junit_path.resolve() == out.resolve():
            raise InputError("--junit and --out name the same file")

    robot, version, pieces = open_replay_inputs(robot_name, model, log_path, columns, topic, adapt)
    model_path = None
    number = None
    source = "the URDF alone"
    if model:
        store = ModelStore.for_reading(model)
        model_path = str(store.path)
        number = store.index().active
        source = f"version {number} of {model}"
    comparison = None if against is None else Comparison(stored_pieces(against), tolerance)

    with (
        progress(f"Replaying {log_path.name}") as report_progress,
        log_writer(out, robot.joints, simulated=False) as write,
    ):
        replay = Replay(robot, version, adapt, report_progress)
        for run in replay.runs(pieces):
            write(run.stamps, run.signals)
            if comparison is not None:
                comparison.add(run)
    checks = [] if comparison is None else comparison.checks()
    differences = failures(checks)
    if junit_path:
        write_atomically(junit_path, junit(log_path.name, checks, run.cautions, source))

    warnings = [*replay.warnings, *run.cautions, *_missing_inputs(robot, replay.has_targets)]
    result = {
        "out": str(out),
        "rows": replay.rows,
        "joints": run.joints,
        "model": model_path,
        "version": number,
        "command": run.interface,
        "faults": run.faults,
        "held_fraction": run.held_fraction,
        "warnings": warnings,
        "matches": None if against is None else not differences,
        "checks": [asdict(check) for check in checks],
    }
    written = f"Wrote {replay.rows} rows of {run.interface} commands from {source} to {out}"
    if run.faults:
        written += f"; in {run.held_fraction:.0%} of them the loop only holds"
    lines = [*warnings, written, *differences]
    if against and not differences:
        lines.append(f"It matches {against}")
    show(result, as_json, *lines)
    if differences:
        differs = any(check.failure and check.name != FOLLOWING for check in checks)
        raise ArmtrimError(f"the replay differs from {against}" if differs else differences[0])


def _missing_inputs(robot: Robot, has_targets: bool) -> list[str]:
    """Return a warning for each thing that the replay had to do without."""
    warnings = []
    if not has_targets:
        warnings.append("The log has no targets, so its measured motion is the reference.")
    drive = robot.drive
    if drive.interface != "position" and not any(drive.gains.kp):
        warnings.append("The robot has no gains, so the output is feedforward alone.")
    return warnings
