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
    set_afloat,
    with_quaternion,
)
from armtrim_motion.whole_body.model import Body

# MERGED: Levenberg-Marquardt steps on batches of a body's least-squares problems.

_DAMPING, _LEAST_DAMPING = 0.1, 1e-7  # the first is for each unit of squared error


def pull_towards(systems: Array, weights: Array | float, offsets: Array) -> None:
    """Adds a residual for each joint: its weight, times its offset, (T, m)."""
    diagonal, squares = np.arange(offsets.shape[1]), np.square(weights)
    systems[:, diagonal, diagonal] += squares
    systems[:, :-1, -1] += squares * offsets
    systems[:, -1, -1] += np.sum(squares * offsets**2, axis=1)


def stepped(systems: Array, position: Array, low: Array, high: Array) -> Array:
    """(T, m), within the bounds. A joint that presses on its bound is left out of the step."""
    matrix, gradient, diagonal = systems[:, :-1, :-1], systems[:, :-1, -1], np.arange(len(low.T))
    stuck = np.where(gradient > 0, position <= low, position >= high)
    matrix[:, diagonal, diagonal] += systems[:, -1:, -1] * _DAMPING + _LEAST_DAMPING + 1e6 * stuck
    step = np.linalg.solve(matrix, gradient[..., None])[..., 0]
    return np.minimum(np.maximum(position - step, low), high)


ROUNDS = 40
_REACHING, _REFINING = 10, 15  # the steps of a round without collisions, and with
_MARGIN_M, _EASING = 0.004, 0.7  # a target may leave less room than the margin
_HOPELESS_M = 0.03  # a seed that misses by more, once it has reached, is not refined
_PATIENCE = 6  # rounds, after which every limb starts again
# Targets that are left by these rounds may have room for the links, but not for their spheres.
_LOOSENINGS, _LOOSER_M = (12, 18, 24), 0.015
_LEAST_ROWS, _BLOCK = 8, 256
# A pose is the four corners of a tetrahedron around it. Their misses part into a shift and a turn.
_CORNERS = 0.2 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])


class WholeBody:
    """Inverse kinematics for two arms or a humanoid. It is for one thread at a time.

    Args:
        robot: From `load_robot`.
        scene: The obstacles. `body.scene` can be set again at any time.
        srdf: Says which links may touch. Without one: neighbours, and links that mostly touch.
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
        self.joints, self._floating = BASE_COLUMNS * floating + robot.joints, floating
        moving = set_afloat(robot) if floating else robot
        self.body = Body(moving, expand_home(srdf) if srdf else None, clearance_m)
        self.scene = scene or Scene()

    @property
    def scene(self) -> Scene:
        return self.body.scene

    @scene.setter
    def scene(self, scene: Scene) -> None:
        self.body.enter(scene)

    @property
    def warnings(self) -> list[str]:
        """What the description leaves unchecked, such as a hand with no collision shape."""
        return self.body.blind_spots() + self.scene._warnings

    def inverse_kinematics(
        self, targets: Mapping[str, ArrayLike], *, near: ArrayLike | None = None, seed: int = 0
    ) -> Array:
        """Collision-free poses, (..., joints), within 0.1 mm and 0.4 mrad, or NaN for none.

        `targets` holds poses, (..., 4, 4), or positions, (..., 3), by link name. The search starts
        from `near`, (joints,), where the joints that move none of the links also stay.
        """
        body, wanted = self.body, Targets(self.body, targets)
        first = body.within_limits(None if near is None else self._pose(near))
        body.let_move(wanted.movers)
        search = _Search(body, wanted, first, self._floating, np.random.default_rng(seed % 2**32))
        poses = np.full((len(search.goals), len(first)), np.nan)
        for rows in np.array_split(np.arange(len(poses)), len(poses) // _BLOCK + 1):
            poses[rows] = search.solve(search.goals[rows], place_base=near is None)
        if self._floating:
            solved, poses = ~np.isnan(poses[:, 0]), np.c_[poses[:, :1], poses]
            if solved.any():
                poses[solved] = with_quaternion(poses[solved, 1:])
        return poses.reshape(*wanted.batch, len(self.joints))

    def _pose(self, values: ArrayLike) -> Array:
        pose = finite_numbers("pose 'near'", values, len(self.joints))
        if not self._floating:
            return pose
        turn = Rotation.from_matrix(pose_from(pose[:3], pose[3:7])[:3, :3])
        return np.r_[base_joints(pose[:3], turn)[0], pose[7:]]


class _Search:
    """A seed must suit every limb at once, and each may fail on its own. So after a round, only the
    limbs that missed or collided are drawn again."""

    def __init__(
        self, body: Body, wanted: Targets, first: Array, floating: bool, random: np.random.Generator
    ) -> None:
        self.body, self._first, self._floating, self._random = body, first, floating, random
        tools, frames = wanted.tools, wanted.frames
        corners = [_CORNERS if weight else np.zeros((1, 3)) for weight in tools["turn_weight"]]
        owner = np.repeat(np.arange(len(tools)), list(map(len, corners)))
        self._weights = np.array([len(corners[k]) ** -0.5 for k in owner])
        local = np.c_[np.concatenate(corners), np.ones(len(owner))]
        offsets = np.einsum("kj,kji->ki", local, tools["placement"][owner].reshape(-1, 4, 3))
        self._points = body.points(tools["body"][owner].tolist(), offsets)
        goals = np.einsum("kj,bkji->bki", local, frames[:, owner].reshape(-1, len(owner), 4, 3))
        self.goals = np.insert(goals, 3, self._weights, axis=2)
        drivers, joints = body.tree.bodies["driver"], np.arange(len(first))
        moves = np.array([np.isin(joints, drivers[body.tree.chain(row)]) for row in tools["body"]])
        self._limbs = moves[owner] & (moves.sum(axis=0) == 1) & (joints >= BASE * floating)
        self._bounds = np.array([body.limits.lower, body.limits.upper])[:, body.movers]

    def solve(self, goals: Array, place_base: bool) -> Array:
        found = np.full((len(goals), len(self._first)), np.nan)
        targets, ages = np.arange(len(goals)), np.zeros(len(goals), int)
        poses = np.tile(self._first, (len(goals), 1))
        low, high = self.body.box(self._first[None])
        if place_base:
            self._place_base(poses, goals)
        self.body.let_move(self.body.movers)  # undoes what the block before loosened
        for turn in range(ROUNDS):
            if not len(targets):
                break
            if turn in _LOOSENINGS:
                self.body.loosen(_LOOSER_M)
            misses = self._descend(poses, goals[targets])
            solved, blamed = self._judge(poses, misses)
            found[targets[solved]] = poses[solved]
            left = np.flatnonzero(np.isnan(found[targets, 0]))
            # Those that hold out get more seeds, as do a few that would leave the kernel idle.
            open_rows = max(_LEAST_ROWS, len(set(targets[left])) * min(turn // 2, _LEAST_ROWS))
            left = np.resize(left, max(len(left), open_rows) if len(left) else 0)
            targets, poses, blamed, ages = targets[left], poses[left], blamed[left], ages[left] + 1
            anew = (ages >= _PATIENCE) | ~blamed.any(axis=1)
            blamed[anew], ages[anew] = self.body.movers, 0
            poses[blamed] = self._random.uniform(low, high, poses.shape)[blamed]
            poses[anew] = self._place_base(poses[anew], goals[targets[anew]])
        return found

    def _descend(self, poses: Array, goals: Array) -> Array:
        """Moves `poses`, and returns each point's miss."""
        body, rows = self.body, np.arange(len(poses))
        for step in range(_REACHING + _REFINING):
            refining = step >= _REACHING
            margin_m = _MARGIN_M * _EASING ** max(step - _REACHING - _REFINING // 2, 0)
            systems = body.linearised(poses[rows], self._points, goals[rows], margin_m, refining)
            going = systems[:, -1, -1] > (TOLERANCE_M / 4) ** 2 * refining
            rows = rows[going]
            where = rows[:, None], np.flatnonzero(body.movers)
            poses[where] = stepped(systems[going], poses[where], *self._bounds)
            if step == _REACHING - 1:
                rows = rows[systems[going, -1, -1] < _HOPELESS_M**2]
            if not len(rows):
                break
        return np.linalg.norm(body.places(poses, self._points) - goals[..., :3], axis=2)

    def _judge(self, poses: Array, misses: Array) -> tuple[Mask, Mask]:
        """Which poses are solutions, and in the others, which joints to draw again."""
        body = self.body
        arrived, touching = misses.max(axis=1) < TOLERANCE_M, body.gaps(poses) < 0
        solved = arrived & (body.clearance(poses, 0.0) >= 0) & (body.enclosed(poses) < 0)
        rows = np.flatnonzero(solved)
        for row, pair, _ in body.hidden_touches(poses[rows]):
            solved[rows[row]], touching[rows[row], pair] = False, True
        worst = ~arrived[:, None] & (misses >= 0.5 * misses.max(axis=1, keepdims=True))
        near = misses.max(axis=1, keepdims=True) < _HOPELESS_M
        in_the_way = ((touching & near) @ body.between) @ self._limbs.T
        return solved, (worst | in_the_way) @ self._limbs

    def _place_base(self, poses: Array, goals: Array) -> Array:
        """Moves a floating body, as it is, to where its points are nearest their goals."""
        if self._floating and len(poses):
            poses[:, :BASE], shares = 0.0, self._weights**2 / np.sum(self._weights**2)
            ours, theirs = self.body.places(poses, self._points), goals[..., :3]
            middle, target = shares @ ours, shares @ theirs
            spread = np.einsum(
                "k,bki,bkj->bij", shares, theirs - target[:, None], ours - middle[:, None]
            )
            left, _, right = np.linalg.svd(spread + 1e-9 * np.eye(3))
            left[..., 2] *= np.linalg.det(left @ right)[:, None]
            turn = Rotation.from_matrix(left @ right)
            poses[:, :BASE] = base_joints(target - turn.apply(middle), turn)
        return poses
