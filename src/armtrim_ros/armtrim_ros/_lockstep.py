"""What makes a lockstep run repeatable: no node runs ahead of a lesson that is due."""

import math
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from armtrim._control.timing import PAUSE_S, TOLERANCE_S, Cadence

Work = TypeVar("Work")


class Gate(Generic[Work]):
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
