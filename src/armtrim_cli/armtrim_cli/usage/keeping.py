"""Commands that show and keep what a model achieves."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim_cli.usage.options import (
    KEEP,
    Columns,
    CsvOut,
    Description,
    Json,
    Kept,
    LogIn,
    Model,
    ReportOut,
    Topic,
    count,
    number,
)

app = Typer()


@app.command(rich_help_panel=KEEP)
def models(
    model: Kept,
    prune: Annotated[
        int | None, count("Delete all but the newest N versions and those in use.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List a model's versions and where they came from, and verify their checksums."""
    from armtrim_cli.commands.models import run_models

    run_models(model, prune, as_json)


@app.command(rich_help_panel=KEEP)
def promote(
    model: Kept,
    version: Annotated[
        int | None, count("The version to activate.", default="the waiting candidate")
    ] = None,
    as_json: Json = False,
) -> None:
    """Make the candidate that online learning left the active version."""
    from armtrim_cli.commands.models import run_promote

    run_promote(model, version, as_json)


@app.command(rich_help_panel=KEEP)
def rollback(model: Kept, as_json: Json = False) -> None:
    """Make the version before active again. Each call goes further back."""
    from armtrim_cli.commands.models import run_rollback

    run_rollback(model, as_json)


@app.command(rich_help_panel=KEEP)
def replay(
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
    from armtrim_cli.commands.replay import run_replay

    run_replay(robot, model, log, out, against, tolerance, junit, adapt, columns, topic, as_json)


@app.command(rich_help_panel=KEEP)
def report(
    log: LogIn,
    out: ReportOut = Path("out/tracking.html"),
    columns: Columns = None,
    topic: Topic = None,
    target_topic: Annotated[
        str | None,
        Option(help="For a bag: a JointState topic, or a trajectory controller's state."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Give each joint's tracking error from a log; before and after, if the trim alternated."""
    from armtrim_cli.commands.report import run_report

    run_report(log, out, columns, topic, target_topic, as_json)
