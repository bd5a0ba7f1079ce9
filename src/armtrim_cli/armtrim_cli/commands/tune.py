"""`armtrim tune` optimises a profile's feedback gains on the identified model."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Option, Typer

from armtrim.errors import ArmtrimError, error_at, require_extra
from armtrim.files import require_not_input, write_atomically
from armtrim.model.dynamics import Physics
from armtrim.model.friction import ROTOR
from armtrim.model.version import as_commanded
from armtrim.registry.store import ModelStore
from armtrim.robot.load import PROFILE_SUFFIXES, load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.commands.outputs import require_writable
from armtrim_cli.console import Grid, progress, show
from armtrim_cli.options import Json, Profile, Seed, count_option, float_option
from armtrim_cli.profile_text import with_gains

if TYPE_CHECKING:
    from armtrim_learn.tuning import Outcome

_LEAST_ROTOR_INERTIA_KGM2 = 1e-3  # anything less counts as none

app = Typer(add_completion=False)


@app.command()
def run_tune(
    robot_name: Profile,
    model: Annotated[str, Option(help="The arm's identified model.")],
    out: Annotated[Path, Option(help="The profile to write.")],
    delay_margin: Annotated[
        float, float_option("The extra delay that the loop must tolerate, in s.", 0.001, 0.05)
    ] = 0.005,
    delay: Annotated[
        float | None,
        float_option("From a command to its torque, in s.", 0, 0.05, default="the model's"),
    ] = None,
    iterations: Annotated[int, count_option("Steps of gradient descent.", 1000)] = 40,
    seed: Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Optimise the feedback gains on the identified arm, within a delay margin."""
    robot = load_robot(robot_name)
    _require_torque_loop(robot)
    _require_new_profile(out, robot.source, overwrite)
    _require_editable_gains(robot, out)
    physics, warnings = _physics_to_tune_on(robot, model, delay)
    require_extra("dynamics", "torch")
    require_extra("dynamics", "llvmlite")
    from armtrim_learn.tuning import tune

    with progress("Tuning on the identified arm") as report_progress:
        before, after = tune(robot, physics, delay_margin, iterations, seed, report_progress)
    if before.delay_margin_s >= delay_margin and after.rms_rad >= before.rms_rad:
        raise ArmtrimError("the profile's gains have the margin and track as well; nothing written")

    remark = f"stable on the model with {1e3 * after.delay_margin_s:.1f} ms more delay."
    _require_new_profile(out, robot.source, overwrite)  # a file may have appeared meanwhile
    write_atomically(out, with_gains(robot.source, out, after.gains, remark))

    drive = robot.drive
    if drive.streams:
        warnings.append(
            f"{drive.controller} closes the loop, so these gains do nothing until you set them as "
            "its gains.<joint>.p, d and i; `armtrim check` compares the two."
        )
    result = {
        "out": str(out),
        "before": _outcome_record(before),
        "after": _outcome_record(after),
        "warnings": warnings,
    }
    gains = _gains_grid(robot, before, after)
    scores = _scores_grid(before, after)
    closing = f"Wrote {out}. The model has no flexible joints or links: try the gains with care."
    show(result, as_json, gains, scores, *warnings, closing)


def _require_torque_loop(robot: Robot) -> None:
    interface = robot.drive.interface
    if interface != "effort":
        cause = f"this tunes a torque loop, and the arm takes {interface} commands"
        advice = "name a profile that sends torque, or trim this one with `armtrim identify`"
        raise error_at(robot.source, None, f"{cause}; {advice}")


def _require_new_profile(out: Path, source: Path, overwrite: bool) -> None:
    require_writable(out)
    require_not_input(out, source)
    if out.suffix.lower() not in PROFILE_SUFFIXES:
        raise error_at(out, None, "a profile's name ends in .yaml")
    if os.path.lexists(out) and not overwrite:
        raise error_at(out, None, "exists; name a new file, or pass --overwrite to replace it")


def _require_editable_gains(robot: Robot, out: Path) -> None:
    """Edit the profile's text on trial, to find before the work whatever would stop the writing."""
    gains = robot.drive.gains
    changed = {}
    for name, values in gains.model_dump().items():
        changed[name] = tuple(value + 1.0 for value in values)
    with_gains(robot.source, out, gains.model_copy(update=changed), "")


def _physics_to_tune_on(
    robot: Robot, model: str, delay_s: float | None
) -> tuple[Physics, list[str]]:
    """Return the active version's physics, with `delay_s` if it is given, and any warnings."""
    version = ModelStore.for_reading(model).active_for(robot)
    warnings = []
    if version.arm == "simulated" and not robot.profile.simulation_only:
        warnings.append(f"{model} is a simulated arm's model; these gains suit only that arm.")
    physics = as_commanded(version, robot).physics
    actuators = physics.actuators
    lacks_rotor = actuators.coefficients[:, ROTOR] < _LEAST_ROTOR_INERTIA_KGM2
    if lacks_rotor.any():
        joints = ", ".join(np.array(robot.joints)[lacks_rotor])
        warnings.append(f"The model has no rotor inertia for {joints}; if geared, they are soft.")
    if delay_s is not None:
        actuators = replace(actuators, delay_s=np.full(len(robot.joints), delay_s))
    elif not actuators.delay_s.all():
        advice = "identify from a log that holds commands, or give --delay"
        raise error_at(model, None, f"does not know the arm's delay; {advice}")
    return replace(physics, actuators=actuators), warnings


def _outcome_record(outcome: "Outcome") -> dict:
    return {
        "gains": outcome.gains.model_dump(),
        "rms_rad": outcome.rms_rad,
        "delay_margin_s": outcome.delay_margin_s,
    }


def _gains_grid(robot: Robot, before: "Outcome", after: "Outcome") -> Grid:
    old = before.gains.model_dump()
    new = after.gains.model_dump()
    rows = []
    for index, joint in enumerate(robot.joints):
        changes = [f"{old[name][index]:g} to {new[name][index]:g}" for name in new]
        rows.append([joint, *changes])
    return Grid(["Joint", *new], rows)


def _scores_grid(before: "Outcome", after: "Outcome") -> Grid:
    rows = [
        [name, f"{1e3 * outcome.rms_rad:.3f}", f"{1e3 * outcome.delay_margin_s:.1f}"]
        for name, outcome in {"before": before, "after": after}.items()
    ]
    return Grid(["Simulated from the model", "RMS error, mrad", "Delay margin, ms"], rows)
