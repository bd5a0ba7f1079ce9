"""Collision-free inverse kinematics, for one tool frame or several at once."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim_motion._arguments import as_poses
from armtrim_motion._arm import Arm
from armtrim_motion._kernels import ik, tables
from armtrim_motion._kernels.tables import Table, flat, new_table

TOLERANCE_M = 1e-4
TURN_WEIGHT_M_RAD = 0.3
ROUNDS = 64


class Targets:
    """Poses, (..., 4, 4), or positions, (..., 3), by link. Their leading axes are a batch."""

    def __init__(self, arm: Arm, targets: Mapping[str, ArrayLike]) -> None:
        if not (isinstance(targets, Mapping) and targets):
            raise InputError("the targets should map at least one link's name to its pose")
        self._arm, self.tools = arm, new_table(tables.TOOL, len(targets))
        frames = []
        for tool, (link, target) in zip(self.tools, targets.items(), strict=True):
            tool["body"], placement = arm.tree.locate(link)
            tool["placement"], poses = flat(placement), as_poses(link, target)
            tool["turn_weight"] = TURN_WEIGHT_M_RAD * (np.shape(target)[-1] == 4)
            frames.append(flat(poses))
        if len({frame.shape for frame in frames}) > 1:
            raise InputError("the links' targets differ in number")
        self.batch = frames[0].shape[:-1]
        self.frames = np.stack(frames, axis=-2).reshape(-1, len(frames), 12)

    @property
    def movers(self) -> np.ndarray:
        """(n,): whether a joint moves any of the links."""
        tree = self._arm.tree
        rows = [row for body in self.tools["body"] for row in tree.chain(body)]
        return np.isin(np.arange(len(self._arm.joints)), tree.bodies["driver"][rows])

    def solve(self, seeds: Array, rounds: int = ROUNDS, seed: int = 0) -> tuple[Array, Table]:
        """Poses, (B, n), and the kernel's outcome for each. A row of NaN in `seeds` is no seed.

        One target may have many rows of seeds, to be solved many times.
        """
        arm, count = self._arm, len(self._arm.joints)
        frames = np.array(
            np.broadcast_to(self.frames, (len(seeds), *self.frames.shape[1:])), order="C"
        )
        poses = np.array(np.clip(seeds, arm.joints["lower"], arm.joints["upper"]), order="C")
        system = new_table(tables.CELL, (count + 1) * count).reshape(count + 1, count)
        box, outcomes = arm.box(np.zeros((1, count))), np.zeros(len(poses), np.int64)
        effort = ik.Effort(rounds, TOLERANCE_M, seed)
        ik.reach(arm.tables, effort, self.tools, frames, box, system, poses, outcomes)
        outcomes[(outcomes == ik.SOLVED) & (arm.enclosed(poses) >= 0)] = ik.COLLIDING
        return poses, outcomes
