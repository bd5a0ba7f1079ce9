"""The search for a motion that keeps links' poses within constraints, such as a cup upright.

RRT-Connect works on the allowed poses alone. An edge is the straight line in joint space, projected
so that the constraints' coordinates change linearly along it. The path's corners are blended in
the same way, and `path_timing` times it.
"""

import copy
import itertools
import time as wall
from collections.abc import Mapping

import numpy as np
from scipy.interpolate import CubicSpline

from armtrim.arrays import Array, Mask
from armtrim_motion.arguments import as_poses
from armtrim_motion.geometry.shapes import Shape
from armtrim_motion.planning.blends import BlendedPath, between_stops
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.constraints import PathConstraints, Region
from armtrim_motion.planning.exact_search import Space, find_exact_path
from armtrim_motion.planning.goals import MAX_STATIC_USAGE, Goal, time_at_full_speed
from armtrim_motion.planning.path_timing import joined_plan, timed_points
from armtrim_motion.planning.plan import OUT_OF_TIME, Plan, PlanningError
from armtrim_motion.planning.projection import project

_SAMPLES = 500
_EDGE_SPACING_RAD = 0.05
_PATH_SPACING_RAD = 0.015
_MIN_GRID_POINTS = 40
_MAX_STRETCH = 4.0  # a projected step that is this much longer has jumped to another branch
_BLEND_SHARES = (
    0.5,
    0.25,
    0.1,
    0.0,
)  # of the shorter segment, in the order in which they are tried
_SETTLING_ITERATIONS = 30


def allowed_goals(
    arm: CollisionModel, constraints: PathConstraints, goal: Goal, poses: Array, start: Array
) -> Array:
    """Return the poses that meet both a goal and the constraints, given some that meet the goal.

    A goal that is only a position leaves the orientation to the constraints.

    Raises:
        PlanningError: If there are none.
    """
    by_link = goal if isinstance(goal, Mapping) else {}
    if constraints.on_poses and by_link and all(np.shape(it) == (3,) for it in by_link.values()):
        at_goal = copy.copy(constraints)
        at_goal.on_poses = list(constraints.on_poses)
        for link, position in by_link.items():
            point = Shape("sphere", np.zeros(1), as_poses(link, position))
            at_goal.on_poses.append(Region(link, point))
        manifold = _Manifold(arm, at_goal)
        held = constraints.coordinates(start)
        wanted = np.append(held, np.zeros(3 * len(by_link)))
        settled = [manifold.settle(seed, wanted) for seed in (start, *poses)]
        poses = np.array([*(pose for pose in settled if pose is not None), *poses])
    met = constraints.are_met(poses)
    if not met.any():
        constraints.require_met(poses[:1], "the goal")
    return poses[met][np.argsort(time_at_full_speed(arm, poses[met], start))]


def constrained_search(
    arm: CollisionModel,
    constraints: PathConstraints,
    start: Array,
    goals: Array,
    deadline: float,
    seed: int,
) -> Plan:
    """Return a motion from rest at the pose `start` to one of the goals, within the constraints.

    Raises:
        PlanningError: If none was found by `deadline` on the monotonic clock.
    """
    manifold = _Manifold(arm, constraints)
    space = Space(arm.box(np.vstack([start, goals])), manifold.settle, manifold.connects)
    for attempt in itertools.count(1):
        path = find_exact_path(space, start, goals, _SAMPLES * attempt, seed + attempt, deadline)
        plan = None if path is None else manifold.plan_along(path)
        if plan is not None:
            return plan
        if wall.monotonic() > deadline:
            break
    raise PlanningError(OUT_OF_TIME, f"no free path keeps to the constraints (attempts: {attempt})")


class _Manifold:
    """The poses of an arm that meet a set of constraints, and the edges between them."""

    def __init__(self, arm: CollisionModel, constraints: PathConstraints) -> None:
        self._arm = arm
        self._constraints = constraints
        self._movers = arm.joints["lower"] < arm.joints["upper"]

    def settle(self, pose: Array, wanted: Array | None = None) -> Array | None:
        """Return a free pose near this one, with the nearest allowed or the wanted coordinates."""
        if wanted is None:
            wanted = self._constraints.nearest_allowed(pose)
        poses, solved = self._project(pose[None], wanted, _SETTLING_ITERATIONS)
        if solved.all() and self._can_stand(poses) and self._arm.are_free(poses).all():
            return poses[0]
        return None

    def connects(self, a: Array, b: Array) -> bool:
        """Return whether the edge between two allowed poses exists, and is free."""
        length = max(float(np.linalg.norm(b - a)), 1e-6)
        edge = BlendedPath(np.array([length]), np.zeros(2))
        return self._poses_along(edge, np.array([a, b]), edge.grid(_EDGE_SPACING_RAD)) is not None

    def plan_along(self, waypoints: Array) -> Plan | None:
        """Return the motion through waypoints, (M, n), with the widest blends that are free."""
        lengths = np.maximum(np.linalg.norm(np.diff(waypoints, axis=0), axis=1), 1e-6)
        for share in _BLEND_SHARES:
            pieces = self._pieces(waypoints, lengths, share * np.minimum(lengths[:-1], lengths[1:]))
            plan = joined_plan(self._arm, pieces) if pieces else None
            if plan is not None and self._constraints.are_met(plan.position).all():
                return plan
        return None

    def _pieces(self, waypoints: Array, lengths: Array, radii: Array) -> list[Array] | None:
        pieces = []
        for first, path in between_stops(lengths, radii):
            grid = path.grid(min(_PATH_SPACING_RAD, path.lengths.sum() / _MIN_GRID_POINTS))
            poses = self._poses_along(path, waypoints[first : first + len(path.radii)], grid)
            if poses is None:
                return None
            unlimited = np.full(len(grid), np.inf)
            pieces.append(timed_points(self._arm, CubicSpline(grid, poses), unlimited))
        return pieces

    def _poses_along(self, path: BlendedPath, waypoints: Array, grid: Array) -> Array | None:
        """Return the allowed poses at distances along a path, if they are continuous and free."""
        wanted = path.interpolate(self._constraints.coordinates(waypoints), grid)
        poses, solved = self._project(path.interpolate(waypoints, grid), wanted)
        steps = np.linalg.norm(np.diff(poses, axis=0), axis=1)
        continuous = solved.all() and (steps <= _MAX_STRETCH * np.diff(grid)).all()
        if continuous and self._can_stand(poses) and self._arm.first_contact(poses) is None:
            return poses
        return None

    def _project(self, poses: Array, wanted: Array, iterations: int = 10) -> tuple[Array, Mask]:
        def residual(position: Array) -> Array:
            return self._constraints.coordinates(position) - wanted

        return project(residual, poses, self._movers, iterations)

    def _can_stand(self, poses: Array) -> bool:
        joints = self._arm.joints
        in_range = (joints["lower"] - 1e-9 <= poses) & (poses <= joints["upper"] + 1e-9)
        return bool(in_range.all() and self._arm.static_usage(poses).max() <= MAX_STATIC_USAGE)
