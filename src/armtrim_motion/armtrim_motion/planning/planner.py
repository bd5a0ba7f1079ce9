"""The planner's interface."""

import math
import os
import time as wall
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.files import expand_home
from armtrim.robot.robot import Robot, require_robot
from armtrim_motion.arguments import finite_numbers, one_or_each, require_number
from armtrim_motion.kernels.ik import SOLVED
from armtrim_motion.kernels.simd import is_cached
from armtrim_motion.kernels.trajopt import minimise
from armtrim_motion.planning import search as optimise
from armtrim_motion.planning import search as seeds
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.ik import Goal, Targets, goal_poses, hold_others, require_start
from armtrim_motion.planning.scene import Scene
from armtrim_motion.planning.search import STEP_S, search
from armtrim_motion.planning.spline import Plan


class Planner:
    """Plans the quickest motion that it can find within an arm's limits, torque among them.

    It is for one thread at a time.

    Args:
        robot: From `load_robot`. Its URDF's collision shapes become spheres.
        scene: The obstacles. `planner.scene` can be set again at any time.
        srdf: Says which links may touch. Without one: neighbours, and links that always overlap.
        model: A model folder, for identified inertias and friction. None: the URDF alone.
        payload_kg, tool: A point mass at that link's origin; see `carry`.
        max_acceleration, max_jerk: One number, or one for each joint.
        velocity_share, torque_share: How much of the robot's limits a motion may use.
        clearance_m: The least distance to any obstacle, or less if the start is already nearer.
    """

    def __init__(
        self,
        robot: Robot,
        scene: Scene | None = None,
        *,
        srdf: str | os.PathLike[str] | None = None,
        model: str | os.PathLike[str] | None = None,
        payload_kg: float = 0.0,
        tool: str | None = None,
        max_acceleration: ArrayLike = 15.0,
        max_jerk: ArrayLike = 500.0,
        velocity_share: float = 1.0,
        torque_share: float = 1.0,
        clearance_m: float = 0.0,
    ) -> None:
        require_robot(robot)
        self.collision_model = arm = CollisionModel(
            robot, expand_home(srdf) if srdf else None, clearance_m
        )
        rates, count = arm.joints["max_rates"], len(robot.joints)
        rates[:, 0] = arm.top_speed * require_number("velocity share", velocity_share, 1e-3, 1)
        rates[:, 1] = one_or_each("acceleration limit", max_acceleration, 1e-3, 1e6, count)
        rates[:, 2] = one_or_each("jerk limit", max_jerk, 1e-3, 1e9, count)
        arm.joints["max_torque"] *= require_number("torque share", torque_share, 1e-3, 1)
        if model:
            from armtrim.registry.store import load_version

            arm.set_physics(load_version(robot, model).physics)
        self._sampler = seeds.Sampler(arm)
        self.carry(payload_kg, tool)
        self.scene = scene or Scene()

    @property
    def scene(self) -> Scene:
        return self.collision_model.scene

    @scene.setter
    def scene(self, scene: Scene) -> None:
        self.collision_model.enter(scene)

    @property
    def warnings(self) -> list[str]:
        """What the description leaves unchecked, such as a joint with no torque limit."""
        return self.collision_model.blind_spots() + self.scene._warnings

    def carry(self, payload_kg: float, tool: str | None) -> None:
        """From now on, a point mass at the link `tool`, on top of whatever the model holds."""
        payload_kg = require_number("payload", payload_kg, 0, 1e4)
        if payload_kg and tool is None:
            raise InputError("a payload needs a tool: the link at which it is held")
        if tool is not None and not self.collision_model.tree.locate(tool)[0]:
            raise InputError(f"the tool '{tool}' is fixed to the base")
        self.collision_model.carry(payload_kg, tool)

    def plan(
        self,
        start: ArrayLike,
        goal: Goal,
        *,
        velocity: ArrayLike | None = None,
        acceleration: ArrayLike | None = None,
        time_limit_s: float = 10.0,
        seed: int = 0,
    ) -> Plan:
        """A motion from `start`, (n,), where the arm may be moving, to rest at `goal`.

        `goal` is (n,); or positions by joint name; or by link name, poses (4, 4) or positions (3,).
        Joints that it does not involve stand still.

        Raises:
            PlanningError: With its cause.
        """
        deadline, rest = self._deadline(time_limit_s), np.zeros(len(self.collision_model.joints))
        given = {"start": start, "velocity": velocity, "acceleration": acceleration}
        state = np.array(
            [finite_numbers(k, rest if v is None else v, len(rest)) for k, v in given.items()]
        )
        require_start(self.collision_model, state)
        goals = goal_poses(self.collision_model, goal, state, state[0], seed % 2**32)
        with self.collision_model.eased(state[0]):
            return search(self._sampler, state, goals, deadline, seed, 2 * STEP_S)

    def inverse_kinematics(
        self, targets: Mapping[str, ArrayLike], *, near: ArrayLike | None = None, seed: int = 0
    ) -> Array:
        """Collision-free poses, (..., n), within 0.1 mm and 0.4 mrad. NaN where none was found.

        `targets` holds poses, (..., 4, 4), or positions, (..., 3), by link name. The search starts
        from `near`, (n,), where the joints that move none of the links also stay.
        """
        arm, wanted = self.collision_model, Targets(self.collision_model, targets)
        given = None if near is None else finite_numbers("pose 'near'", near, len(arm.joints))
        hold_others(arm, first := arm.within_limits(given), wanted.movers)
        starts = np.full((math.prod(wanted.batch), len(first)), np.nan if near is None else first)
        poses, outcomes = wanted.solve(starts, seed=seed % 2**32)
        poses[outcomes != SOLVED] = np.nan
        return poses.reshape(*wanted.batch, len(first))

    def _deadline(self, time_limit_s: float) -> float:
        """Compiling does not count, or a computer's first plan would get only one attempt."""
        time_limit_s = require_number("time limit", time_limit_s, 0, math.inf)
        if not (minimise.signatures or is_cached()):
            self.compile()
        return wall.monotonic() + time_limit_s

    def compile(self) -> None:
        """Runs every kernel once, so that no later call waits for the compiler or the cache."""
        arm, home = self.collision_model, self.collision_model.robot.home
        state = np.array([home, 0 * home, 0 * home])
        self.inverse_kinematics({arm.robot.links[-1].name: np.zeros((0, 3))})
        self._sampler.path(home, home[None], 0, 0)
        guess = seeds.along(arm, state, np.array([home, home]), optimise.SPANS, 1.0)
        arm.clearance(optimise.optimised(arm, state, guess, optimise.ROUGH, 1.0).points)
