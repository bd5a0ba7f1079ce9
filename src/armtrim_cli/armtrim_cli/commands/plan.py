"""`armtrim plan` plans a collision-free motion for a MoveIt request."""

import gc
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Option, Typer

from armtrim.errors import InputError, error_at, require_extra
from armtrim.files import write_atomically
from armtrim.logs.read import write_log
from armtrim_cli.commands.arms import load_robot_of_model
from armtrim_cli.commands.outputs import model_files, report_beside, require_result
from armtrim_cli.console import Grid, note, show, show_json
from armtrim_cli.options import (
    Clearance,
    CsvOut,
    Description,
    Json,
    NoReport,
    OptionalModel,
    SceneFile,
    Seed,
    Srdf,
    float_option,
)

if TYPE_CHECKING:
    from armtrim_motion import Plan, Planner, Scene
    from armtrim_motion.planning.moveit import Request

DEFAULT_TIME_LIMIT_S = 10.0
_NEAR_M = 0.1  # the summary names the nearest obstacle only within this distance

app = Typer(add_completion=False)


@app.command()
def run_plan(
    robot_name: Description,
    request_file: Annotated[
        Path, Option("--request", help="A MoveIt motion plan request, in YAML.")
    ],
    out: CsvOut,
    scene_file: SceneFile = None,
    map_file: Annotated[Path | None, Option("--map", help="Obstacles from `armtrim map`.")] = None,
    srdf: Srdf = None,
    model: OptionalModel = "",
    payload: Annotated[float, float_option("A point mass at the tool, in kg.", 0)] = 0.0,
    tool: Annotated[
        str | None, Option(metavar="LINK", help="The link that holds the payload.")
    ] = None,
    acceleration: Annotated[float, float_option("Each joint's limit, in rad/s².")] = 15.0,
    jerk: Annotated[float, float_option("Each joint's limit, in rad/s³.")] = 500.0,
    torque_share: Annotated[float, float_option("The fraction of each torque limit to use.")] = 1.0,
    clearance: Clearance = 0.0,
    time_limit: Annotated[
        float | None, float_option("When to give up, in s.", 0, default="the request's, or 10")
    ] = None,
    no_report: NoReport = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Plan a collision-free motion within the torque limits. It moves nothing."""
    require_extra("motion", "numba")
    # Planning takes milliseconds. Collecting among the libraries' objects would take longer.
    gc.set_threshold(200_000)
    from armtrim_motion import Planner, PlanningError
    from armtrim_motion.kernels.simd import is_cached
    from armtrim_motion.planning.moveit import read_request

    if payload and not tool:
        raise InputError("--payload needs --tool, the link at which it is held")
    robot = load_robot_of_model(robot_name, model)
    inputs = (robot.source, request_file, scene_file, srdf, map_file, *model_files(model))
    require_result(out, *inputs)
    report = None if no_report else report_beside(out, *inputs)

    request = read_request(request_file, robot)
    scene = _scene_for(request, scene_file, map_file)
    if not is_cached():
        note("Compiling the planner, once for this computer ...")
    planner = Planner(
        request.robot,
        scene,
        srdf=srdf,
        model=model,
        payload_kg=payload,
        tool=tool,
        max_acceleration=acceleration * request.acceleration_share,
        max_jerk=jerk,
        velocity_share=request.velocity_share,
        torque_share=torque_share,
        clearance_m=clearance,
    )
    if time_limit is None:
        time_limit = request.time_limit_s or DEFAULT_TIME_LIMIT_S
    try:
        plan = planner.plan(
            request.position,
            request.goal,
            velocity=request.velocity,
            time_limit_s=time_limit,
            seed=seed,
        )
    except InputError as error:
        raise error_at(request_file, None, str(error)) from None
    except PlanningError as error:
        if as_json:
            show_json({"success": False, "cause": error.cause, "message": str(error)})
        raise
    signals = {"position": plan.position, "velocity": plan.velocity, "effort": plan.torque}
    write_log(out, request.robot.joints, plan.time, signals, simulated=True)

    peaks = _peak_fractions(planner, plan)
    grid = _peak_grid(request.robot.joints, peaks)
    lines = [
        f"The motion takes {plan.time[-1]:.3f} s.",
        _torque_line(planner, model, payload, tool),
        _clearance_line(planner, plan),
        *planner.warnings,
    ]
    written = [f"Wrote {out}"]
    if report:
        from armtrim_cli.reports.plan import plan_report

        write_atomically(report, plan_report(planner.collision_model, plan, lines, grid))
        written.append(f"Report: {report}")
    result = {
        "success": True,
        "out": str(out),
        "duration_s": plan.time[-1],
        "peaks": peaks,
        "payload_kg": planner.collision_model.payload_kg,
        "warnings": planner.warnings,
        "report": str(report) if report else None,
    }
    show(result, as_json, grid, *lines, *written)
    gc.freeze()  # so that the exit does not collect either


def _scene_for(request: "Request", scene_file: Path | None, map_file: Path | None) -> "Scene":
    """Return the obstacles and the held objects. The request's replace the scene's namesakes."""
    from armtrim_motion import Scene, read_scene

    scene = read_scene(scene_file, request.robot) if scene_file else Scene()
    if map_file:
        from armtrim_motion import DistanceMap

        scene = scene.with_map(DistanceMap.load(map_file))
    restated = {attached.name for attached in request.held}
    kept = [attached for attached in scene.held if attached.name not in restated]
    return replace(scene, held=(*kept, *request.held))


def _peak_fractions(planner: "Planner", plan: "Plan") -> dict[str, dict[str, float]]:
    """Return how much of its limit each joint uses at most, by quantity and then by joint."""
    limits = planner.collision_model.joints
    max_speed, max_acceleration, max_jerk = limits["max_rates"].T
    _, _, peak_jerk = plan.spline.derivative_bounds()
    fractions = {
        "speed": np.abs(plan.velocity).max(axis=0) / max_speed,
        "acceleration": np.abs(plan.acceleration).max(axis=0) / max_acceleration,
        "jerk": peak_jerk / max_jerk,
        "torque": np.abs(plan.torque).max(axis=0) / limits["max_torque"],
    }
    joints = planner.collision_model.robot.joints
    return {
        quantity: dict(zip(joints, values.tolist(), strict=True))
        for quantity, values in fractions.items()
    }


def _peak_grid(joints: tuple[str, ...], peaks: dict[str, dict[str, float]]) -> Grid:
    rows = []
    for joint in joints:
        cells = [f"{by_joint[joint]:.0%}" for by_joint in peaks.values()]
        rows.append([joint, *cells])
    titles = [quantity.title() for quantity in peaks]
    return Grid(["Peak, of the limit", *titles], rows)


def _torque_line(planner: "Planner", model: str, tool_payload_kg: float, tool: str | None) -> str:
    inertias = f"the model {model}" if model else "the URDF's inertias"
    payload = f"a payload of {planner.collision_model.payload_kg:g} kg"
    if tool_payload_kg:
        payload += f", {tool_payload_kg:g} kg of it at {tool}"
    return f"Its torques are for {inertias} and {payload}."


def _clearance_line(planner: "Planner", plan: "Plan") -> str:
    if not planner.collision_model.scene.objects:
        return "No obstacle was given, so nothing keeps the arm off its table."
    nearest = planner.collision_model.nearest(plan.position, _NEAR_M)
    if not nearest:
        return f"It stays over {_NEAR_M:g} m from every obstacle."
    row, distance_m, link, obstacle = nearest
    place = f"{link} to '{obstacle}' at {plan.time[row]:.2f} s"
    return f"It comes nearest to an obstacle by {1e3 * distance_m:.1f} mm: {place}."
