"""`armtrim train`: train a residual policy on a twin, and activate it if it helps."""

from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from armtrim.errors import ArmtrimError, InputError, error_at, require_extra
from armtrim.files import write_atomically
from armtrim.logs.log import Log
from armtrim.logs.read import read_logs
from armtrim.model.version import Version, nominal_version
from armtrim.registry.store import ModelStore
from armtrim.robot.robot import Robot
from armtrim_cli.commands.arms import arm_to_simulate, require_twin
from armtrim_cli.commands.outputs import model_report, require_writable_model
from armtrim_cli.console import note, progress, show
from armtrim_cli.options import (
    Columns,
    Description,
    Json,
    Minutes,
    Seed,
    Steps,
    Topic,
    WritableModel,
)

if TYPE_CHECKING:
    from armtrim_learn.training import Candidate

app = Typer(add_completion=False)


class Kind(str, Enum):
    """What a policy sees: the reference alone, or the tracking error too."""

    feedforward = "feedforward"
    reactive = "reactive"


@app.command()
def run_train(
    robot_name: Description,
    model: WritableModel,
    minutes: Minutes = 5.0,
    steps: Steps = None,
    kind: Annotated[
        Kind, Option(help="A reactive policy also sees the tracking error.")
    ] = Kind.feedforward,
    twin_critics: Annotated[
        bool, Option("--twin-critics", help="TD3's two critics, in place of DDPG's one.")
    ] = False,
    no_resume: Annotated[
        bool, Option("--no-resume", help="Start afresh, if the same command was interrupted.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
    log_paths: Annotated[
        list[Path] | None,
        Argument(metavar="[LOG...]", help="Bags or CSV files with targets and commands."),
    ] = None,
    columns: Columns = None,
    topic: Topic = None,
) -> None:
    """Train the policy on logs and on a twin of the arm. It becomes active only if it helps."""
    store = ModelStore(model)
    robot = arm_to_simulate(robot_name, store)
    require_writable_model(store)
    store.require_room_for(robot)
    active_number = store.index().active if store.exists() else None
    active = store.active_for(robot) if active_number else nominal_version(robot)
    for module in ("torch", "mujoco", "numba"):
        require_extra("learn", module)
    require_twin(robot, active, store.path)
    logs = _read_logs(robot, active, log_paths, columns, topic) if log_paths else []
    # These need the extra that was just checked for.
    from armtrim_cli.reports.train import checks_grid, scores_grid, train_report, twin_source
    from armtrim_learn.evaluation.acceptance import learned_from_the_arm
    from armtrim_learn.rl.train import Settings
    from armtrim_learn.training import TrainingWorkflow

    source = twin_source(robot, active, logs)
    note(source)
    if learned_from_the_arm(active) and not logs:
        note(
            "The active policy has learned from the real arm, which no twin can match, so the new "
            "one will stay inactive. Give `train` logs of the arm to improve on it."
        )
    settings = Settings(minutes, steps=steps, seed=seed, kind=kind.value, twin_critics=twin_critics)
    workflow = TrainingWorkflow(robot, store, active, active_number, settings, logs)
    try:
        run = workflow.start(resume=not no_resume)
        if workflow.logged and workflow.logged.tracking.left_out_s:
            left_out = f"{workflow.logged.tracking.left_out_s:.0f} s of motion"
            note(f"Left out {left_out}, whose error looks like a collision or a sensor's fault.")
        if run.curve:
            note(f"Resuming at {min(run.done, 1):.0%}")
        with progress("Training") as report:
            run.learn(report)
        note("Checking it on unseen motions ...")
        candidate = workflow.check(run)
    except KeyboardInterrupt:
        message = "training was interrupted, and no version was added"
        if workflow.checkpoint.exists():
            message += "; the same command resumes it"
        raise ArmtrimError(message) from None
    outcome = workflow.add(candidate)

    acceptance = candidate.acceptance
    fate = _fate(candidate, outcome.activated)
    summary = f"Version {outcome.number} in {store.path} {fate}."
    report_path = model_report(store, outcome.number)
    page = train_report(robot, candidate, source, summary)
    write_atomically(report_path, page)
    result = {
        "model": str(store.path),
        "version": outcome.number,
        "activated": outcome.activated,
        "verdict": summary,
        "report": str(report_path),
        "judged_on": "twin" if acceptance.on_twin else "simulated arm",
        "before": asdict(acceptance.before),
        "after": asdict(acceptance.after),
        "basis_alone": asdict(acceptance.basis_alone) if acceptance.basis_alone else None,
        "checks": [{**asdict(check), "passed": check.passed} for check in acceptance.checks],
        "curve": [point._asdict() for point in candidate.curve],
    }
    grids = (scores_grid(robot, acceptance), checks_grid(acceptance))
    show(result, as_json, *grids, summary, f"Report: {report_path}")


def _read_logs(
    robot: Robot, active: Version, paths: list[Path], columns: Path | None, topic: str | None
) -> list[Log]:
    """Read logs that hold every joint of an identified model, and say what was wrong with them."""
    from armtrim_learn.twin.plant import is_identified

    if not is_identified(robot, active.physics):
        raise InputError(
            "training from logs needs an identified model: run `armtrim identify` first"
        )
    logged_robot, logs = read_logs(paths, robot, ("target", "command"), columns, topic)
    missing = [joint for joint in robot.joints if joint not in logged_robot.joints]
    if missing:
        raise error_at(paths[0], None, f"lacks {', '.join(missing)}, which the model has")
    for log in logs:
        if log.simulated and active.arm == "recorded":
            raise error_at(log.source, None, "is of a simulated arm, and the model of a real one")
        for warning in log.warnings:
            note(f"{log.source.name}: {warning}")
    return logs


def _fate(candidate: "Candidate", activated: bool) -> str:
    """Say what became of the new version, as the end of a sentence about it."""
    if activated and candidate.acceptance.on_twin:
        return (
            "is now active. Its gain is predicted on the twin: compare before and after on the arm"
        )
    if activated:
        return "is now active"
    if candidate.gate.passed:
        return "passed, but stays inactive: another version became active meanwhile"
    return f"adds nothing, and stays inactive ({candidate.gate.reason})"
