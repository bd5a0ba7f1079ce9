"""Collision-free inverse kinematics, for one tool frame or several at once."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError
from armtrim_motion.arguments import as_poses
from armtrim_motion.kernels.ik import COLLIDING, OUT_OF_REACH, SOLVED, IkSettings, solve_ik
from armtrim_motion.kernels.tables import CELL, TOOL, Table, flatten_pose, new_table
from armtrim_motion.planning.sphere_model import SphereModel
from armtrim_motion.planning.tables import dense

TOLERANCE_M = 1e-4
TURN_WEIGHT_M_RAD = 0.3  # converts an orientation error to an equivalent position error
DEFAULT_ROUNDS = 64


class Targets:
    """A batch of inverse kinematics problems.

    Args:
        arm: The arm in its scene.
        targets: Poses, (..., 4, 4), or positions, (..., 3), by link name.

    Attributes:
        tools: The kernels' table of those links.
        batch: The shape of the targets' leading axes.
        frames: The targets, (B, tools, 12), with the leading axes flattened.
    """

    def __init__(self, arm: SphereModel, targets: Mapping[str, ArrayLike]) -> None:
        if not (isinstance(targets, Mapping) and targets):
            raise InputError("the targets should map at least one link's name to its pose")
        self._arm = arm
        self.tools = new_table(TOOL, len(targets))
        frames = []
        for tool, (link, target) in zip(self.tools, targets.items(), strict=True):
            body, placement = arm.tree.locate(link)
            frames.append(flatten_pose(as_poses(link, target)))
            has_orientation = np.shape(target)[-1] == 4
            tool["body"] = body
            tool["placement"] = flatten_pose(placement)
            tool["turn_weight"] = TURN_WEIGHT_M_RAD if has_orientation else 0.0
        if len({frame.shape for frame in frames}) > 1:
            raise InputError("the links' targets differ in number")
        self.batch = frames[0].shape[:-1]
        self.frames = np.stack(frames, axis=-2).reshape(-1, len(frames), 12)

    @property
    def movers(self) -> Mask:
        """Which joints, (n,), move at least one of the links."""
        tree = self._arm.tree
        movers = np.zeros(len(self._arm.joints), bool)
        for body in self.tools["body"]:
            movers[tree.bodies["driver"][tree.chain(body)]] = True
        return movers

    def solve(
        self, seeds: Array, rounds: int = DEFAULT_ROUNDS, seed: int = 0
    ) -> tuple[Array, Table]:
        """Return a pose for each target, (B, n), and the kernel's outcome for each, (B,).

        `seeds` is (B, n), where a row of NaN asks for a random seed. A single target may be given
        many rows of seeds, to be solved many times.
        """
        arm = self._arm
        n = len(arm.joints)
        frames = dense(np.broadcast_to(self.frames, (len(seeds), len(self.tools), 12)))
        poses = dense(np.clip(seeds, arm.joints["lower"], arm.joints["upper"]))
        system = new_table(CELL, (n + 1) * n).reshape(n + 1, n)
        bounds = arm.box(np.zeros((1, n)))
        outcomes = np.zeros(len(poses), np.int64)
        settings = IkSettings(rounds, TOLERANCE_M, seed)
        solve_ik(arm.tables, settings, self.tools, frames, bounds, system, poses, outcomes)
        # The kernel knows only spheres, and only the surfaces of the scene's meshes.
        reached = outcomes != OUT_OF_REACH
        free = arm.are_free(poses[reached])
        outcomes[reached] = np.where(free, SOLVED, COLLIDING)
        return poses, outcomes
