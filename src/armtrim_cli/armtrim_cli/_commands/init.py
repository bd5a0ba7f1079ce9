"""armtrim init"""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from armtrim._errors import InputError, located
from armtrim._files import expand_home, write_atomically
from armtrim._model.store import ModelFolder, load_version, narrowed_to
from armtrim._robot.load import PROFILE_SUFFIXES, load_robot, with_joints
from armtrim._robot.profile_file import BLANK
from armtrim._robot.robot import Robot
from armtrim._setup.draft import draft_profile, per_joint
from armtrim._setup.gains import identified_drives
from armtrim_cli._commands.outputs import require_writable
from armtrim_cli._console import show

_GRIPPER = re.compile("gripper|finger|jaw|knuckle", re.IGNORECASE)


def numbers(option: str, text: str) -> list[float] | None:
    try:
        values = [float(word) for word in text.strip("[] ").replace(",", " ").split()]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)):
        raise InputError(f"{option} should be one number or a list such as 1.5,2, not '{text:.60}'")
    return values or None


def run_init(
    robot_name: str,
    out: Path,
    joints: str,
    stated: dict[str, Any],
    delay_s: float | None,
    rotor_inertia: list[float] | None,
    model: str,
    as_json: bool,
) -> None:
    if out.suffix.lower() not in PROFILE_SUFFIXES:
        raise located(out, None, "a profile's name should end in .yaml")
    if os.path.lexists(out):
        raise located(out, None, "exists already; name a new file")
    require_writable(out)
    whole = load_robot(robot_name)
    robot = _arm_of(whole, joints, model)
    rotor, identified_s = identified_drives(load_version(robot, model)) if model else (None, None)
    if rotor_inertia is not None:
        rotor = np.array(per_joint("--rotor-inertia", rotor_inertia, len(robot.joints)))
        if not 0 <= rotor.min() <= rotor.max() <= 1e6:
            raise InputError("--rotor-inertia should be from 0 to 1e6")
    if delay_s is not None and not 0 <= delay_s <= 0.5:
        raise InputError(f"--delay should be from 0 to 0.5 seconds, not {delay_s:g}")
    urdf = (robot._source.parent / expand_home(robot._profile.urdf)).resolve()
    stated = {**stated, "urdf": os.path.relpath(urdf, out.resolve().parent)}
    draft = draft_profile(robot, stated, rotor, identified_s if delay_s is None else delay_s)
    write_atomically(out, draft.text)
    left_out = [name for name in whole.joints if name not in robot.joints]
    lines = [f"Wrote {out} for {', '.join(robot.joints)}."]
    lines += [f"Left out: {', '.join(left_out)}. --joints changes that."] * bool(left_out)
    lines += [f"The gains assume {assumption}." for assumption in draft.assumptions]
    if draft.unstated:
        lines += [f"It drives nothing until you replace each {BLANK}: {', '.join(draft.unstated)}."]
    result = {"out": str(out), "joints": robot.joints, "unstated": draft.unstated}
    result["assumptions"] = draft.assumptions
    show(result, as_json, *lines, f"Then: armtrim check --robot {out}")


def _arm_of(robot: Robot, joints: str, model: str) -> Robot:
    if names := tuple(joints.replace(",", " ").split()):
        return with_joints(robot, names)
    if model:
        return narrowed_to(ModelFolder.for_reading(model), robot)
    arm = tuple(name for name in robot.joints if not _GRIPPER.search(name))
    return robot if robot._profile.joints or not arm else with_joints(robot, arm)
