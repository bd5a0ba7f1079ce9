"""Receding-horizon planning: each plan starts from the state that the one before has reached."""

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_motion.arguments import finite_numbers
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.goals import (
    Goal,
    goal_poses,
    hold_other_joints,
    require_start,
    time_at_full_speed,
)
from armtrim_motion.planning.initial_guess import stopping_pose, warm_start
from armtrim_motion.planning.optimisation import SPANS, refine
from armtrim_motion.planning.plan import PATH_BLOCKED, Plan, PlanningError
from armtrim_motion.planning.planner import Planner
from armtrim_motion.planning.retiming import STEP_S, is_at_rest
from armtrim_motion.planning.scene import Scene
from armtrim_motion.planning.search import search
from armtrim_motion.planning.spline import Spline

HORIZON_S = 0.4  # a new goal is reached no sooner, so that the arm approaches a near one gently
_MAX_USAGE_UNDER_WAY = 1.02  # a smaller overload is an estimate that drifts, and no reason to stop

# How far a goal has moved is measured in seconds at full speed.
_GOAL_UNMOVED_S = 1e-6
_MAX_WARM_START_JUMP_S = 0.25  # a goal that jumps further gets a fresh search


class Follower:
    """Follows a goal that moves, with continuous acceleration.

    Every plan is checked and ends at rest, so the arm is safe on the last one if updates stop.

    Args:
        planner: Its scene and payload may change between updates.
        start: Where the arm rests, (n,).

    Attributes:
        spline: The motion that is in force.
    """

    def __init__(self, planner: Planner, start: ArrayLike) -> None:
        position = finite_numbers("start", start, len(planner.collision_model.joints))
        self.planner = planner
        self.spline = Spline(np.tile(position, (4, 1)), 1.0)
        self._started_s: float | None = None
        # The scene in which `spline` was planned. It is None before the first plan, and while the
        # arm brakes with no safe stop.
        self._planned_in: Scene | None = None

    def state(self, time: float) -> Array:
        """Return the position, velocity and acceleration, (3, n), at or after the last update."""
        if not np.isfinite(time):
            raise InputError(f"the time should be finite, not {time}")
        return self.spline.states(np.array([self._elapsed_s(time)]))[:, 0]

    def update(self, time: float, goal: Goal, *, time_limit_s: float = 0.1) -> Plan:
        """Return a plan that takes over at `time`, and counts its own time from there.

        Raises:
            PlanningError: The previous plan stays in force, unless the cause is "path blocked".
                In that case it has become unsafe, and the follower brakes.
        """
        if self._started_s is not None and time < self._started_s:
            raise InputError(f"the time {time} is before that of the last update")
        try:
            return self.replan(time, goal, time_limit_s)
        except PlanningError as error:
            arm = self.planner.collision_model
            obstruction = obstruction_on(arm, self.spline, self._elapsed_s(time))
            if obstruction is None:
                raise
            stops_safely = self._stop(time, time_limit_s)
            outcome = "so the arm stops short" if stops_safely else "and no safe stop exists"
            raise PlanningError(PATH_BLOCKED, f"{obstruction}, {outcome}") from error

    def replan(self, time: float, goal: Goal, time_limit_s: float) -> Plan:
        """Plan like `update`, but on any failure leave the previous plan in force."""
        deadline = self.planner.deadline(time_limit_s)
        arm = self.planner.collision_model
        state = self.state(time)
        elapsed_s = self._elapsed_s(time)
        if elapsed_s >= self.spline.duration_s:
            state[1:] = 0.0
        require_start(arm, state)
        goals = goal_poses(arm, goal, state, near=self.spline.points[-1], seed=0)
        with arm.relaxed_clearance(state[0]):
            plan = self._adapt_current_plan(state, goals[0], elapsed_s)
            if plan is None:
                path_finder = self.planner.path_finder
                plan = search(path_finder, state, goals, deadline, seed=0, min_duration_s=HORIZON_S)
        self.adopt(time, plan)
        return plan

    def adopt(self, time: float, plan: Plan) -> None:
        """Put a plan of the planner's in force from `time`. It must start in the state there."""
        self.spline = plan.spline
        self._started_s = time
        self._planned_in = self.planner.scene

    def _elapsed_s(self, time: float) -> float:
        """Return the time on the current spline. Before the first plan, the arm is at its end."""
        if self._started_s is None:
            return self.spline.duration_s
        return time - self._started_s

    def _adapt_current_plan(self, state: Array, goal: Array, elapsed_s: float) -> Plan | None:
        """Bend the motion under way toward a goal that has moved little, or else return None."""
        arm = self.planner.collision_model
        jump_s = time_at_full_speed(arm, goal, self.spline.points[-1])
        if is_at_rest(state) or jump_s >= _MAX_WARM_START_JUMP_S:
            return None
        if jump_s > _GOAL_UNMOVED_S:
            horizon_s = HORIZON_S
        else:
            # If the horizon receded from a goal that stands still, the arm would never arrive.
            horizon_s = np.clip(self.spline.duration_s - elapsed_s, STEP_S, HORIZON_S)
        guess = warm_start(self.spline, elapsed_s, goal, SPANS, horizon_s)
        with arm.allowing(np.array([state[0], goal])):
            return refine(arm, state, guess, horizon_s)

    def _stop(self, time: float, time_limit_s: float) -> bool:
        """Brake from `time` on, and return whether the stop is safe in the current scene."""
        arm = self.planner.collision_model
        state = self.state(time)
        # The planner's last call may have held joints elsewhere, and a stop would go there.
        hold_other_joints(arm, state[0], moving=np.ones(len(arm.joints), bool))
        stop = stopping_pose(arm, state)
        if self._try_replan(time, stop, time_limit_s):
            return True
        if self._planned_in is not None:
            # Stopping clear of what the last plan knew beats meeting the rest at full speed.
            current_scene = self.planner.scene
            self.planner.scene = self._planned_in
            try:
                if self._try_replan(time, stop, time_limit_s):
                    self._planned_in = None
            finally:
                self.planner.scene = current_scene
        return False

    def _try_replan(self, time: float, goal: Goal, time_limit_s: float) -> bool:
        try:
            self.replan(time, goal, time_limit_s)
        except PlanningError:
            return False
        return True


def obstruction_on(arm: CollisionModel, spline: Spline, elapsed_s: float) -> str | None:
    """Describe what makes the rest of a motion unsafe with the current scene and payload."""
    if elapsed_s >= spline.duration_s:
        return None
    return obstruction_in(arm, sample_between(spline, elapsed_s, spline.duration_s + STEP_S))


def obstruction_in(arm: CollisionModel, states: Array) -> str | None:
    """Describe a collision or an overload along the states, (3, T, n), or return None."""
    positions = states[0]
    with arm.relaxed_clearance(positions[0], under_way=True):
        contact = arm.first_contact(positions)
        if contact is not None:
            _, pose = contact
            return f"on the way, {arm.contact(pose)}"
    _, usage = arm.torques(states)
    peak_usage = usage.max(axis=0)
    if peak_usage.max() > _MAX_USAGE_UNDER_WAY:
        return f"on the way, {arm.robot.joints[peak_usage.argmax()]} would pass its torque limit"
    return None


def sample_between(spline: Spline, start_s: float, stop_s: float) -> Array:
    """Return a spline's states, (3, T, n), at every STEP_S from `start_s` until `stop_s`."""
    return spline.states(np.arange(max(start_s, 0), stop_s, STEP_S))
