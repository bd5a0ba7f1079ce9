"""Moves a link along straight lines through Cartesian waypoints, with blends at the corners.

Inverse kinematics follows the path from the start in small steps, so the arm keeps its
configuration. The joint path is then checked, and timed by `path_timing`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError
from armtrim_motion.arguments import MAX_SIZE_M, one_or_each
from armtrim_motion.geometry.field import point_text
from armtrim_motion.kernels import ik
from armtrim_motion.planning.blends import BlendedPath, between_stops
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.goals import LIMIT_TOLERANCE, MAX_STATIC_USAGE, Goal
from armtrim_motion.planning.ik import Targets
from armtrim_motion.planning.path_timing import timed_points
from armtrim_motion.planning.plan import (
    OUT_OF_REACH,
    PATH_BLOCKED,
    SINGULARITY,
    TOO_HEAVY,
    PlanningError,
)
from armtrim_motion.planning.projection import Residual, linearise, project

MAX_WAYPOINTS = 1000
TURN_M_PER_RAD = 0.1  # a turn counts as this much of the path's length, if that is the more
_SAME_POSE_M = 1e-6
_SPACING_M = 0.01
_MIN_SPACING_M = 1e-6
_MAX_STEP_RAD = 0.1
_GRID_PER_STEP = 4
_MIN_GRID_POINTS = 40
# The Jacobian is scaled by the arm's length. Where its least singular value is below this, the
# joints must turn hundreds of times as fast as usual. On a UR, that is 1 degree from the wrist's
# singularity.
_SINGULAR = 0.003
_ANGLE_WEIGHT = 0.3
_STEP_PER_SINGULAR_VALUE = 3.0  # so that no step can pass over a singularity
_REACH_PROBES = 40


@dataclass(frozen=True, eq=False)
class Line:
    """The waypoints of one link, after the pose at which it starts.

    Attributes:
        poses: (M, 4, 4), in the root link's frame.
        oriented: Whether their orientations count. If not, the link may turn as it must.
        speeds_m_s: The top speed on the way to each, (M,).
        blends_m: The radius within which the corner at each is rounded, (M,). The last is unused.
    """

    link: str
    poses: Array
    oriented: bool
    speeds_m_s: Array
    blends_m: Array


class Approach(NamedTuple):
    """The straight end of a motion: a length along its link's z axis, or a vector in its frame."""

    vector_m: ArrayLike
    speed_m_s: float


def follow_line(arm: CollisionModel, start: Array, line: Line) -> list[Array]:
    """Return `timed_points` for each part of the line between two stops, from the pose `start`.

    Raises:
        PlanningError: With the cause, and the place on the line.
    """
    poses = np.concatenate([arm.link_poses(line.link, start[None]), line.poses])
    turns = Rotation.from_matrix(poses[:-1, :3, :3].swapaxes(1, 2) @ poses[1:, :3, :3]).as_rotvec()
    if not line.oriented:
        turns[:] = 0.0
    steps = np.hstack([np.diff(poses[:, :3, 3], axis=0), turns])
    distances_m = np.linalg.norm(steps[:, :3], axis=1)
    lengths_m = np.maximum(distances_m, TURN_M_PER_RAD * np.linalg.norm(turns, axis=1))
    kept = np.flatnonzero(lengths_m > _SAME_POSE_M)
    if len(kept) == 0:
        return [np.tile(start, (5, 1))]

    pieces = []
    pose = start
    for first, path in between_stops(lengths_m[kept], line.blends_m[kept[:-1]]):
        segments = kept[first : first + len(path.lengths)]
        waypoints = poses[np.append(segments[0], segments + 1)]
        tracker = _Tracker(arm, line, path, waypoints, steps[segments], segments)
        joint_path = tracker.joint_path(pose)
        speeds_m_s = line.speeds_m_s[segments[tracker.segment_at(joint_path.x)]]
        pieces.append(timed_points(arm, joint_path, speeds_m_s))
        pose = pieces[-1][-1]
    return pieces


def approaches_to(
    arm: CollisionModel,
    goal: Goal,
    goal_poses: Array,
    approach: Approach,
    max_speeds_m_s: Mapping[str, float],
) -> list[Array]:
    """Return `timed_points` for the straight approach to each of a goal's poses that has one.

    Raises:
        PlanningError: If there is no such approach.
    """
    links = [name for name in goal if np.ndim(goal[name])] if isinstance(goal, Mapping) else []
    if len(links) != 1:
        raise InputError("an approach needs a goal that is the pose or position of one link")
    (link,) = links
    vector_m = one_or_each("approach", approach.vector_m, -MAX_SIZE_M, MAX_SIZE_M, 3)
    if vector_m.ndim == 0:
        vector_m = np.array([0.0, 0.0, vector_m])
    speeds_m_s = np.array([min(approach.speed_m_s, max_speeds_m_s.get(link, np.inf))])
    approaches = []
    errors = []
    for pose in goal_poses:
        # The line is found backward, since the arm's configuration is known only at its end.
        before = arm.link_poses(link, pose[None])
        before[0, :3, 3] -= before[0, :3, :3] @ vector_m
        try:
            (points,) = follow_line(arm, pose, Line(link, before, True, speeds_m_s, np.zeros(1)))
            approaches.append(points[::-1])
        except PlanningError as error:
            errors.append(error)
    if not approaches:
        cause, detail = errors[0].args
        detail = f"on the line from the goal back to the start of its approach, {detail}"
        raise PlanningError(cause, detail, errors[0].place)
    return approaches


@dataclass(frozen=True, eq=False)
class _Tracker:
    """Finds the joint positions along one part of a line, which has no stop within it.

    Attributes:
        waypoints: The link's poses, (M + 1, 4, 4).
        steps: The translation and the rotation vector of each segment, (M, 6).
        segments: The index in `line` of the waypoint at which each segment ends.
    """

    arm: CollisionModel
    line: Line
    path: BlendedPath
    waypoints: Array
    steps: Array
    segments: np.ndarray

    def joint_path(self, start: Array) -> CubicSpline:
        """Return the joint positions by the distance along the path, once they are checked."""
        knots, poses = self._walk(start)
        parts = max(_GRID_PER_STEP, _MIN_GRID_POINTS // (len(knots) - 1))
        fine_steps = np.arange((len(knots) - 1) * parts + 1) / parts
        grid = np.interp(fine_steps, np.arange(len(knots)), knots)
        poses, solved = project(self._residual(grid), CubicSpline(knots, poses)(grid), self._movers)
        if not solved.all():
            row = int(np.argmin(solved))
            raise self._stuck(grid[row], poses[row - 1])
        poses[0] = start
        self._require_clear(grid, poses)
        return CubicSpline(grid, poses)

    def segment_at(self, along: Array) -> np.ndarray:
        """Return the segment on which each distance lies."""
        return np.searchsorted(self.path.distances[1:-1], along)

    @cached_property
    def _movers(self) -> Mask:
        return self.arm.joints["lower"] < self.arm.joints["upper"]

    @cached_property
    def _arm_length_m(self) -> float:
        return self.arm.tree.length_m(self.line.link)

    def _targets(self, along: Array) -> Array:
        """Return the link's poses, (T, 4, 4), at distances along the path."""
        nearest, offsets = self.path.offsets(self.steps, along)
        targets = self.waypoints[nearest]
        targets[:, :3, 3] += offsets[:, :3]
        targets[:, :3, :3] = targets[:, :3, :3] @ Rotation.from_rotvec(offsets[:, 3:]).as_matrix()
        return targets

    def _residual(self, along: Array) -> Residual:
        """Return the error of the link's pose at these distances, as a fraction of the arm."""
        targets = self._targets(along)

        def residual(poses: Array) -> Array:
            actual = self.arm.link_poses(self.line.link, poses)
            shift = (actual[..., :3, 3] - targets[:, :3, 3]) / self._arm_length_m
            if not self.line.oriented:
                return shift
            turn = actual[..., :3, :3] @ targets[:, :3, :3].swapaxes(1, 2)
            twice_sine = (turn - turn.swapaxes(-1, -2))[..., (2, 0, 1), (1, 2, 0)]
            return np.concatenate([shift, _ANGLE_WEIGHT / 2 * twice_sine], axis=-1)

        return residual

    def _walk(self, start: Array) -> tuple[Array, Array]:
        """Step along the path, more finely where the joints move fast, and return each pose."""
        knots = [0.0]
        poses = [start]
        max_step_rad = self._allowed_step_rad(self._residual(np.zeros(1)), 0.0, start)
        pending = self.path.grid(_SPACING_M)[:0:-1].tolist()
        while pending:
            residual = self._residual(np.array(pending[-1:]))
            (pose,), (solved,) = project(residual, poses[-1][None], self._movers, iterations=6)
            if solved and np.abs(pose - poses[-1]).max() <= max_step_rad:
                knots.append(pending.pop())
                poses.append(pose)
                self._require_in_range(np.array(knots[-1:]), pose[None])
                max_step_rad = self._allowed_step_rad(residual, knots[-1], pose)
            elif pending[-1] - knots[-1] > (_MIN_SPACING_M if solved else _SPACING_M / 20):
                pending.append((knots[-1] + pending[-1]) / 2)
            else:
                raise self._stuck(knots[-1], poses[-1])
        return np.array(knots), np.array(poses)

    def _allowed_step_rad(self, residual: Residual, along: float, pose: Array) -> float:
        """Return how far the joints may go from a pose in one step, unless it is singular."""
        _, jacobians = linearise(residual, pose[None], self._movers)
        singular_values = np.linalg.svd(jacobians[0], compute_uv=False)
        least = singular_values[self._rank - 1]
        if least < _SINGULAR:
            raise self._stuck(along, pose)
        return min(_MAX_STEP_RAD, _STEP_PER_SINGULAR_VALUE * least)

    @cached_property
    def _rank(self) -> int:
        """The number of directions in which the link can usually move. A planar arm has few."""
        lower, upper = self.arm.box(self.arm.robot.home[None])
        poses = np.random.default_rng(0).uniform(lower, upper, (8, len(self._movers)))
        here = self.arm.link_poses(self.line.link, poses)

        def motion(nudged: Array) -> Array:
            change = self.arm.link_poses(self.line.link, nudged) - here
            columns = change[..., :3, :] if self.line.oriented else change[..., :3, 3:]
            return columns.reshape(*nudged.shape[:-1], -1)

        _, jacobians = linearise(motion, poses, self._movers)
        return max(int(np.linalg.matrix_rank(jacobians, tol=1e-3).max()), 1)

    def _stuck(self, along: float, pose: Array) -> PlanningError:
        """Return why the arm can go no further. The edge of its reach is a singularity too."""
        segment = self.segment_at(np.array([along + _SPACING_M]))[0]
        ahead = np.linspace(along, self.path.distances[segment + 1], _REACH_PROBES + 1)[1:]
        targets = self._targets(ahead)
        goal = targets if self.line.oriented else targets[:, :3, 3]
        _, outcomes = Targets(self.arm, {self.line.link: goal}).solve(np.tile(pose, (len(goal), 1)))
        if (outcomes == ik.OUT_OF_REACH).any():
            what = " in that orientation" if self.line.oriented else ""
            return self._error(OUT_OF_REACH, f"{self.line.link} can go no further{what}", along)
        _, jacobians = linearise(self._residual(np.array([along])), pose[None], self._movers)
        idle_motion = np.abs(np.linalg.svd(jacobians[0])[2][self._rank - 1])
        joints = np.array(self.arm.robot.joints)[self._movers]
        racing = " and ".join(joints[idle_motion > 0.5 * idle_motion.max()])
        return self._error(SINGULARITY, f"{racing} would have to move without bound", along)

    def _require_in_range(self, along: Array, poses: Array) -> None:
        allowed = np.clip(poses, self.arm.joints["lower"], self.arm.joints["upper"])
        beyond = np.argwhere(np.abs(poses - allowed) > LIMIT_TOLERANCE)
        if len(beyond):
            row, j = beyond[0]
            what = f"{self.arm.robot.joints[j]} meets its limit of {allowed[row, j]:.4g}"
            raise self._error(OUT_OF_REACH, what, along[row])

    def _require_clear(self, grid: Array, poses: Array) -> None:
        """Raise an error unless the arm is within range, free and strong enough at every pose."""
        arm = self.arm
        self._require_in_range(grid, poses)
        contact = arm.first_contact(poses)
        if contact is not None:
            row, pose = contact
            raise self._error(PATH_BLOCKED, f"{arm.contact(pose)}", grid[row])
        overloaded = np.argwhere(arm.static_usage(poses) > MAX_STATIC_USAGE)
        if len(overloaded):
            row, j = overloaded[0]
            raise self._error(TOO_HEAVY, f"{arm.robot.joints[j]} cannot hold the load", grid[row])

    def _error(self, cause: str, what: str, along: float) -> PlanningError:
        """Return an error that ends by saying where on the line it happens."""
        segment = self.segment_at(np.array([along]))[0]
        fraction = (along - self.path.distances[segment]) / self.path.lengths[segment]
        place = self._targets(np.array([along]))[0, :3, 3]
        waypoint = self.segments[segment] + 1
        where = f"at {point_text(place)} m, {fraction:.0%} of the way to waypoint {waypoint}"
        return PlanningError(cause, f"{what} {where}", place)
