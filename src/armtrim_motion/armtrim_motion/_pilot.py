"""Answers goals with trajectories that the reference stage can take, whatever it is doing."""

import copy
import time as wall
from collections import deque
from collections.abc import Callable

import numpy as np

from armtrim._arrays import Array
from armtrim._control.timing import WINDOW_S, WINDOWS_AHEAD
from armtrim._errors import ArmtrimError
from armtrim._motion import Motion
from armtrim_motion._follower import Follower
from armtrim_motion._goals import Goal
from armtrim_motion._planner import Planner
from armtrim_motion._results import OUT_OF_TIME, PlanningError
from armtrim_motion._spline import Spline

REPLANNING_S, DELIVERY_S = 0.1, 0.05
LEAD_S = (WINDOWS_AHEAD + 1) * WINDOW_S + DELIVERY_S  # the reference is issued that far ahead
_ON_PLAN_RAD = 1e-3


class Pilot:
    """A goal from rest gets a full search. One that comes on the way replaces the motion's rest."""

    def __init__(self, planner: Planner, clock: Callable[[], float] = wall.monotonic) -> None:
        self._planner, self._clock = planner, clock
        self._follower: Follower | None = None
        self._origin_s = 0.0  # the stamp of the follower's time zero
        self._sent: deque[tuple[float, Spline]] = deque()

    def forget(self) -> None:
        """The reference has taken something else since our last trajectory."""
        self._sent.clear()

    def answer(
        self, goal: Goal, stamp: float, position: Array, velocity: Array, time_limit_s: float
    ) -> Motion:
        """The knots to send, at their stamps. The other arguments are the reference, just now."""
        began = self._clock()
        if self._follower is not None and self._on_plan(stamp, position):
            follower, start_s = copy.copy(self._follower), stamp + LEAD_S + REPLANNING_S
            start_s = max(start_s, self._sent[-1][0] + 1e-3)
            plan = follower.update(start_s - self._origin_s, goal, REPLANNING_S / 2)
            if self._clock() - began > REPLANNING_S:
                raise PlanningError(OUT_OF_TIME, "the arm has passed the point of turning off")
        elif velocity.any():
            raise ArmtrimError("the arm is on another trajectory, or slowed: wait until it rests")
        else:
            follower = Follower(self._planner, position)
            plan = follower.update(0.0, goal, time_limit_s)
            self._origin_s = start_s = stamp + self._clock() - began + LEAD_S
            self.forget()
        self._follower, spline = follower, plan._spline
        self._sent.append((start_s, spline))
        # The reference's quintics through these knots are the spline's own cubics.
        return Motion(start_s + spline.knot_times, *spline.states(spline.knot_times))

    def _on_plan(self, stamp: float, position: Array) -> bool:
        sent = self._sent
        while len(sent) > 1 and sent[1][0] <= stamp:
            sent.popleft()
        if not sent or stamp >= sent[-1][0] + sent[-1][1].duration_s:
            return False
        expected = sent[0][1].states(np.array([stamp - sent[0][0]]))[0, 0]
        return bool(np.abs(expected - position).max() < _ON_PLAN_RAD)
