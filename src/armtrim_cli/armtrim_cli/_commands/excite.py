"""armtrim excite"""

from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError, located, require_extra
from armtrim._files import write_atomically
from armtrim._logs.csv_log import write_log
from armtrim._robot.load import load_robot
from armtrim._robot.robot import Robot
from armtrim_cli._commands.shared import require_finite, require_output
from armtrim_cli._console import note, show
from armtrim_cli._reports.excite import excitation_report, extent_grid, summary
from armtrim_learn._excite import design


def run_excite(
    robot_name: str,
    out: Path,
    pose: str,
    seconds: float,
    reach: float,
    speed: float,
    namespace: str,
    seed: int,
    as_json: bool,
) -> None:
    robot = load_robot(robot_name)
    for option, value in (("--seconds", seconds), ("--reach", reach), ("--speed", speed)):
        require_finite(option, value)
    require_output(out, robot._source)
    if (preview := out.with_suffix(".html")) == out:
        raise located(out, None, "is the preview's name; name a .csv file")
    start = _pose(robot, pose, namespace)
    note("Designing the motion ...")
    found = design(robot, start, seconds, reach, speed, seed)
    signals = {"position": found.motion.position, "velocity": found.motion.velocity}
    write_log(out, robot.joints, found.motion.time, signals, simulated=False)
    write_atomically(preview, excitation_report(robot, found))
    result = {
        "out": str(out),
        "preview": str(preview),
        "pose": start.tolist(),
        "condition": found.condition,
        "random_condition": found.random_condition,
    }
    ending = f"Wrote {out}\nPreview: {preview}"
    show(result, as_json, extent_grid(robot, found), *summary(found), ending)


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
