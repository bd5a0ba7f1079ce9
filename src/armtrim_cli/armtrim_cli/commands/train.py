"""armtrim train"""

import contextlib
from dataclasses import asdict
from enum import Enum
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import ArmtrimError, require_extra
from armtrim.files import write_atomically
from armtrim.model.version import nominal_version
from armtrim.registry.store import ModelStore
from armtrim_cli.commands.arms import arm_to_simulate, require_twin
from armtrim_cli.commands.outputs import model_report, require_writable_model
from armtrim_cli.console import note, progress, show
from armtrim_cli.options import (
    Description,
    Folder,
    Json,
    Minutes,
    Seed,
    Steps,
)

app = Typer(add_completion=False)

CHECKPOINTS = ".checkpoints"


class Kind(str, Enum):
    """What a policy sees: the reference alone, or the tracking error too."""

    feedforward = "feedforward"
    reactive = "reactive"


@app.command()
def run_train(
    robot_name: Description,
    model: Folder,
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
) -> None:
    """Train a DDPG residual on a twin of the arm. It becomes active only if it helps."""
    folder = ModelStore(model)
    robot = arm_to_simulate(robot_name, folder)
    require_writable_model(folder)
    folder.require_room_for(robot)
    parent = folder.index().active if folder.exists() else None
    active = folder.active_for(robot) if parent else nominal_version(robot)
    for module in ("torch", "mujoco", "numba"):
        require_extra("learn", module)
    require_twin(robot, active, folder.path)
    from armtrim_cli.reports.train import checks_grid, scores_grid, train_report, twin_source
    from armtrim_learn.evaluation.acceptance import learned_from_the_arm, run_acceptance_checks
    from armtrim_learn.rl.train import Run, Settings

    settings = Settings(minutes, steps=steps, seed=seed, kind=kind.value, twin_critics=twin_critics)
    checkpoint = folder.path / CHECKPOINTS / settings.checkpoint_name(robot, active)
    if no_resume:
        checkpoint.unlink(missing_ok=True)
    note(twin_source(robot, active))
    if learned_from_the_arm(active):
        note(
            "The active policy has learned from the real arm, which no twin can match, so the new "
            "one will stay inactive. `armtrim identify` on a fresh log gives a better twin."
        )
    try:
        run = Run(robot, active, settings, checkpoint)
        if run.curve:
            note(f"Resuming at {min(run.done, 1):.0%}")
        with progress("Training") as report:
            run.learn(report)
        note("Checking it on unseen motions ...")
        candidate = run.version()
        verdict = run_acceptance_checks(robot, active, candidate, settings.seed)
    except KeyboardInterrupt:
        kept = "; the same command resumes it" if checkpoint.exists() else ""
        raise ArmtrimError(f"training was interrupted, and no version was added{kept}") from None
    if not folder.exists():
        parent = folder.add(active)
    evidence = {check.name: check.found for check in verdict.checks}
    number = folder.add(candidate, activate=verdict.passes, evidence=evidence, parent=parent)
    with contextlib.suppress(OSError):
        checkpoint.unlink()
        checkpoint.parent.rmdir()
    in_force = folder.index().active == number
    failed = ", ".join(check.name for check in verdict.checks if not check.passed)
    outcome = (
        "is now active" if in_force else f"adds nothing, and stays inactive (failed: {failed})"
    )
    if verdict.passes and not in_force:
        outcome = "passed, but stays inactive: another version became active meanwhile"
    if in_force and verdict.on_twin:
        outcome += ". Its gain is predicted on the twin: compare before and after on the arm"
    summary = f"Version {number} in {folder.path} {outcome}."
    page = model_report(folder, number)
    write_atomically(page, train_report(robot, active, candidate, run.curve, verdict, summary))
    result = {
        "model": str(folder.path),
        "version": number,
        "activated": in_force,
        "verdict": summary,
        "report": str(page),
        "judged_on": "twin" if verdict.on_twin else "simulated arm",
        "before": asdict(verdict.before),
        "after": asdict(verdict.after),
        "checks": [{**asdict(check), "passed": check.passed} for check in verdict.checks],
        "curve": [point._asdict() for point in run.curve],
    }
    grids = (scores_grid(robot, verdict), checks_grid(verdict))
    show(result, as_json, *grids, summary, f"Report: {page}")
