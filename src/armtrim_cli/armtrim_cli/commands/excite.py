"""armtrim excite"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option, Typer

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError, InputError, error_at, require_extra
from armtrim.files import write_atomically
from armtrim.logs.read import write_log
from armtrim.robot.load import elements_of, load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.commands.outputs import report_beside, require_result
from armtrim_cli.console import note, show
from armtrim_cli.options import (
    Clearance,
    CsvOut,
    Description,
    Json,
    Namespace,
    SceneFile,
    Seed,
    SpeedShare,
    Srdf,
    number,
)
from armtrim_cli.reports.excite import excitation_report, extent_grid, summary
from armtrim_learn.identification.excitation import design_excitation
from armtrim_ros.network import prepare_ros

app = Typer(add_completion=False)


@dataclass(frozen=True)
class Surroundings:
    scene: Path | None
    srdf: Path | None
    clearance_m: float


def run_excite(
    robot_name: str,
    out: Path,
    pose: str,
    seconds: float,
    reach: float,
    speed_share: float,
    around: Surroundings,
    namespace: str,
    seed: int,
    as_json: bool,
    shake: bool = False,
) -> None:
    robot = load_robot(robot_name)
    inputs = (robot.source, around.scene, around.srdf)
    require_result(out, *inputs)
    report = report_beside(out, *inputs)
    start = _pose(robot, pose, namespace)
    touches, warnings = _collision_check(robot, around, start)
    others = f" and of {around.scene.name}" if around.scene else ""
    collisions = " ".join([f"The arm keeps clear of itself{others}."] * bool(touches) + warnings)
    note("Designing the motion ...")
    forbidden = touches or (lambda _: False)
    found = design_excitation(robot, start, seconds, reach, speed_share, seed, forbidden, shake)
    signals = {"position": found.motion.position, "velocity": found.motion.velocity}
    write_log(out, robot.joints, found.motion.time, signals, simulated=False)
    write_atomically(report, excitation_report(robot, found, collisions))
    result = {
        "out": str(out),
        "report": str(report),
        "pose": start.tolist(),
        "condition": found.condition,
        "random_condition": found.random_condition,
        "collisions_checked": touches is not None,
        "warnings": warnings,
    }
    ending = f"Wrote {out}\nReport: {report}"
    show(result, as_json, extent_grid(robot, found), *summary(found, collisions), ending)


def _collision_check(
    robot: Robot, around: Surroundings, pose: Array
) -> tuple[Callable[[Array], object] | None, list[str]]:
    """The planner's check, and what it misses. It is skipped only if no file asks for it."""
    try:
        if elements_of(robot)[1].find("link/collision") is None:
            raise error_at(robot.source, None, "has no collision geometry")
        require_extra("motion", "numba")
        from armtrim_motion import read_scene
        from armtrim_motion.planning.collision_model import CollisionModel

        arm = CollisionModel(robot, around.srdf, around.clearance_m)
    except ArmtrimError as error:
        if around.scene or around.srdf:
            raise
        return None, [f"Collisions are not checked, not even of the arm with itself ({error})."]
    if around.scene:
        arm.enter(read_scene(around.scene, robot))
    if contact := arm.contact(pose):
        raise InputError(f"at this pose, {contact}")
    unseen = ["There is no --scene, so nothing keeps the arm off its table."] * (not around.scene)
    return arm.first_contact, [*unseen, *arm.blind_spots()]


def _pose(robot: Robot, pose: str, namespace: str) -> Array:
    if pose == "home":
        return robot.home
    words: list[str] | list[float] = pose.replace(",", " ").split()
    if pose == "current":
        prepare_ros()
        from armtrim_ros.tools.record import current_pose

        words = current_pose(robot.joints, robot.profile.topics.states, namespace)
    try:
        angles = np.array(words, float)
    except ValueError:
        angles = np.array([])
    if len(angles) != len(robot.joints) or not np.isfinite(angles).all():
        count = len(robot.joints)
        raise InputError(f"--pose should be 'current', 'home' or {count} numbers, not {words}")
    return angles


@app.command()
def command(
    robot: Description,
    out: CsvOut,
    pose: Annotated[
        str, Option(help="Where it starts and ends: 'current', 'home', or 0,-1.2,1 in rad.")
    ] = "home",
    seconds: Annotated[float, number("How long the motion lasts.", 10, 600)] = 40.0,
    reach: Annotated[float, number("How far from the pose, in rad.", 0.02, 3.2)] = 0.6,
    speed_share: SpeedShare = 0.4,
    scene: SceneFile = None,
    srdf: Srdf = None,
    clearance: Clearance = 0.05,
    shake: Annotated[
        bool, Option("--shake", help="Add a vibration of up to 1.5 mrad, for identify --elastic.")
    ] = False,
    namespace: Namespace = "",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Design and preview a motion that shows the arm's parameters. It moves nothing."""
    around = Surroundings(scene, srdf, clearance)
    run_excite(
        robot, out, pose, seconds, reach, speed_share, around, namespace, seed, as_json, shake
    )
