"""Torque-limited motion planning and inverse kinematics. The names below are its public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from armtrim.errors import require_extra

if TYPE_CHECKING:
    from armtrim_motion.mapping.distance_map import DistanceMap
    from armtrim_motion.planning.moveit import read_scene
    from armtrim_motion.planning.planner import Planner
    from armtrim_motion.planning.replanning import Follower
    from armtrim_motion.planning.scene import Scene
    from armtrim_motion.planning.spline import Plan, PlanningError
    from armtrim_motion.whole_body.ik import WholeBody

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
    "DistanceMap": "mapping.distance_map",
    "Follower": "planning.replanning",
    "Plan": "planning.spline",
    "Planner": "planning.planner",
    "PlanningError": "planning.spline",
    "Scene": "planning.scene",
    "WholeBody": "whole_body.ik",
    "read_scene": "planning.moveit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'armtrim_motion' has no attribute {name!r}")
    require_extra("motion", "numba")
    return getattr(import_module(f"armtrim_motion.{_HOMES[name]}"), name)
