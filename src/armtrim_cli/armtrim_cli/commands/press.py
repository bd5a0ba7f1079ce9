"""`armtrim press` shows force control on the simulated arm."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim.errors import ArmtrimError, InputError, require_extra
from armtrim.files import write_atomically
from armtrim.force.policy import load_force_policy
from armtrim.loop import Loop
from armtrim_cli.commands.arms import REFERENCE_ARM, arm_to_press
from armtrim_cli.commands.outputs import model_files, require_result
from armtrim_cli.console import note, show
from armtrim_cli.options import Json, PressModel, Profile, ReportOut, Seed, float_option

app = Typer(add_completion=False)


@app.command()
def run_press(
    robot_name: Profile = REFERENCE_ARM,
    model: PressModel = None,
    out: ReportOut = Path("out/press.html"),
    force: Annotated[float, float_option("How hard it presses, in N.", 1, 1000)] = 10.0,
    seconds: Annotated[float, float_option("How long it slides.", 1, 120)] = 10.0,
    sensorless: Annotated[
        bool, Option("--sensorless", help="Estimate the force from the joint torques.")
    ] = False,
    policy: Annotated[Path | None, Option(help="A force policy, from press-train.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Press the simulated arm on a surface that it does not know, and slide along it."""
    robot, version = arm_to_press(robot_name, model)
    require_result(out, robot.source, policy, *model_files(model))
    loop = Loop(robot, version)
    sensorless = sensorless or loop.force.settings.sensor_topic is None
    if policy:
        if sensorless:
            raise InputError("a force policy needs the sensor")
        loop.force.act = load_force_policy(policy, robot).residual
    require_extra("sim", "mujoco")
    from armtrim_cli.reports.press import press_report, summary
    from armtrim_sim.contact import demonstration

    note(f"Pressing with {force:g} N, and sliding for {seconds:g} s ...")
    trace, surface = demonstration(loop, [seed], force, seconds, sensorless)
    if sensorless:
        force_source = "the joint torques"
    elif loop.force.act:
        force_source = "a wrist sensor, with a force policy"
    else:
        force_source = "a wrist sensor"
    write_atomically(out, press_report(robot, trace, surface, force_source))

    result = {
        "target_n": force,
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
