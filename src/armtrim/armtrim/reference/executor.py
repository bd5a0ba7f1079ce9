"""Queues trajectories, goals and streams for the reference generator, and sees goals to their end.

A goal is a trajectory that has tolerances, and whose sender is told the result.
"""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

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
from armtrim.reference.streams import validated_stream
from armtrim.reference.trajectory import Trajectory
from armtrim.reference.waypoints import GOAL_START_TOLERANCE_RAD, START_TOLERANCE_RAD, Waypoints
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S

QUICK_POINTS = 200  # this many can be planned between two window requests; more go to the worker
LEAD_S = 0.01  # for new windows to pass the dynamics and policy nodes, and reach the controller
_QUICK_PLANNING_S = 0.01  # allowed at first for a plan that branches off a motion
_REPLAN_PERIOD_S = 0.015  # a faster stream or slider would swamp those nodes
_CONGESTED_S = 0.015  # a window request that is this late shows that they are swamped
_CONGESTED_REPLAN_PERIOD_S = 0.1
_JUDGED_REQUESTS = 20
_JOBS_PER_POLL = 8  # more than one, so that a stream of trajectories builds no backlog
_EXITING = "the reference node is exiting"
_STREAMED = "pre-empted by a stream"
_WINDOW_REQUESTS = "the controller's window requests"

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class TrajectoryRequest:
    """A request to follow a trajectory, or to stop.

    Attributes:
        points: The trajectory, or None for a stop.
        stamp: When it is to start. Zero means as soon as possible.
        tolerances: Those of a goal, or None if the motion is not to be monitored.
    """

    points: Waypoints | None
    stamp: float = 0.0
    tolerances: Tolerances | None = None


class Sender(Protocol):
    """Where a request came from, and what is told of its fate.

    A request either starts, or ends without starting. A goal that has started also ends.
    """

    @property
    def cancelled(self) -> bool:
        """Whether the sender has withdrawn the request."""

    def started(self, time: float) -> None:
        """Learn that the request was accepted, and that its motion begins at `time`."""

    def progressed(self, progress: Progress) -> None:
        """Learn how a goal stands at one joint state."""

    def ended(self, outcome: Outcome) -> None:
        """Learn that the request was refused, or how its goal ended."""


class _Planning(NamedTuple):
    """A trajectory that is being planned, and where it branches off."""

    splice_point: SplicePoint
    trajectory: Future[Trajectory]


@dataclass(eq=False)
class _Job:
    """A request in the queue. It is first read, and then planned.

    `planning_s` is the time that is allowed for planning. It grows whenever a plan comes too late.
    """

    sender: Sender
    request: Future[TrajectoryRequest]
    planning: _Planning | None = None
    planning_s: float = 0.0

    @property
    def is_stop(self) -> bool:
        """Whether the request has been read, and asks for a stop."""
        if not self.request.done() or self.request.exception():
            return False
        return self.request.result().points is None


@dataclass(eq=False)
class _ActiveGoal:
    """The goal that is being followed. `last_state_at` is on the executor's steady clock."""

    sender: Sender
    monitor: ToleranceMonitor
    last_state_at: float


class TrajectoryExecutor:
    """Starts requests in the order in which they came. Each pre-empts the one before.

    Args:
        robot: The arm.
        worker: Runs slow work, so that no call delays the answer to a window request.
        now: A steady clock, in seconds.
        timeout_s: How long window requests or joint states may be missing, on that clock, before
            a goal is aborted.
        reissues: Whether that clock runs with the joint states' stamps. A change then takes effect
            at once, and the caller must send what `reference.reissue` returns after each `poll`.
            Otherwise it takes effect after the windows that have been issued.

    Attributes:
        reference: The generator that the trajectories go to.
    """

    def __init__(
        self,
        robot: Robot,
        worker: Executor,
        now: Callable[[], float],
        timeout_s: float,
        reissues: bool = False,
    ) -> None:
        self.reference = ReferenceGenerator(robot)
        self._robot = robot
        self._worker = worker
        self._now = now
        self._timeout_s = timeout_s
        self._reissues = reissues
        self._stream_has_news = False
        self._scale = 1.0
        self._applied_scale = 1.0
        self._replanned_at = -math.inf  # for a stream or the slider, on the steady clock
        self._transit_s: deque[float] = deque(maxlen=_JUDGED_REQUESTS)  # arrival less stamp
        self._jobs: deque[_Job] = deque()
        self._goal: _ActiveGoal | None = None
        self._controller_time: float | None = None  # the stamp of the last window request
        self._last_request_at: float | None = None  # when that came, on the steady clock
        self._final_stop_s: float | None = None  # when the braking began, once closed

    @property
    def has_goal(self) -> bool:
        """Whether a goal is being followed, so that `observe` needs the joint states."""
        return self._goal is not None

    @property
    def resting(self) -> bool:
        """Whether no braking is left to wait for after `close`."""
        if self._final_stop_s is None or self._controller_time is None:
            return True
        setpoint = self.reference.setpoint(self._controller_time)
        if setpoint is None or self._timed_out(self._last_request_at):
            return True
        return self._controller_time >= self._final_stop_s and setpoint.remaining_s <= 0

    def submit(self, sender: Sender, request: TrajectoryRequest) -> None:
        """Queue a request."""
        self.submit_unread(sender, lambda: request, quick=True)

    def submit_unread(
        self, sender: Sender, read: Callable[[], TrajectoryRequest], quick: bool
    ) -> None:
        """Queue the request that `read` returns, or refuse it if that raises an InputError.

        `read` runs on the worker, unless it is `quick`.
        """
        planning_s = _QUICK_PLANNING_S if self._reissues else 0.0
        self._jobs.append(_Job(sender, self._run(read, quick), planning_s=planning_s))

    def stream(self, points: Waypoints, stamp: float) -> None:
        """Take one message of a stream, which pre-empts any trajectory at the next `poll`.

        The points' times count from `stamp`, or from now if that is zero.

        Raises:
            InputError: If the points are malformed or untimely, or the arm is not following.
        """
        if self._final_stop_s is not None:
            raise InputError(_EXITING)
        points = validated_stream(points, self._robot)
        self._update_time()
        now = self.reference.earliest_s - LEAD_S
        points = replace(points, time=points.time + (stamp or now))
        if not self.reference.add_to_stream(points, now):
            return
        self._stream_has_news = True
        while self._jobs:
            self._jobs.popleft().sender.ended(Outcome(ResultCode.INVALID_GOAL, _STREAMED))

    def scale_speed(self, scale: float) -> None:
        """Move toward this fraction of full speed, from the next `poll` on. NaN is ignored."""
        if not math.isnan(scale):
            self._scale = scale

    def answer(self, request: WindowRequest) -> list[Motion]:
        """Return the windows that are due. A goal is aborted if the controller is not following."""
        self._controller_time = request.time
        self._last_request_at = self._now()
        self._transit_s.append(self._last_request_at - request.time)
        if request.rest_at is not None:
            cause = f"the controller stopped following: {request.fault or 'it was disabled'}"
            self._end_goal(Outcome(ResultCode.PATH_TOLERANCE_VIOLATED, cause))
        return self.reference.answer(request)

    def observe(self, time: float, position: Array, velocity: Array) -> None:
        """Check a joint state against the goal's tolerances, and end the goal if it is decided."""
        goal = self._goal
        if goal is None or not np.isfinite(position).all():
            return
        setpoint = self.reference.setpoint(time)
        if setpoint is None:
            return
        goal.last_state_at = self._now()
        progress, outcome = goal.monitor.observe(time, position, velocity, setpoint)
        goal.sender.progressed(progress)
        if outcome is not None:
            if outcome.code is not ResultCode.SUCCESSFUL:
                self._stop()
            self._end_goal(outcome)

    def poll(self) -> None:
        """Watch the goal, and start the requests that are ready. Call it every few milliseconds."""
        self._replan()
        if self._goal is not None:
            self._watch(self._goal)
        # A stop does not wait for the requests ahead of it.
        while any(job.is_stop for job in self._jobs) and not self._jobs[0].is_stop:
            overtaken = self._jobs.popleft()
            overtaken.sender.ended(Outcome(ResultCode.INVALID_GOAL, "a stop came after it"))
        for _ in range(_JOBS_PER_POLL):
            if not self._jobs or not self._process(self._jobs[0]):
                break
            self._jobs.popleft()

    def close(self) -> None:
        """Brake, abort the goal, and refuse whatever else comes."""
        if self._final_stop_s is None:
            self._final_stop_s = self._stop()
        self._end_goal(Outcome(ResultCode.INVALID_GOAL, _EXITING))

    def _update_time(self) -> None:
        """Tell the generator the time, from the last request's stamp and how long ago it came."""
        if self._reissues and self._controller_time is not None:
            assert self._last_request_at is not None
            elapsed_s = self._now() - self._last_request_at
            self.reference.allow_changes_from(self._controller_time + elapsed_s + LEAD_S)

    def _stop(self) -> float:
        self._update_time()
        return self.reference.stop()

    def _is_congested(self) -> bool:
        """Return whether the last window request came late, or the next one is overdue."""
        if self._controller_time is None:
            return False
        next_transit_s = self._now() - self._controller_time - WINDOW_S - self._robot.drive.period_s
        return max(self._transit_s[-1], next_transit_s) > min(self._transit_s) + _CONGESTED_S

    def _replan(self) -> None:
        """Put a stream's latest messages and the slider's latest value into effect."""
        if not self._stream_has_news and self._scale == self._applied_scale:
            return
        period_s = _REPLAN_PERIOD_S
        if self._scale == self._applied_scale and self._is_congested():
            period_s = _CONGESTED_REPLAN_PERIOD_S
        if self._reissues and 0 <= self._now() - self._replanned_at < period_s:
            return
        self._replanned_at = self._now()
        self._update_time()
        if self._scale != self._applied_scale:
            self.reference.scale_speed(self._scale)
            self._applied_scale = self._scale
        if self._stream_has_news and self.reference.follow_stream():
            self._preempt("a stream")
        self._stream_has_news = False

    def _watch(self, goal: _ActiveGoal) -> None:
        """Brake if the goal was cancelled, and abort it if it can no longer be monitored."""
        if goal.sender.cancelled and not goal.monitor.cancelling:
            goal.monitor.cancel(self._stop())
        missing = []
        if self._timed_out(self._last_request_at):
            missing.append(_WINDOW_REQUESTS)
        if self._timed_out(goal.last_state_at):
            missing.append("the joint states")
        if missing:
            self._stop()
            cause = f"{' and '.join(missing)} stopped coming"
            self._end_goal(Outcome(ResultCode.PATH_TOLERANCE_VIOLATED, cause))

    def _process(self, job: _Job) -> bool:
        """Take a job as far as it can go, and return whether it can leave the queue.

        A request that is refused leaves the present motion alone.
        """
        if self._final_stop_s is not None:
            job.sender.ended(Outcome(ResultCode.INVALID_GOAL, _EXITING))
            return True
        if job.sender.cancelled:
            job.sender.ended(CANCELLED)
            return True
        if not job.request.done():
            return False
        try:
            return self._try_to_start(job, job.request.result())
        except InputError as error:
            job.sender.ended(Outcome.refusal(error))
            return True

    def _try_to_start(self, job: _Job, request: TrajectoryRequest) -> bool:
        """Start a request if its plan is ready and in time, and return whether it was."""
        if request.points is None:
            braking_s = self._stop()
            self._preempt("a stop")
            job.sender.started(braking_s)
            return True

        if job.planning is None:
            job.planning = self._begin_planning(request, request.points, job.planning_s)
        splice_point, plan = job.planning
        if not plan.done():
            return False
        self._update_time()
        start_s = self.reference.adopt(splice_point, plan.result())
        if start_s is None:
            job.planning = None
            job.planning_s = max(2 * job.planning_s, WINDOW_S if self._reissues else 4 * WINDOW_S)
            return False

        if request.tolerances is None:
            self._preempt("a trajectory on the topic")
        else:
            self._preempt("another goal")
            duration_s = plan.result().end_s - splice_point.start_s
            monitor = ToleranceMonitor(self._robot, request.tolerances, start_s, duration_s)
            self._goal = _ActiveGoal(job.sender, monitor, last_state_at=self._now())
        job.sender.started(start_s)
        return True

    def _begin_planning(
        self, request: TrajectoryRequest, points: Waypoints, planning_s: float
    ) -> _Planning:
        self._update_time()
        splice_point = self.reference.splice_point(request.stamp, planning_s)
        start_tolerance = START_TOLERANCE_RAD
        if request.tolerances is not None:
            self._require_timely_goal(request.stamp, points)
            start_tolerance = GOAL_START_TOLERANCE_RAD
        plan = partial(splice_point.plan, points, start_tolerance)
        return _Planning(splice_point, self._run(plan, quick=len(points.time) <= QUICK_POINTS))

    def _require_timely_goal(self, stamp: float, points: Waypoints) -> None:
        """Refuse a goal if the controller has fallen silent, or if all its points are past."""
        if self._controller_time is None or self._timed_out(self._last_request_at):
            raise InputError(f"{_WINDOW_REQUESTS} stopped coming")
        if stamp == 0:
            return
        late_s = self._controller_time - stamp - points.time[-1]
        if late_s > 0:
            cause = f"by its stamp it ended {late_s:.3f} s ago"
            raise GoalError(ResultCode.OLD_HEADER_TIMESTAMP, cause)

    def _preempt(self, by: str) -> None:
        if self._goal is not None and self._goal.monitor.cancelling:
            self._end_goal(CANCELLED)
        else:
            self._end_goal(Outcome(ResultCode.INVALID_GOAL, f"pre-empted by {by}"))

    def _end_goal(self, outcome: Outcome) -> None:
        if self._goal is not None:
            sender = self._goal.sender
            self._goal = None
            sender.ended(outcome)

    def _timed_out(self, last_heard_at: float | None) -> bool:
        return last_heard_at is None or self._now() - last_heard_at > self._timeout_s

    def _run(self, work: Callable[[], Result], quick: bool) -> Future[Result]:
        """Run quick work here and now, and other work on the worker."""
        if not quick:
            return self._worker.submit(work)
        future: Future[Result] = Future()
        try:
            future.set_result(work())
        except InputError as error:
            future.set_exception(error)
        return future
