"""The planner: a seed, optimisation and a dense check, over again until one passes."""

import itertools
import math
import os
import time as wall
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim._files import expand_home
from armtrim._model.physics import Physics
from armtrim._robot.robot import Robot
from armtrim_motion import _optimise as optimise
from armtrim_motion import _seeds as seeds
from armtrim_motion._arm import Arm
from armtrim_motion._finish import STEP_S, finished, with_short_ramps
from armtrim_motion._goals import Goal, goal_poses, hold_others, joint_values, require_standing
from armtrim_motion._ik import Targets
from armtrim_motion._kernels.ik import SOLVED
from armtrim_motion._results import OUT_OF_TIME, START_IN_COLLISION, TOO_HEAVY, Plan, PlanningError
from armtrim_motion._scene import Scene
from armtrim_motion._spline import Spline
from armtrim_motion._tabulate import set_actuators

UNLIMITED_SPEED = 2.0  # rad/s or m/s, for a joint whose description states none
_PATIENT_ATTEMPTS = 2  # before a motion that stops at every corner is good enough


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
        clearance_m: The least distance to any obstacle.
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
        _require("clearance", clearance_m, 0, 1)
        self._arm = arm = Arm(robot, expand_home(srdf) if srdf else None, clearance_m)
        limits, count = robot._limits, len(robot.joints)
        speed = np.where(np.isinf(limits.velocity), UNLIMITED_SPEED, limits.velocity)
        rates = arm.joints["max_rates"]
        rates[:, 0] = speed * _require("velocity share", velocity_share, 1e-3, 1)
        rates[:, 1] = _require("acceleration limit", max_acceleration, 1e-3, 1e6, count)
        rates[:, 2] = _require("jerk limit", max_jerk, 1e-3, 1e9, count)
        arm.joints["max_torque"] = limits.torque * _require("torque share", torque_share, 1e-3, 1)
        physics = Physics.nominal(robot)
        if model:
            from armtrim._model.store import load_version  # onnxruntime is slow to import

            physics = load_version(robot, model).physics
        self._use(physics)
        self._sampler = seeds.Sampler(arm)
        self.carry(payload_kg, tool)
        self.scene = scene or Scene()

    @property
    def scene(self) -> Scene:
        return self._arm.scene

    @scene.setter
    def scene(self, scene: Scene) -> None:
        self._arm.enter(scene)

    def carry(self, payload_kg: float, tool: str | None) -> None:
        """From now on, a point mass at the link `tool`, on top of whatever the model holds."""
        if _require("payload", payload_kg, 0, 1e4) and tool is None:
            raise InputError("a payload needs a tool: the link at which it is held")
        if tool is not None and not self._arm.tree.locate(tool)[0]:
            raise InputError(f"the tool '{tool}' is fixed to the base")
        self._arm.tree.set_masses(self._inertias, payload_kg, tool)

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
        deadline = wall.monotonic() + float(_require("time limit", time_limit_s, 0, math.inf))
        rest = np.zeros(len(self._arm.joints))
        given = {"start": start, "velocity": velocity, "acceleration": acceleration}
        state = np.array(
            [joint_values(self._arm, k, rest if v is None else v) for k, v in given.items()]
        )
        self._require_start(state)
        goals = goal_poses(self._arm, goal, state, state[0], seed % 2**32)
        return self._search(state, goals, deadline, seed, 2 * STEP_S)

    def inverse_kinematics(
        self, targets: Mapping[str, ArrayLike], near: ArrayLike | None = None, seed: int = 0
    ) -> Array:
        """Collision-free poses, (..., n), within 0.1 mm and 0.4 mrad. NaN where none was found.

        `targets` holds poses, (..., 4, 4), or positions, (..., 3), by link name. The search starts
        from `near`, (n,), where the joints that move none of the links also stay.
        """
        arm, wanted = self._arm, Targets(self._arm, targets)
        first = arm.robot._home if near is None else joint_values(arm, "pose 'near'", near)
        first = np.clip(first, arm.robot._limits.lower, arm.robot._limits.upper)
        hold_others(arm, first, wanted.movers)
        starts = np.full((math.prod(wanted.batch), len(first)), np.nan if near is None else first)
        poses, outcomes = wanted.solve(starts, seed=seed % 2**32)
        poses[outcomes != SOLVED] = np.nan
        return poses.reshape(*wanted.batch, len(first))

    def _use(self, physics: Physics) -> None:
        """Its masses count from the next `carry`."""
        self._physics, self._inertias = physics, physics.loaded(self._arm.robot)
        self._actuators = physics.actuators if physics.actuators.coefficients.any() else None
        set_actuators(self._arm.joints, physics.actuators)

    def _compile(self) -> None:
        """Runs every kernel once, so that no later call waits for the compiler or the cache."""
        arm, home = self._arm, self._arm.robot._home
        state = np.array([home, 0 * home, 0 * home])
        self.inverse_kinematics({arm.robot._links[-1].name: np.zeros((0, 3))})
        self._sampler.path(home, home[None], 0, 0)
        guess = seeds.along(arm, state, np.array([home, home]), optimise.SPANS, 1.0)
        arm.clearance(optimise.optimised(arm, state, guess, optimise.ROUGH, 1.0).points)

    def _require_start(self, state: Array) -> None:
        arm = self._arm
        too_fast = np.abs(state[1:]) > (1 + 1e-6) * arm.joints["max_rates"].T[:2]
        for order, joint in np.argwhere(too_fast):
            name = ("velocity", "acceleration")[order]
            cause = f"{arm.robot.joints[joint]} starts beyond its {name} limit"
            raise InputError(f"{cause}, at {state[1 + order, joint]:.4g}")
        if contact := arm.contact(state[0]):
            raise PlanningError(START_IN_COLLISION, contact)
        require_standing(arm, state[0], "start")

    def _search(
        self, state: Array, goals: Array, deadline: float, seed: int, min_duration_s: float
    ) -> Plan:
        arm, from_rest, paths, heavy = self._arm, not state[1:].any(), 0, 0
        stop = seeds.resting_place(arm, state)
        origin = state[0] if from_rest or arm.contact(stop) else stop
        for attempt in itertools.count():
            path = self._sampler.path(origin, goals, attempt, seed)
            if path is not None:
                paths += 1
                path = path if from_rest else np.vstack([state[0], path])
                spans = optimise.SPANS + 8 * min(attempt, 3)
                guess = seeds.along(arm, state, path, spans, min_duration_s)
                if plan := self._refined(state, guess, min_duration_s):
                    return plan
                heavy += self._too_heavy(path)
                if from_rest and paths > _PATIENT_ATTEMPTS:
                    plan = finished(
                        arm, self._actuators, seeds.stopping_at_corners(path), True, min_duration_s
                    )
                    if plan:
                        return plan
            if wall.monotonic() > deadline:
                break
        if paths and heavy == paths:
            raise PlanningError(
                TOO_HEAVY, "a free path exists, but none was found on which it can be held"
            )
        found = "no motion along the free paths kept to the limits" if paths else "no free path"
        raise PlanningError(OUT_OF_TIME, f"{found} in {attempt + 1} attempts")

    def _too_heavy(self, path: Array) -> bool:
        share = np.linspace(0, 1, 8)[:, None, None]
        poses = (path[:-1] + share * np.diff(path, axis=0)).reshape(1, -1, path.shape[1])
        return bool(self._arm.torques(poses)[1].max() > 1)

    def _refined(self, state: Array, spline: Spline, min_duration_s: float) -> Plan | None:
        spline = optimise.optimised(self._arm, state, spline, optimise.ROUGH, min_duration_s)
        for stage in optimise.FINE:
            spline = optimise.optimised(self._arm, state, spline, stage, min_duration_s)
            from_rest = not state[1:].any()
            quicker = with_short_ramps(self._arm, spline) if from_rest else None
            if plan := finished(
                self._arm, self._actuators, quicker or spline, from_rest, min_duration_s
            ):
                return plan
        return None


def _require(name: str, value: ArrayLike, low: float, high: float, count: int = 0) -> Array:
    """One number or, given a `count`, that many."""
    values = np.array(value, float)
    if values.shape not in ((), (count or -1,)) or not ((low <= values) & (values <= high)).all():
        each = f", or {count} such numbers" if count else ""
        raise InputError(f"the {name} should be from {low:g} to {high:g}{each}, not {values}")
    return values
