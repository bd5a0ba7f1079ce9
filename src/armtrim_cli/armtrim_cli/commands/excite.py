"""`armtrim excite` designs the trajectory to record for identification."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    float_option,
)
from armtrim_cli.reports.excite import excitation_report, extent_grid, summary
from armtrim_learn.identification.excitation import design_excitation
from armtrim_ros.network import prepare_ros

if TYPE_CHECKING:
    from armtrim_motion.planning.collision_model import CollisionModel

app = Typer(add_completion=False)


@app.command()
def run_excite(
    robot_name: Description,
    out: CsvOut,
    pose: Annotated[
        str, Option(help="Where it starts and ends: 'current', 'home', or 0,-1.2,1 in rad.")
    ] = "home",
    seconds: Annotated[float, float_option("How long the motion lasts.", 10, 600)] = 40.0,
    reach: Annotated[float, float_option("How far from the pose, in rad.", 0.02, 3.2)] = 0.6,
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
    robot = load_robot(robot_name)
    require_result(out, robot.source, scene, srdf)
    report = report_beside(out, robot.source, scene, srdf)
    start = _start_pose(robot, pose, namespace)

    collision_model, warnings = _collision_model(robot, scene, srdf, clearance)
    remarks = []
    if collision_model is not None:
        contact = collision_model.contact(start)
        if contact:
            raise InputError(f"at this pose, {contact}")
        avoided = f"itself and of {scene.name}" if scene else "itself"
        remarks.append(f"The arm keeps clear of {avoided}.")
    collision_text = " ".join(remarks + warnings)

    def first_contact(poses: Array) -> object:
        return False if collision_model is None else collision_model.first_contact(poses)

    note("Designing the motion ...")
    excitation = design_excitation(
        robot, start, seconds, reach, speed_share, seed, first_contact, shake
    )
    motion = excitation.motion
    signals = {"position": motion.position, "velocity": motion.velocity}
    write_log(out, robot.joints, motion.time, signals, simulated=False)
    write_atomically(report, excitation_report(robot, excitation, collision_text))

    result = {
        "out": str(out),
        "report": str(report),
        "pose": start.tolist(),
        "condition": excitation.condition,
        "random_condition": excitation.random_condition,
        "collisions_checked": collision_model is not None,
        "warnings": warnings,
    }
    lines = [*summary(excitation, collision_text), f"Wrote {out}", f"Report: {report}"]
    show(result, as_json, extent_grid(robot, excitation), *lines)


def _collision_model(
    robot: Robot, scene: Path | None, srdf: Path | None, clearance_m: float
) -> "tuple[CollisionModel | None, list[str]]":
    """Return the planner's collision model, and warnings about what it misses.

    If none can be made, that is an error where a scene or an SRDF asks for it. Otherwise the
    result is None, with a warning.
    """
    try:
        _, description = elements_of(robot)
        if description.find("link/collision") is None:
            raise error_at(robot.source, None, "has no collision geometry")
        require_extra("motion", "numba")
        from armtrim_motion import read_scene
        from armtrim_motion.planning.collision_model import CollisionModel

        model = CollisionModel(robot, srdf, clearance_m)
    except ArmtrimError as error:
        if scene or srdf:
            raise
        return None, [f"Collisions are not checked, not even of the arm with itself ({error})."]
    warnings = []
    if scene:
        model.enter(read_scene(scene, robot))
    else:
        warnings.append("There is no --scene, so nothing keeps the arm off its table.")
    return model, warnings + model.unchecked_parts()


def _start_pose(robot: Robot, pose: str, namespace: str) -> Array:
    """Return the joint positions that the option `--pose` stands for."""
    if pose == "home":
        return robot.home
    values: list[str] | list[float]
    if pose == "current":
        prepare_ros()
        from armtrim_ros.tools.record import current_pose

        values = current_pose(robot.joints, robot.profile.topics.states, namespace)
    else:
        values = pose.replace(",", " ").split()
    count = len(robot.joints)
    message = f"--pose should be 'current', 'home' or {count} numbers, not {values}"
    try:
        positions = np.array(values, float)
    except ValueError:
        raise InputError(message) from None
    if len(positions) != count or not np.isfinite(positions).all():
        raise InputError(message)
    return positions
