"""Answers goals with trajectories that the reference stage can take, whatever it is doing."""

import copy
from collections import deque
from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array
from armtrim._control.timing import WINDOW_S, WINDOWS_AHEAD
from armtrim._errors import ArmtrimError
from armtrim._motion import Motion
from armtrim_motion._finish import STEP_S
from armtrim_motion._follower import Follower, danger_in, danger_on, stretch_of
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
        follower.update(0.0, goal, time_limit_s=time_limit_s)
        return Proposal(follower, None)

    def release(self, proposal: Proposal, now: Now) -> Motion:
        """The knots to send, at their stamps."""
        spline, start_s = proposal.follower._spline, proposal.start_s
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

    def under_way(self, now: Now) -> bool:
        return self._on_plan(now) or (self.leading and bool(now.velocity.any()))

    def danger(self, now: Now) -> str | None:
        """What a new scene or payload has made wrong with the motion under way."""
        if not self.under_way(now):
            return None
        (last_s, last), arm = self._sent[-1], self.planner._arm
        if not self._on_plan(now):  # it is slowed, and so somewhere before this
            return danger_on(arm, last, 0.0)
        # Until the last plan takes over, the arm is on those before it.
        ends = [*(start_s for start_s, _ in self._sent), last_s + last.duration_s + STEP_S][1:]
        stretches = [
            stretch_of(spline, now.stamp - start_s, end_s - start_s)
            for (start_s, spline), end_s in zip(self._sent, ends, strict=True)
        ]
        return danger_in(arm, np.concatenate(stretches, axis=1))

    def _on_plan(self, now: Now) -> bool:
        sent = self._sent
        while len(sent) > 1 and sent[1][0] <= now.stamp:
            sent.popleft()
        if not sent or now.stamp >= sent[-1][0] + sent[-1][1].duration_s:
            return False
        expected = sent[0][1].states(np.array([now.stamp - sent[0][0]]))[0, 0]
        return bool(np.abs(expected - now.position).max() < _ON_PLAN_RAD)
