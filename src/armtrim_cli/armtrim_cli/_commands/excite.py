"""armtrim excite"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import ArmtrimError, InputError, located, require_extra
from armtrim._files import write_atomically
from armtrim._logs.csv_log import write_log
from armtrim._robot.load import elements_of, load_robot
from armtrim._robot.robot import Robot
from armtrim_cli._commands.shared import require_finite, require_output
from armtrim_cli._console import note, show
from armtrim_cli._reports.excite import excitation_report, extent_grid, summary
from armtrim_learn._identification.excite import design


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
    speed: float,
    around: Surroundings,
    namespace: str,
    seed: int,
    as_json: bool,
    shake: bool = False,
) -> None:
    robot = load_robot(robot_name)
    numbers = {"--seconds": seconds, "--reach": reach, "--speed": speed}
    for option, value in {**numbers, "--clearance": around.clearance_m}.items():
        require_finite(option, value)
    require_output(out, robot._source, *filter(None, (around.scene, around.srdf)))
    if (preview := out.with_suffix(".html")) == out:
        raise located(out, None, "is the preview's name; name a .csv file")
    start = _pose(robot, pose, namespace)
    touches, collisions = _collision_check(robot, around, start)
    note("Designing the motion ...")
    found = design(robot, start, seconds, reach, speed, seed, touches or (lambda _: False), shake)
    signals = {"position": found.motion.position, "velocity": found.motion.velocity}
    write_log(out, robot.joints, found.motion.time, signals, simulated=False)
    write_atomically(preview, excitation_report(robot, found, collisions))
    result = {
        "out": str(out),
        "preview": str(preview),
        "pose": start.tolist(),
        "condition": found.condition,
        "random_condition": found.random_condition,
        "collisions_checked": touches is not None,
    }
    ending = f"Wrote {out}\nPreview: {preview}"
    show(result, as_json, extent_grid(robot, found), *summary(found, collisions), ending)


def _collision_check(
    robot: Robot, around: Surroundings, pose: Array
) -> tuple[Callable[[Array], object] | None, str]:
    """The planner's check, and what it covers. It is skipped only if no file asks for it."""
    try:
        if elements_of(robot)[1].find("link/collision") is None:
            raise located(robot._source, None, "has no collision geometry")
        require_extra("motion", "numba")
        from armtrim_motion import read_scene
        from armtrim_motion._arm import Arm

        arm = Arm(robot, around.srdf, around.clearance_m)
    except ArmtrimError as error:
        if around.scene or around.srdf:
            raise
        return None, f"Collisions are not checked, not even of the arm with itself ({error})."
    if around.scene:
        arm.enter(read_scene(around.scene, robot))
    if contact := arm.contact(pose):
        raise InputError(f"at this pose, {contact}")
    others = f" and of {around.scene.name}." if around.scene else ". For obstacles, see --scene."
    return arm.first_contact, " ".join(
        [f"The arm keeps clear of itself{others}", *arm.blind_spots()]
    )


def _pose(robot: Robot, pose: str, namespace: str) -> Array:
    if pose == "home":
        return robot._home
    words: list[str] | list[float] = pose.replace(",", " ").split()
    if pose == "current":
        require_extra("ros", "rclpy")
        from armtrim_ros._record import current_pose

        words = current_pose(robot.joints, namespace)
    try:
        angles = np.array(words, float)
    except ValueError:
        angles = np.array([])
    if len(angles) != len(robot.joints) or not np.isfinite(angles).all():
        count = len(robot.joints)
        raise InputError(f"--pose should be 'current', 'home' or {count} numbers, not {words}")
    return angles
