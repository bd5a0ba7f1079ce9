"""The usual pipeline: OMPL's RRT-Connect, its path simplifier, a spline, and TOPP-RA."""

import functools
import math
import time
from collections.abc import Callable

import numpy as np
import pinocchio as pin
import toppra
from ompl import base, geometric, util

from armtrim.arrays import Array
from armtrim_motion.kernels.rrt_connect import RrtSettings, find_path
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.search import STEP_S, STRIDE_M

RANGE_RAD, GRID_POINTS = 2.0, 100
PADDING_M = 0.005  # a spline strays from the path, and the simplifier leaves none to spare
SPACINGS_RAD = (math.inf, 0.2)  # of the spline's waypoints: the simplifier's own, then closer


class _Lines(base.MotionValidator):
    """One call of armtrim's compiled check for each edge, by the shortest way into it."""

    def __init__(
        self, information: base.SpaceInformation, arm: CollisionModel, stride_m: float
    ) -> None:
        super().__init__(information)
        self._count = count = len(arm.joints)
        self._ends = np.zeros((2, count))
        scratch = (np.zeros((2, 2, count)), np.zeros((3, 2, 2), np.int64), np.zeros((4, count)))
        line_only = RrtSettings(stride_m, math.inf, 1.0, 0, 0, 0)
        arguments = (arm.tables, line_only, self._ends, self._ends, *scratch)
        find_path(*arguments)
        (compiled,) = find_path.overloads.values()
        self._check = functools.partial(compiled.entry_point, *arguments)

    def checkMotion(self, a: base.State, b: base.State) -> bool:
        self._ends[:] = a[0 : self._count], b[0 : self._count]
        return self._check() > 0


class Pipeline:
    """Like armtrim, it checks its motion densely, and starts again if that fails."""

    def __init__(self, exact: CollisionModel, padded: CollisionModel, model: pin.Model) -> None:
        util.noOutputHandler()
        util.RNG.setSeed(1)
        self._exact, self._padded = exact, padded
        self.spent_s = {"ompl": 0.0, "toppra": 0.0}
        self._torque = functools.partial(pin.rnea, model, model.createData())

    def plan(self, start: Array, goal: Array, limit_s: float) -> Array | None:
        """Positions, STEP_S apart. The limit is CPU time, so a busy computer costs it nothing."""
        deadline, attempt = time.process_time() + limit_s, 0
        roomy = self._padded.clearance(np.array([start, goal])).min() > 0
        while (left_s := deadline - time.process_time()) > 0:
            arm = self._padded if roomy and attempt < 3 else self._exact
            stride_m = STRIDE_M / 2 ** min(attempt, 4)
            corners = self._counted("ompl", self._path, arm, start, goal, stride_m, left_s / 4)
            attempt += 1
            if corners is None:
                continue
            for spacing in SPACINGS_RAD:
                path = _spline(corners, spacing)
                poses = path(np.linspace(0, 1, 300))
                inside = (arm.joints["lower"] <= poses) & (poses <= arm.joints["upper"])
                if inside.all() and not self._exact.first_contact(poses):
                    positions = self._counted("toppra", self._timed, path)
                    if positions is not None and not self._exact.first_contact(positions):
                        return positions
        return None

    def _counted(
        self, part: str, work: Callable[..., Array | None], *given: object
    ) -> Array | None:
        started = time.process_time()
        found = work(*given)
        self.spent_s[part] += time.process_time() - started
        return found

    def _path(
        self, arm: CollisionModel, start: Array, goal: Array, stride_m: float, limit_s: float
    ) -> Array | None:
        count = len(start)
        space, bounds = base.RealVectorStateSpace(count), base.RealVectorBounds(count)
        bounds.low, bounds.high = arm.joints["lower"].tolist(), arm.joints["upper"].tolist()
        space.setBounds(bounds)
        setup = geometric.SimpleSetup(space)
        information = setup.getSpaceInformation()
        lines = _Lines(information, arm, stride_m)
        information.setMotionValidator(lines)
        setup.setStateValidityChecker(lambda state: lines.checkMotion(state, state))
        ends = [space.allocState(), space.allocState()]
        for state, pose in zip(ends, (start, goal), strict=True):
            state[0:count] = pose.tolist()
        setup.setStartAndGoalStates(*ends)
        planner = geometric.RRTConnect(information)
        planner.setRange(RANGE_RAD)
        setup.setPlanner(planner)
        setup.solve(limit_s)
        if not setup.haveExactSolutionPath():
            return None
        setup.simplifySolution()
        return np.array([state[0:count] for state in setup.getSolutionPath().getStates()])

    def _timed(self, path: toppra.SplineInterpolator) -> Array | None:
        joints, kinds = self._exact.joints, toppra.constraint
        speed, acceleration, _ = joints["max_rates"].T
        limits = [
            kinds.JointVelocityConstraint(speed),
            kinds.JointAccelerationConstraint(acceleration),
        ]
        bounds = np.c_[-joints["max_torque"], joints["max_torque"]]
        limits.append(kinds.JointTorqueConstraint(self._torque, bounds, 0 * speed))
        # Closer together at the ends, where a slow arm reaches its top speed almost at once.
        grid = (1 - np.cos(np.linspace(0, np.pi, GRID_POINTS))) / 2
        problem = toppra.algorithm.TOPPRA(limits, path, grid, parametrizer="ParametrizeConstAccel")
        pace = problem.compute_parameterization(0, 0)[1]
        if pace is None or not np.isfinite(pace).all():
            return None
        durations = 2 * np.diff(grid) / (pace[1:] + pace[:-1])
        times, stretch = np.append(0, np.cumsum(durations)), 1.0
        for _ in range(5):  # TOPP-RA holds the limits at its grid points only
            moments = np.linspace(0, times[-1], math.ceil(stretch * times[-1] / STEP_S) + 1)
            k = np.minimum(np.searchsorted(times, moments, "right"), len(durations)) - 1
            since = moments - times[k]
            positions = path(
                grid[k] + since * (pace[k] + since * np.diff(pace)[k] / durations[k] / 2)
            )
            held = np.vstack([positions[0], positions, positions[-1]])
            v, a = (held[2:] - held[:-2]) / (2 * STEP_S), np.diff(held, 2, axis=0) / STEP_S**2
            usage = self._exact.torques(np.array([positions, v, a]))[1].max()
            excess = max(
                (np.abs(v) / speed).max(), math.sqrt((np.abs(a) / acceleration).max()), usage
            )
            if excess <= 1.004:  # within what the checker allows
                return positions
            stretch *= excess
        return None


def _spline(corners: Array, spacing: float) -> toppra.SplineInterpolator:
    lengths = np.linalg.norm(np.diff(corners, axis=0), axis=1)
    rows = zip(corners, corners[1:], lengths, strict=False)
    parts = [
        np.linspace(a, b, int(d / spacing) + 1, endpoint=False) for a, b, d in rows if d > 1e-6
    ]
    points = np.vstack([*parts, corners[-1]])
    marks = np.append(0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1)))
    return toppra.SplineInterpolator(marks / marks[-1], points, bc_type="natural")
