"""Applies a profile's `prefix` and `suffix`, so that joints and links have the driver's names."""

from armtrim.robot.profile import Profile
from armtrim.robot.urdf import Element

WORLD_LINK = "world"  # Drivers leave it without a prefix, since all arms of a cell share it.
_LINK_NAMES = (
    ("link", "name"),
    ("joint/parent", "link"),
    ("joint/child", "link"),
)
_JOINT_NAMES = (
    ("joint", "name"),
    ("joint/mimic", "joint"),
    ("transmission/joint", "name"),
    ("ros2_control/joint", "name"),
)


def with_full_names(profile: Profile) -> Profile:
    """Return a profile, as it was read from its file, with the driver's names in every key."""

    def joint(name: str) -> str:
        return profile.prefix + name + profile.suffix

    changes: dict[str, object] = {
        "locked": {joint(name): position for name, position in profile.locked.items()},
        "coupling": {
            joint(motor): {joint(name): ratio for name, ratio in ratios.items()}
            for motor, ratios in profile.coupling.items()
        },
    }
    if profile.joints:
        changes["joints"] = tuple(joint(name) for name in profile.joints)
    if profile.force:
        links = {"tool": profile.prefix + profile.force.tool}
        if profile.force.sensor_link:
            links["sensor_link"] = profile.prefix + profile.force.sensor_link
        changes["force"] = profile.force.model_copy(update=links)
    return profile.model_copy(update=changes)


def complete_names(root: Element, profile: Profile) -> None:
    """Add the profile's prefix and suffix to the names in a URDF that lacks them, in place.

    The profile has full names already. The URDF may have either affix, both or neither, so it
    gets those with which it has the most of the profile's joints.
    """
    names = [joint.get("name", "") for joint in root.findall("joint")]
    wanted = set(profile.joints or ())
    choices = [(start, end) for start in ("", profile.prefix) for end in ("", profile.suffix)]

    def matches(affixes: tuple[str, str]) -> int:
        return len(wanted.intersection(affixes[0] + name + affixes[1] for name in names))

    prefix, suffix = max(choices, key=matches)
    links = {link.get("name", "") for link in root.findall("link")} - {WORLD_LINK}
    new_links = {name: prefix + name for name in links if name}
    new_joints = {name: prefix + name + suffix for name in names if name}
    _rename(root, _LINK_NAMES, new_links)
    _rename(root, _JOINT_NAMES, new_joints)
    _rename(root, (("gazebo", "reference"),), new_joints | new_links)


def _rename(root: Element, places: tuple[tuple[str, str], ...], names: dict[str, str]) -> None:
    for path, attribute in places:
        for element in root.findall(path):
            if element.get(attribute) in names:
                element.set(attribute, names[element.get(attribute)])
