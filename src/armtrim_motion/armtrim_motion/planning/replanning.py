"""Answers goals with trajectories that the reference node can take over, whatever it is doing."""

import copy
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S, WINDOWS_AHEAD
from armtrim_motion.planning.follower import (
    Follower,
    obstruction_in,
    obstruction_on,
    sample_between,
)
from armtrim_motion.planning.goals import Goal
from armtrim_motion.planning.plan import OUT_OF_TIME, Plan, PlanningError
from armtrim_motion.planning.planner import Planner
from armtrim_motion.planning.retiming import STEP_S
from armtrim_motion.planning.spline import Spline

REPLANNING_S = 0.1  # the time that is set aside for planning while the arm moves
DELIVERY_S = 0.05  # the time for a trajectory to reach the reference node
# The reference is issued some windows ahead, so a new trajectory can start no sooner than this.
LEAD_S = (WINDOWS_AHEAD + 1) * WINDOW_S + DELIVERY_S
_ON_PLAN_RAD = 1e-3


@dataclass(frozen=True, eq=False)
class ReferenceState:
    """The reference's position and velocity, (n,) each, at one stamp."""

    stamp: float
    position: Array
    velocity: Array


@dataclass(frozen=True, eq=False)
class Proposal:
    """A motion that has been planned and not yet sent.

    Attributes:
        follower: Its `spline` is the motion.
        warnings: What could not be checked along it.
        start_s: The stamp at which it must take over, or None if it starts from rest at any time.
    """

    follower: Follower
    warnings: tuple[str, ...]
    start_s: float | None


class _SentPlan(NamedTuple):
    """A motion that has been sent, and the stamp at which it starts."""

    start_s: float
    spline: Spline


class Replanner:
    """Plans for each goal that comes, and watches the plans that have been sent.

    A goal from rest gets a full search. One that comes during a motion replaces the rest of it.
    Planning takes time, so it has two steps: `propose`, and then `release` with a newer reference.
    """

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self._follower: Follower | None = None
        self._origin_s = 0.0  # the stamp of the follower's time zero
        self._sent: deque[_SentPlan] = deque()

    @property
    def sent_last(self) -> bool:
        """Whether the last trajectory that the reference node was sent is one of these plans."""
        return self._follower is not None

    def give_way(self) -> None:
        """Note that another trajectory was sent.

        It may be refused, so the last plan is still watched while the arm is on it.
        """
        self._follower = None

    def forget(self) -> None:
        """Drop every plan, since the arm no longer follows them."""
        self._follower = None
        self._sent.clear()

    def propose(self, goal: Goal, now: ReferenceState, time_limit_s: float) -> Proposal:
        """Plan a motion to the goal, from rest or from a point a little ahead on the last plan."""
        if self._follower is not None and self._on_plan(now):
            follower = copy.copy(self._follower)
            follower.planner = self.planner
            start_s = max(now.stamp + LEAD_S + REPLANNING_S, self._sent[-1].start_s + 1e-3)
            plan = follower.replan(start_s - self._origin_s, goal, REPLANNING_S / 2)
            return Proposal(follower, plan.warnings, start_s)
        if now.velocity.any():
            raise ArmtrimError("the arm is on another trajectory, or slowed: wait until it rests")
        follower = Follower(self.planner, now.position)
        plan = follower.update(0.0, goal, time_limit_s=time_limit_s)
        return Proposal(follower, plan.warnings, None)

    def propose_from_rest(
        self, plan_from: Callable[[Array], Plan], now: ReferenceState
    ) -> Proposal:
        """Propose the motion that `plan_from` makes from the arm's pose, such as a line."""
        if now.velocity.any() or self._on_plan(now):
            raise ArmtrimError("a line, an approach or a held tool starts at rest: wait until then")
        plan = plan_from(now.position)
        follower = Follower(self.planner, now.position)
        follower.adopt(0.0, plan)
        return Proposal(follower, plan.warnings, None)

    def release(self, proposal: Proposal, now: ReferenceState) -> Motion:
        """Commit to a proposal if it can still start, and return its knots at their stamps."""
        spline = proposal.follower.spline
        start_s = proposal.start_s
        if start_s is None:
            if now.velocity.any() or np.abs(now.position - spline.points[0]).max() > 1e-9:
                raise ArmtrimError("the arm has moved while its motion was planned")
            start_s = now.stamp + LEAD_S
            self._origin_s = start_s
            self.forget()
        elif not self.sent_last or now.stamp + LEAD_S > start_s:
            detail = "the arm has passed the point at which the new motion would start"
            raise PlanningError(OUT_OF_TIME, detail)
        self._follower = proposal.follower
        self._sent.append(_SentPlan(start_s, spline))
        # The reference's quintics through these knots are the spline's own cubics.
        position, velocity, acceleration = spline.states(spline.knot_times)
        return Motion(start_s + spline.knot_times, position, velocity, acceleration)

    def under_way(self, now: ReferenceState) -> bool:
        """Return whether the arm is on one of these plans, on time or slowed."""
        return self._on_plan(now) or (self.sent_last and bool(now.velocity.any()))

    def obstruction(self, now: ReferenceState) -> str | None:
        """Describe how a new scene or payload has made the motion under way unsafe, if it has."""
        if not self.under_way(now):
            return None
        arm = self.planner.collision_model
        last = self._sent[-1]
        if not self._on_plan(now):
            # The arm is slowed, and so somewhere earlier on the plan.
            return obstruction_on(arm, last.spline, 0.0)
        # Until the last plan takes over, the arm is on those before it.
        ends_s = [plan.start_s for plan in list(self._sent)[1:]]
        ends_s.append(last.start_s + last.spline.duration_s + STEP_S)
        segments = [
            sample_between(plan.spline, now.stamp - plan.start_s, end_s - plan.start_s)
            for plan, end_s in zip(self._sent, ends_s, strict=True)
        ]
        return obstruction_in(arm, np.concatenate(segments, axis=1))

    def _on_plan(self, now: ReferenceState) -> bool:
        """Drop the plans that are over, and return whether the reference is where it should be."""
        while len(self._sent) > 1 and self._sent[1].start_s <= now.stamp:
            self._sent.popleft()
        if not self._sent:
            return False
        current = self._sent[0]
        last = self._sent[-1]
        if now.stamp >= last.start_s + last.spline.duration_s:
            return False
        expected = current.spline.states(np.array([now.stamp - current.start_s]))[0, 0]
        return bool(np.abs(expected - now.position).max() < _ON_PLAN_RAD)
