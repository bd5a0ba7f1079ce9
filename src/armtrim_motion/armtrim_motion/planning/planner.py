"""The planner's public interface."""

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
from armtrim_motion.kernels.lbfgs import minimise
from armtrim_motion.kernels.simd import is_cached
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.goals import Goal, goal_poses, hold_other_joints, require_start
from armtrim_motion.planning.ik import Targets
from armtrim_motion.planning.initial_guess import along_path
from armtrim_motion.planning.optimisation import ROUGH_STAGE, SPANS, optimise
from armtrim_motion.planning.plan import Plan
from armtrim_motion.planning.scene import Scene
from armtrim_motion.planning.search import PathFinder, search


class Planner:
    """Plans the quickest motion that it can find within an arm's limits, including torque.

    A planner serves one thread at a time.

    Args:
        robot: From `load_robot`. Its URDF's collision shapes become spheres.
        scene: The obstacles. `planner.scene` can be set again at any time.
        srdf: Says which links may touch. Without one, neighbouring links may, and so may links
            that always overlap.
        model: A model folder, for identified inertias and friction. None uses the URDF alone.
        payload_kg, tool: A point mass at that link's origin; see `carry`.
        max_acceleration, max_jerk: One number, or one for each joint. Lower limits that the
            profile states count in their place.
        velocity_share, torque_share: The fraction of the robot's limits that a motion may use.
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
        arm = CollisionModel(robot, expand_home(srdf) if srdf else None, clearance_m)
        n = len(robot.joints)
        max_rates = arm.joints["max_rates"]
        max_rates[:, 0] = arm.top_speed * require_number("velocity share", velocity_share, 1e-3, 1)
        max_rates[:, 1] = one_or_each("acceleration limit", max_acceleration, 1e-3, 1e6, n)
        max_rates[:, 2] = one_or_each("jerk limit", max_jerk, 1e-3, 1e9, n)
        stated = robot.profile.limits
        if stated and (stated.acceleration or stated.jerk):
            max_rates[:, 1] = np.minimum(max_rates[:, 1], robot.limits.acceleration)
            max_rates[:, 2] = np.minimum(max_rates[:, 2], robot.limits.jerk)
        arm.joints["max_torque"] *= require_number("torque share", torque_share, 1e-3, 1)
        if model:
            from armtrim.registry.store import load_version

            arm.set_physics(load_version(robot, model).physics)
        self.collision_model = arm
        self.path_finder = PathFinder(arm)
        self.carry(payload_kg, tool)
        self.scene = scene or Scene()

    @property
    def scene(self) -> Scene:
        """The obstacles and the held objects. Setting it takes effect from the next plan."""
        return self.collision_model.scene

    @scene.setter
    def scene(self, scene: Scene) -> None:
        self.collision_model.enter(scene)

    @property
    def warnings(self) -> list[str]:
        """What the description leaves unchecked, such as a joint with no torque limit."""
        return self.collision_model.unchecked_parts() + self.scene.warnings

    def carry(self, payload_kg: float, tool: str | None) -> None:
        """Plan from now on with a point mass at the link `tool`, on top of the model's own."""
        payload_kg = require_number("payload", payload_kg, 0, 1e4)
        if payload_kg and tool is None:
            raise InputError("a payload needs a tool: the link at which it is held")
        if tool is not None:
            body, _ = self.collision_model.tree.locate(tool)
            if body == 0:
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
        """Plan a motion from `start`, (n,), where the arm may be moving, to rest at `goal`.

        The goal is joint positions, (n,) or by joint name, or else poses, (4, 4), or positions,
        (3,), by link name. Joints that it does not involve stand still.

        Raises:
            PlanningError: If no motion was found. Its `cause` says why.
        """
        deadline = self.deadline(time_limit_s)
        arm = self.collision_model
        n = len(arm.joints)
        state = np.zeros((3, n))
        state[0] = finite_numbers("start", start, n)
        if velocity is not None:
            state[1] = finite_numbers("velocity", velocity, n)
        if acceleration is not None:
            state[2] = finite_numbers("acceleration", acceleration, n)
        require_start(arm, state)
        goals = goal_poses(arm, goal, state, state[0], seed % 2**32)
        with arm.relaxed_clearance(state[0]):
            return search(self.path_finder, state, goals, deadline, seed)

    def inverse_kinematics(
        self, targets: Mapping[str, ArrayLike], *, near: ArrayLike | None = None, seed: int = 0
    ) -> Array:
        """Return collision-free joint positions, (..., n), or NaN where none were found.

        `targets` holds poses, (..., 4, 4), or positions, (..., 3), by link name. They are met to
        within 0.1 mm and 0.4 mrad. The search starts from `near`, (n,), which is also where the
        joints that move none of the links stay.
        """
        arm = self.collision_model
        n = len(arm.joints)
        problems = Targets(arm, targets)
        seeds = np.full((math.prod(problems.batch), n), np.nan)
        if near is None:
            rest_pose = arm.within_limits(None)
        else:
            rest_pose = arm.within_limits(finite_numbers("pose 'near'", near, n))
            seeds[:] = rest_pose
        hold_other_joints(arm, rest_pose, problems.movers)
        poses, outcomes = problems.solve(seeds, seed=seed % 2**32)
        poses[outcomes != SOLVED] = np.nan
        return poses.reshape(*problems.batch, n)

    def deadline(self, time_limit_s: float) -> float:
        """Return the time on the monotonic clock at which a search that starts now must end.

        It first compiles the kernels if they need it. Otherwise a computer's first plan would get
        only one attempt.
        """
        time_limit_s = require_number("time limit", time_limit_s, 0, math.inf)
        if not (minimise.signatures or is_cached()):
            self.compile()
        return wall.monotonic() + time_limit_s

    def compile(self) -> None:
        """Run every kernel once, so that no later call waits for the compiler or the cache."""
        arm = self.collision_model
        home = arm.robot.home
        state = np.zeros((3, len(home)))
        state[0] = home
        self.inverse_kinematics({arm.robot.links[-1].name: np.zeros((0, 3))})
        self.path_finder.find(home, home[None], attempt=0, seed=0)
        guess = along_path(arm, state, np.array([home, home]), SPANS, min_duration_s=1.0)
        spline = optimise(arm, state, guess, ROUGH_STAGE, min_duration_s=1.0)
        arm.clearance(spline.points)
