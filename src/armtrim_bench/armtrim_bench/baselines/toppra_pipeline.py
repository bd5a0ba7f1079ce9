"""The usual planning pipeline: a path from a sampling planner, a spline through it, and TOPP-RA."""

import contextlib
import functools
import math
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np
import pinocchio as pin
import toppra

from armtrim.arrays import Array
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.retiming import STEP_S

# A spline strays from the path, and a simplifier leaves no clearance to spare. So the first
# attempts plan with this padding.
PADDING_M = 0.005
PADDED_ATTEMPTS = 3
# The spline first passes through the simplifier's own waypoints, and then through closer ones.
SPACINGS_RAD = (math.inf, 0.2)
SPLINE_CHECKS = 300
GRID_POINTS = 100
MAX_SLOWDOWNS = 5
MAX_USAGE = 1.004  # Of any limit. The checker allows this much.


class PathSearch(Protocol):
    """A planner that finds untimed paths."""

    def enter(self) -> None:
        """Take over the arm's present scene. This does not count as planning."""

    def find(
        self, start: Array, goal: Array, padded: bool, attempt: int, limit_s: float
    ) -> Array | None:
        """Return the waypoints, (M, n), of a simplified path, or None if none is found in time."""


class Pipeline:
    """Times a search's paths. Like armtrim, it checks its motion densely, and may start again.

    Args:
        search: It finds the paths.
        exact: The arm and its scene.
        padded: The same, with a clearance of PADDING_M.
        model: Pinocchio's model of the arm, for TOPP-RA's torques.

    Attributes:
        stages_s: The CPU time that the last plan spent in "search" and in "toppra".
    """

    def __init__(
        self, search: PathSearch, exact: CollisionModel, padded: CollisionModel, model: pin.Model
    ) -> None:
        self.search = search
        self._exact = exact
        self._padded = padded
        self._torque = functools.partial(pin.rnea, model, model.createData())
        self.stages_s: dict[str, float] = {}

    def plan(self, start: Array, goal: Array, limit_s: float) -> Array | None:
        """Return positions that are STEP_S apart, or None if no motion is found in time.

        The limit is in CPU time, so a busy computer costs the baseline nothing.
        """
        deadline = time.process_time() + limit_s
        self.stages_s = {"search": 0.0, "toppra": 0.0}
        ends_clear_padding = self._padded.clearance(np.array([start, goal])).min() > 0
        attempt = 0
        while True:
            left_s = deadline - time.process_time()
            if left_s <= 0:
                return None
            padded = bool(ends_clear_padding) and attempt < PADDED_ATTEMPTS
            with self._stage("search"):
                waypoints = self.search.find(start, goal, padded, attempt, left_s / 4)
            if waypoints is not None:
                positions = self._motion_through(waypoints)
                if positions is not None:
                    return positions
            attempt += 1

    @contextlib.contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        """Add the block's CPU time to a stage's."""
        started = time.process_time()
        yield
        self.stages_s[name] += time.process_time() - started

    def _motion_through(self, waypoints: Array) -> Array | None:
        """Return a timed spline through the waypoints, or None if none passes the dense check."""
        arm = self._exact
        for spacing_rad in SPACINGS_RAD:
            path = _spline(waypoints, spacing_rad)
            poses = path(np.linspace(0, 1, SPLINE_CHECKS))
            in_range = (arm.joints["lower"] <= poses) & (poses <= arm.joints["upper"])
            if not in_range.all() or arm.first_contact(poses):
                continue
            with self._stage("toppra"):
                positions = self._retime(path)
            if positions is not None and not arm.first_contact(positions):
                return positions
        return None

    def _retime(self, path: toppra.SplineInterpolator) -> Array | None:
        """Time a path with TOPP-RA, and return its samples if they are within the limits."""
        joints = self._exact.joints
        max_speed, max_acceleration, _ = joints["max_rates"].T
        torque_bounds = np.column_stack([-joints["max_torque"], joints["max_torque"]])
        dry_friction = np.zeros_like(max_speed)
        constraints = [
            toppra.constraint.JointVelocityConstraint(max_speed),
            toppra.constraint.JointAccelerationConstraint(max_acceleration),
            toppra.constraint.JointTorqueConstraint(self._torque, torque_bounds, dry_friction),
        ]
        # The grid is closer at the ends, where a slow arm reaches its top speed almost at once.
        grid = (1 - np.cos(np.linspace(0, np.pi, GRID_POINTS))) / 2
        problem = toppra.algorithm.TOPPRA(
            constraints, path, grid, parametrizer="ParametrizeConstAccel"
        )
        path_speeds = problem.compute_parameterization(0, 0)[1]
        if path_speeds is None or not np.isfinite(path_speeds).all():
            return None

        # TOPP-RA holds the limits only at its grid points, so the motion may need slowing down.
        slowdown = 1.0
        for _ in range(MAX_SLOWDOWNS):
            positions = path(_sample_path_parameter(grid, path_speeds, slowdown))
            usage = self._usage(positions)
            if usage <= MAX_USAGE:
                return positions
            slowdown *= usage
        return None

    def _usage(self, positions: Array) -> float:
        """Return a motion's largest use of a limit, which is about how much to slow it down."""
        max_speed, max_acceleration, _ = self._exact.joints["max_rates"].T
        with_rest = np.vstack([positions[0], positions, positions[-1]])
        velocity = (with_rest[2:] - with_rest[:-2]) / (2 * STEP_S)
        acceleration = np.diff(with_rest, 2, axis=0) / STEP_S**2
        torque_usage = self._exact.torques(np.array([positions, velocity, acceleration]))[1].max()
        speed_usage = (np.abs(velocity) / max_speed).max()
        acceleration_usage = (np.abs(acceleration) / max_acceleration).max()
        return max(speed_usage, math.sqrt(acceleration_usage), torque_usage)


def _spline(waypoints: Array, spacing_rad: float) -> toppra.SplineInterpolator:
    """Return a natural cubic spline through points along the path, at most `spacing_rad` apart."""
    lengths = np.linalg.norm(np.diff(waypoints, axis=0), axis=1)
    edges = []
    for (a, b), length in zip(pairwise(waypoints), lengths, strict=True):
        if length > 1e-6:
            edges.append(np.linspace(a, b, int(length / spacing_rad) + 1, endpoint=False))
    points = np.vstack([*edges, waypoints[-1]])
    distances = np.append(0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1)))
    return toppra.SplineInterpolator(distances / distances[-1], points, bc_type="natural")


def _sample_path_parameter(grid: Array, speeds: Array, slowdown: float) -> Array:
    """Return the path parameter every STEP_S, for a motion that takes `slowdown` times as long.

    The parameter has these speeds at the grid points, and a constant acceleration between them.
    """
    durations = 2 * np.diff(grid) / (speeds[1:] + speeds[:-1])
    grid_times = np.append(0, np.cumsum(durations))
    times = np.linspace(0, grid_times[-1], math.ceil(slowdown * grid_times[-1] / STEP_S) + 1)
    interval = np.minimum(np.searchsorted(grid_times, times, "right"), len(durations)) - 1
    elapsed = times - grid_times[interval]
    mean_speed = speeds[interval] + elapsed * np.diff(speeds)[interval] / durations[interval] / 2
    return grid[interval] + elapsed * mean_speed
