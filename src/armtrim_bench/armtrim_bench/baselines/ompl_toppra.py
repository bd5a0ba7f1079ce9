"""The usual planning pipeline: OMPL's RRT-Connect, its path simplifier, a spline, and TOPP-RA."""

import contextlib
import functools
import math
import time
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pinocchio as pin
import toppra
from ompl import base, geometric, util

from armtrim.arrays import Array
from armtrim_motion.kernels.rrt_connect import RrtSettings, find_path
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.retiming import STEP_S
from armtrim_motion.planning.search import STRIDE_M

RANGE_RAD = 2.0
# A spline strays from the path, and the simplifier leaves no clearance to spare. So the first
# attempts plan with this padding.
PADDING_M = 0.005
PADDED_ATTEMPTS = 3
# The spline first passes through the simplifier's own waypoints, and then through closer ones.
SPACINGS_RAD = (math.inf, 0.2)
SPLINE_CHECKS = 300
GRID_POINTS = 100
MAX_SLOWDOWNS = 5
MAX_USAGE = 1.004  # Of any limit. The checker allows this much.


class _EdgeValidator(base.MotionValidator):
    """Checks each of OMPL's edges with one call of armtrim's compiled collision check.

    The cheapest way into that check is a search with no random samples, which only tries the
    straight line. It is called at its compiled entry point, so numba's dispatch costs OMPL nothing.
    """

    def __init__(
        self, information: base.SpaceInformation, arm: CollisionModel, stride_m: float
    ) -> None:
        super().__init__(information)
        count = len(arm.joints)
        self._count = count
        self._ends = np.zeros((2, count))
        line_only = RrtSettings(
            stride_m=stride_m, max_usage=math.inf, extension_rad=1.0, samples=0, shortcuts=0, seed=0
        )
        bounds = self._ends  # Nothing is drawn from them.
        nodes = np.zeros((2, 2, count))
        bookkeeping = np.zeros((3, 2, 2), np.int64)
        path = np.zeros((4, count))
        arguments = (arm.tables, line_only, self._ends, bounds, nodes, bookkeeping, path)
        find_path(*arguments)  # This compiles it.
        (compiled,) = find_path.overloads.values()
        self._find_path = functools.partial(compiled.entry_point, *arguments)

    def checkMotion(self, a: base.State, b: base.State) -> bool:
        """Return whether the straight line between two states is free of collision."""
        self._ends[:] = (a[0 : self._count], b[0 : self._count])
        return self._find_path() > 0


class Pipeline:
    """Plans with OMPL and TOPP-RA. Like armtrim, it checks its motion densely, and may start again.

    Args:
        exact: The arm and its scene.
        padded: The same, with a clearance of PADDING_M.
        model: Pinocchio's model of the arm, for TOPP-RA's torques.

    Attributes:
        stages_s: The CPU time that the last plan spent in "ompl" and in "toppra".
    """

    def __init__(self, exact: CollisionModel, padded: CollisionModel, model: pin.Model) -> None:
        util.noOutputHandler()
        util.RNG.setSeed(1)
        self._exact = exact
        self._padded = padded
        self._torque = functools.partial(pin.rnea, model, model.createData())
        self.stages_s: dict[str, float] = {}

    def plan(self, start: Array, goal: Array, limit_s: float) -> Array | None:
        """Return positions that are STEP_S apart, or None if no motion is found in time.

        The limit is in CPU time, so a busy computer costs the baseline nothing.
        """
        deadline = time.process_time() + limit_s
        self.stages_s = {"ompl": 0.0, "toppra": 0.0}
        ends_clear_padding = self._padded.clearance(np.array([start, goal])).min() > 0
        attempt = 0
        while True:
            left_s = deadline - time.process_time()
            if left_s <= 0:
                return None
            use_padding = ends_clear_padding and attempt < PADDED_ATTEMPTS
            arm = self._padded if use_padding else self._exact
            stride_m = STRIDE_M / 2 ** min(attempt, 4)
            with self._stage("ompl"):
                waypoints = _search(arm, start, goal, stride_m, left_s / 4)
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


def _search(
    arm: CollisionModel, start: Array, goal: Array, stride_m: float, limit_s: float
) -> Array | None:
    """Return the waypoints of RRT-Connect's simplified path, or None if it finds none in time."""
    count = len(start)
    bounds = base.RealVectorBounds(count)
    bounds.low = arm.joints["lower"].tolist()
    bounds.high = arm.joints["upper"].tolist()
    space = base.RealVectorStateSpace(count)
    space.setBounds(bounds)

    setup = geometric.SimpleSetup(space)
    information = setup.getSpaceInformation()
    validator = _EdgeValidator(information, arm, stride_m)
    information.setMotionValidator(validator)
    setup.setStateValidityChecker(lambda state: validator.checkMotion(state, state))

    start_state = space.allocState()
    start_state[0:count] = start.tolist()
    goal_state = space.allocState()
    goal_state[0:count] = goal.tolist()
    setup.setStartAndGoalStates(start_state, goal_state)

    planner = geometric.RRTConnect(information)
    planner.setRange(RANGE_RAD)
    setup.setPlanner(planner)
    setup.solve(limit_s)
    if not setup.haveExactSolutionPath():
        return None
    setup.simplifySolution()
    return np.array([state[0:count] for state in setup.getSolutionPath().getStates()])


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
