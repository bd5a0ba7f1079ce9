"""OMPL's RRT-Connect and its path simplifier, as the search of a `Pipeline`."""

import functools
import math

import numpy as np
from ompl import base, geometric, util

from armtrim.arrays import Array
from armtrim_motion.kernels.rrt_connect import RrtSettings, find_path
from armtrim_motion.planning.collision_model import CollisionModel

RANGE_RAD = 2.0
STRIDE_M = 0.08  # the most that a sphere moves between two checks, in the first attempt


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


class OmplSearch:
    """Finds paths with OMPL, for an arm and for the same arm with padding."""

    def __init__(self, exact: CollisionModel, padded: CollisionModel) -> None:
        util.noOutputHandler()
        util.RNG.setSeed(1)
        self._exact = exact
        self._padded = padded

    def enter(self) -> None:
        """Do nothing, since OMPL asks the arms themselves about collisions."""

    def find(
        self, start: Array, goal: Array, padded: bool, attempt: int, limit_s: float
    ) -> Array | None:
        """Return a simplified path, or None. Later attempts check their edges more finely."""
        arm = self._padded if padded else self._exact
        return _search(arm, start, goal, STRIDE_M / 2 ** min(attempt, 4), limit_s)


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
