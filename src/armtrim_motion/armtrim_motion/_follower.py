"""The receding-horizon mode: plan over and over, from the state that the last plan reaches."""

import contextlib

import numpy as np
from numpy.typing import ArrayLike

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim_motion import _seeds as seeds
from armtrim_motion._arguments import finite_numbers
from armtrim_motion._arm import Arm
from armtrim_motion._finish import STEP_S
from armtrim_motion._goals import Goal, goal_poses, hold_others, require_start
from armtrim_motion._optimise import SPANS
from armtrim_motion._planner import Planner
from armtrim_motion._results import PATH_BLOCKED, Plan, PlanningError
from armtrim_motion._scene import Scene
from armtrim_motion._search import refined, search
from armtrim_motion._spline import Spline

HORIZON_S = 0.4  # a new goal is met no sooner, so that one nearby is met calmly
_OVERLOAD = 1.02  # less is an estimate that drifts, and no reason to stop
_STILL_S = 1e-6
_BENDABLE_S = 0.25  # a goal that jumps further than this, at full speed, gets a fresh search


class Follower:
    """Follows a goal that moves, with continuous acceleration.

    Every plan is checked and ends at rest, so the arm is safe on the last one if updates stop.

    Args:
        planner: Its scene and payload may change between updates.
        start: Where the arm rests, (n,).
    """

    def __init__(self, planner: Planner, start: ArrayLike) -> None:
        self._planner, self._since_s = planner, -np.inf
        position = finite_numbers("start", start, len(planner._arm.joints))
        self._spline = Spline(np.tile(position, (4, 1)), 1.0)
        self._planned_in: Scene | None = None  # None: at rest, or braking with no safe stop

    def state(self, time: float) -> Array:
        """Position, velocity and acceleration, (3, n), from the latest update's time on."""
        if not np.isfinite(time):
            raise InputError(f"the time should be finite, not {time}")
        return self._spline.states(np.array([time - self._since_s]))[:, 0]

    def update(self, time: float, goal: Goal, *, time_limit_s: float = 0.1) -> Plan:
        """A plan that takes over at `time`, and counts its own time from there.

        Raises:
            PlanningError: The plan before stays in force, unless the cause is "path blocked": it
                has become unsafe, and the follower brakes.
        """
        if time < self._since_s:
            raise InputError(f"the time {time} is before that of the last update")
        try:
            return self._replan(time, goal, time_limit_s)
        except PlanningError as error:
            arm, state = self._planner._arm, self.state(time)
            if not (danger := danger_on(arm, self._spline, time - self._since_s)):
                raise
            # The planner's last call may have held joints elsewhere, and a stop would go there.
            hold_others(arm, state[0], np.ones(len(arm.joints), bool))
            stop = seeds.resting_place(arm, state)
            try:
                self._replan(time, stop, time_limit_s)
            except PlanningError:
                self._brake(time, stop, time_limit_s)
                raise PlanningError(PATH_BLOCKED, f"{danger}, and no safe stop exists") from error
            raise PlanningError(PATH_BLOCKED, f"{danger}, so the arm stops short") from error

    def _brake(self, time: float, stop: Array, time_limit_s: float) -> None:
        """Stops clear of what the last plan knew. That beats meeting the rest at full speed."""
        if self._planned_in is None:
            return
        scene, self._planner.scene = self._planner.scene, self._planned_in
        try:
            with contextlib.suppress(PlanningError):
                self._replan(time, stop, time_limit_s)
                self._planned_in = None
        finally:
            self._planner.scene = scene

    def _replan(self, time: float, goal: Goal, time_limit_s: float) -> Plan:
        deadline, arm = self._planner._deadline(time_limit_s), self._planner._arm
        state, aim, elapsed_s = self.state(time), self._spline.points[-1], time - self._since_s
        if elapsed_s >= self._spline.duration_s:
            state[1:] = 0.0
        require_start(arm, state)
        goals, plan = goal_poses(arm, goal, state, aim, 0), None
        jump_s = (np.abs(goals[0] - aim) / arm.joints["max_rates"][:, 0]).max()
        with arm.eased(state[0]):
            if state[1:].any() and jump_s < _BENDABLE_S:
                # Were the horizon to recede from a goal at rest, the arm would never arrive.
                left_s = np.clip(self._spline.duration_s - elapsed_s, STEP_S, HORIZON_S)
                horizon_s = HORIZON_S if jump_s > _STILL_S else left_s
                guess = seeds.continuing(self._spline, elapsed_s, goals[0], SPANS, horizon_s)
                plan = refined(arm, state, guess, horizon_s)
            plan = plan or search(self._planner._sampler, state, goals, deadline, 0, HORIZON_S)
        self._spline, self._since_s, self._planned_in = plan._spline, time, arm.scene
        return plan


def danger_on(arm: Arm, spline: Spline, since_s: float) -> str | None:
    """What is wrong with the rest of a motion, in the scene and with the payload of now."""
    if since_s >= spline.duration_s:
        return None
    return danger_in(arm, stretch_of(spline, since_s, spline.duration_s + STEP_S))


def stretch_of(spline: Spline, since_s: float, until_s: float) -> Array:
    """(3, T, n)"""
    return spline.states(np.arange(max(since_s, 0), until_s, STEP_S))


def danger_in(arm: Arm, states: Array) -> str | None:
    with arm.eased(states[0, 0], under_way=True):
        if found := arm.first_contact(states[0]):
            return f"on the way, {arm.contact(found[1])}"
    if (usage := arm.torques(states)[1].max(axis=0)).max() > _OVERLOAD:
        return f"on the way, {arm.robot.joints[usage.argmax()]} would pass its torque limit"
    return None
