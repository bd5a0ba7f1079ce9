"""armtrim tune"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option, Typer

from armtrim.errors import ArmtrimError, error_at, require_extra
from armtrim.files import require_not_input, write_atomically
from armtrim.model.friction import ROTOR
from armtrim.model.version import as_commanded
from armtrim.registry.store import ModelStore
from armtrim.robot.load import PROFILE_SUFFIXES, load_robot
from armtrim.robot.robot import Robot, drive_of
from armtrim_cli.commands.outputs import require_writable
from armtrim_cli.console import Grid, progress, show
from armtrim_cli.options import (
    Json,
    Profile,
    Seed,
    count,
    number,
)
from armtrim_cli.profile_text import with_gains

app = Typer(add_completion=False)


@dataclass(frozen=True)
class Options:
    margin_s: float
    delay_s: float | None
    iterations: int
    seed: int
    overwrite: bool


def run_tune(robot_name: str, model: str, out: Path, options: Options, as_json: bool) -> None:
    robot = load_robot(robot_name)
    _require_torque_loop(robot)
    drive = drive_of(robot)
    given = drive.gains
    _require_free(out, robot.source, options.overwrite)
    # Whatever would stop the writing is better found before the work.
    trial = {name: tuple(np.add(x, 1.0).tolist()) for name, x in given.model_dump().items()}
    with_gains(robot.source, out, given.model_copy(update=trial), "")
    version = ModelStore.for_reading(model).active_for(robot)
    warnings = []
    if version.arm == "simulated" and not robot.profile.simulation_only:
        warnings.append(f"{model} is a simulated arm's model; these gains suit only that arm.")
    version = as_commanded(version, robot)
    actuators = version.physics.actuators
    if (bare := actuators.coefficients[:, ROTOR] < 1e-3).any():
        joints = ", ".join(np.array(robot.joints)[bare])
        warnings.append(f"The model has no rotor inertia for {joints}; if geared, they are soft.")
    if options.delay_s is not None:
        actuators = replace(actuators, delay_s=np.full(len(robot.joints), options.delay_s))
    elif not actuators.delay_s.all():
        advice = "identify from a log that holds commands, or give --delay"
        raise error_at(model, None, f"does not know the arm's delay; {advice}")
    require_extra("dynamics", "torch")
    require_extra("dynamics", "llvmlite")
    from armtrim_learn.tuning import tune

    physics, margin_s = replace(version.physics, actuators=actuators), options.margin_s
    with progress("Tuning on the identified arm") as report:
        before, after = tune(robot, physics, margin_s, options.iterations, options.seed, report)
    if before.delay_margin_s >= margin_s and after.rms_rad >= before.rms_rad:
        raise ArmtrimError("the profile's gains have the margin and track as well; nothing written")
    remark = f"stable on the model with {1e3 * after.delay_margin_s:.1f} ms more delay."
    _require_free(out, robot.source, options.overwrite)
    write_atomically(out, with_gains(robot.source, out, after.gains, remark))
    if drive.streams:
        warnings.append(
            f"{drive.controller} closes the loop, so these gains do nothing until you set them as "
            "its gains.<joint>.p, d and i; `armtrim check` compares the two."
        )
    outcomes = {"before": before, "after": after}
    result = {k: vars(x) | {"gains": x.gains.model_dump()} for k, x in outcomes.items()}
    old, new = before.gains.model_dump(), after.gains.model_dump()
    rows = [
        [joint, *(f"{old[k][i]:g} to {new[k][i]:g}" for k in new)]
        for i, joint in enumerate(robot.joints)
    ]
    scores = Grid(
        ["Simulated from the model", "RMS error, mrad", "Delay margin, ms"],
        [
            [k, f"{1e3 * x.rms_rad:.3f}", f"{1e3 * x.delay_margin_s:.1f}"]
            for k, x in outcomes.items()
        ],
    )
    closing = f"Wrote {out}. The model has no flexible joints or links: try the gains with care."
    gains = Grid(["Joint", *new], rows)
    show(
        {"out": str(out), **result, "warnings": warnings},
        as_json,
        gains,
        scores,
        *warnings,
        closing,
    )


def _require_torque_loop(robot: Robot) -> None:
    if (interface := drive_of(robot).interface) != "effort":
        cause = f"this tunes a torque loop, and the arm takes {interface} commands"
        advice = "name a profile that sends torque, or trim this one with `armtrim identify`"
        raise error_at(robot.source, None, f"{cause}; {advice}")


def _require_free(out: Path, source: Path, overwrite: bool) -> None:
    require_writable(out)
    require_not_input(out, source)
    if out.suffix.lower() not in PROFILE_SUFFIXES:
        raise error_at(out, None, "a profile's name ends in .yaml")
    if os.path.lexists(out) and not overwrite:
        raise error_at(out, None, "exists; name a new file, or pass --overwrite to replace it")


@app.command()
def command(
    robot: Profile,
    model: Annotated[str, Option(help="The arm's identified model.")],
    out: Annotated[Path, Option(help="The profile to write.")],
    delay_margin: Annotated[
        float, number("The extra delay that the loop must bear, in s.", 0.001, 0.05)
    ] = 0.005,
    delay: Annotated[
        float | None, number("From a command to its torque, in s.", 0, 0.05, "the model's")
    ] = None,
    iterations: Annotated[int, count("Steps of descent.", 1000)] = 40,
    seed: Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Optimise the feedback gains on the identified arm, within a delay margin."""
    run_tune(robot, model, out, Options(delay_margin, delay, iterations, seed, overwrite), as_json)
