"""Gives trajectories and goals to the reference in turn, and sees each goal to its end."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.reference.generator import ReferenceGenerator, SplicePoint, WindowRequest
from armtrim.reference.goals import (
    CANCELLED,
    GoalError,
    Outcome,
    Progress,
    ResultCode,
    ToleranceMonitor,
    Tolerances,
)
from armtrim.reference.trajectory import Trajectory
from armtrim.reference.waypoints import START_TOLERANCE_RAD, Waypoints
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S

# A planner starts from the measured pose, which differs from the reference by the tracking error.
GOAL_START_TOLERANCE_RAD = 0.05
QUICK_POINTS = 200  # planned between two cues; more go to the worker
_JOBS_PER_POLL = 8
_EXITING = "the reference node is exiting"
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class TrajectoryRequest:
    points: Waypoints | None  # None: stop
    stamp: float = 0.0
    tolerances: Tolerances | None = None  # only a goal has them, and is judged


class Sender(Protocol):
    """Hears either `started` or `ended`; a goal that has started hears `ended` too."""

    @property
    def cancelled(self) -> bool: ...
    def started(self, time: float) -> None: ...
    def progressed(self, progress: Progress) -> None: ...
    def ended(self, outcome: Outcome) -> None: ...


@dataclass(eq=False)
class _Job:
    sender: Sender
    order: Future[TrajectoryRequest]
    plan: tuple[SplicePoint, Future[Trajectory]] | None = None
    notice_s: float = 0.0

    @property
    def stops(self) -> bool:
        order = self.order
        return order.done() and not order.exception() and order.result().points is None


class TrajectoryExecutor:
    """Slow work runs on `worker`, so that no call delays the answer to a cue.

    `now` is a steady clock, on which cues and states may be silent for `patience_s`.
    """

    def __init__(
        self, robot: Robot, worker: Executor, now: Callable[[], float], patience_s: float
    ) -> None:
        self.reference = ReferenceGenerator(robot)
        self._robot, self._worker, self._now, self._patience_s = robot, worker, now, patience_s
        self._jobs: deque[_Job] = deque()
        self._goal: tuple[Sender, ToleranceMonitor] | None = None
        self._cue_time, self._cued_at, self._judged_at = -math.inf, -math.inf, -math.inf
        self._braking_from: float | None = None  # once closed

    @property
    def judging(self) -> bool:
        """Whether `observe` needs the joint states."""
        return self._goal is not None

    @property
    def resting(self) -> bool:
        """After `close`: whether the braking is over."""
        setpoint = self.reference.setpoint(self._cue_time)
        if setpoint is None or self._braking_from is None or self._silent(self._cued_at):
            return True
        return self._cue_time >= self._braking_from and setpoint.remaining_s <= 0

    def submit(self, sender: Sender, order: TrajectoryRequest) -> None:
        self.submit_packed(sender, lambda: order, quick=True)

    def submit_packed(
        self, sender: Sender, read: Callable[[], TrajectoryRequest], quick: bool
    ) -> None:
        """`read` may raise InputError. It runs on the worker unless it is `quick`."""
        self._jobs.append(_Job(sender, self._run(read, quick)))

    def answer(self, cue: WindowRequest) -> list[Motion]:
        self._cue_time, self._cued_at = cue.time, self._now()
        if cue.rest_at is not None:
            cause = "the controller stopped following: it was disabled, or has a fault"
            self._end(Outcome(ResultCode.PATH_TOLERANCE_VIOLATED, cause))
        return self.reference.answer(cue)

    def observe(self, time: float, position: Array, velocity: Array) -> None:
        if self._goal is None or not np.isfinite(position).all():
            return
        if (setpoint := self.reference.setpoint(time)) is None:
            return
        (sender, judge), self._judged_at = self._goal, self._now()
        progress, outcome = judge.observe(time, position, velocity, setpoint)
        sender.progressed(progress)
        if outcome is not None:
            self.reference.stop()
            self._end(outcome)

    def poll(self) -> None:
        """Call every few milliseconds."""
        if self._goal is not None:
            self._watch(*self._goal)
        while any(job.stops for job in self._jobs) and not self._jobs[0].stops:
            self._jobs.popleft().sender.ended(
                Outcome(ResultCode.INVALID_GOAL, "a stop came after it")
            )
        # Several at a time, so that a stream of trajectories builds no backlog.
        for _ in range(_JOBS_PER_POLL):
            if not (self._jobs and self._dispatched(self._jobs[0])):
                break
            self._jobs.popleft()

    def close(self) -> None:
        """Brake, abort the goal, and refuse whatever else comes."""
        if self._braking_from is None:
            self._braking_from = self.reference.stop()
        self._end(Outcome(ResultCode.INVALID_GOAL, _EXITING))

    def _watch(self, sender: Sender, judge: ToleranceMonitor) -> None:
        if sender.cancelled and not judge.cancelling:
            judge.cancel(self.reference.stop())
        heard = {"the controller's cues": self._cued_at, "the joint states": self._judged_at}
        if silent := [name for name, at in heard.items() if self._silent(at)]:
            self.reference.stop()
            cause = f"{' and '.join(silent)} stopped coming"
            self._end(Outcome(ResultCode.PATH_TOLERANCE_VIOLATED, cause))

    def _dispatched(self, job: _Job) -> bool:
        """Whether the job is done with. One that is refused leaves the present motion alone."""
        try:
            if self._braking_from is not None:
                raise InputError(_EXITING)
            if job.sender.cancelled:
                job.sender.ended(CANCELLED)
                return True
            return job.order.done() and self._started(job, job.order.result())
        except InputError as error:
            job.sender.ended(Outcome.refusal(error))
            return True

    def _started(self, job: _Job, order: TrajectoryRequest) -> bool:
        if order.points is None:
            start_s = self.reference.stop()
            self._preempt("a stop")
            job.sender.started(start_s)
            return True
        opening, plan = job.plan = job.plan or self._plan(order, order.points, job.notice_s)
        if not plan.done():
            return False
        if (start := self.reference.adopt(opening, plan.result())) is None:
            job.plan, job.notice_s = None, max(2 * job.notice_s, 4 * WINDOW_S)
            return False
        self._preempt("another goal" if order.tolerances else "a trajectory on the topic")
        if order.tolerances:
            duration_s = plan.result().end_s - opening.start_s
            self._goal = (
                job.sender,
                ToleranceMonitor(self._robot, order.tolerances, start, duration_s),
            )
            self._judged_at = self._now()
        job.sender.started(start)
        return True

    def _plan(
        self, order: TrajectoryRequest, points: Waypoints, notice_s: float
    ) -> tuple[SplicePoint, Future[Trajectory]]:
        opening, tolerance = self.reference.opening(order.stamp, notice_s), START_TOLERANCE_RAD
        if order.tolerances:
            tolerance = GOAL_START_TOLERANCE_RAD
            if self._silent(self._cued_at):
                raise InputError("the controller's cues stopped coming")
            if order.stamp and (late_s := self._cue_time - order.stamp - points.time[-1]) > 0:
                cause = f"by its stamp it ended {late_s:.3f} s ago"
                raise GoalError(ResultCode.OLD_HEADER_TIMESTAMP, cause)
        quick = len(points.time) <= QUICK_POINTS
        return opening, self._run(partial(opening.plan, points, tolerance), quick)

    def _preempt(self, by: str) -> None:
        cancelling = self._goal is not None and self._goal[1].cancelling
        self._end(
            CANCELLED if cancelling else Outcome(ResultCode.INVALID_GOAL, f"pre-empted by {by}")
        )

    def _end(self, outcome: Outcome) -> None:
        if self._goal is not None:
            (sender, _), self._goal = self._goal, None
            sender.ended(outcome)

    def _silent(self, heard_at: float) -> bool:
        return self._now() - heard_at > self._patience_s

    def _run(self, work: Callable[[], Result], quick: bool) -> Future[Result]:
        if not quick:
            return self._worker.submit(work)
        future: Future[Result] = Future()
        try:
            future.set_result(work())
        except InputError as error:
            future.set_exception(error)
        return future
