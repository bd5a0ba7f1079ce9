"""`armtrim excite` designs the trajectory to record for identification."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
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

_NO_SCENE = "There is no --scene, so nothing above the base plane is avoided."
_ON_THE_PLANE_M = 1e-3

app = Typer(add_completion=False)


@dataclass(frozen=True)
class _Checks:
    """The tests of a motion for `design_excitation`, and what they do and do not ensure."""

    touches: Callable[[Array], object]
    may_touch: Callable[[Array], object] | None
    has_shapes: bool
    assurances: list[str]
    warnings: list[str]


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

    with _collision_checks(robot, start, scene, srdf, clearance) as checks:
        note("Designing the motion ...")
        excitation = design_excitation(
            _within_soft_limits(robot),
            start,
            seconds,
            reach,
            speed_share,
            seed,
            touches=checks.touches,
            shake=shake,
            may_touch=checks.may_touch,
        )
    collision_text = " ".join([*checks.assurances, *checks.warnings])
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
        "collisions_checked": checks.has_shapes,
        "warnings": checks.warnings,
    }
    lines = [*summary(excitation, collision_text), f"Wrote {out}", f"Report: {report}"]
    show(result, as_json, extent_grid(robot, excitation), *lines)


def _within_soft_limits(robot: Robot) -> Robot:
    from armtrim_motion.planning.limits import planning_limits

    soft = planning_limits(robot)
    return replace(robot, limits=replace(robot.limits, lower=soft.lower, upper=soft.upper))


@contextmanager
def _collision_checks(
    robot: Robot, start: Array, scene: Path | None, srdf: Path | None, clearance_m: float
) -> Iterator[_Checks]:
    """Give the checks of a motion about `start`, which without a scene keep above the base plane.

    If the arm's shapes cannot be had, that is an error where a scene or an SRDF asks for them.
    """
    from armtrim_motion.planning.base_plane import BASE_PLANE, base_plane_scene

    try:
        arm = _collision_model(robot, srdf, clearance_m)
    except ArmtrimError as error:
        if scene or srdf:
            raise
        yield _skeleton_checks(robot, start, clearance_m, str(error))
        return
    from armtrim_motion import read_scene

    arm.enter(read_scene(scene, robot) if scene else base_plane_scene(robot))
    # With no scene to blame, an arm that stands near its table gets less clearance to it.
    with nullcontext() if scene else arm.relaxed_clearance(start):
        contact = arm.contact(start)
        if contact:
            hint = (
                ": lift the arm, or describe its cell with --scene" if BASE_PLANE in contact else ""
            )
            raise InputError(f"at this pose, {contact}{hint}")
        avoided = scene.name if scene else BASE_PLANE
        warnings = [] if scene else [_NO_SCENE]
        with arm.allowing(start[None]):
            yield _Checks(
                touches=arm.first_contact,
                may_touch=lambda poses: (arm.clearance(poses, 0.0) < 0).any(),
                has_shapes=True,
                assurances=[f"The arm keeps clear of itself and of {avoided}."],
                warnings=warnings + arm.unchecked_parts(),
            )


def _collision_model(robot: Robot, srdf: Path | None, clearance_m: float) -> "CollisionModel":
    _, description = elements_of(robot)
    if description.find("link/collision") is None:
        raise error_at(robot.source, None, "has no collision geometry")
    require_extra("motion", "numba")
    from armtrim_motion.planning.collision_model import CollisionModel

    return CollisionModel(robot, srdf, clearance_m)


def _skeleton_checks(robot: Robot, start: Array, clearance_m: float, cause: str) -> _Checks:
    """Keep the joints and centres of mass of an arm without shapes above the base plane."""
    from armtrim_motion.planning.base_plane import Skeleton

    warnings = [f"Collisions are not checked, not even of the arm with itself ({cause})."]
    skeleton = Skeleton(robot)
    height_m = skeleton.lowest_m(start[None])
    if height_m <= _ON_THE_PLANE_M:
        warnings.append("The pose is not above the base plane, so the motion is not kept above it.")
        return _Checks(lambda _: False, None, False, [], warnings)
    least_m = min(clearance_m, height_m / 2)
    assurance = "The joints and centres of mass stay above the base plane."
    return _Checks(
        lambda poses: skeleton.lowest_m(poses) < least_m, None, False, [assurance], warnings
    )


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
