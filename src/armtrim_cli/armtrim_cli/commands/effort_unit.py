"""Handles logs whose effort is in N m although the profile's driver reports another unit."""

from collections.abc import Sequence

from armtrim.errors import error_at
from armtrim.logs.bag_files import is_bag
from armtrim.logs.log import Log
from armtrim.robot.robot import Robot, with_effort_in_nm
from armtrim_cli.commands.arms import reference_arm_hint
from armtrim_learn.identification.plausibility import effort_is_in_nm


def in_unit_of(logs: Sequence[Log], robot: Robot) -> tuple[Robot, list[str]]:
    """Return the robot by which to read these logs' effort, and a warning if it is not `robot`."""
    if not effort_is_in_nm(robot, logs):
        return robot, []
    found = "effort is in N m already"
    hint = reference_arm_hint(robot)
    if hint and logs[0].simulated:
        cause = f"the {found}, but the simulated ur5e reports amperes"
        raise error_at(logs[0].source, None, f"{cause}; {hint}")
    # A bag holds what the driver sent, so the profile would be wrong on the arm too.
    bags = [log.source for log in logs if is_bag(log.source)]
    if bags:
        cause = f"the {found}, but {robot.source.name} multiplies it by 'effort.scale'"
        raise error_at(bags[0], None, f"{cause}; use a copy of the profile with a scale of 1")
    return with_effort_in_nm(robot), [f"The {found}, so 'effort.scale' was not applied."]
