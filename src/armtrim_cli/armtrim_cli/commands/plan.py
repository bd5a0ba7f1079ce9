"""`armtrim plan` plans a collision-free motion for a MoveIt request."""

import gc
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Option, Typer

from armtrim.errors import InputError, error_at, require_extra, suggestion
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
    from armtrim_motion.planning.moveit_request import Request

DEFAULT_TIME_LIMIT_S = 10.0
_NEAR_M = 0.1  # the summary names the nearest obstacle only within this distance

app = Typer(add_completion=False)


def _limits_option(unit: str, default: float) -> Any:
    text = f"One limit in {unit}, or one for each joint, such as 2,5."
    return Option(metavar="LIMITS", help=text, show_default=f"the profile's, or {default:g}")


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
        str | None, Option(metavar="LINK", help="The link that holds the payload, and --hold's.")
    ] = None,
    joint_limits: Annotated[Path | None, Option(help="A MoveIt joint_limits.yaml.")] = None,
    acceleration: Annotated[str | None, _limits_option("rad/s²", 15)] = None,
    jerk: Annotated[str | None, _limits_option("rad/s³", 500)] = None,
    line: Annotated[bool, Option("--line", help="Move in a straight line to the goal.")] = False,
    hold: Annotated[
        str | None, Option(metavar="WHAT", help="Keep the tool's 'orientation', or it 'upright'.")
    ] = None,
    approach: Annotated[
        float, float_option("End in a straight line of this length along the tool's z, in m.")
    ] = 0.0,
    tool_speed: Annotated[
        float | None, float_option("The tool's top speed, in m/s.", default="the request's")
    ] = None,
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
    from armtrim_motion.planning.moveit_request import read_request

    if payload and not tool:
        raise InputError("--payload needs --tool, the link at which it is held")
    robot = load_robot_of_model(robot_name, model)
    inputs = (
        robot.source,
        request_file,
        scene_file,
        srdf,
        map_file,
        joint_limits,
        *model_files(model),
    )
    require_result(out, *inputs)
    report = None if no_report else report_beside(out, *inputs)

    request = read_request(request_file, robot)
    request = _with_options(request, tool, line, hold, tool_speed)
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
        joint_limits=joint_limits,
        max_acceleration=_limits("--acceleration", acceleration),
        max_jerk=_limits("--jerk", jerk),
        acceleration_share=request.acceleration_share,
        velocity_share=request.velocity_share,
        torque_share=torque_share,
        clearance_m=clearance,
    )
    if time_limit is None:
        time_limit = request.time_limit_s or DEFAULT_TIME_LIMIT_S
    try:
        plan = _plan(planner, request, approach, time_limit, seed)
    except InputError as error:
        raise error_at(request_file, None, str(error)) from None
    except PlanningError as error:
        if as_json:
            failure = {"success": False, "cause": error.cause, "message": str(error)}
            if error.place is not None:
                failure["place_m"] = error.place.tolist()
            show_json(failure)
        raise
    signals = {"position": plan.position, "velocity": plan.velocity, "effort": plan.torque}
    write_log(out, request.robot.joints, plan.time, signals, simulated=True)

    peaks = _peak_fractions(planner, plan)
    grid = _peak_grid(request.robot.joints, peaks)
    warnings = [*planner.warnings, *plan.warnings]
    lines = [
        f"The motion takes {plan.time[-1]:.3f} s.",
        _torque_line(planner, model, payload, tool),
        _clearance_line(planner, plan),
        *warnings,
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
        "warnings": warnings,
        "report": str(report) if report else None,
    }
    show(result, as_json, grid, *lines, *written)
    gc.freeze()  # so that the exit does not collect either


def _limits(option: str, text: str | None) -> list[float] | float | None:
    """Return the number, or the numbers between commas, that an option was given."""
    if text is None:
        return None
    try:
        values = [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{option} should be a number or a list, not '{text:.60}'") from None
    return values[0] if len(values) == 1 else values


def _with_options(
    request: "Request", tool: str | None, line: bool, hold: str | None, speed_m_s: float | None
) -> "Request":
    """Add what --line, --hold and --tool-speed ask for. By default the tool is the goal's link."""
    from armtrim_motion.planning.constraints import HOLDS, SpeedLimit
    from armtrim_motion.planning.moveit_request import Waypoints

    links = [name for name, target in request.goal.items() if np.ndim(target)]
    if line and request.waypoints is None:
        if len(links) != 1:
            raise InputError("--line needs a goal that is the pose or position of one link")
        poses = np.array([request.goal[links[0]]])
        request = replace(
            request, waypoints=Waypoints(links[0], poses, np.array([np.inf]), np.zeros(1))
        )
    if hold is None and speed_m_s is None:
        return request
    if not (tool or links):
        raise InputError("--hold and --tool-speed need --tool, or a goal for a link")
    link = tool or links[0]
    constraints = list(request.constraints)
    if hold is not None:
        if hold not in HOLDS:
            raise InputError(f"--hold is '{hold:.60}'; {suggestion(hold, HOLDS)}")
        constraints.append(HOLDS[hold](link))
    if speed_m_s is not None:
        constraints.append(SpeedLimit(link, speed_m_s))
    return replace(request, constraints=tuple(constraints))


def _plan(
    planner: "Planner", request: "Request", approach_m: float, time_limit_s: float, seed: int
) -> "Plan":
    waypoints = request.waypoints
    if waypoints is None:
        return planner.plan(
            request.position,
            request.goal,
            velocity=request.velocity,
            constraints=request.constraints,
            approach_m=approach_m,
            time_limit_s=time_limit_s,
            seed=seed,
        )
    if approach_m or request.velocity.any():
        raise InputError("a straight line starts at rest, and takes no --approach")
    return planner.plan_line(
        request.position,
        waypoints.link,
        waypoints.poses,
        speed_m_s=waypoints.speeds_m_s,
        blend_m=waypoints.blends_m,
        constraints=request.constraints,
    )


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
