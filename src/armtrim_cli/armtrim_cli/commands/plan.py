"""armtrim plan"""

import gc
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option, Typer

from armtrim.errors import InputError, error_at, require_extra
from armtrim.files import write_atomically
from armtrim.logs.read import write_log
from armtrim.registry.store import ModelStore, narrowed_to
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.commands.outputs import model_files, report_beside, require_result
from armtrim_cli.console import Grid, note, show
from armtrim_cli.options import (
    Clearance,
    CsvOut,
    Description,
    Json,
    Model,
    NoReport,
    SceneFile,
    Seed,
    Srdf,
    number,
)
from armtrim_motion import Plan, Planner, PlanningError, Scene, read_scene
from armtrim_motion.kernels.simd import is_cached
from armtrim_motion.planning.moveit import read_request

app = Typer(add_completion=False)

DEFAULT_TIME_LIMIT_S = 10.0
_NEAR_M = 0.1


@dataclass(frozen=True)
class Job:
    robot: str
    request: Path
    scene: Path | None
    srdf: Path | None
    model: str
    payload_kg: float
    tool: str | None
    time_limit_s: float | None
    seed: int
    map: Path | None = None


def run_plan(job: Job, limits: dict[str, Any], out: Path, with_report: bool, as_json: bool) -> None:
    if job.payload_kg and not job.tool:
        raise InputError("--payload needs --tool, the link at which it is held")
    robot = _robot(job)
    inputs = (robot.source, job.request, job.scene, job.srdf, job.map, *model_files(job.model))
    require_result(out, *inputs)
    report = report_beside(out, *inputs) if with_report else None
    request = read_request(job.request, robot)
    robot, restated = request.robot, {thing.name for thing in request.held}
    scene = read_scene(job.scene, robot) if job.scene else Scene()
    if job.map:
        from armtrim_motion import DistanceMap

        scene = scene.with_map(DistanceMap.load(job.map))
    held = (*(thing for thing in scene.held if thing.name not in restated), *request.held)
    limits["max_acceleration"] *= request.acceleration_share
    if not is_cached():
        note("Compiling the planner, once for this computer ...")
    planner = Planner(
        robot,
        replace(scene, held=held),
        srdf=job.srdf,
        model=job.model,
        payload_kg=job.payload_kg,
        tool=job.tool,
        velocity_share=request.velocity_share,
        **limits,
    )
    stated_s = request.time_limit_s or DEFAULT_TIME_LIMIT_S
    try:
        plan = planner.plan(
            request.position,
            request.goal,
            velocity=request.velocity,
            time_limit_s=stated_s if job.time_limit_s is None else job.time_limit_s,
            seed=job.seed,
        )
    except InputError as error:
        raise error_at(job.request, None, str(error)) from None
    except PlanningError as error:
        show({"success": False, "cause": error.cause, "message": str(error)}, as_json)
        raise
    signals = {"position": plan.position, "velocity": plan.velocity, "effort": plan.torque}
    write_log(out, robot.joints, plan.time, signals, simulated=True)
    peaks, lines = _peaks(planner, plan), _summary(job, planner, plan)
    rows = [[joint, *(f"{peak[joint]:.0%}" for peak in peaks.values())] for joint in robot.joints]
    grid = Grid(["Peak, of the limit", *map(str.title, peaks)], rows)
    result = {"success": True, "out": str(out), "duration_s": plan.time[-1], "peaks": peaks}
    result |= {"payload_kg": planner.collision_model.payload_kg, "warnings": planner.warnings}
    result["report"], written = report and str(report), [f"Wrote {out}"]
    if report:
        from armtrim_cli.reports.plan import plan_report

        write_atomically(report, plan_report(planner.collision_model, plan, lines, grid))
        written.append(f"Report: {report}")
    show(result, as_json, grid, *lines, *written)


def _robot(job: Job) -> Robot:
    robot = load_robot(job.robot)
    return narrowed_to(ModelStore.for_reading(job.model), robot) if job.model else robot


def _peaks(planner: Planner, plan: Plan) -> dict[str, dict[str, float]]:
    joints, names = planner.collision_model.joints, planner.collision_model.robot.joints
    speed, acceleration, jerk = joints["max_rates"].T
    shares = {
        "speed": np.abs(plan.velocity).max(axis=0) / speed,
        "acceleration": np.abs(plan.acceleration).max(axis=0) / acceleration,
        "jerk": plan.spline.hull_rates()[2] / jerk,
        "torque": np.abs(plan.torque).max(axis=0) / joints["max_torque"],
    }
    return {kind: dict(zip(names, peak.tolist(), strict=True)) for kind, peak in shares.items()}


def _summary(job: Job, planner: Planner, plan: Plan) -> list[str]:
    arm, lines = planner.collision_model, [f"The motion takes {plan.time[-1]:.3f} s."]
    model = f"the model {job.model}" if job.model else "the URDF's inertias"
    at_tool = f", {job.payload_kg:g} kg of it at {job.tool}" * bool(job.payload_kg)
    lines.append(f"Its torques are for {model} and a payload of {arm.payload_kg:g} kg{at_tool}.")
    if not arm.scene.objects:
        lines.append("No obstacle was given, so nothing keeps the arm off its table.")
    elif nearest := arm.nearest(plan.position, _NEAR_M):
        row, gap_m, link, name = nearest
        place = f"{link} to '{name}' at {plan.time[row]:.2f} s"
        lines.append(f"It comes nearest to an obstacle by {1e3 * gap_m:.1f} mm: {place}.")
    else:
        lines.append(f"It stays over {_NEAR_M:g} m from every obstacle.")
    return lines + planner.warnings


@app.command()
def command(
    robot: Description,
    request: Annotated[Path, Option(help="A MoveIt motion plan request, in YAML.")],
    out: CsvOut,
    scene: SceneFile = None,
    world: Annotated[Path | None, Option("--map", help="Obstacles from `armtrim map`.")] = None,
    srdf: Srdf = None,
    model: Model = "",
    payload: Annotated[float, number("A point mass at the tool, in kg.", 0)] = 0.0,
    tool: Annotated[str | None, Option(help="The link that holds the payload.")] = None,
    acceleration: Annotated[float, number("Each joint's limit, in rad/s².")] = 15.0,
    jerk: Annotated[float, number("Each joint's limit, in rad/s³.")] = 500.0,
    torque_share: Annotated[float, number("How much of each torque limit to use.")] = 1.0,
    clearance: Clearance = 0.0,
    time_limit: Annotated[
        float | None, number("When to give up, in s.", 0, default="the request's, or 10")
    ] = None,
    no_report: NoReport = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Plan a collision-free motion within the torque limits. It moves nothing."""
    require_extra("motion", "numba")
    # Planning takes milliseconds. Collecting among the libraries' objects would take longer.
    gc.set_threshold(200_000)
    job = Job(robot, request, scene, srdf, model, payload, tool, time_limit, seed, world)
    limits = {"max_acceleration": acceleration, "max_jerk": jerk, "torque_share": torque_share}
    run_plan(job, {**limits, "clearance_m": clearance}, out, not no_report, as_json)
    gc.freeze()
