"""`armtrim evaluate` compares a model with baseline controllers, in simulation."""

import contextlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from armtrim.errors import InputError, require_extra
from armtrim.files import write_atomically
from armtrim.model.version import Version, new_version, nominal_version, require_fit
from armtrim.registry.store import ModelStore
from armtrim.robot.robot import Robot
from armtrim_cli.commands.arms import arm_to_simulate, require_twin
from armtrim_cli.commands.outputs import model_files, require_result
from armtrim_cli.console import progress, show
from armtrim_cli.options import Description, Json, OptionalModel, Seed, float_option

if TYPE_CHECKING:
    from armtrim_learn.evaluation.baselines import Comparison

app = Typer(add_completion=False)


@app.command()
def run_evaluate(
    robot_name: Description,
    model: OptionalModel = "",
    seconds: Annotated[float, float_option("How long the motion lasts.", 4, 600)] = 12.0,
    out: Annotated[
        Path | None, Option(help="The HTML report to write.", show_default="none")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Compare the model with PID, the URDF alone and a disturbance observer, in simulation."""
    store = ModelStore.for_reading(model) if model else None
    robot = arm_to_simulate(robot_name, store)
    if out:
        require_result(out, robot.source, *model_files(model))
    active = store.active_for(robot) if store else None
    require_extra("sim", "mujoco")
    from armtrim_cli.reports import evaluate as reports
    from armtrim_learn.evaluation.baselines import compare_controllers
    from armtrim_learn.evaluation.testbed import Testbed

    version = active or nominal_version(robot)
    require_twin(robot, version, model)
    testbed = Testbed(robot, version)
    if testbed.is_twin:
        require_extra("learn", "torch")
        require_extra("learn", "numba")
    versions = versions_to_compare(robot, store, testbed.is_twin) if store else {}
    with progress("Running every controller on the same motion") as report_progress:
        comparison = compare_controllers(testbed, versions, active, seed, seconds, report_progress)

    lines = [reports.simulation_source(testbed), *reports.findings(comparison)]
    if out:
        write_atomically(out, reports.evaluate_report(testbed, comparison))
        lines.append(f"Report: {out}")
    result = _comparison_record(comparison, testbed.is_twin, out)
    show(result, as_json, *reports.comparison_grids(robot, comparison), *lines)


def versions_to_compare(robot: Robot, store: ModelStore, on_twin: bool) -> dict[str, Version]:
    """Return the versions that a model folder adds to the baselines, by their names in the report.

    They are a policy that was trained on the bare URDF, the active version's identified model
    alone, and the active version in full, as far as the folder has them.
    """
    from armtrim_learn.twin.plant import is_identified

    versions = {}
    active = store.active()
    if not on_twin:
        trained_on_urdf = _last_trained_on_bare_urdf(robot, store, active)
        if trained_on_urdf is not None:
            versions["nominal+ddpg"] = trained_on_urdf
    if not is_identified(robot, active.physics):
        return versions
    versions["identified"] = new_version(robot, active.physics, active.arm, active.made_by)
    has_policy = not active.policy.silent
    if has_policy and not active.policy.purpose.rate_hz:  # only DDPG ties a policy to a rate
        versions["identified+online"] = active
    elif has_policy or _training_was_declined(store):
        versions["identified+ddpg"] = active
    return versions


def _last_trained_on_bare_urdf(robot: Robot, store: ModelStore, active: Version) -> Version | None:
    """Return the latest version that has been active, with a DDPG policy and nothing identified."""
    from armtrim_learn.twin.plant import is_identified

    index = store.index()
    for number in reversed([*index.earlier, index.active]):
        with contextlib.suppress(InputError):  # it is damaged, or for another arm
            version = store.versions.read(number)
            require_fit(version, robot, store.path)
            physics = version.physics
            is_bare = not (is_identified(robot, physics) or physics.actuators.coefficients.any())
            # The folder may have served an arm that takes torque before it got servo terms.
            same_mode = active.physics.servos is None or version.policy.purpose.unit == "rad"
            if is_bare and same_mode and version.policy.purpose.rate_hz:
                return version
    return None


def _training_was_declined(store: ModelStore) -> bool:
    """Return whether `train` ran on the active version, which then is training's result."""
    active = store.index().active
    later = [number for number in store.versions.numbers() if number > active]
    for number in later:
        with contextlib.suppress(InputError):
            origin = store.versions.origin(number)
            # Only `train` records these checks.
            if origin and origin.parent == active and {"varied", "logs"} & set(origin.evidence):
                return True
    return False


def _comparison_record(comparison: "Comparison", on_twin: bool, report: Path | None) -> dict:
    arms = {}
    for condition, scores in comparison.scores.items():
        arms[condition] = {controller: asdict(score) for controller, score in scores.items()}
    payload_change = comparison.payload_change
    return {
        "controllers": arms["new"],
        "arms": arms,
        "ddpg_declined": comparison.ddpg_declined,
        "judged_on": "twin" if on_twin else "simulated arm",
        "observer": {
            "bandwidth_rad_s": comparison.bandwidth_rad_s,
            "tried": comparison.bandwidths_tried,
        },
        "payload_change": payload_change.summary() if payload_change else None,
        "report": str(report) if report else None,
    }
