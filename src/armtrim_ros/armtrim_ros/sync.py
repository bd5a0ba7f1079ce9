"""Orders the messages that reach a node on different topics by their stamps."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from armtrim.timing import PAUSE_S, TOLERANCE_S, Cadence
from armtrim_ros.topics import BACKLOG

Work = TypeVar("Work")


class LockstepBarrier(Generic[Work]):
    """Holds work back until a learner's reports cover its time, and then passes it to `run`.

    This makes a lockstep run repeatable, since no node runs ahead of an update that is due. On
    wall time it never waits.
    """

    def __init__(self, cadence: Cadence, lockstep: bool, run: Callable[[Work], None]) -> None:
        self._cadence = cadence
        self._lockstep = lockstep
        self._run = run
        self._waiting: deque[tuple[float, Work]] = deque()
        self._covered_s = -math.inf  # the reports cover every time up to this bound
        self._started = False

    def submit(self, time: float, work: Work) -> None:
        """Run the work for `time`, now or once the learner has reported."""
        if not self._lockstep:
            self._run(work)
            return
        if not self._started:  # no learner can report until the first state is answered
            self._started = True
            self.reported(self._cadence.latest_due(time + PAUSE_S))
        self._waiting.append((time, work))
        self._release()

    def reported(self, effective_s: float) -> None:
        """Note that the learner's update for `effective_s` has come."""
        self._covered_s = max(self._covered_s, effective_s)
        self._release()

    def _release(self) -> None:
        while self._waiting:
            time, work = self._waiting[0]
            if self._cadence.latest_due(time) > self._covered_s + TOLERANCE_S:
                return
            self._waiting.popleft()
            self._run(work)


class ExactTimeSynchronizer:
    """Pairs each joint state with what the controller published for the same stamp.

    It calls `take(time, state, answer)` for each pair, and drops messages that have no partner.
    """

    def __init__(self, take: Callable[[float, Any, Any], None]) -> None:
        self._take = take
        self._states: deque[tuple[float, Any]] = deque(maxlen=BACKLOG)
        self._answers: deque[tuple[float, Any]] = deque(maxlen=BACKLOG)

    def state(self, time: float, state: Any) -> None:
        """Add a joint state."""
        self._add(self._states, time, state)

    def answer(self, time: float, answer: Any) -> None:
        """Add the controller's message for the state at `time`."""
        self._add(self._answers, time, answer)

    def _add(self, queue: deque, time: float, value: Any) -> None:
        if queue and time < queue[-1][0]:  # the driver's clock was reset
            queue.clear()
        queue.append((time, value))
        while self._states and self._answers:
            state_time, state = self._states[0]
            answer_time, answer = self._answers[0]
            if state_time == answer_time:
                self._states.popleft()
                self._answers.popleft()
                self._take(state_time, state, answer)
            elif state_time < answer_time:
                self._states.popleft()
            else:
                self._answers.popleft()
