"""armtrim press, and armtrim press-train"""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import ArmtrimError, InputError, error_at, require_extra
from armtrim.files import write_atomically
from armtrim.force.control import require_force
from armtrim.force.policy import load_force_policy
from armtrim.loop import Loop
from armtrim.model.version import Version
from armtrim.registry.store import load_version
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.commands.arms import reference_arm_hint, shipped_model
from armtrim_cli.commands.outputs import model_files, require_result, require_writable
from armtrim_cli.console import Grid, note, progress, show
from armtrim_cli.options import (
    Json,
    Profile,
    ReportOut,
    Seed,
    number,
)

app = Typer(add_completion=False)


def run_press(
    robot_name: str,
    model: str | None,
    out: Path,
    force_n: float,
    slide_s: float,
    sensorless: bool,
    policy: Path | None,
    seed: int,
    as_json: bool,
) -> None:
    robot, version = _arm(robot_name, model)
    require_result(out, robot.source, policy, *model_files(model))
    loop = Loop(robot, version)
    sensorless = sensorless or loop.force.settings.sensor_topic is None
    if policy and sensorless:
        raise InputError("a force policy needs the sensor")
    if policy:
        loop.force.act = load_force_policy(policy, robot).residual
    require_extra("sim", "mujoco")
    from armtrim_cli.reports.press import press_report, summary
    from armtrim_sim.contact import demonstration

    note(f"Pressing with {force_n:g} N, and sliding for {slide_s:g} s ...")
    trace, surface = demonstration(loop, [seed], force_n, slide_s, sensorless)
    source = "the joint torques" if sensorless else "a wrist sensor"
    source += ", with a force policy" * bool(loop.force.act and not sensorless)
    write_atomically(out, press_report(robot, trace, surface, source))
    result = {
        "target_n": force_n,
        "rms_n": trace.error_n,
        "peak_n": float(trace.force_n.max()),
        "sensorless": sensorless,
        "surface": asdict(surface),
        "fault": trace.fault,
        "report": str(out),
    }
    show(result, as_json, *summary(trace), f"Simulated. Report: {out}")
    if trace.fault:
        raise ArmtrimError(f"the force task ended in a fault: {trace.fault}")


def run_press_train(
    robot_name: str,
    model: str | None,
    out: Path,
    minutes: float,
    steps: int | None,
    seed: int,
    as_json: bool,
) -> None:
    robot, version = _arm(robot_name, model)
    if require_force(robot).settings.sensor_topic is None:
        raise error_at(robot.source, None, "a force policy needs 'force.sensor_topic'")
    require_writable(out)
    if out.exists() or out.suffix != ".onnx":
        raise error_at(out, None, "should be a new file whose name ends in .onnx")
    require_extra("learn", "torch")
    require_extra("learn", "mujoco")
    from armtrim_learn.rl.force import rejection_reason, score, train_force_policy

    started = time.monotonic()
    with progress("Training") as report:

        def share_done(step: int) -> float:
            share = step / steps if steps else (time.monotonic() - started) / (60 * minutes)
            report(share)
            return share

        policy = train_force_policy(robot, version, seed, share_done)
    note("Testing on unseen surfaces and paths ...")
    scores = {
        "without": score(robot, version, None, seed),
        "with": score(robot, version, policy, seed),
    }
    if not (cause := rejection_reason(*scores.values())):
        write_atomically(out, policy)
    table = {name: asdict(found) for name, found in scores.items()}
    grid = Grid(
        ["Simulated", "RMS error, N", "Chatter, N m", "With 10 ms more, N", "Hard surface, N"],
        [[name, *(f"{value:.2f}" for value in row.values())] for name, row in table.items()],
    )
    verdict = (
        f"The policy adds nothing: {cause}. No file was written."
        if cause
        else f"The policy helps. Name {out} as 'force.policy' in a profile; hardware refuses it."
    )
    outcome = {"helps": not cause, "objection": cause, "out": None if cause else str(out)}
    show({**outcome, **table}, as_json, grid, verdict)


def _arm(name: str, model: str | None) -> tuple[Robot, Version]:
    """Load an arm that can press, and its model. The reference arm's default is the shipped one."""
    robot = load_robot(name)
    hint = reference_arm_hint(robot)
    if hint:
        raise InputError(f"force control needs torque commands, and ur5e takes positions; {hint}")
    require_force(robot)
    model = str(shipped_model(robot) or "") if model is None else model
    version = load_version(robot, model)
    if version.arm == "recorded":
        raise error_at(model, None, "is a real arm's model, and this runs the stock simulated arm")
    return robot, version


ArmModel = Annotated[
    str | None,
    Option(
        "--model",
        help="A model folder, or '' for the URDF alone.",
        show_default="ur5e on ur5e_reference",
    ),
]


@app.command()
def command(
    robot: Profile = "ur5e_reference",
    model: ArmModel = None,
    out: ReportOut = Path("out/press.html"),
    force: Annotated[float, number("How hard it presses, in N.", 1, 1000)] = 10.0,
    seconds: Annotated[float, number("How long it slides.", 1, 120)] = 10.0,
    sensorless: Annotated[
        bool, Option("--sensorless", help="Take the force from the joint torques.")
    ] = False,
    policy: Annotated[Path | None, Option(help="A force policy, from press-train.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Press the simulated arm on a surface that it does not know, and slide along it."""
    run_press(robot, model, out, force, seconds, sensorless, policy, seed, as_json)
