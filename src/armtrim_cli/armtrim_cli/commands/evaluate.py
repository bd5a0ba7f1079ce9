"""armtrim evaluate"""

import contextlib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import InputError, require_extra
from armtrim.files import write_atomically
from armtrim.model.version import Version, new_version, nominal_version, require_fit
from armtrim.registry.store import ModelStore
from armtrim.robot.robot import Robot
from armtrim_cli.commands.arms import arm_to_simulate, require_twin
from armtrim_cli.commands.outputs import model_files, require_result
from armtrim_cli.console import progress, show
from armtrim_cli.options import (
    Description,
    Json,
    Model,
    Seed,
    number,
)

app = Typer(add_completion=False)


def run_evaluate(
    robot_name: str, model: str, seconds: float, out: Path | None, seed: int, as_json: bool
) -> None:
    folder = ModelStore.for_reading(model) if model else None
    robot = arm_to_simulate(robot_name, folder)
    if out:
        require_result(out, robot.source, *model_files(model))
    active = folder.active_for(robot) if folder else None
    require_extra("sim", "mujoco")
    from armtrim_cli.reports.evaluate import evaluate_report, findings, ladder_grids, stand_source
    from armtrim_learn.evaluation.baselines import compare_controllers
    from armtrim_learn.evaluation.testbed import Testbed

    require_twin(robot, active or nominal_version(robot), model)
    stand = Testbed(robot, active or nominal_version(robot))
    for module in ("torch", "numba") * stand.is_twin:
        require_extra("learn", module)
    rungs = rungs_of(robot, folder, stand.is_twin) if folder else {}
    with progress("Running every controller on the same motion") as report:
        ladder = compare_controllers(stand, rungs, active, seed, seconds, report)
    arms = {k: {name: asdict(s) for name, s in v.items()} for k, v in ladder.scores.items()}
    result = {
        "controllers": arms["new"],
        "arms": arms,
        "ddpg_declined": ladder.ddpg_declined,
        "judged_on": "twin" if stand.is_twin else "simulated arm",
        "observer": {"bandwidth_rad_s": ladder.bandwidth_rad_s, "tried": ladder.bandwidths_tried},
        "payload_change": ladder.payload_change and ladder.payload_change.figures(),
        "report": out and str(out),
    }
    lines = [stand_source(stand), *findings(ladder)]
    if out:
        write_atomically(out, evaluate_report(stand, ladder))
        lines.append(f"Report: {out}")
    show(result, as_json, *ladder_grids(robot, ladder), *lines)


def rungs_of(robot: Robot, folder: ModelStore, on_twin: bool) -> dict[str, Version]:
    """The active version, and before it the last one in force that was trained on the bare URDF."""
    from armtrim_learn.twin.plant import is_identified

    rungs, index, active = {}, folder.index(), folder.active()
    for each in () if on_twin else reversed([*index.earlier, index.active]):
        with contextlib.suppress(InputError):
            version = folder.shelf.read(each)
            require_fit(version, robot, folder.path)
            physics = version.physics
            bare = not (is_identified(robot, physics) or physics.actuators.coefficients.any())
            # The folder may have served an arm that takes torque before it got servo terms.
            same_arm = active.physics.servos is None or version.policy.purpose.unit == "rad"
            if bare and same_arm and version.policy.purpose.rate_hz:
                rungs["nominal+ddpg"] = version
                break
    if is_identified(robot, active.physics):
        rungs["identified"] = new_version(robot, active.physics, active.arm, active.made_by)
        if not (active.policy.silent or active.policy.purpose.rate_hz):
            rungs["identified+online"] = active
        elif not active.policy.silent or _was_trained_on(folder, index.active):
            rungs["identified+ddpg"] = active
    return rungs


def _was_trained_on(folder: ModelStore, active: int) -> bool:
    """Then what `train` left in force is the model alone, and that is its result."""
    for each in (later for later in folder.shelf.numbers() if later > active):
        with contextlib.suppress(InputError):
            origin = folder.shelf.origin(each)
            if origin and origin.parent == active and "varied" in origin.evidence:
                return True
    return False


@app.command()
def command(
    robot: Description,
    model: Model = "",
    seconds: Annotated[float, number("How long the motion lasts.", 4, 600)] = 12.0,
    out: Annotated[
        Path | None, Option(help="The HTML report to write.", show_default="none")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compare PID, the URDF, a disturbance observer and the model, in simulation."""
    run_evaluate(robot, model, seconds, out, seed, as_json)
