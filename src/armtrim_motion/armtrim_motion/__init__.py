"""Torque-limited motion planning and inverse kinematics. The names below are its public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from armtrim._errors import require_extra

if TYPE_CHECKING:
    from armtrim_motion._body.whole_body import WholeBody
    from armtrim_motion._follower import Follower
    from armtrim_motion._map.distance_map import DistanceMap
    from armtrim_motion._moveit import read_scene
    from armtrim_motion._planner import Planner
    from armtrim_motion._results import Plan, PlanningError
    from armtrim_motion._scene import Scene

__all__ = [
    "DistanceMap",
    "Follower",
    "Plan",
    "Planner",
    "PlanningError",
    "Scene",
    "WholeBody",
    "read_scene",
]

# Imported on first use, so that reading a scene does not wait for numba.
_HOMES = {
    "DistanceMap": "_map.distance_map",
    "Follower": "_follower",
    "Plan": "_results",
    "Planner": "_planner",
    "PlanningError": "_results",
    "Scene": "_scene",
    "WholeBody": "_body.whole_body",
    "read_scene": "_moveit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'armtrim_motion' has no attribute {name!r}")
    require_extra("motion", "numba")
    return getattr(import_module(f"armtrim_motion.{_HOMES[name]}"), name)
