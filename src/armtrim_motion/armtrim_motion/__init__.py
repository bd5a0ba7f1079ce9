"""Torque-limited motion planning, inverse kinematics and distance maps.

The names in `__all__` are the public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from armtrim.errors import require_extra

if TYPE_CHECKING:
    from armtrim_motion.mapping.distance_map import DistanceMap
    from armtrim_motion.planning.constraints import HeldOrientation, JointRange, SpeedLimit, Upright
    from armtrim_motion.planning.follower import Follower
    from armtrim_motion.planning.moveit import read_scene
    from armtrim_motion.planning.plan import Plan, PlanningError
    from armtrim_motion.planning.planner import Planner
    from armtrim_motion.planning.scene import Scene
    from armtrim_motion.whole_body.ik import WholeBody

__all__ = [
    "DistanceMap",
    "Follower",
    "HeldOrientation",
    "JointRange",
    "Plan",
    "Planner",
    "PlanningError",
    "Scene",
    "SpeedLimit",
    "Upright",
    "WholeBody",
    "read_scene",
]

# Each name is imported on first use, so that reading a scene does not wait for numba.
_MODULES = {
    "DistanceMap": "mapping.distance_map",
    "Follower": "planning.follower",
    "HeldOrientation": "planning.constraints",
    "JointRange": "planning.constraints",
    "Plan": "planning.plan",
    "Planner": "planning.planner",
    "PlanningError": "planning.plan",
    "Scene": "planning.scene",
    "SpeedLimit": "planning.constraints",
    "Upright": "planning.constraints",
    "WholeBody": "whole_body.ik",
    "read_scene": "planning.moveit",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'armtrim_motion' has no attribute {name!r}")
    require_extra("motion", "numba")
    module = import_module(f"armtrim_motion.{_MODULES[name]}")
    return getattr(module, name)
