"""What makes a lockstep run repeatable: no node runs ahead of a lesson that is due."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from armtrim.timing import PAUSE_S, TOLERANCE_S, Cadence
from armtrim_ros.topics import BACKLOG

Work = TypeVar("Work")


class LockstepBarrier(Generic[Work]):
    """Holds work back until a learner's reports cover its time. On wall time it never waits."""

    def __init__(self, cadence: Cadence, lockstep: bool, run: Callable[[Work], None]) -> None:
        self._cadence, self._run = cadence, run
        self._waiting: deque[tuple[float, Work]] = deque()
        self._covered_s = -math.inf if lockstep else math.inf
        self._started = False

    def submit(self, time: float, work: Work) -> None:
        if not self._started:  # no learner can report until the first state is answered
            self._started = True
            self.reported(self._cadence.latest_due(time + PAUSE_S))
        self._waiting.append((time, work))
        self._release()

    def reported(self, effective_s: float) -> None:
        self._covered_s = max(self._covered_s, effective_s)
        self._release()

    def _release(self) -> None:
        waiting, due = self._waiting, self._cadence.latest_due
        while waiting and due(waiting[0][0]) <= self._covered_s + TOLERANCE_S:
            self._run(waiting.popleft()[1])


# MERGED: Joins the messages of two topics by their stamps.


class ExactTimeSynchronizer:
    """Each joint state with what the controller published for it. Unmatched ones are dropped."""

    def __init__(self, take: Callable[[float, Any, Any], None]) -> None:
        self._take = take
        self._states: deque[tuple[float, Any]] = deque(maxlen=BACKLOG)
        self._answers: deque[tuple[float, Any]] = deque(maxlen=BACKLOG)

    def state(self, time: float, state: Any) -> None:
        self._add(self._states, time, state)

    def answer(self, time: float, answer: Any) -> None:
        self._add(self._answers, time, answer)

    def _add(self, queue: deque, time: float, value: Any) -> None:
        states, answers = self._states, self._answers
        if queue and time < queue[-1][0]:  # the driver's clock was reset
            queue.clear()
        queue.append((time, value))
        while states and answers:
            if states[0][0] == answers[0][0]:
                self._take(*states.popleft(), answers.popleft()[1])
            else:
                (states if states[0][0] < answers[0][0] else answers).popleft()
