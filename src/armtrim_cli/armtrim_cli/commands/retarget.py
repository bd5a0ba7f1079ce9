"""armtrim retarget"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option, Typer

from armtrim.errors import InputError, require_extra
from armtrim.files import write_atomically
from armtrim.logs.read import write_log
from armtrim.robot.load import load_robot
from armtrim_cli.commands.outputs import report_beside, require_result
from armtrim_cli.console import Grid, progress, show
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
    number,
)
from armtrim_motion import read_scene
from armtrim_motion.whole_body.keypoints import ARM, UP_AXES, Skeleton, read_mapping
from armtrim_motion.whole_body.retargeting import Retargeted, body_for, read_clip, retarget
from armtrim_motion.whole_body.scaling import goals_for

app = Typer(add_completion=False)

_POOR_M, _EXACT_M, _BELOW_M = 0.1, 1e-6, 0.01
_TURN_HINT = "In a --mapping, 'turn_deg' turns the arms' motion and 'reach' shrinks it."


@dataclass(frozen=True)
class Job:
    clip: Path
    robot: str
    mapping: Path | None
    up: str | None
    srdf: Path | None
    scene: Path | None
    speed_share: float
    smooth_hz: float
    seed: int
    clearance_m: float = 0.0
    slow: float = 1.0


def run_retarget(job: Job, out: Path, with_report: bool, as_json: bool) -> None:
    robot = load_robot(job.robot)
    inputs = (robot.source, job.clip, job.mapping, job.srdf, job.scene)
    require_result(out, *inputs)
    report = report_beside(out, *inputs) if with_report else None
    mapping, source = read_mapping(job.mapping)
    if job.up is not None:
        if job.up.lower() not in UP_AXES:
            raise InputError(f"--up should be one of {', '.join(UP_AXES)}, not '{job.up}'")
        mapping = mapping.model_copy(update={"up": job.up.lower()})
    skeleton = Skeleton(robot)
    goals = goals_for(skeleton, read_clip(job.clip), mapping, source).slowed(job.slow)
    scene = read_scene(job.scene, robot) if job.scene else None
    with progress(f"Retargeting {len(goals.time)} frames") as advance:
        body = body_for(robot, goals, job.srdf, scene, job.clearance_m)
        motion = retarget(body, skeleton, goals, job.smooth_hz, job.speed_share, job.seed, advance)
    signals = {"position": motion.position, "velocity": motion.velocity}
    write_log(out, motion.joints, goals.time, signals, simulated=True)
    keypoints = {
        name: {
            "source": goals.sources[name],
            "link": mark.link,
            "mean_error_m": errors_m.mean(),
            "max_error_m": errors_m.max(),
        }
        for (name, mark), errors_m in zip(goals.marks.items(), motion.errors_m.T, strict=True)
    }
    rows = [
        [name, source, link, f"{1e3 * mean:.0f}", f"{1e3 * most:.0f}"]
        for name, (source, link, mean, most) in ((k, v.values()) for k, v in keypoints.items())
    ]
    grid = Grid(["Keypoint", "In the clip", "On the robot", "Mean, mm", "Most, mm"], rows)
    warnings = _warnings(motion)
    lines, written = [*_summary(motion), *goals.notes, *warnings], [f"Wrote {out}"]
    result = {
        "out": str(out),
        "frames": len(goals.time),
        "duration_s": goals.time[-1],
        "floating": bool(goals.carrier),
        "mean_error_m": _mean_error_m(motion),
        "keypoints": keypoints,
        "notes": goals.notes,
        "warnings": warnings,
        "report": report and str(report),
    }
    if report:
        from armtrim_cli.reports.retarget import retarget_report

        write_atomically(report, retarget_report(motion, job.clip.name, lines, grid))
        written.append(f"Report: {report}")
    show(result, as_json, grid, *lines, *written)


def _mean_error_m(motion: Retargeted) -> float:
    """Without a keypoint that cannot miss, such as the shoulder of an arm on a table."""
    counted = motion.errors_m[:, motion.errors_m.max(axis=0) > _EXACT_M]
    return float(counted.mean()) if counted.size else 0.0


def _summary(motion: Retargeted) -> list[str]:
    time, body, peaks = motion.goals.time, motion.problem.body, np.abs(motion.acceleration).max(0)
    base = "floating" if motion.goals.carrier else "fixed"
    apart = f", and {len(body.pairs)} pairs of links stay apart" * bool(body.pairs)
    return [
        f"{len(time)} frames in {time[-1]:.2f} s, on a {base} base. The keypoints are "
        f"{1e3 * _mean_error_m(motion):.1f} mm from their goals on average.",
        f"Every joint is within its position and speed limits{apart}.",
        f"Acceleration and torque are not limited: {motion.joints[peaks.argmax()]} reaches "
        f"{peaks.max():.0f} rad/s². The motion need not start or end at rest.",
    ]


def _warnings(motion: Retargeted) -> list[str]:
    body = motion.problem.body
    found = body.blind_spots()
    if not motion.goals.carrier and not body.scene.objects:
        found.append("There is no --scene, so nothing keeps the arm off its table.")
        heights_m = body.places(motion.poses, motion.problem.points)[..., 2]
        arms = [name.partition("_")[2] in ARM for name in motion.goals.marks]
        if (depth_m := -heights_m[:, arms].min(initial=0.0)) > _BELOW_M:
            found.append(f"An arm goes {depth_m:.2f} m below the root link. {_TURN_HINT}")
    means_m = motion.errors_m.mean(axis=0)
    if poor := np.array(list(motion.goals.marks))[means_m > _POOR_M].tolist():
        hint = "The clip may be too fast (see --slow), out of range, or blocked"
        found.append(f"Over {_POOR_M} m off on average: {', '.join(poor)}. {hint}.")
        found += [_TURN_HINT] * (not motion.goals.carrier and _TURN_HINT not in "".join(found))
    return found


@app.command()
def command(
    clip: Annotated[Path, Argument(metavar="CLIP", help="A BVH file, or keypoints in CSV.")],
    robot: Description,
    out: CsvOut,
    mapping: Annotated[
        Path | None, Option(help="YAML that overrides what is found by name and shape.")
    ] = None,
    up: Annotated[
        str | None, Option(help="The clip's up axis, such as y or -z.", show_default="by the spine")
    ] = None,
    srdf: Srdf = None,
    scene: SceneFile = None,
    clearance: Clearance = 0.0,
    slow: Annotated[float, number("Takes this many times as long.", 1, 100)] = 1.0,
    speed_share: SpeedShare = 1.0,
    smooth: Annotated[float, number("Motion faster than this is damped, in Hz.", 0.5, 15)] = 10.0,
    no_report: NoReport = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Turn human motion into an arm's or a humanoid's. It moves nothing."""
    require_extra("motion", "numba")
    job = Job(clip, robot, mapping, up, srdf, scene, speed_share, smooth, seed, clearance, slow)
    run_retarget(job, out, not no_report, as_json)
