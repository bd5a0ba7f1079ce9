"""Collision-free inverse kinematics for several limbs at once."""

import os
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array, Mask
from armtrim.files import expand_home
from armtrim.robot.robot import Robot, require_robot
from armtrim_motion.arguments import finite_numbers
from armtrim_motion.geometry.shapes import pose_from
from armtrim_motion.planning.ik import TOLERANCE_M, Targets
from armtrim_motion.planning.scene import Scene
from armtrim_motion.whole_body.floating_base import (
    BASE,
    BASE_COLUMNS,
    base_joints,
    with_floating_base,
    with_quaternion,
)
from armtrim_motion.whole_body.levenberg_marquardt import damped_step
from armtrim_motion.whole_body.model import BodyModel

ROUNDS = 40
_REACHING_STEPS = 10  # A round's first steps, which ignore collisions.
_REFINING_STEPS = 15
_MARGIN_M = 0.004
_MARGIN_DECAY = 0.7  # For each of the last steps, since a target may leave less than the margin.
_HOPELESS_M = 0.03  # A seed that misses by more after the reaching steps is not refined.
_RESTART_ROUNDS = 6  # After this many, every limb starts again.
# Targets that are left by these rounds may have room for the links, but not for their spheres.
_LOOSENING_ROUNDS = (12, 18, 24)
_LOOSENING_M = 0.015
_MIN_SEEDS = 8  # In a batch. Fewer would leave the kernel idle.
_MAX_SEEDS_PER_TARGET = 8
_BATCH = 256
# A target pose is matched by the corners of a tetrahedron around it. The sum of their squared
# errors separates into one term for the translation and one for the rotation.
_CORNERS = 0.2 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


class WholeBody:
    """Inverse kinematics for two arms or a humanoid. It is for one thread at a time.

    Args:
        robot: From `load_robot`.
        scene: The obstacles.
        srdf: Says which links may touch. Without one, neighbours and links that mostly touch may.
        floating: Whether the root link is free to move.
        clearance_m: The least distance to any obstacle.

    Attributes:
        joints: The names of a pose's numbers. A floating base adds seven in front: the root link's
            position, and its quaternion as x, y, z, w.
    """

    def __init__(
        self,
        robot: Robot,
        scene: Scene | None = None,
        *,
        srdf: str | os.PathLike[str] | None = None,
        floating: bool = False,
        clearance_m: float = 0.0,
    ) -> None:
        require_robot(robot)
        self._floating = floating
        self.joints = robot.joints
        if floating:
            self.joints = BASE_COLUMNS + robot.joints
            robot = with_floating_base(robot)
        self.body = BodyModel(robot, expand_home(srdf) if srdf else None, clearance_m)
        self.scene = scene or Scene()

    @property
    def scene(self) -> Scene:
        """The obstacles, which can be set again at any time."""
        return self.body.scene

    @scene.setter
    def scene(self, scene: Scene) -> None:
        self.body.enter(scene)

    @property
    def warnings(self) -> list[str]:
        """What the description leaves unchecked, such as a hand with no collision shape."""
        return self.body.unchecked_parts() + self.scene.warnings

    def inverse_kinematics(
        self, targets: Mapping[str, ArrayLike], *, near: ArrayLike | None = None, seed: int = 0
    ) -> Array:
        """Return collision-free poses, (..., joints), within 0.1 mm and 0.4 mrad, or NaN for none.

        `targets` holds poses, (..., 4, 4), or positions, (..., 3), by link name. The search starts
        from `near`, (joints,), where the joints that move none of the links also stay.
        """
        wanted = Targets(self.body, targets)
        start = self.body.within_limits(None if near is None else self._joint_position(near))
        self.body.set_movers(wanted.movers)
        random = np.random.default_rng(seed % 2**32)
        search = _Search(self.body, wanted, start, self._floating, random)

        count = len(search.goals)
        poses = np.full((count, len(self.joints)), np.nan)
        for rows in np.array_split(np.arange(count), count // _BATCH + 1):
            found = search.solve(search.goals[rows], place_base=near is None)
            solved = ~np.isnan(found[:, 0])
            if solved.any():
                found = found[solved]
                poses[rows[solved]] = with_quaternion(found) if self._floating else found
        return poses.reshape(*wanted.batch, len(self.joints))

    def _joint_position(self, values: ArrayLike) -> Array:
        """Check a user's pose, and replace any quaternion in it by the base's joints."""
        pose = finite_numbers("pose 'near'", values, len(self.joints))
        if not self._floating:
            return pose
        rotation = Rotation.from_matrix(pose_from(pose[:3], pose[3:7])[:3, :3])
        return np.r_[base_joints(pose[:3], rotation)[0], pose[7:]]


class _Search:
    """Rounds of Levenberg-Marquardt from random seeds.

    A seed must suit every limb at once, and each may fail on its own. So after a round, only the
    limbs that missed or collided are drawn again.

    Attributes:
        goals: For each set of targets, the goal and the weight of each point: (sets, K, 4).
    """

    def __init__(
        self,
        body: BodyModel,
        targets: Targets,
        start: Array,
        floating: bool,
        random: np.random.Generator,
    ) -> None:
        self._body = body
        self._start = start
        self._floating = floating
        self._random = random
        self._low = body.limits.lower[body.movers]
        self._high = body.limits.upper[body.movers]

        # A pose becomes four points on its link, and a position becomes one.
        tools = targets.tools
        corners = [_CORNERS if weight else np.zeros((1, 3)) for weight in tools["turn_weight"]]
        tool_of_point = np.repeat(np.arange(len(tools)), [len(each) for each in corners])
        self._weights = np.array([len(corners[tool]) ** -0.5 for tool in tool_of_point])
        local = np.c_[np.concatenate(corners), np.ones(len(tool_of_point))]
        placements = tools["placement"][tool_of_point].reshape(-1, 4, 3)
        offsets = np.einsum("kj,kji->ki", local, placements)
        self._points = body.points(tools["body"][tool_of_point].tolist(), offsets)
        frames = targets.frames[:, tool_of_point].reshape(-1, len(tool_of_point), 4, 3)
        self.goals = np.insert(np.einsum("kj,bkji->bki", local, frames), 3, self._weights, axis=2)

        # Each point's limb, (K, n), is the joints that move only its tool, without the base.
        moves = np.array([body.joints_moving([row]) for row in tools["body"]])
        self._limbs = moves[tool_of_point] & (moves.sum(axis=0) == 1)
        if floating:
            self._limbs[:, :BASE] = False

    def solve(self, goals: Array, place_base: bool) -> Array:
        """Return a solution, or NaN, for each row of `goals`."""
        body = self._body
        solutions = np.full((len(goals), len(self._start)), np.nan)
        # Each seed is a row of `poses`, with the row of `goals` that it is for and its age.
        poses = np.tile(self._start, (len(goals), 1))
        targets = np.arange(len(goals))
        ages = np.zeros(len(goals), int)
        low, high = body.box(self._start[None])
        if place_base:
            self._place_base(poses, goals)
        body.set_movers(body.movers)  # This undoes what the previous batch loosened.
        for round_number in range(ROUNDS):
            if not len(targets):
                break
            if round_number in _LOOSENING_ROUNDS:
                body.loosen(_LOOSENING_M)
            errors_m = self._descend(poses, goals[targets])
            solved, redraw = self._evaluate(poses, errors_m)
            solutions[targets[solved]] = poses[solved]

            kept = np.flatnonzero(np.isnan(solutions[targets, 0]))
            if not len(kept):
                break
            # The longer a target stays unsolved, the more seeds it gets.
            seeds_each = min(round_number // 2, _MAX_SEEDS_PER_TARGET)
            seeds = max(len(kept), _MIN_SEEDS, len(set(targets[kept])) * seeds_each)
            kept = np.resize(kept, seeds)
            poses = poses[kept]
            targets = targets[kept]
            ages = ages[kept] + 1
            redraw = redraw[kept]

            restart = (ages >= _RESTART_ROUNDS) | ~redraw.any(axis=1)
            redraw[restart] = body.movers
            ages[restart] = 0
            poses[redraw] = self._random.uniform(low, high, poses.shape)[redraw]
            poses[restart] = self._place_base(poses[restart], goals[targets[restart]])
        return solutions

    def _descend(self, poses: Array, goals: Array) -> Array:
        """Take one round's steps on `poses` in place, and return each point's error, (T, K)."""
        body = self._body
        rows = np.arange(len(poses))
        for step in range(_REACHING_STEPS + _REFINING_STEPS):
            refining = step >= _REACHING_STEPS
            stiffness = 1.0 if refining else 0.0
            converged_cost = (TOLERANCE_M / 4) ** 2 if refining else 0.0
            decays = max(step - _REACHING_STEPS - _REFINING_STEPS // 2, 0)
            margin_m = _MARGIN_M * _MARGIN_DECAY**decays
            systems = body.linearised(poses[rows], self._points, goals[rows], margin_m, stiffness)

            active = systems[:, -1, -1] > converged_cost
            rows = rows[active]
            moving = np.ix_(rows, np.flatnonzero(body.movers))
            poses[moving] = damped_step(systems[active], poses[moving], self._low, self._high)
            if step == _REACHING_STEPS - 1:
                rows = rows[systems[active, -1, -1] < _HOPELESS_M**2]
            if not len(rows):
                break
        return np.linalg.norm(body.places(poses, self._points) - goals[..., :3], axis=2)

    def _evaluate(self, poses: Array, errors_m: Array) -> tuple[Mask, Mask]:
        """Return which poses are solutions, and in the others, which joints to draw again."""
        body = self._body
        worst_m = errors_m.max(axis=1, keepdims=True)
        arrived = worst_m[:, 0] < TOLERANCE_M
        touching = body.gaps(poses) < 0
        solved = arrived & (body.clearance(poses, 0.0) >= 0) & (body.enclosed(poses) < 0)
        candidates = np.flatnonzero(solved)
        for contact in body.mesh_contacts(poses[candidates]):
            solved[candidates[contact.row]] = False
            touching[candidates[contact.row], contact.pair] = True

        # These two are by point, (T, K).
        missed = ~arrived[:, None] & (errors_m >= 0.5 * worst_m)
        collided = ((touching & (worst_m < _HOPELESS_M)) @ body.between) @ self._limbs.T
        return solved, (missed | collided) @ self._limbs

    def _place_base(self, poses: Array, goals: Array) -> Array:
        """Move a floating body rigidly to where its points are nearest to their goals (Kabsch)."""
        if not self._floating or not len(poses):
            return poses
        poses[:, :BASE] = 0.0
        weights = self._weights**2 / np.sum(self._weights**2)
        points = self._body.places(poses, self._points)
        centre = weights @ points
        goal_centre = weights @ goals[..., :3]
        covariance = np.einsum(
            "k,bki,bkj->bij",
            weights,
            goals[..., :3] - goal_centre[:, None],
            points - centre[:, None],
        )
        left, _, right = np.linalg.svd(covariance + 1e-9 * np.eye(3))
        left[..., 2] *= np.linalg.det(left @ right)[:, None]
        rotation = Rotation.from_matrix(left @ right)
        poses[:, :BASE] = base_joints(goal_centre - rotation.apply(centre), rotation)
        return poses
