"""`armtrim train`: train a residual policy on a twin, and activate it if it helps."""

from dataclasses import asdict
from enum import Enum
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from armtrim.errors import ArmtrimError, require_extra
from armtrim.files import write_atomically
from armtrim.model.version import nominal_version
from armtrim.registry.store import ModelStore
from armtrim_cli.commands.arms import arm_to_simulate, require_twin
from armtrim_cli.commands.outputs import model_report, require_writable_model
from armtrim_cli.console import note, progress, show
from armtrim_cli.options import Description, Json, Minutes, Seed, Steps, WritableModel

if TYPE_CHECKING:
    from armtrim_learn.evaluation.acceptance import AcceptanceResult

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
) -> None:
    """Train a DDPG residual on a twin of the arm. It becomes active only if it helps."""
    store = ModelStore(model)
    robot = arm_to_simulate(robot_name, store)
    require_writable_model(store)
    store.require_room_for(robot)
    active_number = store.index().active if store.exists() else None
    active = store.active_for(robot) if active_number else nominal_version(robot)
    for module in ("torch", "mujoco", "numba"):
        require_extra("learn", module)
    require_twin(robot, active, store.path)
    # These need the extra that was just checked for.
    from armtrim_cli.reports.train import checks_grid, scores_grid, train_report, twin_source
    from armtrim_learn.evaluation.acceptance import learned_from_the_arm
    from armtrim_learn.rl.train import Settings
    from armtrim_learn.training import TrainingWorkflow

    note(twin_source(robot, active))
    if learned_from_the_arm(active):
        note(
            "The active policy has learned from the real arm, which no twin can match, so the new "
            "one will stay inactive. `armtrim identify` on a fresh log gives a better twin."
        )
    settings = Settings(minutes, steps=steps, seed=seed, kind=kind.value, twin_critics=twin_critics)
    workflow = TrainingWorkflow(robot, store, active, active_number, settings)
    try:
        run = workflow.start(resume=not no_resume)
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
    fate = _fate(acceptance, outcome.activated)
    summary = f"Version {outcome.number} in {store.path} {fate}."
    report_path = model_report(store, outcome.number)
    page = train_report(robot, active, candidate.version, candidate.curve, acceptance, summary)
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
        "checks": [{**asdict(check), "passed": check.passed} for check in acceptance.checks],
        "curve": [point._asdict() for point in candidate.curve],
    }
    grids = (scores_grid(robot, acceptance), checks_grid(acceptance))
    show(result, as_json, *grids, summary, f"Report: {report_path}")


def _fate(acceptance: "AcceptanceResult", activated: bool) -> str:
    """Say what became of the new version, as the end of a sentence about it."""
    if activated and acceptance.on_twin:
        return (
            "is now active. Its gain is predicted on the twin: compare before and after on the arm"
        )
    if activated:
        return "is now active"
    if acceptance.passes:
        return "passed, but stays inactive: another version became active meanwhile"
    failed = ", ".join(check.name for check in acceptance.checks if not check.passed)
    return f"adds nothing, and stays inactive (failed: {failed})"
