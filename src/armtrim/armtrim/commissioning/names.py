"""Matches joint names that differ by a prefix or a suffix, and tells a gripper from its arm."""

import re
from collections.abc import Collection, Sequence

from armtrim.robot.robot import Robot

_GRIPPER = re.compile("gripper|finger|jaw|knuckle", re.IGNORECASE)


def affixes(plain: Sequence[str], names: Collection[str]) -> list[tuple[str, str]]:
    """Return each prefix and suffix with which all of the `plain` names occur among `names`."""
    found = []
    for name in names:
        for match in re.finditer(f"(?={re.escape(plain[0])})", name):
            prefix = name[: match.start()]
            suffix = name[match.start() + len(plain[0]) :]
            if all(prefix + other + suffix in names for other in plain):
                found.append((prefix, suffix))
    return found


def renaming(robot: Robot, names: Collection[str]) -> str | None:
    """Say which prefix and suffix give the profile's joints the driver's names, if any do."""
    profile = robot.profile
    plain = [
        name.removeprefix(profile.prefix).removesuffix(profile.suffix) for name in robot.joints
    ]
    if all(name in names for name in robot.joints):
        return None
    choices = []
    for prefix, suffix in affixes(plain, names):
        keys = (("prefix", prefix, profile.prefix), ("suffix", suffix, profile.suffix))
        changes = [f'{key}: "{wanted}"' for key, wanted, stated in keys if wanted != stated]
        choices.append(" and ".join(changes))
    return f"in the profile, set {', or '.join(choices)}" if choices else None


def named_as_gripper(joint: str) -> bool:
    """Say whether a joint's name marks it as part of a gripper."""
    return _GRIPPER.search(joint) is not None


def gripper_joints(robot: Robot) -> set[str]:
    """Return the joints that are named as a gripper's, or that are built as a parallel one.

    A parallel gripper is a last sliding joint with a twin beside it that mimics it.
    """
    found = {name for name in robot.joints if named_as_gripper(name)}
    carriers = {body.parent for body in robot.bodies}
    for driver, name in enumerate(robot.joints):
        moved = {index: body for index, body in enumerate(robot.bodies) if body.driver == driver}
        slides = all(body.prismatic for body in moved.values())
        if len(moved) > 1 and slides and carriers.isdisjoint(moved):
            found.add(name)
    return found
