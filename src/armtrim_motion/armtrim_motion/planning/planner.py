"""The planner's public interface."""

import contextlib
import math
import os
import time as wall
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.files import expand_home
from armtrim.robot.robot import Robot, require_robot
from armtrim_motion.arguments import as_poses, finite_numbers, one_or_each, require_number
from armtrim_motion.kernels.ik import SOLVED
from armtrim_motion.kernels.lbfgs import minimise
from armtrim_motion.kernels.simd import is_cached
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.constrained_search import allowed_goals, constrained_search
from armtrim_motion.planning.constraints import Constraint, PathConstraints
from armtrim_motion.planning.goals import Goal, goal_poses, hold_other_joints, require_start
from armtrim_motion.planning.ik import Targets
from armtrim_motion.planning.initial_guess import along_path
from armtrim_motion.planning.limits import planning_limits
from armtrim_motion.planning.lines import MAX_WAYPOINTS, Approach, Line, approaches_to, follow_line
from armtrim_motion.planning.optimisation import ROUGH_STAGE, SPANS, optimise
from armtrim_motion.planning.path_timing import joined_plan
from armtrim_motion.planning.plan import OUT_OF_TIME, Plan, PlanningError
from armtrim_motion.planning.retiming import checked_plan, is_at_rest, slowed
from armtrim_motion.planning.scene import Scene
from armtrim_motion.planning.search import PathFinder, search

_JOINTS_FOR_A_POSE = 6


class Planner:
    """Plans the quickest motion that it can find within an arm's limits, including torque.

    A planner serves one thread at a time.

    Args:
        robot: From `load_robot`. Its URDF's collision shapes become spheres.
        scene: The obstacles. `planner.scene` can be set again at any time.
        srdf: Says which links may touch. Without one, a link may touch the one that it is jointed
            to. Links that always overlap are left out, with a warning.
        model: A model folder, for identified inertias and friction. None uses the URDF alone.
        payload_kg, tool: A point mass at that link's origin; see `carry`.
        joint_limits: A file such as MoveIt's joint_limits.yaml.
        max_acceleration, max_jerk: One number, or one for each joint. The lowest of these, the
            file's and the profile's counts. If none is stated, they are 15 and 500.
        velocity_share, acceleration_share, torque_share: The fraction of each limit to use.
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
        joint_limits: str | os.PathLike[str] | None = None,
        max_acceleration: ArrayLike | None = None,
        max_jerk: ArrayLike | None = None,
        velocity_share: float = 1.0,
        acceleration_share: float = 1.0,
        torque_share: float = 1.0,
        clearance_m: float = 0.0,
    ) -> None:
        require_robot(robot)
        limits_file = expand_home(joint_limits) if joint_limits else None
        limits = planning_limits(robot, limits_file, max_acceleration, max_jerk)
        arm = CollisionModel(robot, expand_home(srdf) if srdf else None, clearance_m, limits)
        max_rates = arm.joints["max_rates"]
        max_rates[:] = np.column_stack([arm.top_speed, limits.acceleration, limits.jerk])
        max_rates[:, 0] *= require_number("velocity share", velocity_share, 1e-3, 1)
        max_rates[:, 1] *= require_number("acceleration share", acceleration_share, 1e-3, 1)
        arm.joints["max_torque"] *= require_number("torque share", torque_share, 1e-3, 1)
        if model:
            from armtrim.registry.store import load_version

            arm.set_physics(load_version(robot, model).physics)
        self.collision_model = arm
        self.path_finder = PathFinder(arm)
        self._has_kernels = False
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
        constraints: Sequence[Constraint] = (),
        approach_m: ArrayLike = 0.0,
        approach_speed_m_s: float = math.inf,
        time_limit_s: float = 10.0,
        seed: int = 0,
    ) -> Plan:
        """Plan a motion from `start`, (n,), where the arm may be moving, to rest at `goal`.

        The goal is joint positions, (n,) or by joint name, or else poses, (4, 4), or positions,
        (3,), by link name. Joints that it does not involve stand still.

        The whole motion keeps to the `constraints`. With `approach_m`, it ends in a straight line
        of that length along the z axis of the goal's link, or along a vector, (3,), in that link's
        frame, at up to `approach_speed_m_s`. Both need a start at rest.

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
        if constraints or np.count_nonzero(approach_m):
            speed_m_s = require_number("approach speed", approach_speed_m_s, 1e-4, math.inf)
            approach = Approach(approach_m, speed_m_s) if np.any(approach_m) else None
            return self._plan_within(state, goal, constraints, approach, deadline, seed)
        goals = goal_poses(arm, goal, state, state[0], seed % 2**32)
        with arm.relaxed_clearance(state[0]):
            return search(self.path_finder, state, goals, deadline, seed)

    def plan_line(
        self,
        start: ArrayLike,
        link: str,
        waypoints: ArrayLike,
        *,
        speed_m_s: ArrayLike = math.inf,
        blend_m: ArrayLike = 0.0,
        constraints: Sequence[Constraint] = (),
    ) -> Plan:
        """Plan a motion from rest at `start`, (n,), in which a link moves along straight lines.

        Args:
            start: The joint positions, whose configuration the arm keeps.
            link: The link whose origin follows the lines.
            waypoints: One or more poses, (M, 4, 4), between which the link turns evenly. With
                positions, (M, 3), it keeps its orientation, unless fewer than six joints move it.
            speed_m_s: The link's top speed, or that on the way to each waypoint.
            blend_m: The distance from a waypoint, or from each, within which its corner is rounded.
                At zero the arm stops there.
            constraints: The motion fails if the lines break one of them.

        Raises:
            PlanningError: If the arm cannot follow the lines. Its `cause` and `place` say why and
                where.
        """
        arm = self.collision_model
        state = np.zeros((3, len(arm.joints)))
        state[0] = finite_numbers("start", start, len(arm.joints))
        poses = as_poses(link, waypoints).reshape(-1, 4, 4)
        if not 0 < len(poses) <= MAX_WAYPOINTS:
            raise InputError(f"a line should have 1 to {MAX_WAYPOINTS} waypoints, not {len(poses)}")
        movers = Targets(arm, {link: poses}).movers
        if not movers.any():
            raise InputError(f"the link '{link}' is fixed to the base")
        oriented = np.shape(waypoints)[-1] == 4
        if not oriented:
            poses[:, :3, :3] = arm.link_poses(link, state[0])[:3, :3]
        speeds_m_s = one_or_each("tool speed", speed_m_s, 1e-4, math.inf, len(poses))
        blends_m = one_or_each("blend radius", blend_m, 0, math.inf, len(poses))
        require_start(arm, state)
        rules = PathConstraints(arm, constraints, state[0])
        speeds_m_s = np.minimum(speeds_m_s, rules.max_speeds_m_s.get(link, math.inf))
        line = Line(
            link=link,
            poses=poses,
            oriented=oriented or movers.sum() >= _JOINTS_FOR_A_POSE,
            speeds_m_s=np.broadcast_to(speeds_m_s, len(poses)),
            blends_m=np.broadcast_to(blends_m, len(poses)),
        )
        with arm.limited_to(rules.limits), arm.relaxed_clearance(state[0]):
            hold_other_joints(arm, state[0], movers)
            return self._finished(follow_line(arm, state[0], line), rules)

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

    def _plan_within(
        self,
        state: Array,
        goal: Goal,
        constraints: Sequence[Constraint],
        approach: Approach | None,
        deadline: float,
        seed: int,
    ) -> Plan:
        """Do the work of `plan` for a motion that has constraints or an approach."""
        arm = self.collision_model
        if not is_at_rest(state):
            raise InputError("a motion with constraints or an approach must start at rest")
        start = state[0]
        rules = PathConstraints(arm, constraints, start)
        with arm.limited_to(rules.limits):
            goals = goal_poses(arm, goal, state, start, seed % 2**32)
            goals = allowed_goals(arm, rules, goal, goals, start)
            with arm.relaxed_clearance(start):
                approaches = []
                if approach is not None:
                    approaches = approaches_to(arm, goal, goals, approach, rules.max_speeds_m_s)
                    goals = np.array([points[0] for points in approaches])
                plan = self._search_within(rules, state, goals, deadline, seed)
                plan = slowed(arm, plan, rules.max_speeds_m_s)
                if not approaches:
                    return plan
                reached = np.abs(goals - plan.position[-1]).max(axis=1).argmin()
                with_rests = np.pad(plan.position, ((2, 2), (0, 0)), "edge")
                return self._finished([with_rests, approaches[reached]], rules)

    def _search_within(
        self, rules: PathConstraints, state: Array, goals: Array, deadline: float, seed: int
    ) -> Plan:
        """Return the quickest motion if it happens to meet the constraints, or else search on."""
        if not rules.on_poses:
            return search(self.path_finder, state, goals, deadline, seed)
        with contextlib.suppress(PlanningError):
            plan = search(self.path_finder, state, goals, -math.inf, seed)
            if rules.are_met(plan.position).all():
                return plan
        return constrained_search(self.collision_model, rules, state[0], goals, deadline, seed)

    def _finished(self, pieces: list[Array], rules: PathConstraints) -> Plan:
        """Join the timed pieces of a motion, and check the whole."""
        arm = self.collision_model
        plan = joined_plan(arm, pieces)
        if plan is None:
            raise PlanningError(OUT_OF_TIME, "no timing of the line kept to the limits")
        rules.require_met(plan.position, "the line")
        return slowed(arm, plan, rules.max_speeds_m_s)

    def deadline(self, time_limit_s: float) -> float:
        """Return the time on the monotonic clock at which a search that starts now must end.

        It first compiles the kernels if they need it. Otherwise a computer's first plan would get
        only one attempt.
        """
        time_limit_s = require_number("time limit", time_limit_s, 0, math.inf)
        if not (self._has_kernels or minimise.signatures or is_cached()):
            self.compile()
        self._has_kernels = True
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
        with arm.allowing(state[:1]):
            checked_plan(arm, spline, state, home, min_duration_s=1.0)
        arm.first_contact(spline.points)
        arm.item_gaps(spline.points[:1], 0.0)
