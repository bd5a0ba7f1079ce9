"""Answers goals with trajectories that the reference stage can take, whatever it is doing."""

import copy
from collections import deque
from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array
from armtrim._control.timing import WINDOW_S, WINDOWS_AHEAD
from armtrim._errors import ArmtrimError
from armtrim._motion import Motion
from armtrim_motion._follower import Follower, danger_on
from armtrim_motion._goals import Goal
from armtrim_motion._planner import Planner
from armtrim_motion._results import OUT_OF_TIME, PlanningError
from armtrim_motion._spline import Spline

REPLANNING_S, DELIVERY_S = 0.1, 0.05
LEAD_S = (WINDOWS_AHEAD + 1) * WINDOW_S + DELIVERY_S  # the reference is issued that far ahead
_ON_PLAN_RAD = 1e-3


@dataclass(frozen=True, eq=False)
class Now:
    """The reference, at one stamp."""

    stamp: float
    position: Array
    velocity: Array


@dataclass(frozen=True, eq=False)
class Proposal:
    follower: Follower
    start_s: float | None  # None: from rest, at any time


class Pilot:
    """A goal from rest gets a full search. One that comes on the way replaces the motion's rest.

    Planning takes time, so it has two steps: `propose`, and with fresh news, `release`.
    """

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self._follower: Follower | None = None
        self._origin_s = 0.0  # the stamp of the follower's time zero
        self._sent: deque[tuple[float, Spline]] = deque()

    def forget(self) -> None:
        """The reference has refused our last trajectory, or taken another since."""
        self._sent.clear()

    def propose(self, goal: Goal, now: Now, time_limit_s: float) -> Proposal:
        if self._follower is not None and self._on_plan(now):
            follower = copy.copy(self._follower)
            follower._planner = self.planner
            start_s = max(now.stamp + LEAD_S + REPLANNING_S, self._sent[-1][0] + 1e-3)
            follower._replan(start_s - self._origin_s, goal, REPLANNING_S / 2)
            return Proposal(follower, start_s)
        if now.velocity.any():
            raise ArmtrimError("the arm is on another trajectory, or slowed: wait until it rests")
        follower = Follower(self.planner, now.position)
        follower.update(0.0, goal, time_limit_s)
        return Proposal(follower, None)

    def release(self, proposal: Proposal, now: Now) -> Motion:
        """The knots to send, at their stamps."""
        spline, start_s = proposal.follower._spline, proposal.start_s
        if start_s is None:
            if now.velocity.any() or np.abs(now.position - spline.points[0]).max() > 1e-9:
                raise ArmtrimError("the arm has moved while its motion was planned")
            self._origin_s = start_s = now.stamp + LEAD_S
            self.forget()
        elif not self._sent or now.stamp + LEAD_S > start_s:
            raise PlanningError(OUT_OF_TIME, "the arm has passed the point of turning off")
        self._follower = proposal.follower
        self._sent.append((start_s, spline))
        # The reference's quintics through these knots are the spline's own cubics.
        return Motion(start_s + spline.knot_times, *spline.states(spline.knot_times))

    def under_way(self, now: Now) -> bool:
        return bool(self._sent) and (self._on_plan(now) or bool(now.velocity.any()))

    def danger(self, now: Now) -> str | None:
        """What a new scene or payload has made wrong with the motion under way."""
        if not self._sent:
            return None
        start_s, spline = self._sent[-1]
        if not self._on_plan(now):  # it has ended, or is slowed and so somewhere before this
            return danger_on(self.planner._arm, spline, 0.0) if now.velocity.any() else None
        return danger_on(self.planner._arm, spline, now.stamp - start_s)

    def _on_plan(self, now: Now) -> bool:
        sent = self._sent
        while len(sent) > 1 and sent[1][0] <= now.stamp:
            sent.popleft()
        if not sent or now.stamp >= sent[-1][0] + sent[-1][1].duration_s:
            return False
        expected = sent[0][1].states(np.array([now.stamp - sent[0][0]]))[0, 0]
        return bool(np.abs(expected - now.position).max() < _ON_PLAN_RAD)
