"""The receding-horizon mode: plan over and over, from the state that the last plan reaches."""

import contextlib
import copy
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError, InputError
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S, WINDOWS_AHEAD
from armtrim_motion.arguments import finite_numbers
from armtrim_motion.planning import search as seeds
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.ik import Goal, goal_poses, hold_others, require_start
from armtrim_motion.planning.planner import Planner
from armtrim_motion.planning.scene import Scene
from armtrim_motion.planning.search import SPANS, STEP_S, refined, search
from armtrim_motion.planning.spline import OUT_OF_TIME, PATH_BLOCKED, Plan, PlanningError, Spline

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
        position = finite_numbers("start", start, len(planner.collision_model.joints))
        self.spline = Spline(np.tile(position, (4, 1)), 1.0)
        self._planned_in: Scene | None = None  # None: at rest, or braking with no safe stop

    def state(self, time: float) -> Array:
        """Position, velocity and acceleration, (3, n), from the latest update's time on."""
        if not np.isfinite(time):
            raise InputError(f"the time should be finite, not {time}")
        return self.spline.states(np.array([time - self._since_s]))[:, 0]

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
            arm, state = self._planner.collision_model, self.state(time)
            if not (danger := obstruction_on(arm, self.spline, time - self._since_s)):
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
        deadline, arm = self._planner._deadline(time_limit_s), self._planner.collision_model
        state, aim, elapsed_s = self.state(time), self.spline.points[-1], time - self._since_s
        if elapsed_s >= self.spline.duration_s:
            state[1:] = 0.0
        require_start(arm, state)
        goals, plan = goal_poses(arm, goal, state, aim, 0), None
        jump_s = (np.abs(goals[0] - aim) / arm.joints["max_rates"][:, 0]).max()
        with arm.eased(state[0]):
            if state[1:].any() and jump_s < _BENDABLE_S:
                # Were the horizon to recede from a goal at rest, the arm would never arrive.
                left_s = np.clip(self.spline.duration_s - elapsed_s, STEP_S, HORIZON_S)
                horizon_s = HORIZON_S if jump_s > _STILL_S else left_s
                guess = seeds.continuing(self.spline, elapsed_s, goals[0], SPANS, horizon_s)
                plan = refined(arm, state, guess, horizon_s)
            plan = plan or search(self._planner._sampler, state, goals, deadline, 0, HORIZON_S)
        self.spline, self._since_s, self._planned_in = plan.spline, time, arm.scene
        return plan


def obstruction_on(arm: CollisionModel, spline: Spline, since_s: float) -> str | None:
    """What is wrong with the rest of a motion, in the scene and with the payload of now."""
    if since_s >= spline.duration_s:
        return None
    return danger_in(arm, stretch_of(spline, since_s, spline.duration_s + STEP_S))


def stretch_of(spline: Spline, since_s: float, until_s: float) -> Array:
    """(3, T, n)"""
    return spline.states(np.arange(max(since_s, 0), until_s, STEP_S))


def danger_in(arm: CollisionModel, states: Array) -> str | None:
    with arm.eased(states[0, 0], under_way=True):
        if found := arm.first_contact(states[0]):
            return f"on the way, {arm.contact(found[1])}"
    if (usage := arm.torques(states)[1].max(axis=0)).max() > _OVERLOAD:
        return f"on the way, {arm.robot.joints[usage.argmax()]} would pass its torque limit"
    return None


# MERGED: Answers goals with trajectories that the reference stage can take, whatever it is doing.

REPLANNING_S, DELIVERY_S = 0.1, 0.05
LEAD_S = (WINDOWS_AHEAD + 1) * WINDOW_S + DELIVERY_S  # the reference is issued that far ahead
_ON_PLAN_RAD = 1e-3


@dataclass(frozen=True, eq=False)
class ReferenceState:
    """The reference, at one stamp."""

    stamp: float
    position: Array
    velocity: Array


@dataclass(frozen=True, eq=False)
class Proposal:
    follower: Follower
    start_s: float | None  # None: from rest, at any time


class Replanner:
    """A goal from rest gets a full search. One that comes on the way replaces the motion's rest.

    Planning takes time, so it has two steps: `propose`, and with fresh news, `release`.
    """

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self._follower: Follower | None = None
        self._origin_s = 0.0  # the stamp of the follower's time zero
        self._sent: deque[tuple[float, Spline]] = deque()

    @property
    def leading(self) -> bool:
        """Whether ours is the last trajectory that the reference was sent."""
        return self._follower is not None

    def give_way(self) -> None:
        """Something else was sent. It may be refused, so ours is watched while the arm is on it."""
        self._follower = None

    def forget(self) -> None:
        self._follower = None
        self._sent.clear()

    def propose(self, goal: Goal, now: ReferenceState, time_limit_s: float) -> Proposal:
        if self._follower is not None and self._on_plan(now):
            follower = copy.copy(self._follower)
            follower._planner = self.planner
            start_s = max(now.stamp + LEAD_S + REPLANNING_S, self._sent[-1][0] + 1e-3)
            follower._replan(start_s - self._origin_s, goal, REPLANNING_S / 2)
            return Proposal(follower, start_s)
        if now.velocity.any():
            raise ArmtrimError("the arm is on another trajectory, or slowed: wait until it rests")
        follower = Follower(self.planner, now.position)
        follower.update(0.0, goal, time_limit_s=time_limit_s)
        return Proposal(follower, None)

    def release(self, proposal: Proposal, now: ReferenceState) -> Motion:
        """The knots to send, at their stamps."""
        spline, start_s = proposal.follower.spline, proposal.start_s
        if start_s is None:
            if now.velocity.any() or np.abs(now.position - spline.points[0]).max() > 1e-9:
                raise ArmtrimError("the arm has moved while its motion was planned")
            self._origin_s = start_s = now.stamp + LEAD_S
            self.forget()
        elif not self.leading or now.stamp + LEAD_S > start_s:
            raise PlanningError(OUT_OF_TIME, "the arm has passed the point of turning off")
        self._follower = proposal.follower
        self._sent.append((start_s, spline))
        # The reference's quintics through these knots are the spline's own cubics.
        return Motion(start_s + spline.knot_times, *spline.states(spline.knot_times))

    def under_way(self, now: ReferenceState) -> bool:
        return self._on_plan(now) or (self.leading and bool(now.velocity.any()))

    def danger(self, now: ReferenceState) -> str | None:
        """What a new scene or payload has made wrong with the motion under way."""
        if not self.under_way(now):
            return None
        (last_s, last), arm = self._sent[-1], self.planner.collision_model
        if not self._on_plan(now):  # it is slowed, and so somewhere before this
            return obstruction_on(arm, last, 0.0)
        # Until the last plan takes over, the arm is on those before it.
        ends = [*(start_s for start_s, _ in self._sent), last_s + last.duration_s + STEP_S][1:]
        stretches = [
            stretch_of(spline, now.stamp - start_s, end_s - start_s)
            for (start_s, spline), end_s in zip(self._sent, ends, strict=True)
        ]
        return danger_in(arm, np.concatenate(stretches, axis=1))

    def _on_plan(self, now: ReferenceState) -> bool:
        sent = self._sent
        while len(sent) > 1 and sent[1][0] <= now.stamp:
            sent.popleft()
        if not sent or now.stamp >= sent[-1][0] + sent[-1][1].duration_s:
            return False
        expected = sent[0][1].states(np.array([now.stamp - sent[0][0]]))[0, 0]
        return bool(np.abs(expected - now.position).max() < _ON_PLAN_RAD)
