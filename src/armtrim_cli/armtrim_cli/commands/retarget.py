"""`armtrim retarget` turns a clip of human motion into a robot's joint motion."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim.errors import InputError, require_extra
from armtrim.files import write_atomically
from armtrim.logs.read import write_log
from armtrim.robot.load import load_robot
from armtrim_cli.commands.outputs import report_beside, require_result
from armtrim_cli.console import progress, show
from armtrim_cli.options import (
    Clearance,
    CsvOut,
    Description,
    Json,
    NoReport,
    SceneFile,
    Seed,
    SpeedShare,
    Srdf,
    float_option,
)

app = Typer(add_completion=False)


@app.command()
def run_retarget(
    clip: Annotated[Path, Argument(metavar="CLIP", help="A BVH file, or keypoints in CSV.")],
    robot_name: Description,
    out: CsvOut,
    mapping_file: Annotated[
        Path | None,
        Option("--mapping", help="YAML that overrides what is found by name and shape."),
    ] = None,
    up: Annotated[
        str | None,
        Option(
            metavar="AXIS",
            help="The clip's up axis, such as y or -z.",
            show_default="by the spine",
        ),
    ] = None,
    srdf: Srdf = None,
    scene_file: SceneFile = None,
    clearance: Clearance = 0.0,
    slow: Annotated[float, float_option("Take this many times as long.", 1, 100)] = 1.0,
    speed_share: SpeedShare = 1.0,
    smooth: Annotated[
        float, float_option("Motion faster than this is damped, in Hz.", 0.5, 15)
    ] = 10.0,
    no_report: NoReport = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Turn human motion into an arm's or a humanoid's. It moves nothing."""
    require_extra("motion", "numba")
    from armtrim_cli.reports import retarget as reports
    from armtrim_motion import read_scene
    from armtrim_motion.whole_body.keypoints import UP_AXES, Skeleton, read_mapping
    from armtrim_motion.whole_body.retargeting import body_for, read_clip, retarget
    from armtrim_motion.whole_body.scaling import goals_for

    robot = load_robot(robot_name)
    inputs = (robot.source, clip, mapping_file, srdf, scene_file)
    require_result(out, *inputs)
    report = None if no_report else report_beside(out, *inputs)
    mapping, mapping_source = read_mapping(mapping_file)
    if up is not None:
        if up.lower() not in UP_AXES:
            raise InputError(f"--up should be one of {', '.join(UP_AXES)}, not '{up}'")
        mapping = mapping.model_copy(update={"up": up.lower()})

    skeleton = Skeleton(robot)
    goals = goals_for(skeleton, read_clip(clip), mapping, mapping_source).slowed(slow)
    scene = read_scene(scene_file, robot) if scene_file else None
    with progress(f"Retargeting {len(goals.time)} frames") as report_progress:
        body = body_for(robot, goals, srdf, scene, clearance)
        motion = retarget(body, skeleton, goals, smooth, speed_share, seed, report_progress)
    signals = {"position": motion.position, "velocity": motion.velocity}
    write_log(out, motion.joints, goals.time, signals, simulated=True)

    grid = reports.keypoint_grid(motion)
    warnings = reports.warnings(motion)
    lines = [*reports.summary(motion), *goals.notes, *warnings]
    written = [f"Wrote {out}"]
    if report:
        write_atomically(report, reports.retarget_report(motion, clip.name, lines, grid))
        written.append(f"Report: {report}")
    result = {
        "out": str(out),
        "frames": len(goals.time),
        "duration_s": goals.time[-1],
        "floating": bool(goals.carrier),
        "mean_error_m": reports.mean_error_m(motion),
        "keypoints": reports.keypoint_records(motion),
        "notes": goals.notes,
        "warnings": warnings,
        "report": str(report) if report else None,
    }
    show(result, as_json, grid, *lines, *written)
