"""What surrounds the driver: the middleware, and MoveIt."""

from collections.abc import Iterator

from armtrim._check.finding import Finding, listed, or_ok
from armtrim._check.snapshot import Snapshot
from armtrim._robot.robot import Robot
from armtrim._setup.system import Settings

_SIMPLE = "moveit_simple_controller_manager"
MOVEIT_PARAMETERS = ("moveit_controller_manager", f"{_SIMPLE}.")  # how their names start
_MAX_NAMED = 6


def check_middleware(seen: Snapshot) -> list[Finding]:
    """Report what this RMW implementation does that can isolate or stall the arm's nodes."""
    if seen.middleware is None:
        return []
    return or_ok(_middleware(seen), "middleware", f"{seen.middleware.name} is in use")


def _middleware(seen: Snapshot) -> Iterator[Finding]:
    middleware = seen.middleware
    assert middleware is not None
    if "zenoh" in middleware.name:
        if not seen.state_topics:
            message = "no joint states were discovered, and Zenoh finds nothing without its router"
            fix = (
                "see that `ros2 run rmw_zenoh_cpp rmw_zenohd` runs, and that the driver uses Zenoh"
            )
            yield Finding("warning", "middleware", message, fix)
        if middleware.limits_discovery:
            message = "Zenoh ignores the discovery range, so other hosts may still reach the arm"
            fix = "limit the router's endpoints in its configuration, and unset the range"
            yield Finding("warning", "middleware", message, fix)
    elif middleware.shared_memory_users:
        users = middleware.shared_memory_users
        names = listed(users[:_MAX_NAMED])
        if len(users) > _MAX_NAMED:
            names += f" and {len(users) - _MAX_NAMED} more"
        message = (
            f"Fast DDS's shared memory is used by {names}; the start of such a process can stall "
            "the driver for 0.33 s, which is a fault when live"
        )
        fix = (
            "source the armtrim workspace in every shell, and restart them "
            "(docs/safety.md#shared-memory)"
        )
        yield Finding("warning", "middleware", message, fix)


def check_moveit(robot: Robot, seen: Snapshot) -> Iterator[Finding]:
    """Report each running move_group whose goals for this arm would go past armtrim."""
    for node, settings in seen.move_groups.items():
        if "moveit_ros_control_interface" in str(settings.get("moveit_controller_manager")):
            message = (
                f"{node} uses moveit_ros_control_interface, which sends goals to the trajectory "
                "controller, where armtrim silently overwrites them"
            )
            fix = f"use {_SIMPLE}, with armtrim as the arm's controller (docs/moveit.md)"
            yield Finding("warning", "moveit", message, fix)
        else:
            yield from _simple_manager(robot, node, settings)


def _simple_manager(robot: Robot, node: str, settings: Settings) -> Iterator[Finding]:
    names = [
        name
        for name in settings.get(f"{_SIMPLE}.controller_names", ())
        if set(settings.get(f"{_SIMPLE}.{name}.joints", ())) & set(robot.joints)
    ]
    ours = [name for name in names if name.rpartition("/")[2] == "armtrim"]
    others = [name for name in names if name not in ours]
    defaults = [name for name in names if settings.get(f"{_SIMPLE}.{name}.default")]
    if others and not (ours and defaults == ours):
        message = (
            f"{node} can send the arm's goals to {listed(others)}, which cannot follow them while "
            "armtrim is enabled"
        )
        fix = "make armtrim the arm's controller, and keep the gripper's (docs/moveit.md)"
        yield Finding("warning", "moveit", message, fix)
    elif ours:
        yield Finding("ok", "moveit", f"{node} sends the arm's goals to {ours[0]}")
