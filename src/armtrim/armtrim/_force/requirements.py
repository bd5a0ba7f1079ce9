"""What a profile must say, and be, for force control."""

from typing import NamedTuple

from armtrim._errors import located
from armtrim._files import expand_home
from armtrim._force.policy import ForceLabels, load_force_policy
from armtrim._force.tool import Tool
from armtrim._model.policy import Network
from armtrim._robot.profile import Force
from armtrim._robot.robot import Robot, drive_of


class Outfit(NamedTuple):
    settings: Force
    tool: Tool
    policy: Network[ForceLabels] | None


def require_force(robot: Robot, on_hardware: bool = False) -> Outfit:
    """Refuses a robot that cannot do force control."""
    if (kind := drive_of(robot).command.kind) != "effort":
        cause = (
            f"force control needs command.kind 'effort', not '{kind}': it must answer each wrench "
            "within a cycle, through feedback whose stiffness it knows"
        )
        raise located(robot._source, None, cause)
    if (settings := robot._profile.force) is None:
        raise located(robot._source, None, "force control needs 'force', with at least its 'tool'")
    if not all(drive_of(robot).gains.kd):
        raise located(robot._source, None, "force control needs 'gains.kd' above zero")
    tool, policy = Tool(robot), None
    if settings.policy:
        path = robot._source.parent / expand_home(settings.policy)
        policy = load_force_policy(path, robot)
        if on_hardware:
            raise located(path, None, "was learned on a simulated arm, so it cannot drive hardware")
    return Outfit(settings, tool, policy)
