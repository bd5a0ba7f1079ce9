"""The search for a motion: sample a path, optimise it and check it, until one passes."""

import math
import time as wall

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_motion.kernels.rrt_connect import RrtSettings, find_path
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.exact_search import Space, find_exact_path
from armtrim_motion.planning.goals import MAX_STATIC_USAGE, time_at_full_speed
from armtrim_motion.planning.initial_guess import along_path, stopping_at_waypoints, stopping_pose
from armtrim_motion.planning.optimisation import COARSE_SPANS, SPANS, refine, refine_quickly
from armtrim_motion.planning.plan import OUT_OF_TIME, TOO_HEAVY, Plan, PlanningError
from armtrim_motion.planning.retiming import MAX_DURATION_S, STEP_S, checked_plan, is_at_rest

# The settings of RRT-Connect's first attempt. Its path is only a guess for the optimiser, so it
# may be rough.
_STRIDE_M = 0.24
_EXTENSION_RAD = 1.0
_SAMPLES = 20_000
_SHORTCUTS = 8
_LATER_SHORTCUTS = 30
_MIN_STRIDE_M = 0.005
_EXACT_SAMPLES = 500

_TREE_CAPACITY = 8192
_PATHS_BEFORE_FALLBACK = 2  # after these, a motion that stops at every waypoint is good enough


class PathFinder:
    """Finds collision-free paths for one arm by RRT-Connect, and keeps the memory for its trees."""

    def __init__(self, arm: CollisionModel) -> None:
        n = len(arm.joints)
        self.arm = arm
        self._nodes = np.empty((2, _TREE_CAPACITY, n))
        self._bookkeeping = np.empty((3, 2, _TREE_CAPACITY), np.int64)
        self._path = np.empty((2 * _TREE_CAPACITY, n))

    def find(self, start: Array, goals: Array, attempt: int, seed: int) -> Array | None:
        """Return waypoints, (M, n), from the pose `start` to one of the goals, or None.

        Later attempts check more finely, and keep to the poses at which the arm can stand.
        """
        ends = np.vstack([start, goals])
        max_usage = math.inf
        if attempt > 0:
            # Leave some torque to spare, if the ends have any.
            usage_at_ends = self.arm.static_usage(ends).max() + 1e-9
            max_usage = max(MAX_STATIC_USAGE - 0.02 / attempt, usage_at_ends)
        settings = RrtSettings(
            stride_m=max(_STRIDE_M / 4 ** min(attempt, 4), _MIN_STRIDE_M),
            max_usage=max_usage,
            extension_rad=_EXTENSION_RAD / (1 + attempt % 3),
            samples=_SAMPLES * min(1 + attempt, 5),
            shortcuts=_LATER_SHORTCUTS if attempt else _SHORTCUTS,
            seed=(seed + 7919 * attempt) % 2**32,
        )
        bounds = self.arm.box(ends)
        count = find_path(
            self.arm.tables, settings, ends, bounds, self._nodes, self._bookkeeping, self._path
        )
        return self._path[:count].copy() if count else None

    def find_exactly(
        self, start: Array, goals: Array, attempt: int, seed: int, deadline: float
    ) -> Array | None:
        """Like `find`, but by the true shapes, which pass where the spheres cannot."""
        arm = self.arm

        def connects(a: Array, b: Array) -> bool:
            edge = np.array([a, b])
            return not _is_too_heavy(arm, edge) and arm.first_contact(edge) is None

        def settle(pose: Array) -> Array | None:
            return pose if arm.detect_contact(pose) is None else None

        space = Space(arm.box(np.vstack([start, goals])), settle, connects)
        samples = _EXACT_SAMPLES * attempt
        return find_exact_path(space, start, goals, samples, seed + attempt, deadline)


def search(
    path_finder: PathFinder,
    start: Array,
    goals: Array,
    deadline: float,
    seed: int,
    min_duration_s: float = 2 * STEP_S,
) -> Plan:
    """Return a motion from the state `start`, (3, n), to one of the `goals`, (G, n).

    It makes at least one attempt, and starts no other after `deadline` on the monotonic clock.

    Raises:
        PlanningError: If no attempt passed the check.
    """
    arm = path_finder.arm
    if time_at_full_speed(arm, goals[0], start[0]) > MAX_DURATION_S:
        raise InputError(f"at these speed limits the motion would pass {MAX_DURATION_S:g} s")
    origin = _path_origin(arm, start)
    attempt = 0
    free_paths = 0
    heavy_paths = 0
    while True:
        with arm.allowing(np.vstack([start[0], origin, goals])):
            path = path_finder.find(origin, goals, attempt, seed)
            by_true_shapes = arm.has_fitted_spheres and attempt % 2 == 1
            if by_true_shapes and (path is None or arm.first_contact(path)):
                path = path_finder.find_exactly(origin, goals, attempt, seed, deadline)
            if path is not None:
                free_paths += 1
                plan = _optimised(arm, start, path, attempt, min_duration_s)
                may_stop = by_true_shapes or free_paths > _PATHS_BEFORE_FALLBACK
                if plan is None and may_stop and is_at_rest(start):
                    fallback = stopping_at_waypoints(path)
                    plan = checked_plan(arm, fallback, start, path[-1], min_duration_s)
                if plan is not None:
                    return plan
                if _is_too_heavy(arm, path):
                    heavy_paths += 1
        attempt += 1
        if wall.monotonic() > deadline:
            raise _failure(arm, attempt, free_paths, heavy_paths)


def _optimised(
    arm: CollisionModel, start: Array, path: Array, attempt: int, min_duration_s: float
) -> Plan | None:
    """Return a checked motion along a path, or None. Later attempts have more spans to bend.

    The quick stages are for shaping a detour. A straight path needs none, and the strict stages
    time it more tightly.
    """
    if attempt == 0 and is_at_rest(start) and len(path) > 2:
        guess = along_path(arm, start, path, COARSE_SPANS, min_duration_s)
        return refine_quickly(arm, start, guess, min_duration_s)
    guess = along_path(arm, start, path, SPANS + 8 * min(attempt, 3), min_duration_s)
    return refine(arm, start, guess, min_duration_s)


def _path_origin(arm: CollisionModel, start: Array) -> Array:
    """Return where the path begins. For a moving arm that is where it could stop, if it is free."""
    if is_at_rest(start):
        return start[0]
    stop = stopping_pose(arm, start)
    return start[0] if arm.contact(stop) else stop


def _is_too_heavy(arm: CollisionModel, path: Array) -> bool:
    """Return whether the arm could not stand at one of a few poses on each segment of the path."""
    fractions = np.linspace(0, 1, 8)[:, None, None]
    poses = path[:-1] + fractions * np.diff(path, axis=0)
    return bool(arm.static_usage(poses.reshape(-1, path.shape[1])).max() > 1)


def _failure(
    arm: CollisionModel, attempts: int, free_paths: int, heavy_paths: int
) -> PlanningError:
    """Return the error that says why the search found no motion."""
    if free_paths and heavy_paths == free_paths:
        detail = "a free path exists, but the arm cannot hold the load on any that was found"
        return PlanningError(TOO_HEAVY, detail)
    detail = "no motion along the free paths kept to the limits" if free_paths else "no free path"
    held = np.array(arm.robot.joints)[arm.joints["lower"] == arm.joints["upper"]].tolist()
    if held:
        detail += f" without moving {', '.join(held):.300}, which the goal leaves out"
    return PlanningError(OUT_OF_TIME, f"{detail} (attempts: {attempts})")
